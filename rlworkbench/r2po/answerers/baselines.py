"""Searchers that need no model. They take the search calls of the same loop."""

from collections.abc import Sequence

import numpy as np

from rlworkbench.r2po.prompts import MARKER, Request
from rlworkbench.r2po.replies import Reply
from rlworkbench.r2po.worlds.policies import Params

_ELITE = 8
_NOISE = 0.3  # added to the elite's spread, so that it cannot collapse (Szita and Lőrincz 2006)
_SMOOTHING = 0.1  # the same for a table: the chance of a random action


class Baseline:
    def __init__(self, name: str) -> None:
        self.name = name
        self.propose = {"random-search": _at_random, "cross-entropy": _cross_entropy}[name]

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        proposals = [(r, self.propose(r, np.random.default_rng(r.seed))) for r in requests]
        return [Reply(f"{MARKER} {r.world.space.text(params)}") for r, params in proposals]


def _at_random(request: Request, rng: np.random.Generator) -> Params:
    return request.world.space.random(rng)


def _cross_entropy(request: Request, rng: np.random.Generator) -> Params:
    """Sample from a distribution fitted to the elite. It is fitted again after every sample."""
    space, ranked = request.world.space, sorted(request.history, key=lambda tried: tried[1])
    if ranked[0][1] == ranked[-1][1]:  # there is no elite yet
        return space.random(rng)
    elite = np.array([params for params, _ in ranked[-_ELITE:]])
    if not space.whole:
        return space.nearest(rng.normal(elite.mean(0), elite.std(0) + _NOISE))
    drawn = elite[rng.integers(len(elite), size=space.count), range(space.count)]
    return space.nearest(np.where(rng.random(space.count) < _SMOOTHING, space.random(rng), drawn))
