"""Ranking templates: each one's teacher, and the controls, scored on the same attempts."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, chain
from os import PathLike
from statistics import fmean
from typing import Any

import pandas as pd
from torch import Tensor
from tqdm.auto import tqdm

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Group, Ids, Problem, Rollout, Status
from rlworkbench.core.stats import Paired
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.scoring import scored
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.feedback import first_mistake
from rlworkbench.sdpo.losses import credit
from rlworkbench.sdpo.presets import PRESETS, TemplateLike, find_template
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training.recipe_files import RecipeLike

MEASURES = ("accuracy", "credit_wrong", "credit_right", "credit_gap", "added_tokens", "had_teacher")
STUDENT = "no reprompt"
CONTROLS = ("control: empty", "control: shuffled", "control: wrong feedback")
Attempt = tuple[int, int]  # the index of a group, and of a sample in it
Teaching = Callable[[int, int], Ids]  # from an attempt to its teacher's prompt
Watcher = Callable[[str, int, int], None]  # is told what is being scored, how many are done, of all


class Trial:
    """Of each problem, the first failed attempt, and the first correct one if there is one."""

    def __init__(self, bench: Bench, groups: Sequence[Group], samples: int) -> None:
        self.bench, self.samples = bench, samples
        self.groups = [group for group in groups if _failures(group)]
        if len(self.groups) < 2:
            raise UserError(
                f"The model failed only {len(self.groups)} of {len(groups)} problems, and a "
                "ranking needs failures on at least 2. Use more problems, or harder ones."
            )
        self.failed = [_failures(group)[0] for group in self.groups]
        # For the controls, each problem borrows the help of another: its donor.
        order = random.Random(bench.recipe.seed).sample(range(len(self.groups)), len(self.groups))
        self._donor = dict(zip(order, order[1:] + order[:1], strict=True))
        self._logprobs: dict[tuple[Ids, Ids], Tensor] = {}  # templates often agree on a prompt
        self._accuracy: dict[tuple[int, Ids], float] = {}
        self._mistakes: dict[Attempt, slice] = {}
        for index, group in enumerate(self.groups):
            successes = [n for n, rollout in enumerate(group.rollouts) if rollout.correct]
            for sample in (self.failed[index], *successes[:1]):
                self._mistakes[index, sample] = self._mistake(group.problem, group.rollouts[sample])

    def unaided(self, index: int, sample: int) -> Ids:
        """The student's own prompt."""
        return self.groups[index].rollouts[sample].prompt_ids

    def true(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        """The reprompt that training would use."""
        return self.bench.teacher_ids(template, self.groups[index], sample)

    def empty(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        """The wording, with nothing inserted in it."""
        problem, reprompter = self.groups[index].problem, self.bench.reprompter
        reprompt = reprompter.reprompt(template, self.groups[index], sample)
        return reprompter.encode(problem, reprompt.without_help(reprompter.question(problem)))

    def shuffled(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        """The help that another problem's failure got."""
        donor = self._donor[index]
        borrowed = replace(self.groups[donor], problem=self._with_donors_columns(index))
        return self.bench.teacher_ids(template, borrowed, self.failed[donor])

    def misled(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        """This attempt's feedback made false, and no demonstration to correct it."""
        rollouts = self.groups[index].rollouts
        failure = rollouts[self.failed[index]]
        seed = derive_seed(self.bench.recipe.seed, "mislead", index)
        false = self.bench.feedback.falsified(failure.feedback or "?", failure.verdict, seed)
        attempt = replace(rollouts[sample], feedback=false)
        alone = Group(self._with_donors_columns(index), (attempt,))
        template = replace(
            template, include_environment_feedback=True, dont_reprompt_on_self_success=True
        )
        return self.bench.teacher_ids(template, alone, 0)

    def _with_donors_columns(self, index: int) -> Problem:
        own, donor = self.groups[index].problem, self.groups[self._donor[index]].problem
        return replace(donor, prompt=own.prompt, history=own.history)

    def prompts_for_failures(self, teach: Teaching) -> tuple[Ids, ...]:
        """The teacher's prompt for each problem's failure."""
        return tuple(teach(index, sample) for index, sample in enumerate(self.failed))

    def accuracies(self, prompts: Sequence[Ids]) -> list[float]:
        """For each problem, of fresh answers: the student's own attempts were picked to fail."""
        setup, recipe, chat = self.bench.setup, self.bench.recipe, self.bench.policy.chat
        new = [key for key in enumerate(prompts) if key not in self._accuracy]
        repeated = [ids for _, ids in new for _ in range(self.samples)]
        seed = derive_seed(recipe.seed, "teachers")
        answers = iter(setup.sampler_for(self.bench.policy).sample(repeated, recipe.sampling, seed))
        for index, ids in new:
            problem = self.groups[index].problem
            replies = [chat.whole_reply(problem, next(answers)) for _ in range(self.samples)]
            graded = setup.grader.grade(Group(problem, tuple(replies)))
            self._accuracy[index, ids] = fmean(rollout.correct for rollout in graded.rollouts)
        return [self._accuracy[key] for key in enumerate(prompts)]

    def score(self, teach: Teaching) -> list[dict[str, float]]:
        """A row of `MEASURES` for each problem."""
        prompts = {attempt: teach(*attempt) for attempt in self._mistakes}
        accuracies = self.accuracies([prompts[attempt] for attempt in enumerate(self.failed)])
        wrong: dict[int, list[float]] = defaultdict(list)
        right: dict[int, list[float]] = defaultdict(list)
        for (index, sample), credits in self._credits(prompts).items():
            mistake = self._mistakes[index, sample]
            right[index] += credits[: mistake.start]
            wrong[index] += credits[mistake]
        rows = []
        for index, sample in enumerate(self.failed):
            prompt, plain = prompts[index, sample], self.unaided(index, sample)
            row = {
                "problem": index,
                "accuracy": accuracies[index],
                "credit_wrong": fmean(wrong[index] or [math.nan]),
                "credit_right": fmean(right[index] or [math.nan]),
            }
            row["credit_gap"] = row["credit_right"] - row["credit_wrong"]
            row["added_tokens"] = len(prompt) - len(plain)
            row["had_teacher"] = prompt != plain
            rows.append(row)
        return rows

    def _credits(self, prompts: Mapping[Attempt, Ids]) -> dict[Attempt, list[float]]:
        """Each token's credit, when the teacher of each attempt reads these prompts."""
        readings = {}  # the student's prompt and response, and the teacher's
        for (index, sample), prompt in prompts.items():
            r = self.groups[index].rollouts[sample]
            readings[index, sample] = (r.prompt_ids, r.response_ids), (prompt, r.response_ids)
        bench, known = self.bench, self._logprobs
        new = [pair for pair in dict.fromkeys(chain(*readings.values())) if pair not in known]
        rollouts = [Rollout(prompt, response, (), ()) for prompt, response in new]
        tokens, temperature = bench.setup.micro_batch_tokens, bench.recipe.temperature
        known.update(zip(new, scored(bench.policy, rollouts, tokens, temperature), strict=True))
        return {key: credit(known[p], known[q]).tolist() for key, (p, q) in readings.items()}

    def _mistake(self, problem: Problem, rollout: Rollout) -> slice:
        """The tokens of the first mistake. Those before it are right; later ones are unknown."""
        pieces = self.bench.policy.chat.pieces(rollout.response_ids)
        if rollout.correct:
            return slice(len(pieces), len(pieces))
        start, stop = first_mistake("".join(pieces), problem, rollout.verdict)
        ends = list(accumulate(map(len, pieces)))
        first = min(sum(end <= start for end in ends), len(ends) - 1)
        return slice(first, max(first, sum(end < stop for end in ends)) + 1)


def _failures(group: Group) -> list[int]:
    no_fault = (Status.correct, Status.infra_error)
    return [n for n, rollout in enumerate(group.rollouts) if rollout.verdict.status not in no_fault]


@dataclass(frozen=True, repr=False)
class Ranking(Paired):
    """Templates and controls, on the same problems. Intervals are over problems, not samples."""

    measure = "accuracy"
    shares = ("accuracy",)

    scores: pd.DataFrame  # one row for each template and problem
    model: str
    recorded: str = ""
    warnings: tuple[str, ...] = ()  # about the grading, and the templates
    feedback_fault: str = ""  # set if the feedback function mostly raised

    def __repr__(self) -> str:
        return "\n".join([self.table().to_string(index=False), self.note, *self.warnings])

    @property
    def note(self) -> str:
        """What the figures rest on."""
        problems = self.scores["problem"].nunique()
        return f"{self.model}; 95% intervals over {problems} problems. {self.recorded}".strip()

    @property
    def names(self) -> list[str]:
        """Best first: by the teacher's accuracy, and then by the gap in credit."""
        means = self.scores.groupby("template", sort=False)[["accuracy", "credit_gap"]].mean()
        return list(means.round(9).sort_values(list(means), ascending=False, kind="stable").index)

    def values(self, name: str, measure: str = "accuracy") -> "pd.Series[float]":
        """One of `MEASURES`, for each problem that has it."""
        require_known("template", [name], list(self.scores["template"].unique()))
        return self.scores[self.scores["template"] == name].set_index("problem")[measure].dropna()

    def beats(self, name: str, other: str) -> bool:
        """Whether its teacher is clearly the more accurate."""
        return self.difference(name, other).low > 0

    def verdict(self, name: str, other: str) -> str:
        """Which of the two is better, in words."""
        gap = f"Teacher's accuracy, {name} minus {other}: {self.difference(name, other)}."
        if self.beats(name, other):
            return f"{name} beats {other}. {gap}"
        if self.beats(other, name):
            return f"{other} beats {name}. {gap}"
        return f"No clear difference between {name} and {other}. {gap}"

    def beats_controls(self, name: str) -> bool:
        """Whether it clearly beats every control on accuracy, or every control on the gap."""
        return any(
            all(self.difference(name, control, measure).low > 0 for control in CONTROLS)
            for measure in ("accuracy", "credit_gap")
        )

    def table(self) -> pd.DataFrame:
        """Every measure with its interval, best template first."""
        return pd.DataFrame(
            {
                "template": name,
                "teacher's accuracy": str(self.interval(name)),
                "credit, wrong tokens": str(self.interval(name, "credit_wrong")),
                "credit, right tokens": str(self.interval(name, "credit_right")),
                "gap: right − wrong": str(self.interval(name, "credit_gap")),
                "added tokens": "{0.mean:.0f} [{0.low:.0f}, {0.high:.0f}]".format(
                    self.interval(name, "added_tokens")
                ),
                "had a teacher": f"{self.values(name, 'had_teacher').mean():.0%}",
            }
            for name in self.names
        )


def rank_templates(
    templates: Mapping[str, TemplateLike] | Iterable[TemplateLike] | TemplateLike | None = None,
    *,
    recipe: RecipeLike | None = None,
    model: str | PathLike[str] | None = None,
    problems: Problems | None = None,
    count: int = 32,
    samples: int = 4,
    progress: bool = True,
    **settings: Any,
) -> Ranking:
    """Rank templates on the first `count` problems: by default the recipe's, and the presets.

    `samples` is how often each teacher answers each problem. `settings` are a recipe's.
    """
    loaded = lab_recipe(recipe, model, problems, **settings)
    if isinstance(templates, str | PathLike | RepromptTemplate):
        templates = [templates]
    if not templates:  # the recipe's comes first, since the controls take the first one's wording
        own = next((name for name in PRESETS if PRESETS[name] == loaded.template), "the recipe's")
        templates = {own: loaded.template} | PRESETS
    if not isinstance(templates, Mapping):
        templates = {
            str(spec) if isinstance(spec, str | PathLike) else f"template {number}": spec
            for number, spec in enumerate(templates, 1)
        }
    by_name = {name: find_template(spec) for name, spec in templates.items()}
    return rank(Bench(loaded), by_name, count, samples, progress)


def rank(
    bench: Bench,
    templates: Mapping[str, RepromptTemplate],
    count: int = 32,
    samples: int = 4,
    progress: bool = False,
    watch: Watcher | None = None,
) -> Ranking:
    """Every row is scored on the same attempts. The controls use the first template's wording."""
    require_counts(count, samples)
    with bench.lock, threads_for(bench.policy.model):
        groups = bench.groups(range(min(count, len(bench.problems))))
        return rank_on(bench, groups, templates, samples, progress, watch)


def require_counts(count: int, samples: int) -> None:
    """Checked before any sampling."""
    if min(count, samples) < 1:
        raise UserError("A ranking needs at least one problem and one sample.")


def rank_on(
    bench: Bench,
    groups: Sequence[Group],
    templates: Mapping[str, RepromptTemplate],
    samples: int,
    progress: bool = False,
    watch: Watcher | None = None,
) -> Ranking:
    """As `rank`, on these attempts. The caller holds the bench's lock."""
    if taken := [name for name in templates if name in (STUDENT, *CONTROLS)]:
        raise UserError(f"{taken[0]!r} is the name of a control. Rename that template.")
    trial = Trial(bench, groups, samples)
    first = next(iter(templates.values()))
    rows: dict[str, Teaching] = {name: partial(trial.true, templates[name]) for name in templates}
    for name, control in zip(CONTROLS, (trial.empty, trial.shuffled, trial.misled), strict=True):
        rows[name] = partial(control, first)
    rows[STUDENT] = trial.unaided
    scores = []
    for done, name in enumerate(tqdm(rows, desc="templates", disable=not progress, leave=False)):
        if watch:
            watch(name, done, len(rows))
        scores += [{"template": name, **row} for row in trial.score(rows[name])]
    warnings = bench.warnings(groups)
    for name, template in templates.items():
        warnings += [f"{name}: {warning}" for warning in template.warnings_for(bench.task.columns)]
    table, fault = pd.DataFrame(scores), bench.feedback.fault
    return Ranking(table, bench.recipe.model, warnings=tuple(warnings), feedback_fault=fault)
