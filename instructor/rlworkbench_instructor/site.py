"""The executed course as static HTML, built by Sphinx. It loads nothing from anywhere else."""

import json
import logging
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import nbformat
from plotly.offline import get_plotlyjs

from rlworkbench import pocket
from rlworkbench.core.errors import UserError
from rlworkbench.core.store import digest, read_json, refresh, write_json
from rlworkbench.course.launch import find_notebooks, readings, student_files
from rlworkbench.course.notebook_files import read_notebook
from rlworkbench_instructor.api import api_reference
from rlworkbench_instructor.lesson_results import PLOTLY, executed_copies
from rlworkbench_instructor.masters import MATERIAL

VERSION = 2  # of the record. At 1 it was an empty file
_RECORD = ".rlwb-site"  # the digest of each file as we wrote it
_CONTENTS = {
    "Lessons": "notebooks/*",
    "Exercises": "exercises/*",
    "Assignments": "exercises/assignments/*",
    "Manual": "docs/*",
    "Upgrading": "CHANGELOG",
    "Model cards": "rlworkbench/pocket/*/README",
}


def build_site(out: Path, executed: Path, names: Sequence[str] = ()) -> Path:
    """With `names`, only those lessons are run, and the others show their stored results."""
    if not all(map(find_spec, ("myst_nb", "furo"))):
        raise UserError("The site needs its builder: pip install 'rlworkbench[site]'.")
    out = out.expanduser().resolve()
    if not (out / _RECORD).exists() and (out.is_file() or any(out.glob("[!.]*"))):
        raise UserError(f"{out} is neither empty nor an earlier site. Choose another --out.")
    wanted = [path for path in readings() if not names or path in find_notebooks(names)]
    notebooks = {path.name: read_notebook(path) for path in readings()}
    notebooks |= zip((path.name for path in wanted), executed_copies(wanted, executed), strict=True)
    with tempfile.TemporaryDirectory() as name:
        source, built = Path(name) / "source", Path(name) / "built"
        _gather(source, notebooks)
        command = [sys.executable, "-m", "sphinx", "-q", "-W", "-d", f"{name}/cache"]
        if subprocess.run([*command, str(source), str(built)], stdout=sys.__stderr__).returncode:
            raise UserError("Sphinx found the faults above, so no site was built.")
        _publish(built, out)
    return out / "index.html"


def _publish(built: Path, out: Path) -> None:
    """Whatever else lies in `out` stays, such as `.git` and `CNAME`, and so does an edited page."""
    files = {f.relative_to(built).as_posix(): f for f in built.rglob("*") if f.is_file()}
    record = out / _RECORD
    written: dict[str, str] = {}
    if record.exists() and record.stat().st_size:
        written = read_json(record, VERSION)["files"]
    elif record.exists():
        written = {place: digest(out / place) for place in files if (out / place).is_file()}
    for place in written.keys() - files.keys():
        page = (out / place).resolve()
        as_written = written.pop(place)
        if page.is_relative_to(out) and page.is_file() and digest(page) == as_written:
            page.unlink()
    if kept := refresh(out, files, written):
        message = "These are yours, so they were not replaced: %s."
        logging.getLogger("rlworkbench").warning(message, ", ".join(kept))
    write_json(record, VERSION, {"files": written})


def _gather(source: Path, notebooks: dict[str, nbformat.NotebookNode]) -> None:
    """The repository's own layout, so that its links hold."""
    files = {place: f for place, f in student_files().items() if not place.startswith("notebooks")}
    refresh(source, files | {f"docs/{page.name}": page for page in MATERIAL.glob("docs/*.md")}, {})
    shutil.copy(MATERIAL / "CHANGELOG.md", source)
    (source / "docs/api.md").write_text(f"# API reference\n{api_reference()}", "utf-8")
    for part in ("notebooks", "_static"):
        (source / part).mkdir()
    for name, notebook in notebooks.items():
        nbformat.write(_with_plots(notebook), source / "notebooks" / name)
    for folder in set(pocket.FOLDERS.values()):
        (card := source / "rlworkbench/pocket" / folder.name).mkdir(parents=True)
        shutil.copy(folder / "README.md", card)
    trees = (
        f"\n```{{toctree}}\n:hidden:\n:glob:\n:caption: {k}\n\n{v}\n```\n"
        for k, v in _CONTENTS.items()
    )
    (source / "index.md").write_text(
        (MATERIAL / "README.md").read_text("utf-8") + "".join(trees), "utf-8"
    )
    (source / "_static/plotly.min.js").write_text(get_plotlyjs(), "utf-8")
    for file, place in {"site_settings.py": "conf.py", "site.css": "_static/site.css"}.items():
        shutil.copy(Path(__file__).with_name(file), source / place)


def _with_plots(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    for number, output in enumerate(outputs):
        if figure := output.get("data", {}).get(PLOTLY):
            config = {"responsive": True, "displaylogo": False}
            text = json.dumps({**figure, "config": config}).replace("<", "\\u003c")
            height = int(figure.get("layout", {}).get("height", 450))
            place = f'<div id="plot-{number}" style="height:{height}px"></div>'
            output.data = {
                "text/html": f'{place}<script>Plotly.newPlot("plot-{number}", {text})</script>'
            }
    return notebook
