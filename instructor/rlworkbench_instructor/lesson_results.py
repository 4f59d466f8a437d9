"""The results that the lessons carry in the repository, in the forms that GitHub draws."""

import base64
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_output

from rlworkbench.core.errors import UserError
from rlworkbench.core.store import atomic
from rlworkbench.course.claims import KEY
from rlworkbench.course.notebook_files import code_hash, read_notebook
from rlworkbench.course.runner import run_notebooks
from rlworkbench_instructor.pictures import Camera, camera

PLOTLY = "application/vnd.plotly.v1+json"
_LEFT = 'align="left" style="text-align:left"'  # GitHub reads the first, and Jupyter the second


def executed_copies(lessons: Sequence[Path], executed: Path, jobs: int = 1) -> list[NotebookNode]:
    """Each lesson with its outputs. One whose code has already passed in `executed` is not run."""
    missing = [path for path in lessons if not _has_passed(executed / path.name, path)]
    for result in run_notebooks(missing, executed, {}, jobs=jobs):
        if not result.ok:
            raise UserError(f"{result.name} failed, so nothing was written. See {result.executed}.")
    copies = []
    for path in lessons:
        lesson, ran = read_notebook(path), read_notebook(executed / path.name)
        for cell, done in zip(_code_cells(lesson), _code_cells(ran), strict=True):
            cell.outputs = done.outputs
        copies.append(lesson)
    return copies


def _has_passed(executed: Path, lesson: Path) -> bool:
    if not executed.exists():
        return False
    old = read_notebook(executed)
    passed = old.metadata.get(KEY, {}).get("passed", False)
    return passed and code_hash(old) == code_hash(read_notebook(lesson))


def _code_cells(notebook: NotebookNode) -> list[NotebookNode]:
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def store_results(lessons: Sequence[Path], executed: Path, jobs: int = 1) -> None:
    """Replace the lessons' outputs, and note which code made them. No cell's text is changed."""
    with camera():  # so that a missing browser is found before the lessons are run
        pass
    copies = executed_copies(lessons, executed, jobs)
    folder = f"{executed.resolve()}/"
    with camera() as lens:
        for path, lesson in zip(lessons, copies, strict=True):
            for cell in _code_cells(lesson):
                cell.outputs = [*_static(cell.outputs, lens, folder)]
            lesson.metadata.setdefault(KEY, {})["results_of"] = code_hash(lesson)
            if code_hash(read_notebook(path)) != code_hash(lesson):
                raise UserError(f"{path} was edited meanwhile. Run this again.")
            with atomic(path) as scratch:
                nbformat.write(lesson, scratch)


def _static(outputs: Sequence[NotebookNode], lens: Camera, folder: str) -> Iterator[NotebookNode]:
    """GitHub runs no script and drops every style, so whatever needs either becomes a picture."""
    for output in outputs:
        data = output.get("data", {})
        html = data.get("text/html", "").replace(folder, "")
        html = re.sub(r"(?s)<style>.*?</style>", "", html)
        if output.get("name") == "stdout":
            yield new_output("stream", text=output.text.replace(folder, ""))
        elif PLOTLY in data:
            title = data[PLOTLY].get("layout", {}).get("title", {}).get("text", "A figure")
            yield _picture(lens.figure(data[PLOTLY]), title)
        elif "background:" in html:
            yield _picture(lens.html(html), "Text with coloured tokens")
        elif html:
            html = re.sub(r'(<t[dh]) style="[^"]*"', rf"\1 {_LEFT}", html)
            html = re.sub(r"\n( *)", lambda indent: "<br>" + "&nbsp;" * len(indent[1]), html)
            yield new_output("display_data", {"text/html": html})
        elif "text/plain" in data:
            yield new_output("display_data", {"text/plain": data["text/plain"].replace(folder, "")})


def _picture(png: bytes, description: str) -> NotebookNode:
    data = {"image/png": base64.b64encode(png).decode(), "text/plain": description}
    return new_output("display_data", data)
