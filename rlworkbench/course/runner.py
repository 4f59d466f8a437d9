"""Execute notebooks with papermill, and read back their claims."""

import json
import logging
import re
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import nbformat
import papermill
from joblib import Parallel, delayed
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from papermill.translators import translate_parameters

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.keys import HIDDEN, is_key, keys_among, without_keys
from rlworkbench.course.claims import KEY
from rlworkbench.course.headless import STILLS
from rlworkbench.course.kernel import OwnInterpreter
from rlworkbench.course.notebook_files import read_notebook, require_unedited, write_notebook

_CELL_SECONDS = {"pocket": 900, "laptop": 6 * 3600, "gpu": 72 * 3600}
_WIDGET = "application/vnd.jupyter.widget-view+json"
_OURS = "rlwb-runner"
_ADVICE = "Move it, or choose another --out."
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
        require_unedited(target, _ADVICE)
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
    notebook = nbformat.v4.upgrade(notebook)
    numbers = {cell.id: number for number, cell in enumerate(notebook.cells, 1)}
    with tempfile.TemporaryDirectory() as folder:
        (journal := Path(folder) / "notes.jsonl").touch()
        notebook.cells = [
            _our_cell(f"watch({str(runs.resolve())!r}, {str(journal)!r})"),
            *notebook.cells,
            _our_cell("report()" if leave_widgets else "drive()"),
        ]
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
        notes = [json.loads(line) for line in journal.read_text("utf-8").splitlines()]
    _hide_key_parameters(executed, parameters)
    executed, notes, failure = without_keys([executed, notes, failure], keys_among(parameters))

    cells = {numbers[cell.id]: cell for cell in executed.cells if cell.id in numbers}
    notes = [note | {"cell": _cell_at(note["time"], cells)} for note in notes]
    unfinished = [number for number, cell in cells.items() if not _finished(cell)]
    errors = []
    if failure or unfinished:
        reason = failure or f"it did not run to its end ({len(unfinished)} cells did not)"
        errors.append(f"cell {min(unfinished, default=len(cells))}: {reason}")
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
    require_unedited(target, _ADVICE)  # again: the run may have taken hours
    write_notebook(_without_widgets(executed), target)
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


def _our_cell(call: str) -> nbformat.NotebookNode:
    module = "__import__('importlib').import_module('rlworkbench.course.headless')"
    return nbformat.v4.new_code_cell(f"{module}.{call}", metadata={"tags": [_OURS]})


def _cell_at(moment: float, cells: Mapping[int, nbformat.NotebookNode]) -> int:
    """The last cell that had started by then."""
    starts = {n: cell.metadata.get("papermill", {}).get("start_time") for n, cell in cells.items()}
    started = (
        n for n, at in starts.items() if at and datetime.fromisoformat(at).timestamp() <= moment
    )
    return max(started, default=0)


def _finished(cell: nbformat.NotebookNode) -> bool:
    """papermill calls it a success when a cell exits with status 0, or is tagged to be skipped."""
    if cell.cell_type != "code" or not cell.source.strip():
        return True
    state = cell.metadata.get("papermill", {})
    ran = cell.execution_count is not None and "skip-execution" not in cell.metadata.get("tags", ())
    return ran and state.get("status") == "completed" and not state.get("exception")


def _hide_key_parameters(executed: nbformat.NotebookNode, parameters: Mapping[str, Any]) -> None:
    """However short they are, in the two places where papermill records them."""
    shown = {name: HIDDEN if is_key(name, str(v)) else v for name, v in parameters.items()}
    executed.metadata.papermill["parameters"] = shown
    for cell in executed.cells:
        if shown and "injected-parameters" in cell.metadata.get("tags", ()):
            cell.source = translate_parameters("python3", "python", shown)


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
