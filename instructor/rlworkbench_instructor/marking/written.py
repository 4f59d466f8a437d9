"""The written answers: a sheet on which a person marks them, and the totals that include them."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from nbformat import NotebookNode

from rlworkbench.core.errors import UserError
from rlworkbench.tasks.tables import Row, column_key, read_table
from rlworkbench_instructor.masters import UNANSWERED

_QUESTION = re.compile(r"\*\*Question (\d+) \((\d+) points?\)\.\*\*(.*)", re.S)


@dataclass(frozen=True)
class Question:
    number: int
    points: int
    text: str  # which ends with its rubric
    answer: str


def questions_in(cells: Sequence[NotebookNode], given: Collection[str]) -> list[Question]:
    """An answer is the text cells between its question and the next code, but for those `given`."""
    texts = [str(c.get("source", "")) if c.get("cell_type") == "markdown" else None for c in cells]
    questions = []
    for place, text in enumerate(texts):
        if text and (found := _QUESTION.search(text)):
            parts = []
            for later in texts[place + 1 :]:
                if later is None or _QUESTION.search(later):
                    break
                if later not in given:
                    parts.append(later.replace(UNANSWERED, ""))
            answer = "\n\n".join(parts).strip()
            questions.append(Question(int(found[1]), int(found[2]), found[3].strip(), answer))
    return questions


def totals(folder: Path) -> list[dict[str, object]]:
    """Each student's points, from grades.csv and the marks that were typed into written.csv."""
    students = _rows(folder / "grades.csv", "feedback", "name", "max_score", "written_max", "score")
    marks: dict[str, dict[tuple[str, str], tuple[float | None, float]]] = {
        student.cells["feedback"]: {} for student in students
    }
    columns = ("feedback", "assignment", "question", "max_points", "points")
    for row in _rows(folder / "written.csv", *columns):
        student, assignment, question, _, typed = (row.cells[column] for column in columns)
        if student not in marks:
            raise row.error(f"{student!r} is nobody's feedback file in grades.csv.")
        if (assignment, question) in marks[student]:
            raise row.error(f"question {question} of {student} has two rows. Delete one.")
        most = _number(row, "max_points", 1000)
        marks[student][assignment, question] = _number(row, "points", most) if typed else None, most
    rows: list[dict[str, object]] = []
    for student in students:
        own = marks[student.cells["feedback"]].values()
        code, code_most, most = (
            _number(student, c, 1000) for c in ("score", "max_score", "written_max")
        )
        if sum(maximum for _, maximum in own) != most:
            raise student.error(
                f"their rows in written.csv are not out of {most:g}. Is one missing?"
            )
        unmarked = sum(points is None for points, _ in own)
        written = None if unmarked else sum(points or 0 for points, _ in own)
        total = None if written is None else code + written
        rows.append(
            {"name": student.cells["name"], "code": code, "written": written, "total": total}
            | {"max_total": code_most + most, "unmarked": unmarked}
        )
    return rows


def _rows(path: Path, *columns: str) -> list[Row]:
    """The last column may be written with decimal commas."""
    rows = []
    for row in read_table(path, [[column] for column in columns]):
        cells = {column_key(name): str(cell).strip() for name, cell in row.cells.items()}
        if missing := [column for column in columns if column not in cells]:
            raise UserError(f"{path} lacks the column {missing[0]!r}, which `rlwb grade` writes.")
        rows.append(Row(row.where, cells))
    return rows


def _number(row: Row, column: str, most: float) -> float:
    text = row.cells[column]
    if not re.fullmatch(r"\d+(?:[.,]\d{1,2})?|[.,]\d{1,2}", text):
        raise row.error(f"{column} should be a number, such as 2 or 1.5, and not {text!r}.")
    if (number := float(text.replace(",", "."))) > most:
        raise row.error(f"{column} is {text}, and the most is {most:g}.")
    return number
