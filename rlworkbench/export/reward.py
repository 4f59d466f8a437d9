"""An exported recipe's verifier and reward, for any trainer to call."""

from collections.abc import Callable
from os import PathLike

from rlworkbench.export.job import Job, Reply, RowInfo


def load_reward(folder: str | PathLike[str]) -> Callable[[Reply, RowInfo], float | None]:
    """From a reply, as text or ids, and its row's `extra_info`, to its reward."""
    return Job(folder).reward
