"""Student notebooks, generated from the masters that hold the solutions."""

import copy
import re
from pathlib import Path

import nbformat

from rlworkbench.core.errors import UserError
from rlworkbench.course.claims import KEY
from rlworkbench.course.notebook_files import (
    read_notebook,
    require_unedited,
    stamped,
    write_notebook,
)

_SOLUTION = re.compile(r"^( *)### BEGIN SOLUTION\n.*?^ *### END SOLUTION$", re.M | re.S)


def student_version(master: nbformat.NotebookNode, name: str) -> nbformat.NotebookNode:
    student = copy.deepcopy(master)
    student.metadata.setdefault(KEY, {})["kind"] = "exercises"
    for number, cell in enumerate(student.cells, 1):
        if "answer" in cell.metadata.get("tags", ()):
            cell.source = "*Your answer.*"
        elif cell.cell_type == "code":
            cell.source = _SOLUTION.sub(r"\1raise NotImplementedError", cell.source)
            cell.outputs, cell.execution_count = [], None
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
        out / path.relative_to(masters): student_version(read_notebook(path), path.name)
        for path in paths
    }
    for path in students:
        require_unedited(path, "`rlwb lab` copies it to your own folder. Then delete it here.")
    for path, student in students.items():
        write_notebook(student, path)
    return list(students)
