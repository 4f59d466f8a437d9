"""Many episodes in step. Each equals the episode that gymnasium's `reset(seed=…)` would begin."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlworkbench.core.store import derive_seed
from rlworkbench.r2po import environments
from rlworkbench.r2po.environments import World
from rlworkbench.r2po.policies import Params, act

Array = NDArray[Any]
Step = Callable[[Array, Array], tuple[Array, Array, Array]]  # actions, live → seen, reward, ended
Batch = tuple[Array, Step]  # the first observations, and how to go on


def begin(world: World, seeds: Sequence[int], copies: int) -> Batch:
    """The episodes of these seeds, `copies` times over."""
    if len(seeds) * copies == 1:  # arrays of one are slower than numbers
        return one_by_one(world, seeds, copies)
    if world.space.whole:
        return _tables(world, seeds, copies)
    return _VECTORISED.get(world.name, one_by_one)(world, seeds, copies)


def largest(world: World) -> int:
    """How many episodes to hold at once. One that is not vectorised needs its own environment."""
    return 4096 if world.space.whole or world.name in _VECTORISED else 32


def _tables(world: World, seeds: Sequence[int], copies: int) -> Batch:
    table = world.transitions
    draws = [np.random.default_rng(seed).random(world.max_steps + 1) for seed in seeds]
    luck, totals = iter(np.tile(draws, (copies, 1)).T[..., None]), table.chance.cumsum(-1)
    states = (table.start.cumsum() > next(luck)).argmax(1)

    def step(actions: Array, live: Array) -> tuple[Array, Array, Array]:
        nonlocal states
        outcome = states, actions, (totals[states, actions] > next(luck)).argmax(1)
        states = table.to[outcome]
        return states, table.reward[outcome], table.ends[outcome]

    return states, step


def _starts(world: World, seeds: Sequence[int], copies: int) -> Array:
    def start(seed: int) -> Array:
        world.env.reset(seed=seed)
        return np.array(world.env.state)

    return np.tile([*map(start, seeds)], (copies, 1)).T


def _cart_pole(world: World, seeds: Sequence[int], copies: int) -> Batch:
    envs: Any = gym.make_vec(world.name, len(seeds) * copies, "vector_entry_point")
    envs.reset(seed=0)
    envs.state = _starts(world, seeds, copies)  # its own reset has one seed for all
    return envs.state.T.astype(np.float32), lambda actions, live: envs.step(actions)[:3]


def _pong(world: World, seeds: Sequence[int], copies: int) -> Batch:
    games = _starts(world, seeds, copies)

    def step(actions: Array, live: Array) -> tuple[Array, Array, Array]:
        nonlocal games
        games, rewards, ended = environments.advance(games, actions)
        return environments.seen(games), rewards, ended

    return environments.seen(games), step


def one_by_one(world: World, seeds: Sequence[int], copies: int) -> Batch:
    """For any environment."""
    envs = [_copy(world, number) for number in range(len(seeds) * copies)]
    starts = zip(envs, [*seeds] * copies, strict=True)
    first = np.array([env.reset(seed=seed)[0] for env, seed in starts])
    seen, rewards, ended = first.copy(), np.zeros(len(envs)), np.zeros(len(envs), dtype=bool)

    def step(actions: Array, live: Array) -> tuple[Array, Array, Array]:
        for row in np.flatnonzero(live):
            seen[row], rewards[row], ended[row], _, _ = envs[row].step(actions[row])
        return seen.copy(), rewards.copy(), ended.copy()

    return first, step


@cache
def _copy(world: World, number: int) -> Any:
    """Kept, since making a MuJoCo environment takes longer than a short episode."""
    return world.make().unwrapped


_VECTORISED = {"CartPole-v1": _cart_pole, "Pong": _pong}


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
    room = largest(world)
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
    seen, step = begin(world, seeds, len(policies))
    live = np.ones(len(params), dtype=bool)
    for _ in range(world.max_steps):
        actions = act(params, seen, world.env.action_space)
        after, rewards, ended = step(actions, live)
        yield seen, actions, rewards, ended, live
        seen, live = after, live & ~ended
        if not live.any():
            return
