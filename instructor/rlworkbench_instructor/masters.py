"""The masters, which hold the solutions, and the student notebooks that are made from them."""

import copy
import re
from collections.abc import Sequence
from pathlib import Path

import nbformat

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.course.claims import KEY
from rlworkbench.course.launch import lesson_number
from rlworkbench.course.notebook_files import (
    read_notebook,
    require_unedited,
    stamped,
    without_results,
    write_notebook,
)

_PACKAGED = Path(__file__).parent / "material"  # only in a wheel
MATERIAL = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]
SOLUTIONS = MATERIAL / "exercises" / "solutions"
UNANSWERED = "*Your answer.*"
_SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n.*?^ *### END SOLUTION$", re.M | re.S)


def warm_ups() -> list[Path]:
    """Each lesson's exercises, and then the diagnosis exercises."""
    return sorted(SOLUTIONS.glob("*.ipynb"))


def assignments() -> list[Path]:
    return sorted(SOLUTIONS.glob("assignments/*.ipynb"))


def find_masters(names: Sequence[str] = ()) -> list[Path]:
    """By lesson number or by name. With no names, all."""
    known = {lesson_number(path.stem): path for path in [*warm_ups(), *assignments()]}
    numbers = [lesson_number(name) for name in names]
    require_known("lesson", numbers, known)
    return [known[number] for number in dict.fromkeys(numbers or known)]


def code_cells(path: Path) -> list[nbformat.NotebookNode]:
    cells = read_notebook(path).get("cells") or ()
    return [cell for cell in cells if cell.get("cell_type") == "code"]


def code_of(path: Path) -> list[str]:
    return [str(cell.get("source", "")) for cell in code_cells(path)]


def student_place(master: Path, masters: Path) -> Path:
    """A lesson's exercises say so in their name, or the two tabs would look the same."""
    name = re.sub(r"^(\d\d\w?)_", r"\1_exercises_", master.name)
    return master.with_name(name).relative_to(masters)


def student_version(master: nbformat.NotebookNode, name: str) -> nbformat.NotebookNode:
    student = without_results(copy.deepcopy(master))
    student.metadata.setdefault(KEY, {})["kind"] = "exercises"
    for number, cell in enumerate(student.cells, 1):
        if "answer" in cell.metadata.get("tags", ()):
            cell.source = UNANSWERED
        elif cell.cell_type == "code":
            cell.source = _SOLUTION.sub(r"\1raise NotImplementedError", cell.source)
            if re.search(r"(?i)(?:begin|end) solution", cell.source):
                raise UserError(
                    f"{name}, cell {number}: a solution marker is unpaired or misspelt."
                )
    return stamped(student)


def write_student_notebooks(masters: Path, out: Path) -> list[Path]:
    paths = [*sorted(masters.glob("*.ipynb")), *sorted(masters.glob("assignments/*.ipynb"))]
    if not paths or masters.resolve() == out.resolve():
        raise UserError(f"{masters} must hold notebooks, and must not be the output folder.")
    students = {
        out / student_place(path, masters): student_version(read_notebook(path), path.name)
        for path in paths
    }
    for path in students:
        require_unedited(path, "`rlwb lab` copies it to your own folder. Then delete it here.")
    for path, student in students.items():
        write_notebook(student, path)
    return list(students)
