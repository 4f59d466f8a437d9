"""The executed course as static HTML, built by Sphinx. It loads nothing from anywhere else."""

import json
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
from rlworkbench.core.folders import require_empty
from rlworkbench.core.store import atomic
from rlworkbench.course.launch import MATERIAL, find_notebooks, lessons
from rlworkbench.course.runner import passed, read_notebook, run_notebooks

_MARKER = ".rlwb-site"
_PLOTLY = "application/vnd.plotly.v1+json"
_CONTENTS = {
    "Lessons": "notebooks/*",
    "Exercises": "exercises/*",
    "Assignments": "exercises/assignments/*",
    "Manual": "docs/*",
    "Model cards": "rlworkbench/pocket/*/README",
}


def build_site(out: Path, executed: Path, names: Sequence[str] = ()) -> Path:
    """With `names`, only those lessons are run, and the others appear without outputs."""
    if not all(map(find_spec, ("myst_nb", "furo", "latex2mathml"))):
        raise UserError("The site needs its builder: pip install 'rlworkbench[site]'.")
    out = out.resolve() if (out / _MARKER).exists() else require_empty(out)
    wanted = find_notebooks(names) if names else lessons()
    missing = [path for path in wanted if not _is_current(executed / path.name, path)]
    for result in run_notebooks(missing, executed, {}):
        if not result.ok:
            raise UserError(f"{result.name} failed, so no site was built. See {result.executed}.")
    with tempfile.TemporaryDirectory() as name, atomic(out) as built:
        source = Path(name) / "source"
        _gather(source, [executed / p.name if p in wanted else p for p in lessons()])
        command = [sys.executable, "-m", "sphinx", "-q", "-W", "-d", f"{name}/cache"]
        if subprocess.run([*command, str(source), str(built)], stdout=sys.__stderr__).returncode:
            raise UserError("Sphinx found the faults above, so no site was built.")
        (built / _MARKER).touch()
    return out / "index.html"


def _is_current(executed: Path, lesson: Path) -> bool:
    """Whether it is today's lesson, run to its end as it stands, with every claim holding."""
    if not executed.exists():
        return False
    old, new = read_notebook(executed), read_notebook(lesson)
    return passed(old) and [c.source for c in old.cells] == [c.source for c in new.cells]


def _gather(source: Path, notebooks: Sequence[Path]) -> None:
    """The repository's own layout, so that its links hold."""
    shutil.copytree(MATERIAL / "docs", source / "docs")
    shutil.copytree(
        MATERIAL / "exercises",
        source / "exercises",
        ignore=shutil.ignore_patterns("solutions", ".*", "runs"),
    )
    for part in ("notebooks", "_static"):
        (source / part).mkdir()
    for path in notebooks:
        nbformat.write(_with_plots(read_notebook(path)), source / "notebooks" / path.name)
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
        if figure := output.get("data", {}).get(_PLOTLY):
            config = {"responsive": True, "displaylogo": False}
            text = json.dumps({**figure, "config": config}).replace("<", "\\u003c")
            height = int(figure.get("layout", {}).get("height", 450))
            place = f'<div id="plot-{number}" style="height:{height}px"></div>'
            output.data = {
                "text/html": f'{place}<script>Plotly.newPlot("plot-{number}", {text})</script>'
            }
    return notebook
