"""The recipe's reward, as verl calls it. verl.yaml names this file."""

from pathlib import Path
from typing import Any

import rlworkbench as rw

score = rw.load_reward(Path(__file__).resolve().parent)


def compute_score(solution_str: str, extra_info: dict[str, Any], **_: Any) -> float:
    """verl cannot leave a sample out, so one that has no reward gets 0."""
    return score(solution_str, extra_info) or 0.0
