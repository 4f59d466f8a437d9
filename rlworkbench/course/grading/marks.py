"""Mark a class. An exercise is worth one point, and so is a stage of an assignment."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from joblib import Parallel, delayed

from rlworkbench.core.errors import UserError
from rlworkbench.course.checks import call_text, mistake
from rlworkbench.course.grading.calls import call, probe
from rlworkbench.course.grading.definitions import Definitions
from rlworkbench.course.grading.sheets import Sheet, sheet_of, sheets
from rlworkbench.course.grading.submissions import find_submissions
from rlworkbench.course.keys.assignments.stages import STAGES
from rlworkbench.course.keys.exercises import Case
from rlworkbench.course.launch import find_masters
from rlworkbench.course.runner import code_of


@dataclass(frozen=True)
class Mark:
    sheet: str
    exercise: str
    passed: bool
    reason: str


@dataclass
class Submission:
    name: str
    notebooks: dict[str, Definitions | None] = field(default_factory=dict)  # by sheet
    notes: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)

    @property
    def score(self) -> int:
        return sum(mark.passed for mark in self.marks)


def grade(path: Path, lessons: Sequence[str] = (), cohort: int = 0) -> list[Submission]:
    """With no `lessons`, a student owes those that they sent, or else the class's commonest."""
    known, asked = sheets(), [master.stem for master in find_masters(lessons)] if lessons else []
    with tempfile.TemporaryDirectory() as scratch:
        found = find_submissions(path, Path(scratch))
        students = [_read(name, paths, known) for name, paths in found.items()]
    usual = [name for name, _ in Counter(n for s in students for n in s.notebooks).most_common(1)]
    owed = [(s, known[name]) for s in students for name in asked or sorted(s.notebooks) or usual]
    needed = {name: sheet for _, sheet in owed for name in sheet.exercises if name not in STAGES}
    with Parallel(-1, prefer="threads") as pool:
        made = pool(delayed(sheet.cases)(exercise, cohort) for exercise, sheet in needed.items())
        cases = dict(zip(needed, made, strict=True))
        jobs = [(s, sheet, exercise) for s, sheet in owed for exercise in sheet.exercises]
        marks = pool(delayed(_mark)(*job, cases.get(job[2], ()), cohort) for job in jobs)
    for (student, *_), mark in zip(jobs, marks, strict=True):
        student.marks.append(mark)
    return students


def _read(name: str, paths: Sequence[Path], known: dict[str, Sheet]) -> Submission:
    found = Submission(name, notes=[] if paths else ["No notebook was handed in."])
    for path in paths:
        try:
            cells = code_of(path)
        except (UserError, AttributeError, TypeError) as error:  # any JSON may be in a cell's place
            found.notes.append(f"{path.name} cannot be read: {str(error).replace(str(path), 'it')}")
            if sheet := sheet_of(path, (), known):
                found.notebooks.setdefault(sheet, None)
            continue
        if not (sheet := sheet_of(path, cells, known)):
            found.notes.append(f"{path.name} holds none of the course's exercises.")
            continue
        if found.notebooks.get(sheet):
            found.notes.append(f"There are several notebooks for {sheet}: {path.name} is marked.")
        found.notebooks[sheet] = Definitions(cells)
    return found


def _mark(
    student: Submission, sheet: Sheet, exercise: str, cases: Sequence[Case], cohort: int
) -> Mark:
    if not (definitions := student.notebooks.get(sheet.name)):
        return Mark(sheet.name, exercise, False, "There is no readable notebook for this.")
    if definitions.is_blank(exercise):
        return Mark(sheet.name, exercise, False, "Not attempted.")
    if exercise in STAGES:
        reason = _fault_in_stage(definitions, exercise, cohort)
        return Mark(sheet.name, exercise, not reason, reason or "This stage passes.")
    found = call(definitions, exercise, [case.arguments for case in cases])
    reasons = [mistake(exercise, *pair) for pair in zip(cases, found.values, strict=False)]
    if found.failure.startswith("It raised NotImplementedError"):
        reasons.append("Not attempted.")
    elif found.failure:
        tried = call_text(exercise, cases[len(found.values)])
        reasons.append(
            f"{tried}: {found.failure}" if found.failure.startswith("It ") else found.failure
        )
    reason = next(filter(None, reasons), "")
    return Mark(sheet.name, exercise, not reason, reason or f"All {len(cases)} cases pass.")


def _fault_in_stage(definitions: Definitions, stage: str, cohort: int) -> str:
    """On the cohort's own inputs. Training has luck in it, so it keeps the notebook's seed."""
    from rlworkbench.course.assignments import fault_in, given_for

    seed = 0 if STAGES[stage].trains else cohort + 1
    found = probe(definitions, stage, given_for(stage, seed), STAGES[stage].trains)
    if found.failure.startswith("It raised NotImplementedError"):
        return "Not attempted."
    return found.failure or fault_in(stage, found.values[0], seed)
