"""The paper's ten environments: what each is, in numbers and in words."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import gymnasium as gym

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.r2po.worlds.policies import Space
from rlworkbench.r2po.worlds.pong import Pong
from rlworkbench.r2po.worlds.tables import Maze, Nim, Transitions

SUCCESS, FAILURE, TIME_LIMIT = ENDINGS = ("success", "failure", "time limit")
_OURS: dict[str, Any] = {"Maze": Maze, "Nim": Nim, "Pong": Pong}
for _name, _kind in _OURS.items():
    gym.register(f"rlworkbench/{_name}-v0", _kind)


@dataclass(frozen=True)
class World:
    name: str
    optimum: float  # the target that prompts state, as in the paper; not always the true one
    threshold: float  # the paper's τ_c
    max_steps: int
    goal: str  # "survive", "arrive", "win" (end on a positive reward) or "score"
    about: str
    observations: str = ""
    warmup: int = 20

    def make(self) -> Any:
        name = f"rlworkbench/{self.name}-v0" if self.name in _OURS else self.name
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
    def space(self) -> Space:
        return Space.of(self.env)

    @cached_property
    def transitions(self) -> Transitions:
        if not self.space.whole:
            raise UserError(f"{self.name} has no transition table.")
        return Transitions.of(self.env)

    @property
    def description(self) -> str:
        if self.space.whole:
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
        """Running out of time is never a failure."""
        if not terminated:
            return SUCCESS if self.goal == "survive" else TIME_LIMIT
        won = self.goal == "arrive" or (self.goal == "win" and last_reward > 0)
        return SUCCESS if won else FAILURE


_HILL = "A weak car must rock back and forth to climb the hill on its right."
WORLDS = {
    world.name: world
    for world in (
        World(
            "CartPole-v1", 500, 480, 500, "survive",
            "Balance a pole on a cart. Action 0 pushes left and 1 right. Each step pays 1, until "
            "the angle passes ±0.21 or the position ±2.4.",
            "position, velocity, angle, angular velocity",
        ),
        World(
            "MountainCar-v0", -120, -120, 200, "arrive",
            f"{_HILL} Action 0 drives left, 1 coasts and 2 drives right. Each step costs 1, until "
            "it reaches position 0.5.",
            "position, velocity",
        ),
        World(
            "MountainCarContinuous-v0", 100, 97, 999, "arrive",
            f"{_HILL} The action is a force, and costs a tenth of its square. Reaching position "
            "0.45 pays 100.",
            "position, velocity",
        ),
        World(
            "InvertedPendulum-v5", 1000, 950, 1000, "survive",
            "Balance a pole on a cart by a force. Each step pays 1, until the angle passes ±0.2.",
            "position, angle, velocity, angular velocity",
        ),
        World(
            "InvertedDoublePendulum-v5", 500, 450, 1000, "survive",
            "Balance two poles, one on the other, on a cart by a force. Each step pays up to 10, "
            "until the tip falls.",
            "position, sines of the two angles, their cosines, velocity, the two angular "
            "velocities, constraint force",
        ),
        World(
            "Swimmer-v5", 250, 230, 1000, "score",
            "A snake of three links swims by the torques at its two joints. Each step pays its "
            "speed to the right.",
            "head angle, two joint angles, head velocity in x and y, three angular velocities",
            warmup=100,
        ),
        World(
            "Pong", 3, 2.8, 1000, "survive",
            "Move the left paddle, 80 high, on a court 800 by 600 where y grows downwards. Action "
            "0 is up, 1 down and 2 stay. Each hit pays 1, until the ball is missed.",
            "paddle centre, ball x, ball y, ball dx, ball dy",
        ),
        World(
            "FrozenLake-v1", 1, 0.85, 100, "win",
            "Cross a 4 by 4 lake from state 0 to state 15, which pays 1. State = 4 * row + column, "
            "and 5, 7, 11 and 12 are holes. Action 0 is left, 1 down, 2 right and 3 up. Two moves "
            "in three slip to one side or the other.",
        ),
        World(
            "Maze", 0.9, 0.9, 20, "arrive",
            "Walk a 3 by 3 maze with hidden walls from state 0 to state 8, which pays 1. State = "
            "3 * row + column. Action 0 is up, 1 down, 2 right and 3 left. Other steps cost 0.011.",
        ),
        World(
            "Nim", 1, 0.95, 10, "win",
            "Two players take sticks from a pile of 10, and you start. The state is the number "
            "left, and action a takes a + 1. Taking the last stick, or too many, loses. A win "
            "pays 1 and a loss -1.",
        ),
    )
}  # fmt: skip


def find_world(name: str) -> World:
    """In any letter case, with or without the version."""
    for known, world in WORLDS.items():
        if name.strip().lower() in (known.lower(), re.sub(r"-v\d+$", "", known).lower()):
            return world
    raise unknown("environment", name, WORLDS)
