"""Rank reprompt templates by what their teachers do, beside controls that should do nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Group
from rlworkbench.core.stats import Interval, mean_interval, share_interval
from rlworkbench.experiments.bench import Bench, Problems, lab_recipe
from rlworkbench.experiments.template_trial import MEASURES as MEASURES
from rlworkbench.experiments.template_trial import Teaching, TemplateTrial
from rlworkbench.policy.hardware import threads_for
from rlworkbench.sdpo.reprompt import PRESETS, RepromptTemplate, find_template
from rlworkbench.sdpo.reprompt.presets import TemplateLike
from rlworkbench.training.recipe import RecipeLike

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
