"""Execute notebooks with papermill, and read back their claims."""

import logging
import re
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nbformat
import papermill
from joblib import Parallel, delayed
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from rlworkbench.core.decoding import read_text
from rlworkbench.core.errors import UserError, one_line, require_known, unknown
from rlworkbench.core.store import atomic, check_version
from rlworkbench.course.claims import KEY
from rlworkbench.course.headless import STILLS
from rlworkbench.course.kernel import OwnInterpreter

VERSION = 1
MAX_BYTES = 2**28
_CELL_SECONDS = {"pocket": 900, "laptop": 6 * 3600, "gpu": 72 * 3600}
_WIDGET = "application/vnd.jupyter.widget-view+json"
_OURS = "rlwb-runner"
# We check the parameters ourselves. papermill's own reading misses `data: str | None = None`.
_FALSE_ALARMS = ("Passed unknown parameter", "Unable to parse line")
for _logger in map(logging.getLogger, ["papermill", "papermill.translators"]):
    _logger.addFilter(lambda record: not record.getMessage().startswith(_FALSE_ALARMS))


@dataclass(frozen=True)
class Result:
    name: str
    ok: bool
    seconds: float
    claims: list[dict[str, Any]]
    skipped: list[str]
    errors: list[str]
    executed: str
    claim_cells: list[int]  # each claim's cell, counted from 1


def read_notebook(path: Path) -> nbformat.NotebookNode:
    text = read_text(path, MAX_BYTES)
    try:
        notebook = nbformat.reads(text, as_version=4)
    except Exception as error:  # anything from the JSON parser to a missing key
        raise UserError(f"{path} is not a notebook ({one_line(error, 120)}).") from error
    check_version(notebook.metadata.get(KEY, {}).get("version", VERSION), VERSION, path)
    return notebook


def code_cells(path: Path) -> list[nbformat.NotebookNode]:
    cells = read_notebook(path).get("cells") or ()
    return [cell for cell in cells if cell.get("cell_type") == "code"]


def code_of(path: Path) -> list[str]:
    return [str(cell.get("source", "")) for cell in code_cells(path)]


def run_notebooks(
    paths: Sequence[Path],
    out: Path,
    parameters: Mapping[str, Any],
    timeout: int | None = None,
    jobs: int = 1,
    without_learning: bool = False,
    leave_widgets: bool = False,
) -> list[Result]:
    """Each notebook gets those of the parameters that it declares.

    `without_learning` sets the rate to 0, and holds that each claim about learning is then false.
    `leave_widgets` presses no button and moves no control.
    """
    tier = parameters.get("tier", "pocket")
    if tier not in _CELL_SECONDS:
        raise unknown("tier", str(tier), _CELL_SECONDS)
    notebooks = {path: read_notebook(path) for path in paths}
    declared = {path: _declared(notebook) for path, notebook in notebooks.items()}
    known = {"tier", "seed"}.union(*declared.values())
    require_known("parameter", parameters, sorted(known))
    targets: dict[Path, Path] = {}
    for path, notebook in notebooks.items():
        kind = notebook.metadata.get(KEY, {}).get("kind")
        target = out.resolve() / (kind if kind in ("solutions", "exercises") else "") / path.name
        if target in (*targets.values(), *(p.resolve() for p in paths)):
            raise UserError(f"{target} would be overwritten. Choose another --out, or rename one.")
        targets[path] = target
    runs = []
    for path, notebook in notebooks.items():
        chosen = {name: value for name, value in parameters.items() if name in declared[path]}
        if without_learning and "learning_rate" in declared[path]:
            chosen["learning_rate"] = 0
        seconds = timeout or _CELL_SECONDS[tier]
        places = path.absolute(), targets[path], out.resolve() / "runs"
        runs.append(
            delayed(_run)(notebook, *places, chosen, seconds, without_learning, leave_widgets)
        )
    return list(Parallel(jobs, batch_size=1)(runs))


def _declared(notebook: nbformat.NotebookNode) -> set[str]:
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    return {name for cell in cells for name in re.findall(r"(?m)^(\w+)\s*[:=]", cell.source)}


def _run(
    notebook: nbformat.NotebookNode,
    path: Path,
    target: Path,
    runs: Path,
    parameters: dict[str, Any],
    timeout: int,
    without_learning: bool,
    leave_widgets: bool,
) -> Result:
    print(f"Running {path.name}", file=sys.stderr)
    start, failure = time.monotonic(), ""
    module = "__import__('importlib').import_module('rlworkbench.course.headless')"
    ending = "report()" if leave_widgets else "drive()"
    first, last = (
        nbformat.v4.new_code_cell(f"{module}.{call}", metadata={"tags": [_OURS]})
        for call in (f"watch({str(runs.resolve())!r})", ending)
    )
    notebook = nbformat.v4.upgrade(notebook)
    notebook.cells = [first, *notebook.cells, last]
    with tempfile.TemporaryDirectory() as folder:
        nbformat.write(notebook, prepared := Path(folder) / "in.ipynb")
        try:
            papermill.execute_notebook(
                prepared,
                done := Path(folder) / "out.ipynb",
                parameters,
                kernel_name="python3",
                language="python",
                kernel_manager_class=OwnInterpreter,
                execution_timeout=timeout,
                cwd=path.resolve().parent,
                progress_bar=False,
            )
        except papermill.PapermillExecutionError as error:
            failure = f"{error.ename}: {error.evalue}"
        except CellTimeoutError:
            failure = f"it ran past its limit of {timeout} s"
        except DeadKernelError:
            failure = "the kernel died"
        executed = nbformat.read(done, as_version=4)

    numbers = {cell.id: number for number, cell in enumerate(notebook.cells[1:-1], 1)}
    notes: list[dict[str, Any]] = [
        note | {"cell": numbers.get(c.id, 0)} for c in executed.cells for note in _notes(c)
    ]
    unfinished = (numbers[c.id] for c in executed.cells if c.id in numbers and not _finished(c))
    errors = [f"cell {next(unfinished, len(numbers))}: {failure}"] if failure else []
    kind = notebook.metadata.get(KEY, {}).get("kind")
    binding = ("claim", "check") if kind == "solutions" else ("claim",)
    made = [n for n in notes if n["kind"] in binding]
    errors += [f"a widget raised {n['text']}" for n in notes if n["kind"] == "error"]
    is_lesson = kind in ("lesson", "solutions") or any(n["kind"] == "lesson" for n in notes)
    if is_lesson and not made and not errors:
        errors.append("a lesson must make at least one claim")
    if without_learning:
        made = [_reversed(n) for n in made if n.get("learning")]
    claims = [{"text": n["text"], "holds": n["holds"]} for n in made]
    ok = not errors and all(claim["holds"] for claim in claims)
    executed.metadata.setdefault(KEY, {})["passed"] = ok and not without_learning
    with atomic(target) as scratch:
        nbformat.write(_without_widgets(executed), scratch)
    return Result(
        name=path.stem + (f" ({kind})" if kind in ("solutions", "exercises") else ""),
        ok=ok,
        seconds=round(time.monotonic() - start, 1),
        claims=claims,
        skipped=[n["text"] for n in notes if n["kind"] == "skipped"],
        errors=errors,
        executed=str(target),
        claim_cells=[n["cell"] for n in made],
    )


def _reversed(claim: dict[str, Any]) -> dict[str, Any]:
    return claim | {"text": f"This fails at rate 0: {claim['text']}", "holds": not claim["holds"]}


def _notes(cell: nbformat.NotebookNode) -> list[dict[str, Any]]:
    return [o.metadata[KEY] for o in cell.get("outputs", ()) if KEY in o.get("metadata", {})]


def _finished(cell: nbformat.NotebookNode) -> bool:
    state = cell.metadata.get("papermill", {})
    return state.get("status") == "completed" and not state.get("exception")


def passed(executed: nbformat.NotebookNode) -> bool:
    return bool(executed.metadata.get(KEY, {}).get("passed"))


def _without_widgets(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """GitHub refuses to show a notebook that stores widget state, and without it a view is dead."""
    notebook.metadata.pop("widgets", None)
    notebook.cells = [c for c in notebook.cells if _OURS not in c.metadata.get("tags", ())]
    shown: list[Any] = []
    for cell in (cell for cell in notebook.cells if "outputs" in cell):
        outputs = []
        for output in cell.outputs:
            if _WIDGET not in (data := output.get("data", {})):
                outputs.append(output)
                shown += [_gist(data)]
            elif output.output_type == "execute_result":  # any other is a progress bar
                output.data = {"text/plain": "[An explorer: open this notebook in JupyterLab.]"}
                stills = [still for still in data.get(STILLS, ()) if _gist(still) not in shown]
                outputs += [output, *(nbformat.v4.new_output("display_data", s) for s in stills)]
        cell.outputs = outputs
    return notebook


def _gist(data: Mapping[str, Any]) -> Any:
    """So that an explorer does not repeat the static figure above it."""
    return data.get("application/vnd.plotly.v1+json", {}).get("data") or data.get("text/html")
