"""Mark a class. An exercise is worth one point, and so is a stage of an assignment."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from joblib import Parallel, delayed

from rlworkbench.core.errors import UserError
from rlworkbench.core.sandbox.programs import require_sandbox
from rlworkbench.course.checks import Case, call_text, mistake
from rlworkbench.course.definitions import Cells
from rlworkbench.course.notebook_files import read_notebook
from rlworkbench_instructor.answers import candidates, is_blank, last_literal, why_undefined
from rlworkbench_instructor.marking.calls import Returned, call, probe
from rlworkbench_instructor.marking.sheets import Sheet, sheet_of, sheets
from rlworkbench_instructor.marking.submissions import (
    HandIn,
    find_hand_ins,
    one_hand_in,
    read_cells,
)
from rlworkbench_instructor.marking.written import Question, questions_in
from rlworkbench_instructor.masters import find_masters


@dataclass(frozen=True)
class Mark:
    sheet: str
    exercise: str
    passed: bool
    reason: str
    mark_again: bool = False  # it ran out of time, so it has no mark yet


@dataclass
class Submission:
    name: str
    notebooks: dict[str, Cells | None] = field(default_factory=dict)  # by sheet
    notes: list[str] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    cohort: int = 0
    answers: dict[str, list[Question]] = field(default_factory=dict)  # as written, by sheet
    questions: list[tuple[str, Question]] = field(default_factory=list)  # owed, with their sheets

    @property
    def score(self) -> int:
        return sum(mark.passed for mark in self.marks)


def grade(
    path: Path, lessons: Sequence[str] = (), cohort: int | None = None, one_student: bool = False
) -> list[Submission]:
    """With no `lessons`, a student owes those that they sent, or else the class's commonest.

    With no `cohort`, each is marked on the one that their notebook names, as their check was.
    """
    require_sandbox()
    known = sheets()
    asked = [master.stem for master in find_masters(lessons)] if lessons else []
    with tempfile.TemporaryDirectory() as scratch:
        hand_ins = (one_hand_in if one_student else find_hand_ins)(path, Path(scratch))
        students = [_read(name, hand_in, known) for name, hand_in in hand_ins.items()]
    for student in students:
        _choose_cohort(student, cohort)
    usual = [name for name, _ in Counter(n for s in students for n in s.notebooks).most_common(1)]
    owed = [(s, known[name]) for s in students for name in asked or sorted(s.notebooks) or usual]
    for student, sheet in owed:
        answers = {q.number: q.answer for q in student.answers.get(sheet.name, ())}
        student.questions += [
            (sheet.name, replace(q, answer=answers.get(q.number, ""))) for q in sheet.questions
        ]
    jobs = [(student, sheet, exercise) for student, sheet in owed for exercise in sheet.exercises]
    needed = {(name, s.cohort): sheet for s, sheet, name in jobs if not sheet.has_stages}
    with Parallel(-1, prefer="threads") as pool:
        made = pool(delayed(sheet.cases)(*key) for key, sheet in needed.items())
        cases = dict(zip(needed, made, strict=True))
        marks = pool(
            delayed(_mark)(student, sheet, exercise, cases.get((exercise, student.cohort), ()))
            for student, sheet, exercise in jobs
        )
    for (student, *_), mark in zip(jobs, marks, strict=True):
        student.marks.append(mark)
        if mark.mark_again:
            student.notes.append(f"Mark {mark.exercise} again: it timed out.")
    return students


def _choose_cohort(student: Submission, named: int | None) -> None:
    written = (last_literal(cells, "cohort") for cells in student.notebooks.values() if cells)
    own = next((value for value in written if isinstance(value, int)), None)
    student.cohort = (own or 0) if named is None else named
    if own is not None and own != student.cohort:
        student.notes.append(
            f"The notebook says cohort = {own}, and was marked on cohort {named}, so its checks "
            "saw other runs. Without --cohort, it is marked on its own."
        )


def _read(name: str, hand_in: HandIn, known: dict[str, Sheet]) -> Submission:
    """Of several files for one sheet, the last is marked. So a notebook outranks an export."""
    student = Submission(name, notes=[*hand_in.notes])
    paths = [*hand_in.exports, *hand_in.notebooks]
    if not paths and not student.notes:
        unread = [f"{path.name} cannot be marked." for path in hand_in.others[:5]]
        student.notes += ["No notebook was handed in.", *unread]
    for path in paths:
        try:
            cells, counts = read_cells(path)
        except (UserError, AttributeError, TypeError) as error:  # any JSON may be in a cell's place
            student.notes.append(
                f"{path.name} cannot be read: {str(error).replace(str(path), 'it')}"
            )
            if sheet := sheet_of(path, (), known):
                student.notebooks.setdefault(sheet, None)
            continue
        if not (sheet := sheet_of(path, cells, known)):
            if path in hand_in.notebooks or not hand_in.notebooks:  # else it is just a script
                student.notes.append(f"{path.name} holds none of the course's exercises.")
            continue
        if student.notebooks.get(sheet):
            if not sheet_of(Path(), cells, known):  # only its name fits: it is the lesson itself
                continue
            student.notes.append(f"There are several notebooks for {sheet}: {path.name} is marked.")
        student.notebooks[sheet] = Cells(cells, counts)
        if known[sheet].questions and path in hand_in.notebooks:
            written = read_notebook(path).get("cells") or ()
            student.answers[sheet] = questions_in(written, known[sheet].given)
    return student


def _mark(student: Submission, sheet: Sheet, exercise: str, cases: Sequence[Case]) -> Mark:
    if not (cells := student.notebooks.get(sheet.name)):
        return Mark(sheet.name, exercise, False, "There is no readable notebook for this.")
    if not (programs := candidates(cells, exercise)):
        return Mark(sheet.name, exercise, False, why_undefined(cells, exercise))
    faults = []
    timed_out = False
    for program, reading in programs.items():
        if is_blank(reading, exercise):
            continue
        if objection := reading.objection(exercise):
            faults.append(objection)
            continue
        if sheet.has_stages:
            returned, fault = _try_stage(program, exercise, student.cohort)
            praise = "This stage passes."
        else:
            returned, fault = _try_cases(program, exercise, cases)
            praise = f"All {len(cases)} cases pass."
        if not fault:
            return Mark(sheet.name, exercise, True, praise)
        timed_out |= returned.timed_out
        if not returned.unwritten:
            faults.append(fault)
    reason = faults[0] if faults else "Not attempted."
    if timed_out:
        reason += " Either a loop never ends or the machine was busy, so it is to be marked again."
    return Mark(sheet.name, exercise, False, reason, timed_out)


def _try_cases(program: str, exercise: str, cases: Sequence[Case]) -> tuple[Returned, str]:
    """What the calls returned, and the first fault in that."""
    returned = call(program, exercise, [case.arguments for case in cases])
    for case, value in zip(cases, returned.values, strict=False):
        if reason := mistake(exercise, case, value):
            return Returned(returned.values), reason
    if returned.failure:
        return returned, f"{call_text(exercise, cases[len(returned.values)])}: {returned.failure}"
    return returned, ""


def _try_stage(program: str, stage: str, cohort: int) -> tuple[Returned, str]:
    """On the cohort's own inputs and prices, which are never those of the notebook's check."""
    from rlworkbench_instructor.keys.results import fault_in, inputs_for  # these need torch

    seed = cohort + 1
    returned = probe(program, stage, inputs_for(stage, seed), stage.startswith("train_"))
    return returned, returned.failure or fault_in(stage, returned.values[0], seed)
