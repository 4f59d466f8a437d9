"""A student copy of the course: no solutions, and one cohort's own seed and examples."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nbformat

from rlworkbench.core.folders import new_folder, refresh
from rlworkbench.core.store import write_json
from rlworkbench.course import working_copy
from rlworkbench.course.checks import call_text
from rlworkbench.course.grading.sheets import CHECKED, Sheet, sheets
from rlworkbench.course.launch import MATERIAL, find_masters, student_files
from rlworkbench.course.masters import student_version
from rlworkbench.course.notebook_files import read_notebook


def release(out: Path, cohort: int, lessons: Sequence[str] = ()) -> list[Path]:
    chosen, known = find_masters(lessons), sheets()
    with new_folder(out) as folder:
        manual = {place: f for place, f in student_files().items() if place.startswith("docs/")}
        refresh(folder, manual, {})
        write_json(folder / working_copy.RECORD, working_copy.VERSION, {"release": True})
        for master in chosen:
            place = "exercises" / master.parent.relative_to(MATERIAL / "exercises" / "solutions")
            notebooks = {place: student_version(read_notebook(master), master.name)}
            _add_examples(notebooks[place], known[master.stem], cohort)
            if (lesson := MATERIAL / "notebooks" / master.name).exists():
                notebooks[Path("notebooks")] = read_notebook(lesson)
            for part, notebook in notebooks.items():
                for cell in notebook.cells:
                    if "parameters" in cell.metadata.get("tags", ()):
                        cell.source = re.sub(
                            r"(?m)^(seed|cohort) = 0", rf"\1 = {cohort}", cell.source
                        )
                (folder / part).mkdir(parents=True, exist_ok=True)
                nbformat.write(notebook, folder / part / master.name)
    return sorted(out.rglob("*.ipynb"))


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
