"""Ranking templates: each one's teacher, and the controls, scored on the same attempts."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.stats import Interval, Paired
from rlworkbench.sdpo.bench import Bench, Problems, lab_recipe
from rlworkbench.sdpo.presets import PRESETS, TemplateLike, find_template
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.sdpo.trial import Teaching, Trial
from rlworkbench.training.recipe_files import RecipeLike

STUDENT = "no reprompt"
CONTROLS = ("control: empty", "control: shuffled", "control: wrong feedback")
CHANCE = "chance_at_mistake"
LEAST_CHANCE = 0.05  # a smaller gain in the right token's chance is too little to learn from
Watcher = Callable[[str, int, int], None]  # is told what is being scored, how many are done, of all
Templates = Mapping[str, TemplateLike] | Iterable[TemplateLike] | TemplateLike
_COLUMNS = {
    "accuracy": "teacher's accuracy",
    CHANCE: "chance of the right token",
    "answer_logp": "log chance of the answer",
    "credit_wrong": "credit, wrong tokens",
    "credit_right": "credit, right tokens",
    "credit_gap": "gap: right − wrong",
    "added_tokens": "added tokens",
    "had_teacher": "had a teacher",
    "cut_off": "replies cut off",
}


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
    replies: pd.DataFrame = field(default_factory=pd.DataFrame)  # one by each teacher, as `scores`

    def __repr__(self) -> str:
        table = self.table().to_string(index=False)
        return "\n".join([table, self.note, *self.warnings, self.summary()])

    @property
    def note(self) -> str:
        """What the figures rest on."""
        problems = self.scores["problem"].nunique()
        return f"{self.model}; 95% intervals over {problems} problems. {self.recorded}".strip()

    @property
    def measures(self) -> list[str]:
        """Those that were measured. A server may give no log-probabilities."""
        return [name for name in _COLUMNS if name in self.scores and self.scores[name].count()]

    @property
    def names(self) -> list[str]:
        """Best first: by the teacher's accuracy, then the right token's chance, then the gap."""
        order = [name for name in ("accuracy", CHANCE, "credit_gap") if name in self.measures]
        means = self.scores.groupby("template", sort=False)[order].mean()
        return list(means.round(9).sort_values(order, ascending=False, kind="stable").index)

    @property
    def templates(self) -> list[str]:
        """`names`, without the controls."""
        return [name for name in self.names if name not in (STUDENT, *CONTROLS)]

    def values(self, name: str, measure: str = "accuracy") -> "pd.Series[float]":
        """One measure, for each problem that has it."""
        require_known("template", [name], list(self.scores["template"].unique()))
        rows = self.scores[self.scores["template"] == name].set_index("problem")
        return rows.reindex(columns=list(_COLUMNS))[measure].dropna()

    def interval(self, arm: str, measure: Any = None) -> Interval:
        found = super().interval(arm, measure)
        if measure == CHANCE:
            return Interval(found.mean, max(found.low, 0.0), min(found.high, 1.0))
        return found

    def difference(self, arm: str, other: str, measure: Any = None) -> Interval:
        """Two shares differ by 1 at most, though Student's interval does not know it."""
        gap = super().difference(arm, other, measure)
        if measure in (None, "accuracy", CHANCE):
            return Interval(gap.mean, max(gap.low, -1.0), min(gap.high, 1.0))
        return gap

    def beats(self, name: str, other: str) -> bool:
        """Whether its teacher is clearly the more accurate."""
        return self.difference(name, other).low > 0

    def leads(self, name: str, other: str) -> bool:
        """Whether it `beats` the other, or is as accurate and clearly nearer to being right."""
        is_nearer = self.difference(name, other, CHANCE).low > LEAST_CHANCE
        return self.beats(name, other) or (is_nearer and self.difference(name, other).mean >= 0)

    def verdict(self, name: str, other: str) -> str:
        """Which of the two is better, in words."""
        if self.leads(other, name):
            name, other = other, name
        gap = f"Teacher's accuracy, {name} minus {other}: {self.difference(name, other)}."
        if self.beats(name, other):
            return f"{name} beats {other}. {gap}"
        if self.leads(name, other):
            return (
                f"{name} is not clearly more accurate than {other}, but it raises the chance of "
                f"the right token at the first mistake by {self.difference(name, other, CHANCE)}."
            )
        return f"No clear difference between {name} and {other}. {gap}"

    def summary(self) -> str:
        """Whether any template is better than having none."""
        if better := [name for name in self.templates if self.beats(name, STUDENT)]:
            return f"More accurate than having no reprompt: {', '.join(better)}."
        text = "No template is clearly more accurate than having no reprompt."
        if nearer := [name for name in self.templates if self.leads(name, STUDENT)]:
            text += f" The right token at the first mistake is likelier under: {', '.join(nearer)}."
        return text

    def against_controls(self, name: str) -> str:
        """Where a template's gain comes from, if it is the one that the controls follow."""
        meanings = (
            "It does not clearly lead its own wording with no help in it.",
            "It does not clearly lead another problem's help, which may teach as much.",
            "It does not clearly lead false feedback.",
        )
        pairs = zip(CONTROLS, meanings, strict=True)
        doubts = [meaning for control, meaning in pairs if not self.leads(name, control)]
        return " ".join(doubts) or "It leads all three controls."

    def beats_controls(self, name: str) -> bool:
        """Whether it clearly beats every control on accuracy, or every control on the gap."""
        return any(
            all(self.difference(name, control, measure).low > 0 for control in CONTROLS)
            for measure in ("accuracy", "credit_gap")
        )

    def table(self) -> pd.DataFrame:
        """Every measure with its interval, best template first."""
        return pd.DataFrame(
            {"template": name} | {_COLUMNS[m]: self._shown(name, m) for m in self.measures}
            for name in self.names
        )

    def _shown(self, name: str, measure: str) -> str:
        interval = self.interval(name, measure)
        if measure in ("had_teacher", "cut_off"):
            return f"{interval.mean:.0%}"
        return f"{interval.mean:.0f}" if measure == "added_tokens" else str(interval)


def rank_templates(
    templates: Templates | None = None,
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
    if not templates:  # the recipe's comes first, since the controls take the first one's wording
        own = next((name for name in PRESETS if PRESETS[name] == loaded.template), "the recipe's")
        templates = {own: loaded.template} | PRESETS
    named = by_name(templates)
    return rank(Bench(loaded), named, count, samples, progress)


def by_name(templates: Templates) -> dict[str, RepromptTemplate]:
    """One template, several, or several under their names."""
    if isinstance(templates, str | PathLike | RepromptTemplate):
        templates = [templates]
    if not isinstance(templates, Mapping):
        templates = {
            str(spec) if isinstance(spec, str | PathLike) else f"template {number}": spec
            for number, spec in enumerate(templates, 1)
        }
    return {name: find_template(spec) for name, spec in templates.items()}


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
    with bench.model.working():
        trial = Trial(bench, bench.groups(range(min(count, len(bench.problems)))), samples)
        return rank_on({name: (trial, each) for name, each in templates.items()}, progress, watch)


def require_counts(count: int, samples: int) -> None:
    """Checked before any sampling."""
    if min(count, samples) < 1:
        raise UserError("A ranking needs at least one problem and one sample.")


def rank_on(
    entries: Mapping[str, tuple[Trial, RepromptTemplate]],
    progress: bool = False,
    watch: Watcher | None = None,
) -> Ranking:
    """As `rank`. The trials have the same attempts, and may differ in their feedback."""
    if taken := [name for name in entries if name in (STUDENT, *CONTROLS)]:
        raise UserError(f"{taken[0]!r} is the name of a control. Rename that template.")
    trial, first = next(iter(entries.values()))
    bench = trial.bench
    rows: dict[str, tuple[Trial, Teaching]] = {
        name: (own, partial(own.true, template)) for name, (own, template) in entries.items()
    }
    for name, control in zip(CONTROLS, (trial.empty, trial.shuffled, trial.misled), strict=True):
        rows[name] = trial, partial(control, first)
    rows[STUDENT] = trial, trial.unaided
    scores, replies = [], []
    for done, name in enumerate(tqdm(rows, desc="templates", disable=not progress, leave=False)):
        if watch:
            watch(name, done, len(rows))
        own, teach = rows[name]
        scores += [{"template": name, **row} for row in own.score(teach)]
        replies += [{"template": name, **row} for row in own.examples(teach)]
    table = pd.DataFrame(scores)
    warnings = [*bench.warnings(trial.groups), bench.model.cannot_read]
    for name, (_, template) in entries.items():
        warnings += [f"{name}: {warning}" for warning in template.warnings_for(bench.task.columns)]
        if (cut := table["cut_off"][table["template"] == name].mean()) > 0.5:
            limit = bench.recipe.max_completion_length
            warnings.append(
                f"{name}: {cut:.0%} of its replies were cut off at {limit} tokens. If a right "
                "reply may be longer, allow more tokens (max_completion_length)."
            )
    return Ranking(
        table,
        bench.recipe.model,
        warnings=tuple(filter(None, warnings)),
        feedback_fault=bench.feedback.fault,
        replies=pd.DataFrame(replies),
    )
