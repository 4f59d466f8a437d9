"""Checking a stage of an assignment, against the master's solution and its known wrong versions."""

import copy
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from rlworkbench import pocket
from rlworkbench.core.errors import UserError
from rlworkbench.course.grading.definitions import Definitions
from rlworkbench.course.keys.assignments.probes import observe
from rlworkbench.course.keys.assignments.stages import STAGES
from rlworkbench.course.keys.comparing import same
from rlworkbench.course.launch import assignments
from rlworkbench.course.notebook_files import code_of

_ONE_AT_A_TIME = threading.RLock()  # marking uses threads, and probes share torch's generator


def given_for(stage: str, seed: int) -> dict[str, Any]:
    """What the stage's probe gets: all but the held-out answers. A copy, since stages share it."""
    return copy.deepcopy({k: v for k, v in _materials(stage, seed).items() if k != "key"})


def _materials(stage: str, seed: int) -> dict[str, Any]:
    with _ONE_AT_A_TIME:
        return {"seed": seed, "pocket": str(pocket.FOLDER)} | STAGES[stage].given(seed)


@cache
def _master_cells(stage: str) -> list[str]:
    for cells in map(code_of, assignments()):
        if any(f"def {stage}(" in cell for cell in cells):
            return cells
    raise UserError(f"No assignment in exercises/solutions/assignments defines {stage}.")


def solution(stage: str, old: str = "", new: str = "") -> Callable[..., Any]:
    """The master's function, with one edit."""
    namespace: dict[str, Any] = {}
    edited = [cell.replace(old, new) for cell in _master_cells(stage)]
    exec(Definitions(edited).program_for(stage), namespace)
    return namespace[stage]


@cache
def _observed(stage: str, seed: int, old: str = "", new: str = "") -> Any:
    with _ONE_AT_A_TIME:
        return observe(stage, solution(stage, old, new), given_for(stage, seed))


def fault_in(stage: str, found: Any, seed: int) -> str:
    """What to say about what the probe found. A right function gets nothing."""
    if judge := STAGES[stage].judge:
        try:
            return judge(found, _materials(stage, seed))
        except (TypeError, ValueError, LookupError):
            return "What it returns is not of the kind that the stage describes."
    if same(found, _observed(stage, seed)):
        return ""
    for old, new, hint in STAGES[stage].mistakes:
        if same(found, _observed(stage, seed, old, new)):
            return hint
    return (
        "Its result is wrong, in no way that we have a name for. Check its shape, check that the "
        "earlier stages pass, and work a small case on paper."
    )
