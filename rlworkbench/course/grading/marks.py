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
from rlworkbench.course.grading.submissions import HandIn, find_hand_ins, read_cells
from rlworkbench.course.keys.assignments.stages import STAGES
from rlworkbench.course.keys.exercises import Case
from rlworkbench.course.launch import find_masters

_NOT_ATTEMPTED = "Not attempted."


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
        found = find_hand_ins(path, Path(scratch))
        students = [_read(name, hand_in, known) for name, hand_in in found.items()]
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


def _read(name: str, hand_in: HandIn, known: dict[str, Sheet]) -> Submission:
    """Of several files for one sheet, the last is marked. So a notebook outranks an export."""
    found = Submission(name, notes=[*hand_in.notes])
    paths = [*hand_in.exports, *hand_in.notebooks]
    if not paths and not found.notes:
        unread = [f"{path.name} cannot be marked." for path in hand_in.others[:5]]
        found.notes += ["No notebook was handed in.", *unread]
    for path in paths:
        try:
            cells, counts = read_cells(path)
        except (UserError, AttributeError, TypeError) as error:  # any JSON may be in a cell's place
            found.notes.append(f"{path.name} cannot be read: {str(error).replace(str(path), 'it')}")
            if sheet := sheet_of(path, (), known):
                found.notebooks.setdefault(sheet, None)
            continue
        if not (sheet := sheet_of(path, cells, known)):
            if path in hand_in.notebooks or not hand_in.notebooks:  # else it is just a script
                found.notes.append(f"{path.name} holds none of the course's exercises.")
            continue
        if found.notebooks.get(sheet):
            if not sheet_of(Path(), cells, known):  # only its name fits: it is the lesson itself
                continue
            found.notes.append(f"There are several notebooks for {sheet}: {path.name} is marked.")
        found.notebooks[sheet] = Definitions(cells, counts)
    return found


def _mark(
    student: Submission, sheet: Sheet, exercise: str, cases: Sequence[Case], cohort: int
) -> Mark:
    if not (definitions := student.notebooks.get(sheet.name)):
        return Mark(sheet.name, exercise, False, "There is no readable notebook for this.")
    faults = []
    for view in definitions.views(exercise):
        if view.is_blank(exercise):
            continue
        if exercise in STAGES:
            fault, praise = _fault_in_stage(view, exercise, cohort), "This stage passes."
        else:
            fault, praise = _fault_in_cases(view, exercise, cases), f"All {len(cases)} cases pass."
        if not fault:
            return Mark(sheet.name, exercise, True, praise)
        faults.append(fault)
    reason = next((fault for fault in faults if fault != _NOT_ATTEMPTED), _NOT_ATTEMPTED)
    return Mark(sheet.name, exercise, False, reason)


def _fault_in_cases(definitions: Definitions, exercise: str, cases: Sequence[Case]) -> str:
    found = call(definitions, exercise, [case.arguments for case in cases])
    for case, value in zip(cases, found.values, strict=False):
        if reason := mistake(exercise, case, value):
            return reason
    if found.unwritten:
        return _NOT_ATTEMPTED
    if found.failure.startswith("It "):
        return f"{call_text(exercise, cases[len(found.values)])}: {found.failure}"
    return found.failure


def _fault_in_stage(definitions: Definitions, stage: str, cohort: int) -> str:
    """On the cohort's own inputs. Training has luck in it, so it keeps the notebook's seed."""
    from rlworkbench.course.assignments import fault_in, given_for

    seed = 0 if STAGES[stage].trains else cohort + 1
    found = probe(definitions, stage, given_for(stage, seed), STAGES[stage].trains)
    if found.unwritten:
        return _NOT_ATTEMPTED
    return found.failure or fault_in(stage, found.values[0], seed)
