"""What the training loop asks of any way of choosing hints."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlworkbench.core.records import Problem


class Chooser:
    """A subclass scores hints, and the best `share` of them are shown."""

    share = 1.0
    tokens = 0  # generated so far in order to choose

    def begin_step(self, done: int) -> list[dict[str, Any]]:
        """Called once before each step. Returns a row for each hint that it scored."""
        return []

    def scores(self, problems: Sequence[Problem], seed: int) -> Sequence[Mapping[str, float]]:
        """For each problem, the hints that it may show. A higher score is more wanted."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
