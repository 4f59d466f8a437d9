"""The policies that are searched for: a linear map, or a table of one action for each state."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

Params = tuple[float, ...]
LIMIT = 6.0


@dataclass(frozen=True)
class Space:
    """The parameter lists that are allowed. A table's are `whole`; others have one decimal."""

    count: int
    low: float
    high: float
    whole: bool

    @classmethod
    def of(cls, env: Any) -> "Space":
        observations, actions = env.observation_space, env.action_space
        if isinstance(observations, gym.spaces.Discrete):
            return cls(int(observations.n), 0, int(actions.n) - 1, whole=True)
        outputs = int(actions.n) if isinstance(actions, gym.spaces.Discrete) else actions.shape[0]
        return cls((observations.shape[0] + 1) * outputs, -LIMIT, LIMIT, whole=False)

    def __str__(self) -> str:
        if self.whole:
            return f"{self.count} whole numbers from {self.low:g} to {self.high:g}"
        return f"{self.count} one-decimal numbers from {self.low:.1f} to {self.high:.1f}"

    def nearest(self, values: Any) -> Params:
        rounded = np.clip(values, self.low, self.high).round(0 if self.whole else 1)
        return tuple((rounded + 0.0).tolist())

    def random(self, rng: np.random.Generator) -> Params:
        margin = 0.5 if self.whole else 0.05  # so that the ends are as likely as the rest
        return self.nearest(rng.uniform(self.low - margin, self.high + margin, self.count))

    def edited(self, params: Params, entries: int, step: float, rng: np.random.Generator) -> Params:
        """Some entries moved by up to `step`, or in a table changed to another action."""
        values, size = np.array(params), min(entries, self.count)
        places = rng.choice(self.count, size, replace=False)
        if self.whole:
            values[places] += rng.integers(1, int(self.high) + 1, size)
            return self.nearest(values % (self.high + 1))
        values[places] += rng.uniform(-step, step, size)
        return self.nearest(values)

    def distance(self, a: Params, b: Params) -> float:
        """The sum of the changes' sizes. In a table, the number of entries that differ."""
        change = abs(np.subtract(a, b))
        return round(float((change > 0 if self.whole else change).sum()), 1)

    def text(self, params: Params) -> str:
        return f"[{', '.join(f'{value:z.{int(not self.whole)}f}' for value in params)}]"


def act(params: NDArray[Any], observations: NDArray[Any], actions: Any) -> NDArray[Any]:
    """Row i of `params` acts on observation i: a table look-up, or sW + b."""
    if observations.ndim == 1:
        return params[np.arange(len(params)), observations].astype(int)
    layer = params.reshape(len(params), observations.shape[1] + 1, -1)
    scores = np.einsum("ni,nio->no", observations.astype(float), layer[:, :-1]) + layer[:, -1]
    if isinstance(actions, gym.spaces.Discrete):
        return np.asarray(scores.argmax(1))
    return np.asarray(scores.clip(actions.low, actions.high), dtype=actions.dtype)
