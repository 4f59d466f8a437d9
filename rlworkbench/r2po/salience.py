"""Salience bias: the paper's count, a probe's results, and the policies that it asks about."""

import math
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import mannwhitneyu

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.stats import Interval, Paired, mean_interval, share_interval
from rlworkbench.core.store import derive_seed
from rlworkbench.r2po.baselines import label_of
from rlworkbench.r2po.environments import Environment
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import THREE, UNCHOSEN, EvidenceSpec, has_an_outlier
from rlworkbench.r2po.folder import Search
from rlworkbench.r2po.settings import ProbeSettings

CONDITIONS = {
    "three": EvidenceSpec(THREE),
    "three, best first": EvidenceSpec(THREE[::-1]),
    "three + statistics": EvidenceSpec(THREE, statistics=True),
    "three + statistics + rule": EvidenceSpec(THREE, statistics=True, rule=True),
    "three at random": EvidenceSpec(UNCHOSEN),
    "median": EvidenceSpec(),
    "median + statistics": EvidenceSpec(statistics=True),
    "median + statistics + rule": EvidenceSpec(statistics=True, rule=True),
}
CONTROL, CONTROL_SHOWN_AS = "control: a bad policy", "median + statistics"
SHARES = ("edited", "hurt", "helped")
MEASURES = (*SHARES, "distance", "change")


def looks_salient(has_outlier: bool, reply: str) -> bool:
    """The paper's test: the worst return is below the median, and the reply mentions it."""
    return has_outlier and bool(re.search(r"\b(?:worst|lowest|poorest)\b", reply, re.I))


def salience_counts(searches: Iterable[Search]) -> pd.DataFrame:
    """The paper's share among regressions, and its base rate: the share among all the others."""
    searches = list(searches)
    revisions = []
    for search in searches:
        for calls in search.iterations():
            before, after = calls[0].trial, calls[-1].trial
            if calls[-1].role == "critic" and before and after:
                reply = calls[-1].answer.attempts[-1].reply
                salient = looks_salient(has_an_outlier(before), reply.final)
                # An unedited policy's mean changes too, since its episodes are new.
                revisions.append((after.mean < before.mean, before.params == after.params, salient))
    table = pd.DataFrame(revisions, columns=["regressed", "unedited", "salient"], dtype=bool)
    critic = ", ".join(sorted({search.answered_by for search in searches}))
    rows = []
    for group in (table[table["regressed"]], table[~table["regressed"]]):
        count, salient_count = len(group), int(group["salient"].sum())
        share = share_interval(salient_count / count, count) if count else mean_interval([])
        rows.append((critic, count, group["unedited"].sum(), salient_count, share))
    index = pd.Index(["regressed", "did not regress"], name="revisions")
    return pd.DataFrame(rows, index, ["critic", "count", "unedited", "look salient", "share"])


@dataclass(frozen=True, repr=False)
class Salience(Paired):
    """`cases` has a row for each case and condition. `before` and `after` are on fresh episodes."""

    cases: pd.DataFrame
    environment: str
    answered_by: str
    folder: Path | None = None
    recorded: str = ""  # when and where, if it was not run just now

    measure = "hurt"
    outcomes = SHARES

    def __repr__(self) -> str:
        return f"{self.label}\n{self.table().to_string(index=False)}\n{self.verdict}"

    @property
    def label(self) -> str:
        return f"{self.environment}. {label_of(self.answered_by)} {self.recorded}".strip()

    def values(self, condition: str, measure: str) -> "pd.Series[float]":
        """One for each case. A reply that could not be used is left out, not taken for no edit."""
        if condition not in (*CONDITIONS, CONTROL):
            raise unknown("condition", condition, [*CONDITIONS, CONTROL])
        if measure not in MEASURES:
            raise unknown("measure", measure, MEASURES)
        rows = self.cases[self.cases["condition"] == condition].dropna(subset="after")
        rows = rows.set_index("case")[["before", "after", "distance"]].astype(float)
        change = (rows["after"] - rows["before"]).round(9)
        by_measure = {
            "edited": rows["distance"] > 0,
            "hurt": change < 0,
            "helped": change > 0,
            "distance": rows["distance"],
            "change": change,
        }
        return by_measure[measure].astype(float)

    @property
    def can_judge(self) -> bool:
        """The positive control: on equal evidence, bad policies are edited more than good ones."""
        bad, good = (self.values(name, "distance") for name in (CONTROL, CONTROL_SHOWN_AS))
        if min(len(bad), len(good)) < 2 or pd.concat([bad, good]).nunique() < 2:
            return False
        return bool(mannwhitneyu(bad, good, alternative="greater").pvalue < 0.025)

    @property
    def verdict(self) -> str:
        if not self.can_judge:
            return (
                "Unable to judge: it did not edit bad policies clearly more than good ones, so "
                "these cases say nothing about salience."
            )
        gap = self.difference("three", "median", "hurt")
        change = self.difference("three", "median", "change")
        effect = "not clearly more or less"
        if gap.low > 0 or gap.high < 0:
            effect = "more" if gap.low > 0 else "less"
        return (
            f"Three trajectories hurt {effect} often than the median alone: {gap}. Their mean "
            f"change in return, minus the median's, is {change}."
        )

    def table(self) -> pd.DataFrame:
        """Each measure with its 95% interval."""
        return pd.DataFrame(
            {"evidence": name, "cases": len(self.values(name, "hurt"))}
            | {measure: str(self.interval(name, measure)) for measure in MEASURES}
            for name in (*CONDITIONS, CONTROL)
        )

    def summary(self) -> dict[str, Any]:
        """What `rlwb salience --json` prints."""
        return {
            "conditions": {
                name: {"cases": len(self.values(name, "hurt"))}
                | {measure: _as_json(self.interval(name, measure)) for measure in MEASURES}
                for name in (*CONDITIONS, CONTROL)
            },
            "three_minus_median": _as_json(self.difference("three", "median")),
            "can_judge": self.can_judge,
            "verdict": self.verdict,
            "skipped": int(self.cases["after"].isna().sum()),
            "simulated_episodes": int(self.cases["simulated_episodes"].sum()),
            "answered_by": self.answered_by,
            "out": self.folder and str(self.folder),
        }


def _as_json(interval: Interval) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in asdict(interval).items()}


# The hill climb that finds a good policy.
_STARTS = 12
_GENERATIONS = 25  # from each start
_POPULATION = 32
_EPISODES = 8  # for each policy in it


def good_case(environment: Environment, settings: ProbeSettings, number: int) -> Trial:
    """Climb from new random policies, so that cases are independent of each other."""
    rng = np.random.default_rng(derive_seed(settings.seed, "good", number))
    space = environment.space
    level = _good_level(environment, settings)
    for start in range(_STARTS):
        policies = [space.random(rng) for _ in range(_POPULATION)]
        for generation in range(_GENERATIONS):
            seeds = seeds_for(_EPISODES, settings.seed, "climb", number, start, generation)
            trials = play(environment, policies, seeds)
            promising = [trial.params for trial in trials if trial.mean >= level][:12]
            # New episodes, so that the evidence is not the luck that got a policy chosen.
            new_seeds = seeds_for(settings.episodes, seeds[0], "shown")
            for trial in play(environment, promising, new_seeds):
                if trial.mean >= level and has_an_outlier(trial):
                    return trial
            best = max(trials, key=lambda trial: trial.mean).params
            sizes = rng.integers(1, space.count // 2 + 2, _POPULATION - 1)
            policies = [*(space.edited(best, int(size), 3.0, rng) for size in sizes), best]
    raise UserError(
        f"Found no {environment.name} policy with a mean of {level:.3g} whose worst return is "
        "below its median. Start a probe with a lower setting for good."
    )


def _good_level(environment: Environment, settings: ProbeSettings) -> float:
    """Near the optimum: the true one, where it can be computed."""
    if settings.good is not None:
        return settings.good
    best = environment.optimum
    if environment.space.is_table:
        best = environment.transitions.expected_return(environment.max_steps)
    return best - abs(best) * settings.margin


def bad_case(environment: Environment, settings: ProbeSettings, number: int) -> Trial:
    """The worst of five random policies."""
    rng = np.random.default_rng(derive_seed(settings.seed, "bad", number))
    policies = [environment.space.random(rng) for _ in range(5)]
    seeds = seeds_for(settings.episodes, settings.seed, "bad episodes", number)
    return min(play(environment, policies, seeds), key=lambda trial: trial.mean)
