"""Many episodes in step. Each equals the episode that gymnasium's `reset(seed=…)` would begin."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from rlworkbench.r2po.worlds import pong
from rlworkbench.r2po.worlds.catalogue import World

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
        games, rewards, ended = pong.advance(games, actions)
        return pong.seen(games), rewards, ended

    return pong.seen(games), step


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
