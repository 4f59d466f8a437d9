"""The recipe's reward, as verl calls it. verl.yaml names this file."""

from pathlib import Path
from typing import Any

from rlworkbench.export.job import Job, is_held_out

job = Job(Path(__file__).resolve().parent)


def compute_score(solution_str: str, extra_info: dict[str, Any], **_: Any) -> float:
    """verl cannot leave a sample out, so one that has no reward gets 0."""
    if is_held_out(extra_info):  # so that verl's validation score is an accuracy
        return float(job.is_right(solution_str, extra_info))
    return job.reward(solution_str, extra_info) or 0.0
