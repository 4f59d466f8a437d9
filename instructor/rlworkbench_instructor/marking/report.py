"""The marks as a spreadsheet, and a text file for each student."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from rlworkbench_instructor.marking.marks import Submission


def write_report(students: Sequence[Submission], folder: Path) -> None:
    """An exercise that is to be marked again has an empty cell."""
    exercises = [*dict.fromkeys(mark.exercise for s in students for mark in s.marks)]
    (folder / "feedback").mkdir()
    table = folder / "grades.csv"
    with table.open("w", encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        rows.writerow(["name", "score", "max_score", *exercises, "notes", "feedback"])
        for number, student in enumerate(students, 1):
            stem = re.sub(r"\W+", "-", student.name).strip("-")[:50]
            name = f"feedback/{number:03d}-{stem}.txt"
            (folder / name).write_text(_feedback(student), "utf-8", "replace")
            points = {m.exercise: int(m.passed) for m in student.marks if not m.mark_again}
            totals = [student.score, len(student.marks), *map(points.get, exercises)]
            notes = _as_text(" ".join(student.notes))
            rows.writerow([_as_text(student.name), *totals, notes, name])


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
