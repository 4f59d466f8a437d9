"""Pong against a paddle that follows the ball. The rules work on many games at once."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT, THICKNESS, REACH, SPEED = 800, 600, 10, 40, 5
Games = NDArray[np.float64]  # rows: paddle, ball x, ball y, dx, dy, and the opponent's paddle


def serve(rng: np.random.Generator) -> Games:
    dx, dy = rng.choice([-SPEED, SPEED]), rng.uniform(-SPEED, SPEED)
    return np.array([HEIGHT / 2, WIDTH / 2, HEIGHT / 2, dx, dy, HEIGHT / 2])


def advance(games: Games, actions: Any) -> tuple[Games, NDArray[Any], NDArray[Any]]:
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


def seen(games: Games) -> NDArray[np.float32]:
    return games[:5].T.astype(np.float32)


def _on_court(centre: Any) -> Any:
    return np.minimum(np.maximum(centre, REACH), HEIGHT - REACH)


class Pong(gym.Env[NDArray[np.float32], int]):
    """The actions are up, down and stay. Each hit by the agent pays 1."""

    def __init__(self) -> None:
        low = np.array([0, -SPEED, 0, -SPEED, -SPEED], dtype=np.float32)
        high = np.array([HEIGHT, WIDTH + SPEED, HEIGHT, SPEED, SPEED], dtype=np.float32)
        self.observation_space = gym.spaces.Box(low, high)
        self.action_space: Any = gym.spaces.Discrete(3)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = serve(self.np_random)
        return seen(self.state), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.state, reward, ended = advance(self.state, action)
        return seen(self.state), float(reward), bool(ended), False, {}
