"""An export, opened by the other trainer: its problems, and what it pays for a reply."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from transformers import AutoTokenizer, GenerationConfig

from rlworkbench.core.errors import UserError, one_line, require_known
from rlworkbench.core.records import Group, Problem, Rollout
from rlworkbench.core.store import read_json
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.memory import outline
from rlworkbench.policy.model import Policy, source_of
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.components import maths_process
from rlworkbench.tasks import market
from rlworkbench.tasks.problems import exported_problem
from rlworkbench.tasks.task import Task
from rlworkbench.training.recipe_files import load_recipe
from rlworkbench.training.setup import Setup

VERSION = 2  # in format 1, a problem does not say whether its prompt was a chat
INFO, RECIPE = "export.json", "recipe.yaml"
SPLITS = ("train", "validation", "test")
PROCESSES = {
    "maths": maths_process,
    "market": market.process,
    "any_order": market.any_order_process,
}
Reply = str | Sequence[int]  # text, or token ids
RowInfo = Mapping[str, Any]  # a row's `extra_info`


def load_reward(folder: str | PathLike[str]) -> Callable[[Reply, RowInfo], float | None]:
    """An export's reward, for any trainer: from a reply and its row's `extra_info` to a number."""
    return Job(folder).reward


class Job:
    """An export's problems, grader and evaluator. No weights are loaded."""

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder)
        process = str(read_json(self.folder / INFO, VERSION).get("process"))
        require_known(f"process in {INFO}", [process], PROCESSES)
        self.recipe = load_recipe(self.folder / RECIPE)
        train, validation, test = map(self._problems, SPLITS)
        task = Task(train, validation, test, process=PROCESSES[process])
        self.setup = Setup(self.recipe, task, without_weights(self.recipe))
        self.grader = self.setup.grader  # now, so that a fault in the user's code shows at once

    def _problems(self, split: str) -> list[Problem]:
        file = self.folder / f"{split}.parquet"
        if not file.exists():
            return []
        return [*map(_problem, pd.read_parquet(file, columns=["extra_info"])["extra_info"])]

    def graded(self, reply: Reply, info: RowInfo) -> Group:
        """A group of one, with its verdict and its reward."""
        return self.grader.grade(self._attempt(reply, info))

    def reward(self, reply: Reply, info: RowInfo) -> float | None:
        """What training pays for a reply. None leaves it out."""
        return self.graded(reply, info).rollouts[0].reward.value

    def is_right(self, reply: Reply, info: RowInfo) -> bool:
        """By the evaluator, as held-out problems are judged."""
        return self.setup.evaluator.judge(self._attempt(reply, info)).rollouts[0].correct

    def _attempt(self, reply: Reply, info: RowInfo) -> Group:
        problem, policy = _problem(info), self.setup.policy
        if isinstance(reply, str):  # it had no room to stop, if it fills the limit
            written = policy.chat.written(problem, reply).response_ids
            reply = written[: self.recipe.max_completion_length]
        prompt, ids = policy.chat.encode(problem), tuple(reply)
        stopped = ids[-1] in policy.stop_ids
        text = policy.chat.response_text(prompt, ids, stopped)
        return Group(problem, (Rollout(prompt, ids, (), (1,) * len(ids), text, not stopped),))


def is_held_out(info: RowInfo) -> bool:
    """Whether a row is of the validation or the test split."""
    return bool(info.get("split", "train") != "train")


def _problem(info: RowInfo) -> Problem:
    if (problem := exported_problem(info)) is None:
        raise UserError(f"This extra_info is not from a row of an export: {info!r:.80}.")
    return problem


def without_weights(recipe: Recipe) -> Policy:
    """Enough of the recipe's policy to write its prompts and read its replies."""
    network = outline(recipe.model)
    source = source_of(recipe.model)
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # the hub client and each tokenizer have their own
        raise UserError(f"Cannot load the tokenizer of {source} ({one_line(error)}).") from error
    with suppress(OSError):  # a checkpoint need not have one
        network.generation_config = GenerationConfig.from_pretrained(source)
    chat = Chat(tokenizer, recipe.system_prompt, recipe.instruction, recipe.chat_template_kwargs)
    return Policy(network, chat)
