"""Checking a student's function. A check never raises, and never shows the expected value."""

import copy
import math
from collections.abc import Callable
from typing import Any

from rlworkbench.course.claims import note
from rlworkbench.course.exercises import EXERCISES
from rlworkbench.errors import one_line, unknown


def check(exercise: str, function: Callable[..., Any]) -> None:
    passed, message = assess(exercise, function)
    label = {True: "✓ Correct:", False: "✗ Not yet:", None: "To do:"}[passed]
    note(label, f"{exercise}. {message}", passed, kind="check", holds=bool(passed))


def assess(exercise: str, function: Callable[..., Any]) -> tuple[bool | None, str]:
    """Whether the function passes (None if it is unwritten), and what to tell its author."""
    if exercise not in EXERCISES:
        raise unknown("exercise", exercise, EXERCISES)
    cases = EXERCISES[exercise]
    for case in cases:
        call = f"{exercise}({', '.join(map(repr, case.arguments))})"
        try:
            result = function(*copy.deepcopy(case.arguments))
        except NotImplementedError:
            return None, "Replace the NotImplementedError with your code, and run this again."
        except (Exception, SystemExit) as error:
            return False, f"{call} raised {one_line(error)}. {case.advice}"
        if not _same(result, case.expected):
            hints = [hint for wrong, hint in case.mistakes if _same(result, wrong)]
            if result is None:
                hints.append("Does every path end in a return?")
            return False, f"{call} gave {repr(result)[:200]}. {(hints or [case.advice])[0]}"
    return True, f"All {len(cases)} cases pass."


def _same(result: Any, expected: Any) -> bool:
    result = result.tolist() if hasattr(result, "tolist") else result  # tensors and arrays
    if isinstance(expected, list):
        same_shape = isinstance(result, list | tuple) and len(result) == len(expected)
        return same_shape and all(map(_same, result, expected))
    if isinstance(expected, int | float):
        return isinstance(result, int | float) and math.isclose(result, expected, abs_tol=5e-4)
    return isinstance(result, type(expected)) and result == expected
