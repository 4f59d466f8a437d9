"""Checking a student's function. A check never raises, and never shows the expected value.

It compares with results that are stored in checks.json, so this package holds no solution.
"""

import copy
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from IPython import get_ipython

from rlworkbench.core import syntax
from rlworkbench.core.errors import one_line, unknown
from rlworkbench.core.store import read_json
from rlworkbench.course.claims import note
from rlworkbench.course.definitions import Cells
from rlworkbench.course.differences import same, stage_fault

VERSION = 1
STORED = Path(__file__).with_name("checks.json")  # written by `rlwb store-checks`
_UNWRITTEN = "Replace the NotImplementedError with your code, and run this again."
_passed: set[str] = set()

# The diagnosis exercises: six broken runs, each with one of these faults.
LETTERS = tuple("abcdef")
SIGNS = {
    "bad mask": "With a bad mask, some sampled tokens would have an action_mask of 0.",
    "temperature mismatch": "A mismatch would clip tokens even on a batch's first update.",
    "flat groups": "Flat groups would give every sample an advantage of 0, and no gradient.",
    "truncated reprompt": "A truncated reprompt would show in an SDPO run's reprompts_cut.",
    "leaked answer": "A leak would make training accuracy high at once, and leave held-out low.",
    "hacked reward": "A hacked reward would pay some wrong samples more than right ones.",
}


@dataclass(frozen=True)
class Case:
    """One call and its right result. Each mistake is a known wrong result, with its hint."""

    arguments: tuple[Any, ...]
    expected: Any
    mistakes: Sequence[tuple[Any, str]] = ()
    advice: str = "Work this case out on paper, and compare each step with your code."

    def hint_for(self, result: Any) -> str:
        """What to say about a wrong result. A right one gets nothing."""
        if same(result, self.expected):
            return ""
        return next((hint for wrong, hint in self.mistakes if same(result, wrong)), self.advice)


def check(exercise: str, function: Callable[..., Any], cohort: int = 0) -> None:
    """Try your function for an exercise or an assignment's stage, and show whether it passes."""
    holds, message = assess(exercise, function, cohort)
    if holds and (objection := _objection(exercise)):
        holds, message = False, objection
    _passed.discard(exercise)
    if holds:
        _passed.add(exercise)
    label = {True: "✓ Correct:", False: "✗ Not yet:", None: "To do:"}[holds]
    note(label, f"{exercise}. {message}", holds, kind="check", holds=bool(holds))


def has_passed(*exercises: str) -> bool:
    """Whether the last check of each passed, so that an experiment can use their functions."""
    return _passed.issuperset(exercises)


def _objection(exercise: str) -> str:
    """The marker's own rule, applied to the cells that this kernel has run."""
    if (shell := get_ipython()) is None:
        return ""
    history = shell.history_manager.input_hist_raw
    readings = Cells(history, range(len(history))).readings(exercise)
    return readings[0].objection(exercise) if readings else ""


def assess(exercise: str, function: Callable[..., Any], cohort: int = 0) -> tuple[bool | None, str]:
    """Whether the function passes (None if it is unwritten), and what to tell its author."""
    if exercise in _stored()["stages"]:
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


def _assess_stage(stage: str, function: Callable[..., Any]) -> tuple[bool | None, str]:
    from rlworkbench.course.probes import observe  # a warm-up's check needs no torch
    from rlworkbench.course.stages import JUDGES, inputs_for, judge

    key = _stored()["stages"][stage]
    try:
        result = observe(stage, function, inputs_for(stage, seed=0))
    except NotImplementedError:
        return None, _UNWRITTEN
    except (Exception, SystemExit) as error:
        shape = "" if stage in JUDGES else key["shape"]
        return False, f"Trying it raised {one_line(error).rstrip('.')}. {shape}".strip()
    fault = judge(stage, result, seed=0) if stage in JUDGES else stage_fault(result, **key)
    return not fault, fault or "This stage passes."


@cache
def _stored() -> dict[str, Any]:
    return read_json(STORED, VERSION)


def cases_for(exercise: str, cohort: int = 0) -> list[Case]:
    """Those of a warm-up, or of a diagnosis."""
    diagnoses = {f"diagnose_{letter}": letter for letter in LETTERS}
    if exercise in diagnoses:
        fault = fault_of(diagnoses[exercise], cohort)
        others = [(name, sign) for name, sign in SIGNS.items() if name != fault]
        return [Case((), fault, others, f"Return one of: {', '.join(SIGNS)}.")]
    warm_ups = _stored()["warm_ups"]
    if exercise not in warm_ups:
        raise unknown("exercise", exercise, [*warm_ups, *diagnoses, *_stored()["stages"]])
    # The arguments are stored as Python, since JSON has no tuples.
    return [
        Case(**case | {"arguments": syntax.literal_eval(case["arguments"])})
        for case in warm_ups[exercise]
    ]


def fault_of(letter: str, cohort: int) -> str:
    """Which fault that broken run has, for that cohort."""
    if letter.lower() not in LETTERS:
        raise unknown("run", letter, LETTERS)
    faults = random.Random(cohort).sample(list(SIGNS), len(SIGNS))
    return faults[LETTERS.index(letter.lower())]


def call_text(exercise: str, case: Case) -> str:
    return f"{exercise}({', '.join(map(repr, case.arguments))})"


def mistake(exercise: str, case: Case, result: Any) -> str:
    """The call, its wrong result and a hint. A right result gets nothing."""
    if not case.arguments and isinstance(result, str):  # a diagnosis, however it was typed
        result = " ".join(result.lower().replace("_", " ").split()).removeprefix("a ")
    if not (hint := case.hint_for(result)):
        return ""
    if result is None and hint == case.advice:
        hint = "Does every path end in a return?"
    return f"{call_text(exercise, case)} gave {repr(result)[:200]}. {hint}"


def _as_marked(result: Any) -> Any:
    """A result reaches the marker as JSON."""
    text = json.dumps(result, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v))
    return json.loads(text)
