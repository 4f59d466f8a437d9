"""Intervals and the counting formulas of the course."""

import math
import statistics
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from rlworkbench.core.errors import UserError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Interval:
    """An estimate with its 95% interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        if math.isnan(self.low):
            return "–" if math.isnan(self.mean) else f"{self.mean:z.2f}"
        return f"{self.mean:z.2f} [{self.low:z.2f}, {self.high:z.2f}]"


def mean_interval(values: Iterable[float]) -> Interval:
    """Student's t interval for the mean. What too few values cannot give is NaN."""
    from scipy.special import stdtrit

    data = [float(value) for value in values]
    mean = statistics.fmean(data or [math.nan])
    if len(data) < 2 or math.isnan(mean):
        return Interval(mean, math.nan, math.nan)
    half = float(stdtrit(len(data) - 1, 0.975)) * statistics.stdev(data) / math.sqrt(len(data))
    return Interval(mean, mean - half, mean + half)


def share_interval(share: float, count: int) -> Interval:
    """Wilson's interval for a share of `count` independent trials."""
    z = statistics.NormalDist().inv_cdf(0.975)
    centre = (share + z**2 / (2 * count)) / (1 + z**2 / count)
    half = z * math.sqrt(share * (1 - share) / count + z**2 / (4 * count**2)) / (1 + z**2 / count)
    return Interval(share, max(0.0, centre - half), min(1.0, centre + half))


def paired_share_interval(only_first: int, only_second: int, count: int) -> Interval:
    """The difference of two shares of the same `count` cases (Bonett and Price 2012)."""
    gap, padded = only_first - only_second, count + 2
    spread = math.sqrt(only_first + only_second + 2 - gap**2 / padded) / padded
    half, mean = statistics.NormalDist().inv_cdf(0.975) * spread, gap / count
    return Interval(mean, max(-1.0, gap / padded - half), min(1.0, gap / padded + half))


class Paired:
    """Results of several arms on the same cases: seeds, problems or policies.

    A subclass gives `values`, and names the measures that are not plain means.
    """

    measure: ClassVar[Any] = None  # the one that is meant when none is named
    shares: ClassVar[Collection[str]] = ()  # each case has a share from 0 to 1
    outcomes: ClassVar[Collection[str]] = ()  # each case is a yes or a no

    def values(self, arm: str, measure: Any, /) -> "pd.Series":
        """One number for each case, indexed by case."""
        raise NotImplementedError

    def interval(self, arm: str, measure: Any = None) -> Interval:
        """An arm's mean over the cases."""
        measure = self.measure if measure is None else measure
        values = self.values(arm, measure).dropna()
        if len(values) and measure in (*self.shares, *self.outcomes):
            return share_interval(float(values.mean()), len(values))
        return mean_interval(values)

    def difference(self, arm: str, other: str, measure: Any = None) -> Interval:
        """`arm` minus `other`, case by case, which tells them apart sooner than two intervals."""
        measure = self.measure if measure is None else measure
        gaps = (self.values(arm, measure) - self.values(other, measure)).dropna()
        if len(gaps) and measure in self.outcomes:
            return paired_share_interval(int(sum(gaps > 0)), int(sum(gaps < 0)), len(gaps))
        return mean_interval(gaps)


def pass_at_k(samples: int, successes: int, k: int) -> float:
    """The unbiased chance that k of the samples include a success (Chen et al. 2021)."""
    if not 1 <= k <= samples:
        raise UserError(f"pass@{k} needs k between 1 and the {samples} samples of a problem.")
    return 1 - math.comb(samples - successes, k) / math.comb(samples, k)


def mixed_chance(pass_rate: float, group_size: int) -> float:
    """The chance that a group has both a success and a failure."""
    return 1 - pass_rate**group_size - (1 - pass_rate) ** group_size
