"""A model, its problems and its own attempts, held still so that reprompts can be tried on them."""

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from os import PathLike
from typing import Any

from rlworkbench import pocket
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import TOO_LONG, Group, Problem, Rollout
from rlworkbench.core.store import default_folder, derive_seed
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo.feedback import with_feedback
from rlworkbench.sdpo.method import feedback_of
from rlworkbench.sdpo.models import LocalModel, Prompt, Reading, ServedModel, Top, find_model
from rlworkbench.sdpo.reprompts import Reprompter
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks.task import Task, TooFewToSplit, is_built_in, task_to_score
from rlworkbench.tasks.verifiers import VERIFIERS
from rlworkbench.training.metrics import count_statuses
from rlworkbench.training.recipe_files import RecipeLike, load_recipe, read_recipe
from rlworkbench.training.setup import Setup

_RECIPES = {"commands": "sdpo-commands", "api": "sdpo-errors"}  # by their tasks
_REPLY_TOKENS = {
    "exact": 16,
    "phrase": 32,
    "ordered": 32,
    "mixed": 96,
    "json": 96,
    "json_schema": 96,
}
Problems = str | PathLike[str] | Sequence[Problem | Mapping[str, Any] | tuple[str, str]]


@dataclass(frozen=True)
class TokenCredit:
    """What the student and the teacher make of one token of a response."""

    text: str
    credit: float  # log teacher − log student
    student: float  # the probability that each gave this token
    teacher: float
    student_top: Top
    teacher_top: Top


def lab_recipe(
    recipe: RecipeLike | None = None,
    model: str | PathLike[str] | None = None,
    problems: Problems | None = None,
    **settings: Any,
) -> Recipe:
    """The recipe that suits whatever is named: the market for the pocket model, else sums."""
    if model is not None and not isinstance(model, str | PathLike):
        raise UserError("Give the model's name or folder. `save_pretrained` makes a folder.")
    data = settings.pop("data", None) if problems is None else problems
    if data is not None and not isinstance(data, str | PathLike):
        data = _as_file(data)
    named = {key: value for key, value in {"model": model, "data": data}.items() if value}
    if recipe is None:
        recipe = _usual_recipe(model, data, settings)
    return load_recipe(recipe, **{**named, "method": "sdpo", **settings})


def _usual_recipe(model: object, data: Any, settings: Mapping[str, Any]) -> RecipeLike:
    if model in pocket.NAMES or (model is None and data in (None, "market", "market-hard")):
        return {"extends": "sdpo-hard", "data": "market"}
    if data in (None, "arithmetic"):
        return "sdpo-arithmetic"
    if data in _RECIPES and is_built_in(data):
        return _RECIPES[data]
    verifier = settings.get("verifier")
    if not (isinstance(verifier, str) and verifier in VERIFIERS):  # then the answers decide
        columns, encoding = settings.get("columns"), settings.get("encoding")
        verifier = task_to_score(str(data), columns, encoding, seed=0, split="train").verifier
    if verifier in _REPLY_TOKENS:
        return {
            "extends": "sdpo-commands",
            "name": "sdpo-text",
            "system_prompt": "",
            "max_completion_length": _REPLY_TOKENS[verifier],
        }
    return {
        "extends": "sdpo-arithmetic",
        "max_completion_length": 96,
        "baseline_instruction": "",
        "instruction": read_recipe("sdpo-code")["instruction"] if data == "code" else "",
    }


def _as_file(problems: Sequence[Any]) -> str:
    """A run names its data, so problems from a notebook are written beside the runs."""
    rows = []
    for problem in problems:
        if isinstance(problem, Problem):
            is_chat = problem.is_chat or problem.history or problem.later
            asked = problem.messages if is_chat else problem.prompt
            row = {**problem.extra, "prompt": asked, "answer": problem.answer}
            row |= {"tools": problem.tools} if problem.tools else {}
            rows.append(row | {"solution": problem.solution, "kind": problem.kind})
        elif isinstance(problem, tuple | list) and len(problem) == 2:
            rows.append({"prompt": problem[0], "answer": problem[1]})
        elif isinstance(problem, Mapping):
            rows.append(dict(problem))
        else:
            raise UserError(f"A problem needs a prompt and an answer, not just {problem!r:.80}.")
    if not rows:
        raise UserError("There are no problems in that list.")
    path = default_folder("problems").absolute() / "problems.jsonl"
    path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows), encoding="utf-8")
    return str(path)


class Bench:
    """A recipe's model and problems, with attempts to try templates on.

    The teacher here is the untrained one: the student's own weights, reading the reprompt.
    `like` is a bench whose model is used and not loaded again. Its attempts are graded anew.
    """

    def __init__(self, recipe: Recipe, like: "Bench | None" = None) -> None:
        self.recipe = recipe
        self.task = _splits(recipe)
        self.problems = [*self.task.validation, *self.task.train]  # never the test split
        self.setup = setup = Setup(recipe, self.task)
        self.verifier = recipe.verifier or setup.checks[0]
        setup.grader.try_on(self.problems[0], recipe.num_generations)
        self.feedback = feedback_of(setup)
        self.model: LocalModel | ServedModel = like.model if like else find_model(recipe)
        self.reprompter = Reprompter(self.model, recipe.max_completion_length, self.task.columns)
        self.reprompt = self.reprompter.reprompt
        self._groups: dict[int, Group] = {}
        if like and like.recipe.sampling == recipe.sampling:
            self._groups = {index: self.graded(group) for index, group in like._groups.items()}
        self._pass = lru_cache(maxsize=64)(self._read)  # so an edit repeats the teacher's only

    def attempts(self, problems: Sequence[Problem], use: object) -> list[Group]:
        """Graded attempts at any problems, with feedback. `use` seeds them."""
        seed = derive_seed(self.recipe.seed, "bench", use)
        with self.model.working():
            groups = self.model.attempts(problems, self.recipe, seed)
        return [self.graded(group) for group in groups]

    def groups(self, indices: Sequence[int]) -> list[Group]:
        """The attempts at some of `problems`. Each is sampled once, and kept."""
        if missing := [index for index in indices if index not in self._groups]:
            sampled = self.attempts([self.problems[index] for index in missing], missing)
            self._groups.update(zip(missing, sampled, strict=True))
        return [self._groups[index] for index in indices]

    def group(self, index: int) -> Group:
        """The attempts at one of `problems`, which must fit in the model."""
        (group,) = self.groups([index])
        if group.dropped == TOO_LONG:
            raise UserError(f"Problem {index} is too long for this model.")
        return group

    def written(self, problem: Problem, responses: Sequence[str]) -> Group:
        """Responses that were typed, graded as if they had been sampled."""
        rollouts = tuple(self.model.written(problem, text) for text in responses)
        limit = self.model.context_length
        if any(len(r.prompt_ids + r.response_ids) > limit for r in rollouts):
            raise UserError(f"That response does not fit in the model's {limit} positions.")
        return self.graded(Group(problem, rollouts))

    def graded(self, group: Group) -> Group:
        """With verdicts, rewards and feedback."""
        return with_feedback(self.setup.grader.grade(group), self.feedback)

    def warnings(self, groups: Sequence[Group]) -> list[str]:
        """What would make any template look useless on these attempts."""
        counts = count_statuses(rollout for group in groups for rollout in group.rollouts)
        unreadable, total = counts["invalid"] + counts["infra_error"], sum(counts.values())
        warnings = []
        if 2 * unreadable > total and self.verifier != "json_schema":
            warnings.append(
                f"The verifier could not read {unreadable} of {total} responses. If your answers "
                "are words, choose the verifier 'phrase' (the answer is somewhere in the reply) "
                "or 'exact' (it is the whole reply). If replies are cut off, allow more tokens."
            )
        if self.feedback.fault:
            warnings.append(self.feedback.fault)
        return warnings

    def teacher_prompt(self, template: RepromptTemplate, group: Group, sample: int) -> Prompt:
        """What one sample's teacher reads."""
        return self.model.prompt(group.problem, self.reprompt(template, group, sample).content)

    def credit(self, template: RepromptTemplate, group: Group, sample: int) -> list[TokenCredit]:
        """What SDPO would tell each token of one sample."""
        if self.model.cannot_read:
            raise UserError(self.model.cannot_read)
        rollout = group.rollouts[sample]
        reply = Rollout((), rollout.response_ids, (), (), rollout.text, rollout.truncated)
        p = self._pass(self.model.prompt(group.problem), reply)
        q = self._pass(self.teacher_prompt(template, group, sample), reply)
        return [
            TokenCredit(text, log_q - log_p, math.exp(log_p), math.exp(log_q), *tops)
            for text, log_p, log_q, *tops in zip(
                p.tokens, p.logprobs, q.logprobs, p.top, q.top, strict=True
            )
        ]

    def _read(self, prompt: Prompt, reply: Rollout) -> Reading:
        with self.model.working():
            return self.model.read_with_top(prompt, reply, self.recipe.temperature)


def _splits(recipe: Recipe) -> Task:
    """Those that training would use."""
    try:
        return Setup(recipe.changed(eval_problems=None)).task
    except TooFewToSplit:  # one problem can be looked at, though not trained on
        whole = task_to_score(recipe.data, recipe.columns, recipe.encoding, 0, split="train")
        return replace(whole, train=whole.test, test=())
