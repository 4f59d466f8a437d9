"""Many episodes in step. Each equals the episode that gymnasium's `reset(seed=…)` would begin."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from statistics import fmean
from typing import Any

import gymnasium as gym
import numpy as np

from rlworkbench.core.store import derive_seed
from rlworkbench.r2po.environments import Array, Environment, Params, pong_observations, pong_step


@dataclass(frozen=True)
class Episode:
    """How one episode went. Its seed gives its steps again."""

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
class Step:
    """One step of a trajectory."""

    observation: Any
    action: Any
    reward: float


def seeds_for(count: int, *use: object) -> range:
    """Episode seeds for one use, such as (run seed, "fresh"). No other use shares them."""
    first = derive_seed(*use)
    return range(first, first + count)


def play(environment: Environment, policies: Sequence[Params], seeds: Sequence[int]) -> list[Trial]:
    """Every policy on every seed."""
    size = batch_size(environment)
    policies_at_once = max(1, size // len(seeds))
    trials = []
    for first in range(0, len(policies), policies_at_once):
        batch = policies[first : first + policies_at_once]
        played = [
            _play(environment, batch, seeds[i : i + size]) for i in range(0, len(seeds), size)
        ]
        for row, params in enumerate(batch):
            episodes = tuple(episode for by_policy in played for episode in by_policy[row])
            trials.append(Trial(tuple(params), episodes))
    return trials


@lru_cache(maxsize=32)
def trajectory(environment: Environment, params: Params, seed: int) -> Sequence[Step]:
    """The steps of one episode."""
    return [
        Step(observations[0].tolist(), actions[0].tolist(), float(rewards[0]))
        for observations, actions, rewards, _, _ in _steps(environment, [params], [seed])
    ]


def act(params: Array, observations: Array, action_space: Any) -> Array:
    """Row i of `params` acts on observation i: a table look-up, or sW + b."""
    if observations.ndim == 1:
        return params[np.arange(len(params)), observations].astype(int)
    layer = params.reshape(len(params), observations.shape[1] + 1, -1)
    scores = np.einsum("ni,nio->no", observations.astype(float), layer[:, :-1]) + layer[:, -1]
    if isinstance(action_space, gym.spaces.Discrete):
        return np.asarray(scores.argmax(1))
    return np.asarray(scores.clip(action_space.low, action_space.high), dtype=action_space.dtype)


def _play(
    environment: Environment, policies: Sequence[Params], seeds: Sequence[int]
) -> list[list[Episode]]:
    totals, lengths, last_rewards, terminated = np.zeros((4, len(policies) * len(seeds)))
    for _, _, rewards, ended, live in _steps(environment, policies, seeds):
        totals += np.where(live, rewards, 0)
        lengths += live
        last_rewards = np.where(live, rewards, last_rewards)
        terminated += live & ended
    endings = map(environment.ending, terminated.tolist(), last_rewards.tolist())
    all_seeds = list(seeds) * len(policies)
    episodes = list(map(Episode, all_seeds, totals.tolist(), lengths.astype(int).tolist(), endings))
    return [episodes[i : i + len(seeds)] for i in range(0, len(episodes), len(seeds))]


def _steps(
    environment: Environment, policies: Sequence[Params], seeds: Sequence[int]
) -> Iterator[tuple[Array, ...]]:
    params = np.repeat(np.array(policies, dtype=float), len(seeds), axis=0)
    observations, step = _reset(environment, seeds, len(policies))
    live = np.ones(len(params), dtype=bool)
    for _ in range(environment.max_steps):
        actions = act(params, observations, environment.env.action_space)
        next_observations, rewards, ended = step(actions, live)
        yield observations, actions, rewards, ended, live
        observations = next_observations
        live = live & ~ended
        if not live.any():
            return


# A batch of environments is its first observations, and a function that takes a step in them all:
# from the actions and which episodes are live, to the observations, rewards and which ended.
Batch = tuple[Array, Callable[[Array, Array], tuple[Array, Array, Array]]]


def batch_size(environment: Environment) -> int:
    """How many episodes to hold at once. One that is not vectorised needs its own environment."""
    return 4096 if environment.space.is_table or environment.name in _VECTORISED else 32


def _reset(environment: Environment, seeds: Sequence[int], copies: int) -> Batch:
    """The episodes of these seeds, `copies` times over."""
    if len(seeds) * copies == 1:  # arrays of one are slower than numbers
        return _one_by_one(environment, seeds, copies)
    if environment.space.is_table:
        return _tables(environment, seeds, copies)
    return _VECTORISED.get(environment.name, _one_by_one)(environment, seeds, copies)


def _tables(environment: Environment, seeds: Sequence[int], copies: int) -> Batch:
    table = environment.transitions
    cumulative = table.chance.cumsum(-1)
    by_seed = [np.random.default_rng(seed).random(environment.max_steps + 1) for seed in seeds]
    uniforms = iter(np.tile(by_seed, (copies, 1)).T[..., None])
    states = (table.start.cumsum() > next(uniforms)).argmax(1)

    def step(actions: Array, live: Array) -> tuple[Array, Array, Array]:
        nonlocal states
        outcome = states, actions, (cumulative[states, actions] > next(uniforms)).argmax(1)
        states = table.next_state[outcome]
        return states, table.reward[outcome], table.ends[outcome]

    return states, step


def _first_states(environment: Environment, seeds: Sequence[int], copies: int) -> Array:
    states = []
    for seed in seeds:
        environment.env.reset(seed=seed)
        states.append(np.array(environment.env.state))
    return np.tile(states, (copies, 1)).T


def _cart_pole(environment: Environment, seeds: Sequence[int], copies: int) -> Batch:
    envs: Any = gym.make_vec(environment.name, len(seeds) * copies, "vector_entry_point")
    envs.reset(seed=0)
    envs.state = _first_states(environment, seeds, copies)  # its own reset has one seed for all
    return envs.state.T.astype(np.float32), lambda actions, live: envs.step(actions)[:3]


def _pong(environment: Environment, seeds: Sequence[int], copies: int) -> Batch:
    games = _first_states(environment, seeds, copies)

    def step(actions: Array, live: Array) -> tuple[Array, Array, Array]:
        nonlocal games
        games, rewards, ended = pong_step(games, actions)
        return pong_observations(games), rewards, ended

    return pong_observations(games), step


def _one_by_one(environment: Environment, seeds: Sequence[int], copies: int) -> Batch:
    envs = [_copy(environment, number) for number in range(len(seeds) * copies)]
    starts = zip(envs, list(seeds) * copies, strict=True)
    observations = np.array([env.reset(seed=seed)[0] for env, seed in starts])
    rewards = np.zeros(len(envs))
    ended = np.zeros(len(envs), dtype=bool)

    def step(actions: Array, live: Array) -> tuple[Array, Array, Array]:
        for row in np.flatnonzero(live):
            observations[row], rewards[row], ended[row], _, _ = envs[row].step(actions[row])
        return observations.copy(), rewards.copy(), ended.copy()

    return observations.copy(), step


@cache
def _copy(environment: Environment, number: int) -> Any:
    """Kept, since making a MuJoCo environment takes longer than a short episode."""
    return environment.make().unwrapped


_VECTORISED = {"CartPole-v1": _cart_pole, "Pong": _pong}
