"""AdaKP's mechanisms, one function each. The paper names them; these rules are ours."""

import math
import random
from collections.abc import Mapping, Sequence


def smooth(old: float | None, new: float, weight: float) -> float:
    """An exponential moving average that starts from the first score. Weight 0 is no smoothing."""
    return new if old is None else weight * old + (1 - weight) * new


def top_share(
    scores: Mapping[str, float], share: float, withdrawn: Sequence[str] = ()
) -> list[str]:
    """The best ⌊share · pool⌋ hints, and at least one. The best comes first."""
    count = max(1, math.floor(share * len(scores) + 1e-9))  # 0.58 · 50 is 28.999… in floats
    return sorted((h for h in scores if h not in withdrawn), key=lambda h: -scores[h])[:count]


def schedule(steps: int, rescorings: int, power: float) -> list[int]:
    """How many steps are done at each scoring pass. Power 1 spaces them evenly."""
    return sorted({math.floor(steps * (i / rescorings) ** power + 1e-9) for i in range(rescorings)})


def to_retire(
    scores: Mapping[str, float], weak_runs: Mapping[str, int], after: int, min_pool: int
) -> str | None:
    """The lowest of the hints that were weak `after` passes running, if the pool can spare it."""
    weak = [hint for hint in scores if after and weak_runs[hint] >= after]
    return min(weak, key=scores.__getitem__) if weak and len(scores) > min_pool else None


def to_revive(retired: Sequence[str], number: int, every: int, rng: random.Random) -> str | None:
    """One retired hint at random, in every `every`-th pass. Passes are counted from 1."""
    return rng.choice(retired) if retired and every and number % every == 0 else None


def withdraw(
    withdrawn: Sequence[str], shown: Sequence[str], pass_rate: float, threshold: float
) -> list[str]:
    """Not in the paper. Passing costs a problem its best hint; no success wins the oldest back."""
    if pass_rate >= threshold:
        return [*withdrawn, *(hint for hint in shown[:1] if hint not in withdrawn)]
    return list(withdrawn[1:] if pass_rate == 0 else withdrawn)
