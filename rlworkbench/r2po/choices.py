"""The forced-choice probe's results."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rlworkbench.core.errors import unknown
from rlworkbench.core.stats import Interval, mean_interval
from rlworkbench.r2po.choice_prompts import BAD_POLICY, EVIDENCE, WORDINGS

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
class Choices:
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

    def interval(self, condition: str) -> Interval:
        return mean_interval(self.values(condition))

    def difference(self, condition: str, other: str, wording: int | None = None) -> Interval:
        """`condition` minus `other`, over the policies that were shown in both ways."""
        gaps = self.values(condition, wording) - self.values(other, wording)
        return mean_interval(gaps.dropna())

    @property
    def can_judge(self) -> bool:
        """The positive control. Logits have no noise, so a tiny gap is not enough."""
        return self.difference(BAD_POLICY, "median").low > 0.05

    @property
    def verdict(self) -> str:
        gap = self.difference("worst", "median")
        if not self.can_judge:
            return (
                "Unable to judge: it would not change bad policies clearly more often than good "
                f"ones, so its worst minus median, {gap}, says little about salience."
            )
        effect = "raises" if gap.low > 0 else "lowers" if gap.high < 0 else "does not clearly move"
        return f"The worst episode, in place of the median, {effect} the chance of changing: {gap}."

    def table(self) -> pd.DataFrame:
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
        wordings = [self.difference("worst", "median", n) for n in range(len(WORDINGS))]
        asked = {name: pair for name, pair in CONTRASTS.items() if {*pair} <= {*self.conditions}}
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
