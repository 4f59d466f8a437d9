"""The marks as spreadsheets, and a text file for each student."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rlworkbench.core.store import atomic
from rlworkbench_instructor.marking.marks import Submission

_LONGEST_ANSWER = 30_000  # characters. Excel's cells hold little more


def write_report(students: Sequence[Submission], folder: Path) -> None:
    """An exercise that is to be marked again has an empty cell, and so has each written answer."""
    exercises = [*dict.fromkeys(mark.exercise for s in students for mark in s.marks)]
    (folder / "feedback").mkdir()
    grades, written = [], []
    for number, student in enumerate(students, 1):
        stem = re.sub(r"\W+", "-", student.name).strip("-")[:50]
        file = f"feedback/{number:03d}-{stem}.txt"
        (folder / file).write_text(_feedback(student), "utf-8", "replace")
        points = {m.exercise: int(m.passed) for m in student.marks if not m.mark_again}
        scores = [student.score, len(student.marks), *map(points.get, exercises)]
        most = sum(question.points for _, question in student.questions)
        grades.append([student.name, *scores, " ".join(student.notes), file, most])
        for sheet, q in student.questions:
            answer = q.answer[:_LONGEST_ANSWER]
            written.append([sheet, q.number, student.name, None, q.points, answer, q.text, file])
    columns = ["name", "score", "max_score", *exercises, "notes", "feedback", "written_max"]
    write_table(folder / "grades.csv", columns, grades)
    if written:  # in the order in which a person marks: one question for the whole class
        columns = "assignment question name points max_points answer rubric feedback".split()
        write_table(folder / "written.csv", columns, sorted(written, key=lambda row: row[:2]))


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    with (
        atomic(path) as scratch,
        scratch.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(columns)
        table.writerows([_as_text(c) if isinstance(c, str) else c for c in row] for row in rows)


def _as_text(cell: str) -> str:
    """A spreadsheet would run =1+1 as a formula, and read 007 or 1-2 as a number or a date."""
    return f"'{cell}" if re.match(r"\s*[=+\-@＝＋－＠]|[\t\r]|[\d\s.,:/eE+-]*\d$", cell) else cell


def _feedback(student: Submission) -> str:
    lines = [f"{student.name}: {student.score} of {len(student.marks)}", *student.notes]
    for place, mark in enumerate(student.marks):
        if not place or mark.sheet != student.marks[place - 1].sheet:
            lines += ["", mark.sheet]
        sign = "✓" if mark.passed else "✗"
        if mark.mark_again:
            sign = "?"
        lines.append(f"{sign} {mark.exercise}. {mark.reason}")
    return "\n".join(lines) + "\n"
