"""Maze and Nim, as transition tables in FrozenLake's format, and dynamic programming on those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.utils import categorical_sample
from numpy.typing import NDArray

Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated
_OPEN = [{0, 1}, {1, 2}, {2, 5}, {4, 5}, {0, 3}, {3, 6}, {6, 7}, {7, 8}]
_DISCOUNT = 0.99  # so that, of two safe actions, the one that gets somewhere wins


class _TableEnv(gym.Env[int, int]):
    def __init__(self, outcomes: list[list[list[Outcome]]], start: int) -> None:
        self.P, self.s = outcomes, start
        self.initial_state_distrib = np.eye(len(outcomes))[start]
        self.observation_space: Any = gym.spaces.Discrete(len(outcomes))
        self.action_space: Any = gym.spaces.Discrete(len(outcomes[0]))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.s = int(categorical_sample(self.initial_state_distrib, self.np_random))
        return self.s, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        outcomes = self.P[self.s][action]
        drawn = categorical_sample([outcome[0] for outcome in outcomes], self.np_random)
        _, self.s, reward, terminated = outcomes[drawn]
        return self.s, reward, terminated, False, {}


class Maze(_TableEnv):
    """Three by three, from cell 0 to cell 8. The actions are up, down, right and left."""

    def __init__(self) -> None:
        def move(cell: int, to: int) -> list[Outcome]:
            to = to if {cell, to} in _OPEN else cell
            return [(1.0, to, 1.0 if to == 8 else -0.1 / 9, to == 8)]

        super().__init__([[move(s, s + by) for by in (-3, 3, 1, -1)] for s in range(9)], start=0)


class Nim(_TableEnv):
    """Ten sticks. Action a takes a + 1, and whoever takes the last stick, or too many, loses."""

    def __init__(self) -> None:
        def reply(left: int) -> list[Outcome]:
            if left <= 0:
                return [(1.0, 0, -1.0, True)]
            takes = [(left - 1) % 4] if (left - 1) % 4 else range(1, min(3, left) + 1)
            return [(1 / len(takes), left - t, float(t == left), t == left) for t in takes]

        super().__init__([[reply(s - take) for take in (1, 2, 3)] for s in range(11)], start=10)


@dataclass(frozen=True)
class Transitions:
    """Arrays over (state, action, outcome), and the chance of starting in each state."""

    chance: NDArray[Any]
    to: NDArray[Any]
    reward: NDArray[Any]
    ends: NDArray[Any]
    start: NDArray[Any]

    @classmethod
    def of(cls, env: Any) -> "Transitions":
        states, actions = env.observation_space.n, env.action_space.n
        pairs = [(state, action) for state in range(states) for action in range(actions)]
        table = np.zeros((states, actions, max(len(env.P[s][a]) for s, a in pairs), 4))
        for state, action in pairs:
            table[state, action, : len(env.P[state][action])] = env.P[state][action]
        chance, to, reward, ends = np.moveaxis(table, -1, 0)
        return cls(chance, to.astype(int), reward, ends.astype(bool), env.initial_state_distrib)

    def action_values(self, values: NDArray[Any]) -> NDArray[Any]:
        """Bellman's backup: Q(s, a) = E[reward + V(next state)]."""
        return np.asarray((self.chance * (self.reward + ~self.ends * values[self.to])).sum(-1))

    def expected_return(self, steps: int, table: Sequence[float] | None = None) -> float:
        """A table's exact return within `steps`. Without one, the most that any player can get."""
        values = np.zeros(len(self.start))
        for _ in range(steps):
            each = self.action_values(values)
            chosen = each.argmax(1) if table is None else np.array(table, dtype=int)
            values = each[np.arange(len(each)), chosen]
        return float(self.start @ values)

    def optimal_table(self) -> tuple[float, ...]:
        """By value iteration."""
        values = np.zeros(len(self.start))
        for _ in range(2000):
            values = self.action_values(_DISCOUNT * values).max(1)
        return tuple(map(float, self.action_values(_DISCOUNT * values).argmax(1)))
