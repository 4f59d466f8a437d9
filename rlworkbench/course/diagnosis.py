"""The diagnosis exercises: which run has which fault, and what each fault would have shown."""

from __future__ import annotations

import random
from typing import TYPE_CHECKING

from rlworkbench.core.errors import unknown
from rlworkbench.core.folders import default_folder
from rlworkbench.course.keys.exercises import Case

if TYPE_CHECKING:
    from rlworkbench.training.run import Run

SIGNS = {
    "bad mask": "With a bad mask, some sampled tokens would have an action_mask of 0.",
    "temperature mismatch": "A mismatch would clip tokens even on a batch's first update.",
    "flat groups": "Flat groups would give every sample an advantage of 0, and no gradient.",
    "truncated reprompt": "A truncated reprompt would show in an SDPO run's reprompts_cut.",
    "leaked answer": "A leak would make training accuracy high at once, and leave held-out low.",
    "hacked reward": "A hacked reward would pay some wrong samples more than right ones.",
}
LETTERS = "abcdef"


def fault_of(letter: str, cohort: int) -> str:
    if letter.lower() not in [*LETTERS]:
        raise unknown("run", letter, LETTERS)
    return random.Random(cohort).sample([*SIGNS], len(SIGNS))[LETTERS.index(letter.lower())]


def diagnosis_cases(cohort: int) -> dict[str, list[Case]]:
    advice = f"Return one of: {', '.join(SIGNS)}."
    return {
        f"diagnose_{letter}": [Case((), fault, [s for s in SIGNS.items() if s[0] != fault], advice)]
        for letter in LETTERS
        for fault in [fault_of(letter, cohort)]
    }


def broken_run(letter: str, cohort: int = 0) -> Run:
    """Train for a few seconds with that run's fault."""
    from rlworkbench.course.keys.faults import train_with

    return train_with(fault_of(letter, cohort), default_folder(f"run-{letter}"), cohort)
