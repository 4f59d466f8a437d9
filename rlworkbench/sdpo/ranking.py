"""A fixed set of attempts, on which any template's teacher and the controls can be scored."""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from os import PathLike
from statistics import fmean
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Group, Ids, Problem, Rollout, Status
from rlworkbench.core.stats import Interval, mean_interval, share_interval
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.scoring import scored
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.feedback import first_mistake, mislead
from rlworkbench.sdpo.losses import credit
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.sdpo.template_files import PRESETS, TemplateLike, find_template
from rlworkbench.training.recipe_files import RecipeLike

MEASURES = ("accuracy", "credit_wrong", "credit_right", "credit_gap", "added_tokens", "had_teacher")
Teaching = Callable[[int, int], Ids]  # (group, sample) → the teacher's prompt


class TemplateTrial:
    """Of each problem, the first failed attempt, and the first correct one if there is one."""

    def __init__(self, bench: Bench, groups: Sequence[Group], samples: int) -> None:
        self.bench, self.samples, self.seed = bench, samples, bench.recipe.seed
        self.groups = [group for group in groups if _first(group, correct=False) is not None]
        if len(self.groups) < 2:
            raise UserError(
                f"The model failed only {len(self.groups)} of {len(groups)} problems, and a "
                "ranking needs failures on at least 2. Use more problems, or harder ones."
            )
        order = random.Random(self.seed).sample(range(len(self.groups)), len(self.groups))
        self.stranger = dict(zip(order, order[1:] + order[:1], strict=True))
        self.failed = [_first(group, correct=False) or 0 for group in self.groups]
        self.mistakes = {
            (index, sample): self._mistake(index, group.rollouts[sample])
            for index, group in enumerate(self.groups)
            for sample in (self.failed[index], _first(group, correct=True))
            if sample is not None
        }
        self._logprobs: dict[tuple[Ids, Ids], Any] = {}  # templates often agree on a prompt
        self._accuracy: dict[tuple[int, Ids], float] = {}

    def unaided(self, index: int, sample: int) -> Ids:
        return self.groups[index].rollouts[sample].prompt_ids

    def true(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        return self._ids(template, self.groups[index], sample)

    def empty(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        """The wording, with nothing inserted in it."""
        problem, reprompter = self.groups[index].problem, self.bench.reprompter
        real = self.bench.reprompt(template, self.groups[index], sample)
        return reprompter.encode(problem, real.without_help(reprompter.question(problem)))

    def shuffled(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        """The help that another problem's failure got."""
        other = self.stranger[index]
        borrowed = replace(self.groups[other], problem=self._with_a_strangers_columns(index))
        return self._ids(template, borrowed, self.failed[other])

    def misled(self, template: RepromptTemplate, index: int, sample: int) -> Ids:
        """This attempt's feedback made false, and no demonstration to correct it."""
        group = self.groups[index]
        failure, seed = group.rollouts[self.failed[index]], derive_seed(self.seed, "mislead", index)
        false = mislead(failure.feedback or "?", failure.verdict, seed)
        attempt = replace(group.rollouts[sample], feedback=false)
        alone = Group(self._with_a_strangers_columns(index), (attempt,))
        told = replace(
            template, include_environment_feedback=True, dont_reprompt_on_self_success=True
        )
        return self._ids(told, alone, 0)

    def _with_a_strangers_columns(self, index: int) -> Problem:
        own, other = (self.groups[n].problem for n in (index, self.stranger[index]))
        return replace(other, prompt=own.prompt, history=own.history)

    def _ids(self, template: RepromptTemplate, group: Group, sample: int) -> Ids:
        return self.bench.teacher_ids(group, self.bench.reprompt(template, group, sample))

    def failures_read(self, teach: Teaching) -> tuple[Ids, ...]:
        """The teacher's prompt for each problem's failure."""
        return tuple(teach(index, sample) for index, sample in enumerate(self.failed))

    def accuracy(self, prompts: Sequence[Ids]) -> float:
        self._answer(prompts)
        return fmean(self._accuracy[key] for key in enumerate(prompts))

    def score(self, teach: Teaching) -> list[dict[str, float]]:
        told = {attempt: teach(*attempt) for attempt in self.mistakes}
        prompts = [told[attempt] for attempt in enumerate(self.failed)]
        self._answer(prompts)
        pairs = {}  # what the student and the teacher each read
        for (index, sample), ids in told.items():
            r = self.groups[index].rollouts[sample]
            pairs[index, sample] = (r.prompt_ids, r.response_ids), (ids, r.response_ids)
        self._read(pair for both in pairs.values() for pair in both)
        wrong, right = ([list[float]() for _ in self.groups] for _ in range(2))
        for (index, sample), mistake in self.mistakes.items():
            p, q = (self._logprobs[pair] for pair in pairs[index, sample])
            credits = credit(p, q).tolist()
            right[index] += credits[: mistake.start]
            wrong[index] += credits[mistake]
        rows = []
        for index, ids in enumerate(prompts):
            own = self.unaided(index, self.failed[index])
            bad, good = (fmean(found[index] or [math.nan]) for found in (wrong, right))
            values = self._accuracy[index, ids], bad, good, good - bad, len(ids) - len(own)
            rows.append(
                {"problem": index, **dict(zip(MEASURES, (*values, ids != own), strict=True))}
            )
        return rows

    def _mistake(self, index: int, rollout: Rollout) -> slice:
        """The tokens of the first mistake. Those before it are right; later ones are unknown."""
        pieces = self.bench.pieces(rollout)
        if rollout.correct:
            return slice(len(pieces), len(pieces))
        start, stop = first_mistake("".join(pieces), self.groups[index].problem, rollout.verdict)
        ends = list(accumulate(map(len, pieces)))
        first = min(sum(end <= start for end in ends), len(ends) - 1)
        return slice(first, max(first, sum(end < stop for end in ends)) + 1)

    def _answer(self, prompts: Sequence[Ids]) -> None:
        """Sample each new prompt afresh, since the student's own attempts were picked to fail."""
        new = [key for key in enumerate(prompts) if key not in self._accuracy]
        repeated = [ids for _, ids in new for _ in range(self.samples)]
        bench, seed = self.bench, derive_seed(self.seed, "teachers")
        answers = iter(bench.sampler.sample(repeated, bench.recipe.sampling, seed))
        for index, ids in new:
            problem, chat = self.groups[index].problem, bench.policy.chat
            mine = tuple(chat.whole_reply(problem, next(answers)) for _ in range(self.samples))
            graded = bench.grader.grade(Group(problem, mine))
            self._accuracy[index, ids] = fmean(rollout.correct for rollout in graded.rollouts)

    def _read(self, pairs: Iterable[tuple[Ids, Ids]]) -> None:
        new = [pair for pair in dict.fromkeys(pairs) if pair not in self._logprobs]
        policy, recipe = self.bench.policy, self.bench.recipe
        rollouts = [Rollout(*pair, (), ()) for pair in new]
        found = scored(policy, rollouts, self.bench.setup.micro_batch_tokens, recipe.temperature)
        self._logprobs.update(zip(new, found, strict=True))


def _first(group: Group, correct: bool) -> int | None:
    graded = (
        (index, r)
        for index, r in enumerate(group.rollouts)
        if r.verdict.status != Status.infra_error
    )
    return next((index for index, rollout in graded if rollout.correct is correct), None)


STUDENT = "no reprompt"
CONTROLS = ("control: empty", "control: shuffled", "control: wrong feedback")
Watcher = Callable[
    [str, int, int], None
]  # what is being scored, how many are done, and of how many


@dataclass(frozen=True, repr=False)
class Ranking:
    scores: pd.DataFrame  # one row for each template and problem
    model: str
    recorded: str = ""
    warnings: tuple[str, ...] = ()  # about the grading, and the templates
    feedback_fault: str = ""  # set if the feedback function mostly raised

    def __repr__(self) -> str:
        return "\n".join([self.table().to_string(index=False), self.note, *self.warnings])

    @property
    def note(self) -> str:
        problems = self.scores["problem"].nunique()
        return f"{self.model}; 95% intervals over {problems} problems. {self.recorded}".strip()

    @property
    def names(self) -> list[str]:
        """Best first: by the teacher's accuracy, and then by the gap in credit."""
        means = self.scores.groupby("template", sort=False)[["accuracy", "credit_gap"]].mean()
        return list(means.round(9).sort_values(list(means), ascending=False, kind="stable").index)

    def values(self, name: str, measure: str = "accuracy") -> "pd.Series[float]":
        if name not in set(self.scores["template"]):
            raise unknown("template", name, self.names)
        return self.scores[self.scores["template"] == name].set_index("problem")[measure].dropna()

    def interval(self, name: str, measure: str = "accuracy") -> Interval:
        """Over problems, since the samples of one problem are not independent."""
        values = self.values(name, measure)
        if measure == "accuracy":
            return share_interval(float(values.mean()), len(values))
        return mean_interval(values)

    def difference(self, name: str, other: str, measure: str = "accuracy") -> Interval:
        """Problem by problem, which tells two rows apart sooner than their own intervals do."""
        return mean_interval((self.values(name, measure) - self.values(other, measure)).dropna())

    def beats(self, name: str, other: str) -> bool:
        """Whether its teacher is clearly the more accurate."""
        return self.difference(name, other).low > 0

    def verdict(self, name: str, other: str) -> str:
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
    single = isinstance(templates, str | PathLike | RepromptTemplate)
    named: Any = [templates] if single else templates or presets_after(loaded.template)
    if not isinstance(named, Mapping):
        named = {
            str(spec) if isinstance(spec, str | PathLike) else f"template {number}": spec
            for number, spec in enumerate(named, 1)
        }
    found = {name: find_template(spec) for name, spec in named.items()}
    return rank(Bench(loaded), found, count, samples, progress)


def presets_after(first: RepromptTemplate) -> dict[str, RepromptTemplate]:
    name = next((name for name, preset in PRESETS.items() if preset == first), "the recipe's")
    return {name: first} | PRESETS


def rank(
    bench: Bench,
    templates: Mapping[str, RepromptTemplate],
    count: int = 32,
    samples: int = 4,
    progress: bool = False,
    watch: Watcher | None = None,
) -> Ranking:
    """Every row is scored on the same attempts. The controls use the first template's wording."""
    require_some(count, samples)
    with bench.lock, threads_for(bench.policy.model):
        groups = bench.groups(range(min(count, len(bench.problems))))
        return rank_on(bench, groups, templates, samples, progress, watch)


def require_some(count: int, samples: int) -> None:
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
    for name in (STUDENT, *CONTROLS):
        if name in templates:
            raise UserError(
                f"{name!r} is the name of a control. Call that template something else."
            )
    trial, first = TemplateTrial(bench, groups, samples), next(iter(templates.values()))
    controls = (trial.empty, trial.shuffled, trial.misled)
    rows: dict[str, Teaching] = {
        **{name: partial(trial.true, template) for name, template in templates.items()},
        **{name: partial(make, first) for name, make in zip(CONTROLS, controls, strict=True)},
        STUDENT: trial.unaided,
    }
    scores = []
    for done, name in enumerate(tqdm(rows, desc="templates", disable=not progress, leave=False)):
        if watch:
            watch(name, done, len(rows))
        scores += [{"template": name, **row} for row in trial.score(rows[name])]
    warnings = bench.warnings(groups) + [
        f"{name}: {warning}"
        for name, template in templates.items()
        for warning in template.warnings_for(bench.columns)
    ]
    return Ranking(
        pd.DataFrame(scores), bench.recipe.model, "", tuple(warnings), bench.feedback.fault
    )
