"""The instructor's exercise notebooks: what each asks, and the cases that mark it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlworkbench.core.errors import UserError
from rlworkbench.core.sandbox.programs import own_code
from rlworkbench.course.checks import cases_for
from rlworkbench.course.grading.calls import call
from rlworkbench.course.grading.definitions import Definitions
from rlworkbench.course.keys.exercises import Case
from rlworkbench.course.keys.varied import inputs_for
from rlworkbench.course.launch import assignments, masters
from rlworkbench.course.notebook_files import code_of

CHECKED = re.compile(r"""^check\(["'](\w+)""", re.M)
VARIED_CASES = 6


@dataclass(frozen=True)
class Sheet:
    name: str
    exercises: list[str]
    solutions: Definitions

    def varied(self, exercise: str, cohort: int, count: int = VARIED_CASES) -> list[Case]:
        """The cohort's own cases, answered by the instructor's solution."""
        if not (inputs := inputs_for(exercise, cohort, count)):
            return []
        with own_code():
            found = call(self.solutions, exercise, inputs)
        if found.failure:
            raise UserError(f"The solution of {exercise} in {self.name} fails. {found.failure}")
        advice = "This is not one of your notebook's cases: the function must work for any input."
        return [Case(*pair, advice=advice) for pair in zip(inputs, found.values, strict=True)]

    def cases(self, exercise: str, cohort: int) -> list[Case]:
        return [*cases_for(exercise, cohort), *self.varied(exercise, cohort)]


def sheets() -> dict[str, Sheet]:
    code = {path.stem: code_of(path) for path in [*masters(), *assignments()]}
    return {
        name: Sheet(name, CHECKED.findall("\n".join(cells)), Definitions(cells))
        for name, cells in code.items()
    }


def sheet_of(path: Path, cells: Sequence[str], known: dict[str, Sheet]) -> str | None:
    """By the exercises that it mentions, since students rename files. Otherwise by its name."""
    named = set(re.findall(r"""(?:\bdef +|\bcheck\(["'])(\w+)""", "\n".join(cells)))
    counts = +Counter({name: len(named & {*sheet.exercises}) for name, sheet in known.items()})
    by_name = next((name for name in known if name in path.stem.lower()), None)
    return counts.most_common(1)[0][0] if counts else by_name
