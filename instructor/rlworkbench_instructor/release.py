"""A student copy of the course: no solutions, and one cohort's own seed and examples."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat

from rlworkbench.core.store import new_folder, refresh, write_json
from rlworkbench.course import launch
from rlworkbench.course.checks import call_text
from rlworkbench.course.notebook_files import read_notebook, without_results
from rlworkbench_instructor.marking.sheets import CHECKED, Sheet, sheets
from rlworkbench_instructor.masters import SOLUTIONS, find_masters, student_place, student_version


def release(out: Path, cohort: int, lessons: Sequence[str] = ()) -> list[Path]:
    """Write the copy into a new folder, and return its notebooks."""
    masters = find_masters(lessons)
    known = sheets()
    with new_folder(out) as folder:
        files = launch.student_files()
        shared = ("docs/", "notebooks/worked_project")
        with launch.to_work_in(
            {p: file for p, file in files.items() if p.startswith(shared)}
        ) as ready:
            refresh(folder, ready, {})
        write_json(folder / launch.RECORD, launch.VERSION, {"release": True})
        for master in masters:
            exercises = student_version(read_notebook(master), master.name)
            _add_examples(exercises, known[master.stem], cohort)
            _write_for(cohort, exercises, folder / "exercises" / student_place(master, SOLUTIONS))
            if lesson := files.get(f"notebooks/{master.name}"):
                _write_for(
                    cohort,
                    without_results(read_notebook(lesson)),
                    folder / "notebooks" / master.name,
                )
    return sorted(out.rglob("*.ipynb"))


def _write_for(cohort: int, notebook: nbformat.NotebookNode, path: Path) -> None:
    for cell in notebook.cells:
        if "parameters" in cell.metadata.get("tags", ()):
            cell.source = re.sub(r"(?m)^(seed|cohort) = 0", rf"\1 = {cohort}", cell.source)
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def _add_examples(notebook: nbformat.NotebookNode, sheet: Sheet, cohort: int) -> None:
    for text, code in zip(notebook.cells, notebook.cells[1:], strict=False):
        for exercise in CHECKED.findall(code.source):
            for case in sheet.varied(exercise, cohort, 1):
                example = f"`{call_text(exercise, case)}` should give `{_rounded(case.expected)!r}`"
                text.source += f"\n\nFor example, {example}. Marking tries other inputs too."


def _rounded(value: Any) -> Any:
    if isinstance(value, list):
        return [*map(_rounded, value)]
    return round(value, 4) + 0 if isinstance(value, float) else value
