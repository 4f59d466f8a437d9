"""Checking a student's function. A check never raises, and never shows the expected value."""

import copy
import json
from collections.abc import Callable
from typing import Any

from IPython import get_ipython

from rlworkbench.core.errors import one_line, unknown
from rlworkbench.course.claims import note
from rlworkbench.course.diagnosis import diagnosis_cases
from rlworkbench.course.grading.definitions import Definitions
from rlworkbench.course.keys.assignments.stages import STAGES
from rlworkbench.course.keys.comparing import same
from rlworkbench.course.keys.exercises import EXERCISES, Case

_UNWRITTEN = "Replace the NotImplementedError with your code, and run this again."


def check(exercise: str, function: Callable[..., Any], cohort: int = 0) -> None:
    passed, message = assess(exercise, function, cohort)
    if passed and (objection := _objection(exercise)):
        passed, message = False, objection
    label = {True: "✓ Correct:", False: "✗ Not yet:", None: "To do:"}[passed]
    note(label, f"{exercise}. {message}", passed, kind="check", holds=bool(passed))


def _objection(exercise: str) -> str:
    """The marker's own rule, applied to the cells that this kernel has run."""
    if (shell := get_ipython()) is None:
        return ""
    cells = shell.history_manager.input_hist_raw
    return Definitions(cells, range(len(cells))).views(exercise)[0].objection(exercise)


def cases_for(exercise: str, cohort: int = 0) -> list[Case]:
    known = EXERCISES | diagnosis_cases(cohort)
    if exercise not in known:
        raise unknown("exercise", exercise, [*known, *STAGES])
    return known[exercise]


def assess(exercise: str, function: Callable[..., Any], cohort: int = 0) -> tuple[bool | None, str]:
    """Whether the function passes (None if it is unwritten), and what to tell its author."""
    if exercise in STAGES:
        return _assess_stage(exercise, function)
    cases = cases_for(exercise, cohort)
    for case in cases:
        try:
            result = _as_marked(function(*copy.deepcopy(case.arguments)))
        except NotImplementedError:
            return None, _UNWRITTEN
        except (Exception, SystemExit) as error:
            return False, f"{call_text(exercise, case)} raised {one_line(error)}. {case.advice}"
        if message := mistake(exercise, case, result):
            return False, message
    return True, f"All {len(cases)} cases pass." if len(cases) > 1 else "That is it."


def _as_marked(result: Any) -> Any:
    """A result reaches the marker as JSON."""
    text = json.dumps(result, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v))
    return json.loads(text)


def _assess_stage(stage: str, function: Callable[..., Any]) -> tuple[bool | None, str]:
    from rlworkbench.course.assignments import fault_in, given_for  # these need torch
    from rlworkbench.course.keys.assignments.probes import observe

    try:
        found = observe(stage, function, given_for(stage, seed=0))
    except NotImplementedError:
        return None, _UNWRITTEN
    except (Exception, SystemExit) as error:
        return False, f"Trying it raised {one_line(error)}. Does it return what the stage asks for?"
    fault = fault_in(stage, found, seed=0)
    return not fault, fault or "This stage passes."


def call_text(exercise: str, case: Case) -> str:
    return f"{exercise}({', '.join(map(repr, case.arguments))})"


def mistake(exercise: str, case: Case, result: Any) -> str:
    """What to say about a wrong result. A right one gets nothing."""
    if not case.arguments and isinstance(result, str):  # a diagnosis, however it was typed
        result = " ".join(result.lower().replace("_", " ").split()).removeprefix("a ")
    if same(result, case.expected):
        return ""
    hints = [hint for wrong, hint in case.mistakes if same(result, wrong)]
    if result is None:
        hints.append("Does every path end in a return?")
    return f"{call_text(exercise, case)} gave {repr(result)[:200]}. {(hints or [case.advice])[0]}"
