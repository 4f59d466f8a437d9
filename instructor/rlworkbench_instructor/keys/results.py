"""What the masters' solutions and their known mistakes give, and storing that for `check`."""

import json
import threading
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.store import write_text
from rlworkbench.course import checks, stages
from rlworkbench.course.definitions import Cells, Definitions
from rlworkbench.course.differences import same, stage_fault
from rlworkbench.course.probes import observe
from rlworkbench_instructor.answers import program_for
from rlworkbench_instructor.keys.mistakes import MISTAKES
from rlworkbench_instructor.keys.warm_ups import WARM_UPS
from rlworkbench_instructor.masters import assignments, code_of

_ONE_AT_A_TIME = threading.RLock()  # marking uses threads, and probes share torch's generator


@cache
def _master_cells(stage: str) -> list[str]:
    for cells in map(code_of, assignments()):
        if any(f"def {stage}(" in cell for cell in cells):
            return cells
    raise UserError(f"No assignment in exercises/solutions/assignments defines {stage}.")


def solution(stage: str, old: str = "", new: str = "") -> Callable[..., Any]:
    """The master's function, with one edit."""
    edited = Cells([cell.replace(old, new) for cell in _master_cells(stage)])
    namespace: dict[str, Any] = {}
    exec(program_for(Definitions(edited.from_the_top), stage), namespace)
    return namespace[stage]


def inputs_for(stage: str, seed: int) -> stages.Inputs:
    with _ONE_AT_A_TIME:
        return stages.inputs_for(stage, seed)


@cache
def _result_of(stage: str, seed: int, old: str = "", new: str = "") -> Any:
    with _ONE_AT_A_TIME:
        return observe(stage, solution(stage, old, new), inputs_for(stage, seed))


def _mistaken_results(stage: str, seed: int) -> list[tuple[Any, str]]:
    return [(_result_of(stage, seed, old, new), hint) for old, new, hint in MISTAKES[stage]]


@cache
def _shape_of(stage: str) -> str:
    """What the master's function returns when its probe first calls it, as a sentence."""
    function, returned = solution(stage), []

    def noting(*arguments: Any) -> Any:
        returned.append(function(*arguments))
        return returned[-1]

    with _ONE_AT_A_TIME:
        observe(stage, noting, inputs_for(stage, 0))
    return f"Here it should return {_described(returned[0])}."


def _described(value: Any) -> str:
    if isinstance(value, tuple):
        return f"{len(value)} things: {', '.join(map(_described, value))}"
    if shape := list(getattr(value, "shape", ())):
        return f"a tensor of shape {shape}"
    if value is None:
        return "None"
    kinds = {list: "a list", dict: "a dictionary", str: "a string", bool: "True or False"}
    return kinds.get(type(value), "one number")


def fault_in(stage: str, result: Any, seed: int) -> str:
    """What a student's check would say of this result, had it used this seed's inputs."""
    if stage in stages.JUDGES:
        return stages.judge(stage, result, seed)
    expected = _result_of(stage, seed)
    if same(result, expected):
        return ""
    return stage_fault(result, expected, _mistaken_results(stage, seed), _shape_of(stage))


def stored_checks() -> dict[str, Any]:
    """What checks.json should hold: results and hints, and no code."""
    warm_ups = {
        exercise: [asdict(case) | {"arguments": repr(case.arguments)} for case in cases]
        for exercise, cases in WARM_UPS.items()
    }
    compared = {
        stage: {
            "expected": _result_of(stage, 0),
            "mistakes": _mistaken_results(stage, 0),
            "shape": _shape_of(stage),
        }
        for stage in MISTAKES
    }
    content = {"warm_ups": warm_ups, "stages": compared | dict.fromkeys(stages.JUDGES)}
    return json.loads(json.dumps(content), parse_float=lambda text: round(float(text), 6))


def store_checks() -> None:
    """An exercise to a line, so that a change to one is a change to one line."""
    sections = [f'"version": {checks.VERSION}']
    for name, exercises in stored_checks().items():
        lines = (f'"{exercise}": {json.dumps(key)}' for exercise, key in exercises.items())
        sections.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    write_text(checks.STORED, "{\n" + ",\n".join(sections) + "\n}\n")
