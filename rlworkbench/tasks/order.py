"""The plain selector plug: which problems come next."""

import random
from collections.abc import Sequence
from typing import Any

from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed


class Shuffled:
    """Every problem once, in a seeded order, and then again in another."""

    def __init__(self, problems: Sequence[Problem], seed: int) -> None:
        self.problems, self.seed, self.position = problems, seed, 0
        self._epoch, self._order = -1, list[Problem]()

    def select(self, count: int) -> list[Problem]:
        chosen = []
        for position in range(self.position, self.position + count):
            epoch, index = divmod(position, len(self.problems))
            if epoch != self._epoch:
                rng = random.Random(derive_seed(self.seed, "order", epoch))
                self._epoch, self._order = epoch, rng.sample(self.problems, len(self.problems))
            chosen.append(self._order[index])
        self.position += count
        return chosen

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]
