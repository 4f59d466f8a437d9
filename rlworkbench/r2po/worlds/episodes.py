"""Playing policies. An episode is fixed by its policy and seed, so its steps need no storing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from statistics import fmean
from typing import Any

import numpy as np

from rlworkbench.core.store import derive_seed
from rlworkbench.r2po.worlds import batches
from rlworkbench.r2po.worlds.batches import Array
from rlworkbench.r2po.worlds.catalogue import World
from rlworkbench.r2po.worlds.policies import Params, act


@dataclass(frozen=True)
class Episode:
    seed: int
    total: float  # its return
    length: int
    ending: str


@dataclass(frozen=True)
class Trial:
    """One policy's episodes."""

    params: Params
    episodes: tuple[Episode, ...]

    @property
    def returns(self) -> list[float]:
        return [episode.total for episode in self.episodes]

    @cached_property
    def mean(self) -> float:
        return fmean(self.returns)


@dataclass(frozen=True)
class Move:
    observation: Any
    action: Any
    reward: float


def seeds_for(count: int, *use: object) -> range:
    """Episode seeds for one use, such as (run seed, "fresh"). No other use shares them."""
    return range(first := derive_seed(*use), first + count)


def play(world: World, policies: Sequence[Params], seeds: Sequence[int]) -> list[Trial]:
    """Every policy on every seed."""
    room = batches.largest(world)
    together = max(1, room // len(seeds))
    trials = []
    for first in range(0, len(policies), together):
        some = policies[first : first + together]
        parts = [_play(world, some, seeds[at : at + room]) for at in range(0, len(seeds), room)]
        trials += [
            Trial(tuple(params), tuple(episode for part in parts for episode in part[row]))
            for row, params in enumerate(some)
        ]
    return trials


@lru_cache(maxsize=32)
def trajectory(world: World, params: Params, seed: int) -> Sequence[Move]:
    return [
        Move(seen[0].tolist(), actions[0].tolist(), float(rewards[0]))
        for seen, actions, rewards, _, _ in _steps(world, [params], [seed])
    ]


def _play(world: World, policies: Sequence[Params], seeds: Sequence[int]) -> list[list[Episode]]:
    totals, lengths, last, terminated = np.zeros((4, len(policies) * len(seeds)))
    for _, _, rewards, ended, live in _steps(world, policies, seeds):
        totals += np.where(live, rewards, 0)
        lengths += live
        last = np.where(live, rewards, last)
        terminated += live & ended
    endings = map(world.ending, terminated.tolist(), last.tolist())
    columns = [*seeds] * len(policies), totals.tolist(), lengths.astype(int).tolist(), endings
    episodes = list(map(Episode, *columns))
    return [episodes[at : at + len(seeds)] for at in range(0, len(episodes), len(seeds))]


def _steps(
    world: World, policies: Sequence[Params], seeds: Sequence[int]
) -> Iterator[tuple[Array, ...]]:
    params = np.repeat(np.array(policies, dtype=float), len(seeds), axis=0)
    seen, step = batches.begin(world, seeds, len(policies))
    live = np.ones(len(params), dtype=bool)
    for _ in range(world.max_steps):
        actions = act(params, seen, world.env.action_space)
        after, rewards, ended = step(actions, live)
        yield seen, actions, rewards, ended, live
        seen, live = after, live & ~ended
        if not live.any():
            return
