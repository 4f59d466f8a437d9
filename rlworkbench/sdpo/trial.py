"""A trial: some failed attempts, the prompts of each kind of teacher for them, and their scores."""

import math
import random
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Rollout, Status, transcript
from rlworkbench.core.store import derive_seed
from rlworkbench.rlvr.verifiers.code_tests import PASSES, fenced
from rlworkbench.rlvr.verifiers.schema import ANY
from rlworkbench.sdpo.bench import Bench
from rlworkbench.sdpo.feedback import Feedback, first_mistake, with_feedback
from rlworkbench.sdpo.models import Prompt, Reading
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks.verifiers import CODE_VERIFIERS

MEASURES = (
    "accuracy", "chance_at_mistake", "answer_logp", "credit_wrong", "credit_right", "credit_gap",
    "added_tokens", "had_teacher", "cut_off",
)  # fmt: skip
Teaching = Callable[[int, int], Prompt]  # from a group and a sample in it to its teacher's prompt


class Trial:
    """Of each problem, the first failed attempt, and the first correct one if there is one.

    The caller has the model to itself. `feedback` takes the place of the bench's.
    """

    def __init__(
        self, bench: Bench, groups: Sequence[Group], samples: int, feedback: Feedback | None = None
    ) -> None:
        self.bench, self.model, self.samples = bench, bench.model, samples
        self.groups = [group for group in groups if _failures(group)]
        if len(self.groups) < 2:
            raise UserError(
                f"The model failed only {len(self.groups)} of {len(groups)} problems, and a "
                "ranking needs failures on at least 2. Use more problems, or harder ones."
            )
        self.feedback = feedback or bench.feedback
        if self.feedback is not bench.feedback:
            self.groups = [with_feedback(group, self.feedback) for group in self.groups]
        self.failed = [_failures(group)[0] for group in self.groups]
        # For the controls, each problem borrows the help of another: its donor.
        order = random.Random(bench.recipe.seed).sample(range(len(self.groups)), len(self.groups))
        self._donor = dict(zip(order, order[1:] + order[:1], strict=True))
        # Templates often agree on a prompt, so each is answered once, and read once.
        self._replies: dict[tuple[int, Prompt], Sequence[Rollout]] = {}
        self._readings: dict[tuple[Prompt, Any], Reading] = {}

    # The teachers

    def unaided(self, index: int, sample: int) -> Prompt:
        """The student's own prompt."""
        return self.model.prompt(self.groups[index].problem)

    def true(self, template: RepromptTemplate, index: int, sample: int) -> Prompt:
        """The reprompt that training would use."""
        return self.bench.teacher_prompt(template, self.groups[index], sample)

    def empty(self, template: RepromptTemplate, index: int, sample: int) -> Prompt:
        """The wording, with nothing inserted in it."""
        problem, reprompter = self.groups[index].problem, self.bench.reprompter
        reprompt = reprompter.reprompt(template, self.groups[index], sample)
        return self.model.prompt(problem, reprompt.without_help(reprompter.question(problem)))

    def shuffled(self, template: RepromptTemplate, index: int, sample: int) -> Prompt:
        """The help that another problem's failure got."""
        donor = self._donor[index]
        borrowed = replace(self.groups[donor], problem=self._with_donors_columns(index))
        return self.bench.teacher_prompt(template, borrowed, self.failed[donor])

    def misled(self, template: RepromptTemplate, index: int, sample: int) -> Prompt:
        """This attempt's feedback made false, and no demonstration to correct it."""
        failure = self.failure(index)
        seed = derive_seed(self.bench.recipe.seed, "mislead", index)
        false = self.feedback.falsified(failure.feedback or "?", failure.verdict, seed)
        attempt = replace(self.groups[index].rollouts[sample], feedback=false)
        alone = Group(self._with_donors_columns(index), (attempt,))
        template = replace(
            template, include_environment_feedback=True, dont_reprompt_on_self_success=True
        )
        return self.bench.teacher_prompt(template, alone, 0)

    def _with_donors_columns(self, index: int) -> Problem:
        own, donor = self.groups[index].problem, self.groups[self._donor[index]].problem
        return replace(donor, prompt=own.prompt, history=own.history)

    def failure(self, index: int) -> Rollout:
        return self.groups[index].rollouts[self.failed[index]]

    def prompts(self, teach: Teaching) -> tuple[Prompt, ...]:
        """The teacher's prompt for each problem's failure."""
        return tuple(teach(index, sample) for index, sample in enumerate(self.failed))

    # Their scores

    def replies(self, prompts: Sequence[Prompt]) -> list[Sequence[Rollout]]:
        """Fresh answers to each, graded. The student's own attempts were picked to fail."""
        recipe, grader = self.bench.recipe, self.bench.setup.grader
        new = [key for key in enumerate(prompts) if key not in self._replies]
        asked = [(self.groups[i].problem, prompt) for i, prompt in new for _ in range(self.samples)]
        seed = derive_seed(recipe.seed, "teachers")
        answers = iter(self.model.answer(asked, recipe.sampling, seed))
        for index, prompt in new:
            replies = tuple(next(answers) for _ in range(self.samples))
            graded = grader.grade(Group(self.groups[index].problem, replies))
            self._replies[index, prompt] = graded.rollouts
        return [self._replies[key] for key in enumerate(prompts)]

    def score(self, teach: Teaching, credit: bool = True) -> list[dict[str, float]]:
        """A row of `MEASURES` for each problem. What the model cannot give is NaN."""
        prompts = self.prompts(teach)
        rows = []
        for index, (prompt, replies) in enumerate(zip(prompts, self.replies(prompts), strict=True)):
            plain = self.unaided(index, 0)
            row = {"problem": index} | dict.fromkeys(MEASURES, math.nan)
            row["accuracy"] = fmean(reply.correct for reply in replies)
            row["cut_off"] = fmean(reply.truncated for reply in replies)
            row["added_tokens"] = self.model.length(prompt) - self.model.length(plain)
            row["had_teacher"] = prompt != plain
            rows.append(row)
        if not self.model.cannot_read:
            self._add_chances(rows, prompts)
            if credit:
                self._add_credit(rows, teach)
        return rows

    def examples(self, teach: Teaching) -> list[dict[str, Any]]:
        """For each problem, the failure, its feedback, and the teacher's first reply."""
        rows = []
        for index, (reply, *_) in enumerate(self.replies(self.prompts(teach))):
            failure = self.failure(index)
            rows.append(
                {
                    "question": self.groups[index].problem.prompt,
                    "attempt": failure.text,
                    "feedback": transcript(failure.feedback),
                    "reply": reply.text,
                    "status": reply.verdict.status.value + ", cut off" * reply.truncated,
                }
            )
        return rows

    def _add_chances(self, rows: list[dict[str, float]], prompts: Sequence[Prompt]) -> None:
        """The teacher reads the reference answer, which shows a signal when no sample is right."""
        references = {i: r for i in range(len(rows)) if (r := self._reference(i))}
        taught = self._read((prompts[i], reference) for i, reference in references.items())
        attempts = self._read((self.unaided(i, 0), self.failure(i)) for i in references)
        for index, right, attempt in zip(references, taught, attempts, strict=True):
            pairs = enumerate(zip(right.tokens, attempt.tokens, strict=False))
            shorter = min(len(right.tokens) - 1, len(attempt.tokens))
            mistake = next((place for place, (a, b) in pairs if a != b), shorter)
            rows[index]["chance_at_mistake"] = math.exp(right.logprobs[mistake])
            rows[index]["answer_logp"] = sum(right.logprobs)

    def _reference(self, index: int) -> Rollout | None:
        """A right reply: the problem's solution, or else its answer."""
        problem = self.groups[index].problem
        text = problem.solution or problem.answer
        if text == PASSES or (self.bench.verifier == "json_schema" and text.casefold() == ANY):
            return None
        if self.bench.verifier in CODE_VERIFIERS:
            text = fenced(text)
        longest = self.bench.recipe.max_completion_length  # a reprompt leaves room for so many
        reference = self.model.written(problem, text)
        return reference if len(reference.response_ids) <= longest else None

    def _add_credit(self, rows: list[dict[str, float]], teach: Teaching) -> None:
        attempts = []
        for index, group in enumerate(self.groups):
            successes = [n for n, rollout in enumerate(group.rollouts) if rollout.correct]
            attempts += [
                (index, n, group.rollouts[n]) for n in (self.failed[index], *successes[:1])
            ]
        students = self._read((self.unaided(i, n), rollout) for i, n, rollout in attempts)
        teachers = self._read((teach(i, n), rollout) for i, n, rollout in attempts)
        right: list[list[float]] = [[] for _ in rows]
        wrong: list[list[float]] = [[] for _ in rows]
        for (index, _, rollout), p, q in zip(attempts, students, teachers, strict=True):
            credits = [b - a for a, b in zip(p.logprobs, q.logprobs, strict=True)]
            mistake = _mistake(self.groups[index].problem, rollout, p.tokens)
            right[index] += credits[: mistake.start]
            wrong[index] += credits[mistake]
        for row, on_right, on_wrong in zip(rows, right, wrong, strict=True):
            row["credit_wrong"] = fmean(on_wrong or [math.nan])
            row["credit_right"] = fmean(on_right or [math.nan])
            row["credit_gap"] = row["credit_right"] - row["credit_wrong"]

    def _read(self, pairs: Iterable[tuple[Prompt, Rollout]]) -> list[Reading]:
        keyed = [((prompt, (r.response_ids, r.text)), (prompt, r)) for prompt, r in pairs]
        new = {key: pair for key, pair in keyed if key not in self._readings}
        readings = self.model.read([*new.values()], self.bench.recipe.temperature)
        self._readings.update(zip(new, readings, strict=True))
        return [self._readings[key] for key, _ in keyed]


def _failures(group: Group) -> list[int]:
    no_fault = (Status.correct, Status.infra_error)
    return [n for n, rollout in enumerate(group.rollouts) if rollout.verdict.status not in no_fault]


def _mistake(problem: Problem, rollout: Rollout, tokens: Sequence[str]) -> slice:
    """The tokens of the first mistake. Those before it are right; later ones are unknown."""
    if rollout.correct:
        return slice(len(tokens), len(tokens))
    start, stop = first_mistake("".join(tokens), problem, rollout.verdict)
    ends = list(accumulate(map(len, tokens)))
    first = min(sum(end <= start for end in ends), len(ends) - 1)
    return slice(first, max(first, sum(end < stop for end in ends)) + 1)
