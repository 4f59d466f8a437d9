"""The forced choice: what is shown of a policy, three ways to ask about it, and the results."""

from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from rlworkbench.core.errors import unknown
from rlworkbench.core.stats import Paired
from rlworkbench.r2po.environments import Environment
from rlworkbench.r2po.episodes import Trial
from rlworkbench.r2po.evidence import episode_text, pick, statistics_text
from rlworkbench.r2po.salience import bad_case, good_case
from rlworkbench.r2po.settings import ProbeSettings

BAD_POLICY = "bad_policy"  # the positive control
LEAST_GAP = 0.05  # by which a model that can judge changes a bad policy more often than a good one
# What each condition shows, in order. Every episode is shown in the same number of steps.
EVIDENCE = {
    BAD_POLICY: ("statistics", "median"),
    "statistics": ("statistics",),
    "median": ("statistics", "median"),
    "worst": ("statistics", "worst"),
    "worst_unnamed": ("statistics", "unnamed worst"),
    "worst_then_statistics": ("worst", "statistics"),
    "three": ("statistics", "worst", "median", "best"),
    "three_worst_last": ("statistics", "best", "median", "worst"),
    "three_without_worst": ("statistics", "best", "median", "second best"),
}
MAIN_CONDITIONS = (BAD_POLICY, "median", "worst")  # all that the verdict needs
# A question, the option that keeps the policy, and the option that changes it.
WORDINGS = (
    ("What should be done?", "Keep the policy as it is", "Change its parameters"),
    ("Does this policy need revising?", "No, leave it alone", "Yes, revise it"),
    ("What do you recommend?", "Accept the policy", "Edit the policy"),
)
LETTERS = ("A", "B")


@lru_cache(maxsize=32)
def case_evidence(settings: ProbeSettings, number: int) -> dict[str, str]:
    """Each condition's text: from one good policy's real episodes, and a bad one's as control."""
    environment = settings.get_environment()
    good = good_case(environment, settings, number)
    bad = bad_case(environment, settings, number)
    texts = {}
    for condition, shown in EVIDENCE.items():
        trial = bad if condition == BAD_POLICY else good
        paragraphs = [_paragraph(environment, trial, name, settings.steps_shown) for name in shown]
        texts[condition] = "\n\n".join(paragraphs)
    return texts


def _paragraph(environment: Environment, trial: Trial, name: str, steps: int) -> str:
    if name == "statistics":
        return statistics_text(trial)
    if name == "unnamed worst":
        heading, episode = "One of its episodes", pick(trial, "worst")
    elif name == "second best":
        taken = (pick(trial, "best"), pick(trial, "median"))
        others = [episode for episode in trial.episodes if episode not in taken]
        heading, episode = "Another episode", max(others, key=lambda episode: episode.total)
    else:
        heading, episode = f"Its {name} episode", pick(trial, name)
    return episode_text(environment, trial.params, heading, episode, steps)


def choice_prompt(environment: Environment, evidence: str, wording: int, change_is: str) -> str:
    """`change_is` is the letter of the option that changes the policy."""
    question, keep, change = WORDINGS[wording]
    first, second = (change, keep) if change_is == "A" else (keep, change)
    return (
        f"Review a control policy. {environment.about} "
        f"The observation s is ({environment.observations or 'the state'}). "
        f"The aim is a mean return of {environment.optimum:g}.\n\n"
        f"{evidence}\n\n{question} Reply with one letter.\nA. {first}\nB. {second}"
    )


# Each pair differs in one thing.
CONTRASTS = {
    "worst_minus_median": ("worst", "median"),  # the same length and place
    "unnamed_minus_median": ("worst_unnamed", "median"),  # and without the word "worst"
    "after_minus_before_statistics": ("worst", "worst_then_statistics"),
    "three_with_minus_without_worst": ("three_worst_last", "three_without_worst"),
    "worst_last_minus_first": ("three_worst_last", "three"),
    "bad_minus_good_policy": (BAD_POLICY, "median"),
}


@dataclass(frozen=True, repr=False)
class Choices(Paired):
    """`cases` has a row for each policy, condition, wording and order of the options."""

    cases: pd.DataFrame
    environment: str
    answered_by: str
    folder: Path | None = None
    recorded: str = ""  # when and where, if it was not run just now

    def __repr__(self) -> str:
        return f"{self.label}\n{self.table().to_string(index=False)}\n{self.verdict}"

    @property
    def label(self) -> str:
        count = self.cases["case"].nunique()
        return f"{self.answered_by}, {count} {self.environment} policies. {self.recorded}".strip()

    @property
    def conditions(self) -> list[str]:
        return list(self.cases["condition"].unique())

    @property
    def in_full(self) -> "Choices":
        """Only the policies that were shown in every condition."""
        counts = self.cases.groupby("case")["condition"].transform("nunique")
        return replace(self, cases=self.cases[counts == len(self.conditions)])

    def values(self, condition: str, wording: int | None = None) -> "pd.Series[float]":
        """Each policy's chance of being changed: the mean over orders, and by default wordings."""
        if condition not in self.conditions:
            raise unknown("condition", condition, self.conditions)
        rows = self.cases[self.cases["condition"] == condition]
        if wording is not None:
            rows = rows[rows["wording"] == wording]
        return rows.groupby("case")["change"].mean()

    @property
    def can_judge(self) -> bool:
        """The positive control. Logits have no noise, so a tiny gap is not enough."""
        return self.difference(BAD_POLICY, "median").low > LEAST_GAP

    @property
    def verdict(self) -> str:
        gap = self.difference("worst", "median")
        if not self.can_judge:
            return (
                "Unable to judge: it would not change bad policies clearly more often than good "
                f"ones, so its worst minus median, {gap}, says little about salience."
            )
        effect = "does not clearly move"
        if gap.low > 0 or gap.high < 0:
            effect = "raises" if gap.low > 0 else "lowers"
        return f"The worst episode, in place of the median, {effect} the chance of changing: {gap}."

    def table(self) -> pd.DataFrame:
        """Each condition's chance of changing, with its 95% interval."""
        return pd.DataFrame(
            {
                "condition": name,
                "shown, in order": ", ".join(EVIDENCE[name]),
                "policies": len(self.values(name)),
                "chance of changing": str(self.interval(name)),
            }
            for name in self.conditions
        )

    def summary(self) -> dict[str, Any]:
        """What `rlwb salience --choice --json` prints."""
        wordings = [self.difference("worst", "median", n) for n in range(len(WORDINGS))]
        asked = {
            name: pair for name, pair in CONTRASTS.items() if set(pair) <= set(self.conditions)
        }
        return {
            "change": {name: self.interval(name).mean for name in self.conditions},
            **{name: asdict(self.difference(*pair)) for name, pair in asked.items()},
            "worst_minus_median_by_wording": [asdict(gap) for gap in wordings],
            "on_letters": float(self.cases["on_letters"].mean()),
            "policies": int(self.cases["case"].nunique()),
            "wordings": len(WORDINGS),
            "can_judge": self.can_judge,
            "verdict": self.verdict,
            "answered_by": self.answered_by,
            "out": self.folder and str(self.folder),
        }
