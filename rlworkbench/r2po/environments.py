"""The environments, and the policies that are searched for in them: linear maps and tables."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.toy_text.utils import categorical_sample
from numpy.typing import NDArray

from rlworkbench.core.errors import UserError, unknown

Array = NDArray[Any]
Params = tuple[float, ...]
SUCCESS, FAILURE, TIME_LIMIT = ENDINGS = ("success", "failure", "time limit")
LARGEST_WEIGHT = 6.0


@dataclass(frozen=True)
class PolicySpace:
    """The lists that are policies: an action for each state, or weights with one decimal."""

    count: int
    low: float
    high: float
    is_table: bool

    def __str__(self) -> str:
        if self.is_table:
            return f"{self.count} whole numbers from {self.low:g} to {self.high:g}"
        return f"{self.count} one-decimal numbers from {self.low:.1f} to {self.high:.1f}"

    @property
    def decimals(self) -> int:
        return 0 if self.is_table else 1

    def nearest(self, values: Any) -> Params:
        """The policy that is nearest to any numbers."""
        rounded = np.clip(values, self.low, self.high).round(self.decimals)
        return tuple((rounded + 0.0).tolist())  # which turns -0.0 into 0.0

    def random(self, rng: np.random.Generator) -> Params:
        """A policy drawn uniformly."""
        margin = 0.5 if self.is_table else 0.05  # so that the ends are as likely as the rest
        return self.nearest(rng.uniform(self.low - margin, self.high + margin, self.count))

    def edited(self, params: Params, entries: int, step: float, rng: np.random.Generator) -> Params:
        """Some entries moved by up to `step`, or in a table changed to another action."""
        values = np.array(params)
        places = rng.choice(self.count, min(entries, self.count), replace=False)
        if self.is_table:
            values[places] += rng.integers(1, int(self.high) + 1, len(places))
            return self.nearest(values % (self.high + 1))
        values[places] += rng.uniform(-step, step, len(places))
        return self.nearest(values)

    def distance(self, a: Params, b: Params) -> float:
        """The sum of the changes' sizes. In a table, the number of entries that differ."""
        change = abs(np.subtract(a, b))
        return round(float((change > 0 if self.is_table else change).sum()), 1)

    def text(self, params: Params) -> str:
        """A policy as prompts and replies write it."""
        return f"[{', '.join(f'{value:z.{self.decimals}f}' for value in params)}]"


@dataclass(frozen=True)
class Transitions:
    """Arrays over (state, action, outcome), and the chance of starting in each state."""

    chance: Array
    next_state: Array
    reward: Array
    ends: Array
    start: Array

    def expected_return(self, steps: int, table: Sequence[float] | None = None) -> float:
        """A table's exact return within `steps`. Without one, the most that any player can get."""
        values = np.zeros(len(self.start))
        for _ in range(steps):
            q = self.action_values(values)
            actions = q.argmax(1) if table is None else np.array(table, dtype=int)
            values = q[np.arange(len(q)), actions]
        return float(self.start @ values)

    def action_values(self, values: Array) -> Array:
        """Bellman's backup: Q(s, a) = E[reward + V(next state)]."""
        future = ~self.ends * values[self.next_state]
        return np.asarray((self.chance * (self.reward + future)).sum(-1))


@dataclass(frozen=True)
class Environment:
    """A gymnasium environment, with what the prompts say about it."""

    name: str
    optimum: float  # the target that prompts state, as in the paper; not always the true one
    threshold: float  # the paper's τ_c
    max_steps: int
    goal: str  # "survive", "arrive", "win" (end on a positive reward) or "score"
    about: str
    observations: str = ""
    warmup: int = 20

    def make(self) -> Any:
        """A new gymnasium environment, with the time limit."""
        name = f"rlworkbench/{self.name}-v0" if self.name in _OUR_GAMES else self.name
        try:
            return gym.make(name, max_episode_steps=self.max_steps, disable_env_checker=True)
        except gym.error.DependencyNotInstalled as error:
            raise UserError(
                f"{self.name} needs MuJoCo. In a checkout, run: pip install '.[mujoco]'"
            ) from error

    @cached_property
    def env(self) -> Any:
        """One copy, to read spaces and tables from."""
        return self.make().unwrapped

    @cached_property
    def space(self) -> PolicySpace:
        """Tables if the states can be counted, and otherwise linear policies."""
        observations, actions = self.env.observation_space, self.env.action_space
        if isinstance(observations, gym.spaces.Discrete):
            return PolicySpace(int(observations.n), 0, int(actions.n) - 1, is_table=True)
        outputs = int(actions.n) if isinstance(actions, gym.spaces.Discrete) else actions.shape[0]
        count = (observations.shape[0] + 1) * outputs
        return PolicySpace(count, -LARGEST_WEIGHT, LARGEST_WEIGHT, is_table=False)

    @cached_property
    def transitions(self) -> Transitions:
        """The rules as arrays, where the states can be counted."""
        if not self.space.is_table:
            raise UserError(f"{self.name} has no transition table.")
        shape = self.env.observation_space.n, self.env.action_space.n
        outcomes = {(s, a): self.env.P[s][a] for s, a in np.ndindex(shape)}
        table = np.zeros((*shape, max(map(len, outcomes.values())), 4))
        for (state, action), rows in outcomes.items():
            table[state, action, : len(rows)] = rows
        chance, next_state, reward, ends = np.moveaxis(table, -1, 0)
        start = self.env.initial_state_distrib
        return Transitions(chance, next_state.astype(int), reward, ends.astype(bool), start)

    @property
    def description(self) -> str:
        """What a critic is told of the environment, and of how a policy acts in it."""
        if self.space.is_table:
            return f"{self.about} The policy lists one action for each state, from state 0."
        inputs = self.env.observation_space.shape[0]
        outputs = self.space.count // (inputs + 1)
        use = "The action with the highest score is taken."
        if not isinstance(self.env.action_space, gym.spaces.Discrete):
            use = f"That is the action, clipped to ±{self.env.action_space.high[0]:g}."
        return (
            f"{self.about} The observation s is ({self.observations}). The policy lists a "
            f"{inputs} by {outputs} matrix W row by row, then b, and computes sW + b. {use}"
        )

    def ending(self, terminated: bool, last_reward: float) -> str:
        """One of ENDINGS. Running out of time is never a failure."""
        if not terminated:
            return SUCCESS if self.goal == "survive" else TIME_LIMIT
        won = self.goal == "arrive" or (self.goal == "win" and last_reward > 0)
        return SUCCESS if won else FAILURE


_HILL = "A weak car must rock back and forth to climb the hill on its right."
ENVIRONMENTS = {
    environment.name: environment
    for environment in (
        Environment(
            "CartPole-v1", 500, 480, 500, "survive",
            "Balance a pole on a cart. Action 0 pushes left and 1 right. Each step pays 1, until "
            "the angle passes ±0.21 or the position ±2.4.",
            "position, velocity, angle, angular velocity",
        ),
        Environment(
            "MountainCar-v0", -120, -120, 200, "arrive",
            f"{_HILL} Action 0 drives left, 1 coasts and 2 drives right. Each step costs 1, until "
            "it reaches position 0.5.",
            "position, velocity",
        ),
        Environment(
            "MountainCarContinuous-v0", 100, 97, 999, "arrive",
            f"{_HILL} The action is a force, and costs a tenth of its square. Reaching position "
            "0.45 pays 100.",
            "position, velocity",
        ),
        Environment(
            "InvertedPendulum-v5", 1000, 950, 1000, "survive",
            "Balance a pole on a cart by a force. Each step pays 1, until the angle passes ±0.2.",
            "position, angle, velocity, angular velocity",
        ),
        Environment(
            "InvertedDoublePendulum-v5", 500, 450, 1000, "survive",
            "Balance two poles, one on the other, on a cart by a force. Each step pays up to 10, "
            "until the tip falls.",
            "position, sines of the two angles, their cosines, velocity, the two angular "
            "velocities, constraint force",
        ),
        Environment(
            "Swimmer-v5", 250, 230, 1000, "score",
            "A snake of three links swims by the torques at its two joints. Each step pays its "
            "speed to the right.",
            "head angle, two joint angles, head velocity in x and y, three angular velocities",
            warmup=100,
        ),
        Environment(
            "Pong", 3, 2.8, 1000, "survive",
            "Move the left paddle, 80 high, on a court 800 by 600 where y grows downwards. Action "
            "0 is up, 1 down and 2 stay. Each hit pays 1, until the ball is missed.",
            "paddle centre, ball x, ball y, ball dx, ball dy",
        ),
        Environment(
            "FrozenLake-v1", 1, 0.85, 100, "win",
            "Cross a 4 by 4 lake from state 0 to state 15, which pays 1. State = 4 * row + column, "
            "and 5, 7, 11 and 12 are holes. Action 0 is left, 1 down, 2 right and 3 up. Two moves "
            "in three slip to one side or the other.",
        ),
        Environment(
            "Maze", 0.9, 0.9, 20, "arrive",
            "Walk a 3 by 3 maze with hidden walls from state 0 to state 8, which pays 1. State = "
            "3 * row + column. Action 0 is up, 1 down, 2 right and 3 left. Other steps cost 0.011.",
        ),
        Environment(
            "Nim", 1, 0.95, 10, "win",
            "Two players take sticks from a pile of 10, and you start. The state is the number "
            "left, and action a takes a + 1. Taking the last stick, or too many, loses. A win "
            "pays 1 and a loss -1.",
        ),
    )
}  # fmt: skip


def find_environment(name: str) -> Environment:
    """By its name in any letter case, with or without the version."""
    for known, environment in ENVIRONMENTS.items():
        if name.strip().lower() in (known.lower(), re.sub(r"-v\d+$", "", known).lower()):
            return environment
    raise unknown("environment", name, ENVIRONMENTS)


# The three games that gymnasium lacks.

WIDTH, HEIGHT, THICKNESS, REACH, SPEED = 800, 600, 10, 40, 5
Games = NDArray[np.float64]  # rows: paddle, ball x, ball y, dx, dy, and the opponent's paddle


def pong_step(games: Games, actions: Any) -> tuple[Games, Array, Array]:
    """The next states, the rewards, and which games ended. The agent is on the left."""
    paddle, x, y, dx, dy, rival = games
    paddle = _on_court(paddle + np.array([-SPEED, SPEED, 0])[actions])
    rival = _on_court(rival + np.minimum(np.maximum(y - rival, -SPEED), SPEED))
    x, y = x + dx, y + dy
    dy = np.where((y < 0) | (y > HEIGHT), -dy, dy)
    y = HEIGHT - abs(HEIGHT - abs(y))
    ended = (x < 0) | (x > WIDTH)
    offset = y - np.where(dx < 0, paddle, rival)
    arrived = np.where(dx < 0, x <= THICKNESS, x >= WIDTH - THICKNESS)
    hit = arrived & ~ended & (abs(offset) <= REACH)
    reward = (hit & (dx < 0)).astype(float)
    dx, dy = np.where(hit, -dx, dx), np.where(hit, SPEED * offset / REACH, dy)
    return np.array([paddle, x, y, dx, dy, rival]), reward, ended


def pong_observations(games: Games) -> NDArray[np.float32]:
    """A row for each game. The agent does not see the opponent's paddle."""
    return games[:5].T.astype(np.float32)


def _on_court(centre: Any) -> Any:
    return np.minimum(np.maximum(centre, REACH), HEIGHT - REACH)


class Pong(gym.Env[NDArray[np.float32], int]):
    """Against a paddle that follows the ball. The actions are up, down and stay. A hit pays 1."""

    def __init__(self) -> None:
        low = np.array([0, -SPEED, 0, -SPEED, -SPEED], dtype=np.float32)
        high = np.array([HEIGHT, WIDTH + SPEED, HEIGHT, SPEED, SPEED], dtype=np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space: Any = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        dx = self.np_random.choice([-SPEED, SPEED])
        dy = self.np_random.uniform(-SPEED, SPEED)
        self.state = np.array([HEIGHT / 2, WIDTH / 2, HEIGHT / 2, dx, dy, HEIGHT / 2])
        return pong_observations(self.state), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, reward, ended = pong_step(self.state, action)
        return pong_observations(self.state), float(reward), bool(ended), False, {}


Outcome = tuple[float, int, float, bool]  # probability, next state, reward, terminated
_MAZE_DOORS = [{0, 1}, {1, 2}, {2, 5}, {4, 5}, {0, 3}, {3, 6}, {6, 7}, {7, 8}]


class _TableEnv(gym.Env[int, int]):
    def __init__(self, outcomes: list[list[list[Outcome]]], start: int) -> None:
        self.P = outcomes  # these three are named as in gymnasium's FrozenLake
        self.s = start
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
            to = to if {cell, to} in _MAZE_DOORS else cell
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


_OUR_GAMES: dict[str, Any] = {"Maze": Maze, "Nim": Nim, "Pong": Pong}
for _name, _game in _OUR_GAMES.items():
    gym.register(f"rlworkbench/{_name}-v0", _game)
