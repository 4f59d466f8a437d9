"""The instructor's exercise notebooks: what each asks, and the cases that mark it."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rlworkbench.core.errors import UserError
from rlworkbench.core.sandbox.programs import own_code
from rlworkbench.course.checks import Case, cases_for
from rlworkbench.course.definitions import Cells, Definitions
from rlworkbench.course.notebook_files import read_notebook
from rlworkbench_instructor.answers import program_for
from rlworkbench_instructor.keys.varied import varied_inputs
from rlworkbench_instructor.marking.calls import call
from rlworkbench_instructor.marking.written import Question, questions_in
from rlworkbench_instructor.masters import find_masters

CHECKED = re.compile(r"""^check\(["'](\w+)""", re.M)
VARIED_CASES = 6


@dataclass(frozen=True)
class Sheet:
    name: str
    exercises: list[str]
    solutions: Definitions
    has_stages: bool  # it is an assignment, whose functions are called by probes
    questions: list[Question]  # for a person to mark
    given: set[str]  # the cells that are ours, and so no part of an answer

    def varied(self, exercise: str, cohort: int, count: int = VARIED_CASES) -> list[Case]:
        """The cohort's own cases, answered by the instructor's solution."""
        if not (inputs := varied_inputs(exercise, cohort, count)):
            return []
        with own_code():
            returned = call(program_for(self.solutions, exercise), exercise, inputs)
        if returned.failure:
            raise UserError(f"The solution of {exercise} in {self.name} fails. {returned.failure}")
        advice = "This is not one of your notebook's cases: the function must work for any input."
        return [Case(*pair, advice=advice) for pair in zip(inputs, returned.values, strict=True)]

    def cases(self, exercise: str, cohort: int) -> list[Case]:
        return [*cases_for(exercise, cohort), *self.varied(exercise, cohort)]


def sheets() -> dict[str, Sheet]:
    known = {}
    for master in find_masters():
        cells = read_notebook(master).cells
        code = [cell.source for cell in cells if cell.cell_type == "code"]
        given = {cell.source for cell in cells if "answer" not in cell.metadata.get("tags", ())}
        known[master.stem] = Sheet(
            name=master.stem,
            exercises=CHECKED.findall("\n".join(code)),
            solutions=Definitions(Cells(code).from_the_top),
            has_stages=master.parent.name == "assignments",
            questions=questions_in(cells, given),
            given=given,
        )
    return known


def sheet_of(path: Path, cells: Sequence[str], known: dict[str, Sheet]) -> str | None:
    """By the exercises that it mentions, since students rename files. Otherwise by its name."""
    named = set(re.findall(r"""(?:\bdef +|\bcheck\(["'])(\w+)""", "\n".join(cells)))
    counts = +Counter({name: len(named & {*sheet.exercises}) for name, sheet in known.items()})
    by_name = next(
        (name for name in known if name in path.stem.lower().replace("_exercises_", "_")), None
    )
    return counts.most_common(1)[0][0] if counts else by_name
