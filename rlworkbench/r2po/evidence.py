"""What a critic is shown of a policy's episodes."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from rlworkbench.r2po.environments import ENDINGS
from rlworkbench.r2po.episodes import Episode, Trial
from rlworkbench.r2po.policies import Params

THREE = ("worst", "median", "best")
UNCHOSEN = ("first", "second", "third")  # as played, and so a random sample


@dataclass(frozen=True)
class Showing:
    """A choice of evidence."""

    episodes: tuple[str, ...] = ("median",)  # of THREE and UNCHOSEN, or "typical"
    statistics: bool = False
    rule: bool = False


@dataclass(frozen=True)
class Statistics:
    returns: tuple[float, float, float]  # mean, lowest, highest
    lengths: tuple[float, float, float]
    endings: dict[str, int]


@dataclass(frozen=True)
class Evidence:
    params: Params
    shown: dict[str, Episode]  # in the order shown
    statistics: Statistics | None
    threshold: float | None  # the revision rule's τ_c, if there is a rule


def pick(trial: Trial, which: str) -> Episode:
    """The episode whose return is nearest the lowest, the median, the highest or the mean."""
    if which in UNCHOSEN:
        return trial.episodes[UNCHOSEN.index(which) % len(trial.episodes)]
    returns = trial.returns
    targets = dict(zip(THREE, (min(returns), median(returns), max(returns)), strict=True))
    target = trial.mean if which == "typical" else targets[which]
    taken = None if which == "median" else pick(trial, "median")  # ties go to another episode
    return min(trial.episodes, key=lambda e: (abs(e.total - target), e is taken))


def evidence_pack(trial: Trial, showing: Showing, threshold: float | None) -> Evidence:
    return Evidence(
        trial.params,
        shown={which: pick(trial, which) for which in showing.episodes},
        statistics=summarise(trial.episodes) if showing.statistics else None,
        threshold=threshold if showing.rule else None,
    )


def summarise(episodes: Sequence[Episode]) -> Statistics:
    def spread(values: Sequence[float]) -> tuple[float, float, float]:
        return fmean(values), min(values), max(values)

    counts = Counter(episode.ending for episode in episodes)
    return Statistics(
        spread([episode.total for episode in episodes]),
        spread([episode.length for episode in episodes]),
        {ending: counts[ending] for ending in ENDINGS},
    )


def has_an_outlier(trial: Trial) -> bool:
    """The paper's condition for salience: the worst return is below the median."""
    return min(trial.returns) < median(trial.returns)


def calibrated_threshold(edits: Sequence[tuple[float, float]], fewest: int = 3) -> float | None:
    """Not in the paper. The τ_c that would have saved most, from (mean before, mean after) pairs.

    A rule at τ would have stopped the edits of policies at or above τ. None means no rule.
    """
    lost = {
        level: sum(before - after for before, after in edits if before >= level)
        for level, _ in edits
        if sum(before >= level for before, _ in edits) >= fewest
    }
    best = max(lost, key=lambda level: (lost[level], level), default=None)
    return best if best is not None and lost[best] > 0 else None
