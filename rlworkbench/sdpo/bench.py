"""A model, its problems and its own attempts, held still so that reprompts can be tried on them."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from os import PathLike
from typing import Any

import torch
from torch import Tensor

from rlworkbench import pocket
from rlworkbench.core.errors import UserError
from rlworkbench.core.folders import default_folder
from rlworkbench.core.records import TOO_LONG, Group, Messages, Problem, Rollout
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_functions import function_name
from rlworkbench.policy.memory import Guest
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import sample_groups
from rlworkbench.policy.scoring import Predictions
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo.feedback import with_feedback
from rlworkbench.sdpo.losses import credit
from rlworkbench.sdpo.method import feedback_of, reprompter_of
from rlworkbench.sdpo.reprompts import Reprompt
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks.task import VERIFIERS, Task, TooFewToSplit, is_built_in, task_to_score
from rlworkbench.training.accuracy import count_statuses
from rlworkbench.training.recipe_files import RecipeLike, load_recipe, read_recipe
from rlworkbench.training.setup import Setup

TOP = 5  # likeliest tokens kept for each place
_REPLY_TOKENS = {"exact": 16, "phrase": 32, "ordered": 32, "mixed": 96, "json": 96}  # for text
Problems = str | PathLike[str] | Sequence[Problem | Mapping[str, Any] | tuple[str, str]]
Top = tuple[tuple[str, float], ...]  # tokens and their probabilities


@dataclass(frozen=True)
class TokenCredit:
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
        on_market = data in (None, "market", "market-hard")
        if model in pocket.NAMES or (model is None and on_market):
            recipe = {"extends": "sdpo-hard", "data": "market"}
        elif data in (None, "arithmetic"):
            recipe = "sdpo-arithmetic"
        elif data == "commands" and is_built_in(data):
            recipe = "sdpo-commands"
        elif tokens := _REPLY_TOKENS.get(_verifier_for(str(data), settings)):
            recipe = {"extends": "sdpo-commands", "name": "sdpo-text", "system_prompt": ""}
            recipe["max_completion_length"] = tokens
        else:
            recipe = {
                "extends": "sdpo-arithmetic",
                "max_completion_length": 96,
                "baseline_instruction": "",
                "instruction": read_recipe("sdpo-code")["instruction"] if data == "code" else "",
            }
    return load_recipe(recipe, **{**named, "method": "sdpo", **settings})


def _verifier_for(data: str, settings: Mapping[str, Any]) -> str:
    """The one that is named, if it is built in, or else the one that the answers call for."""
    if isinstance(named := settings.get("verifier"), str) and named in VERIFIERS:
        return named
    reading = settings.get("columns"), settings.get("encoding")
    return task_to_score(data, *reading, seed=0, split="train").verifier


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
    """The teacher here is the untrained one: the student's own weights, reading the reprompt."""

    def __init__(self, recipe: Recipe, like: "Bench | None" = None) -> None:
        """`like` is a bench whose model, prompted in the same way, is used and not loaded again."""
        self.recipe = recipe
        task = self.task  # choosing a template is tuning, so the test split stays out
        self.problems = [*task.validation, *task.train]
        untrained = recipe.model_copy(update={"lora_rank": 0, "sampler": "builtin"})
        self.setup = setup = Setup(untrained, task)
        self.columns, self.verifier = task.columns, recipe.verifier or setup.checks[0]
        self.runs_code = self.verifier in ("code", "all_tests")
        setup.grader.try_on(self.problems[0], recipe.num_generations)
        self.grader, self.feedback = setup.grader, feedback_of(setup)
        self._guest: Guest = (
            like._guest if like else Guest(lambda: Setup(untrained, use="inference").policy)
        )
        setup.policy, self.lock = self.policy, self._guest.lock  # one pass at a time
        self.sampler, self.reprompter = setup.sampler, reprompter_of(setup)
        self._groups: dict[int, Group] = {}
        self._pass = lru_cache(maxsize=64)(self._read)  # so an edit repeats the teacher's only

    @property
    def policy(self) -> Policy:
        """Its weights leave a GPU when another model is loaded there, and this brings them back."""
        return self._guest.policy

    @cached_property
    def task(self) -> Task:
        """The splits that training would use."""
        recipe = self.recipe.model_copy(update={"eval_problems": None})
        try:
            return Setup(recipe).task
        except TooFewToSplit:  # one problem can be looked at, though not trained on
            whole = task_to_score(recipe.data, recipe.columns, recipe.encoding, 0, split="train")
            return replace(whole, train=whole.test, test=())

    def attempts(self, problems: Sequence[Problem], use: object) -> list[Group]:
        """Graded attempts at any problems, with feedback. `use` seeds them."""
        recipe, seed = self.recipe, derive_seed(self.recipe.seed, "bench", use)
        settings = recipe.num_generations, recipe.sampling, seed, recipe.max_prompt_length
        with self.lock:
            self.sampler.policy = self.policy  # which brings it back, if it has left
            sampled = sample_groups(self.sampler, problems, *settings)
        return [self.graded(group) for group in sampled]

    def groups(self, indices: Sequence[int]) -> list[Group]:
        """The attempts at some of `problems`. Each is sampled once, and kept."""
        if missing := [index for index in indices if index not in self._groups]:
            found = self.attempts([self.problems[index] for index in missing], missing)
            self._groups.update(zip(missing, found, strict=True))
        return [self._groups[index] for index in indices]

    def group(self, index: int) -> Group:
        (group,) = self.groups([index])
        if group.dropped == TOO_LONG:
            raise UserError(f"Problem {index} is too long for this model.")
        return group

    def graded(self, group: Group) -> Group:
        return with_feedback(self.grader.grade(group), self.feedback)

    def grading(self, groups: Sequence[Group]) -> str:
        """How these attempts were graded, in a line."""
        counts = count_statuses(rollout for group in groups for rollout in group.rollouts)
        name = self.verifier if isinstance(self.verifier, str) else function_name(self.verifier)
        found = ", ".join(f"{count} {status}" for status, count in counts.items() if count)
        return f"Graded by the verifier {name!r}: {found}."

    def warnings(self, groups: Sequence[Group]) -> list[str]:
        """What would make any template look useless on these attempts."""
        rollouts = [rollout for group in groups for rollout in group.rollouts]
        counts, found = count_statuses(rollouts), []
        unreadable = counts["invalid"] + counts["infra_error"]
        if 2 * unreadable > len(rollouts):
            found.append(
                f"The verifier could not read {unreadable} of {len(rollouts)} responses. If your "
                "answers are words, choose the verifier 'phrase' (the answer is somewhere in the "
                "reply) or 'exact' (it is the whole reply). If replies are cut off, allow more "
                "tokens."
            )
        if self.feedback.fault:
            found.append(self.feedback.fault)
        return found

    def written(self, problem: Problem, responses: Sequence[str]) -> Group:
        """Responses that were typed, graded as if they had been sampled."""
        rollouts = tuple(self.policy.chat.written(problem, text) for text in responses)
        for rollout in rollouts:
            if len(rollout.prompt_ids + rollout.response_ids) > self.policy.context_length:
                limit = self.policy.context_length
                raise UserError(f"That response does not fit in the model's {limit} positions.")
        return self.graded(Group(problem, rollouts))

    def edited(
        self,
        group: Group,
        sample: int,
        response: str | None = None,
        feedback: str | Messages | None = None,
    ) -> Group:
        """The group with one sample changed. A new response is graded and gets new feedback."""
        rollouts = list(group.rollouts)
        if response is not None and response != rollouts[sample].text:
            (rollouts[sample],) = self.written(group.problem, [response]).rollouts
        if feedback is not None:
            rollouts[sample] = replace(rollouts[sample], feedback=feedback)
        return replace(group, rollouts=tuple(rollouts))

    def reprompt(self, template: RepromptTemplate, group: Group, sample: int) -> Reprompt:
        return self.reprompter.reprompt(template, group, sample)

    def teacher_ids(self, group: Group, reprompt: Reprompt) -> tuple[int, ...]:
        return self.reprompter.encode(group.problem, reprompt.content)

    def credit(self, template: RepromptTemplate, group: Group, sample: int) -> list[TokenCredit]:
        """What SDPO would tell each token of one sample."""
        ids = self.teacher_ids(group, self.reprompt(template, group, sample))
        return self.credit_under(ids, group.rollouts[sample])

    def credit_under(self, teacher_ids: tuple[int, ...], rollout: Rollout) -> list[TokenCredit]:
        p, p_tops = self._pass(rollout.prompt_ids, rollout.response_ids)
        q, q_tops = self._pass(teacher_ids, rollout.response_ids)
        numbers = (values.tolist() for values in (credit(p, q), p.exp(), q.exp()))
        columns = self.pieces(rollout), *numbers, p_tops, q_tops
        return [TokenCredit(*row) for row in zip(*columns, strict=True)]

    def pieces(self, rollout: Rollout) -> list[str]:
        return self.policy.chat.pieces(rollout.response_ids)

    @torch.no_grad()
    def _read(self, prompt: tuple[int, ...], response: tuple[int, ...]) -> tuple[Tensor, list[Top]]:
        with self.lock:
            rollout = Rollout(prompt, response, (), ())
            read = Predictions.in_chunks_of(None, self.policy, [rollout], self.recipe.temperature)
        rows, decode = read.rows[read.place[0]], self.policy.chat.decode
        best = rows.topk(TOP)
        tops = [
            tuple((decode([token]), chance) for token, chance in zip(*pair, strict=True))
            for pair in zip(best.indices.tolist(), best.values.exp().tolist(), strict=True)
        ]
        return rows[range(len(response)), list(response)], tops
