"""An exported recipe's verifier and reward, for the other trainer to call."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, GenerationConfig

from rlworkbench.core.errors import UserError, one_line, unknown
from rlworkbench.core.records import Group, Rollout
from rlworkbench.core.store import read_json
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.memory import outline
from rlworkbench.policy.model import Policy, source_of
from rlworkbench.rlvr.components import maths_process
from rlworkbench.tasks import market
from rlworkbench.tasks.task import Task
from rlworkbench.training.layout import problem_from_json
from rlworkbench.training.parts import Parts
from rlworkbench.training.recipe import Recipe, load_recipe

VERSION = 1
INFO, RECIPE = "export.json", "recipe.yaml"
PROCESSES = {
    "maths": maths_process,
    "market": market.process,
    "any_order": market.any_order_process,
}
Score = Callable[[str | Sequence[int], Mapping[str, Any]], float | None]


def load_reward(folder: str | PathLike[str]) -> Score:
    """From a reply, as text or ids, and its row's `extra_info`, to its reward."""
    process = str(read_json(Path(folder) / INFO, VERSION).get("process"))
    if process not in PROCESSES:
        raise unknown(f"process in {INFO}", process, PROCESSES)
    recipe = load_recipe(Path(folder) / RECIPE)
    grader = Parts(recipe, Task((), (), (), process=PROCESSES[process])).grader
    policy = without_weights(recipe)
    chat, stops = policy.chat, policy.stop_ids

    def score(reply: str | Sequence[int], extra_info: Mapping[str, Any]) -> float | None:
        problem = problem_from_json(json.loads(extra_info["problem"]))
        if isinstance(reply, str):  # it had no room to stop, if it fills the limit
            reply = chat.written(problem, reply).response_ids[: recipe.max_completion_length]
        prompt, ids, stopped = chat.encode(problem), tuple(reply), reply[-1] in stops
        text = chat.response_text(prompt, ids, stopped)
        rollout = Rollout(prompt, ids, (), (1,) * len(ids), text, not stopped)
        return grader.grade(Group(problem, (rollout,))).rollouts[0].reward.value

    return score


def without_weights(recipe: Recipe) -> Policy:
    """Enough of the recipe's policy to write its prompts and read its replies."""
    network, source = outline(recipe.model), source_of(recipe.model)
    try:
        tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # the hub client and each tokenizer have their own
        raise UserError(f"Cannot load the tokenizer of {source} ({one_line(error)}).") from error
    with suppress(OSError):  # a checkpoint need not have one
        network.generation_config = GenerationConfig.from_pretrained(source)
    chat = Chat(tokenizer, recipe.system_prompt, recipe.instruction, recipe.chat_template_kwargs)
    return Policy(network, chat)
