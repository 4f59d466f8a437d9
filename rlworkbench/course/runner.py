"""Execute notebooks with papermill, read back their claims, and report them."""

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
from xml.etree.ElementTree import Element, ElementTree, ParseError, SubElement, parse

import nbformat
import papermill
import zmq
from joblib import Parallel, delayed
from jupyter_client.channels import AsyncZMQSocketChannel
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import CellTimeoutError, DeadKernelError
from papermill.translators import translate_parameters

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.keys import HIDDEN, is_key, keys_among, without_keys
from rlworkbench.core.store import atomic
from rlworkbench.course.claims import KEY
from rlworkbench.course.headless import STILLS
from rlworkbench.course.notebook_files import read_notebook, require_unedited, write_notebook

_CELL_SECONDS = {"pocket": 900, "laptop": 6 * 3600, "gpu": 72 * 3600}
_WIDGET = "application/vnd.jupyter.widget-view+json"
_OURS = "rlwb-runner"
_ADVICE = "Move it, or choose another --out."
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
# We check the parameters ourselves. papermill's own reading misses `data: str | None = None`.
_FALSE_ALARMS = ("Passed unknown parameter", "Unable to parse line")
for _logger in map(logging.getLogger, ["papermill", "papermill.translators"]):
    _logger.addFilter(lambda record: not record.getMessage().startswith(_FALSE_ALARMS))


@dataclass(frozen=True)
class Result:
    """What came of one notebook. `executed` is the path of its executed copy."""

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
    taken = {path.resolve() for path in paths}
    runs = []
    for path, notebook in notebooks.items():
        target = out.resolve() / _exercise_kind(notebook) / path.name
        if target in taken:
            raise UserError(f"{target} would be overwritten. Choose another --out, or rename one.")
        require_unedited(target, _ADVICE)
        taken.add(target)
        chosen = {name: value for name, value in parameters.items() if name in declared[path]}
        if without_learning and "learning_rate" in declared[path]:
            chosen["learning_rate"] = 0
        execution = _Execution(
            notebook=nbformat.v4.upgrade(notebook),
            path=path.absolute(),
            parameters=chosen,
            runs_folder=(out / "runs").resolve(),
            timeout=timeout or _CELL_SECONDS[tier],
            leave_widgets=leave_widgets,
        )
        runs.append(delayed(_run)(execution, target, without_learning))
    return list(Parallel(jobs, batch_size=1)(runs))


def _kind(notebook: nbformat.NotebookNode) -> str:
    return notebook.metadata.get(KEY, {}).get("kind", "")


def _exercise_kind(notebook: nbformat.NotebookNode) -> str:
    """Exercises and solutions may share a lesson's file name, so each gets a folder and a label."""
    return _kind(notebook) if _kind(notebook) in ("solutions", "exercises") else ""


def _declared(notebook: nbformat.NotebookNode) -> set[str]:
    cells = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    return {name for cell in cells for name in re.findall(r"(?m)^(\w+)\s*[:=]", cell.source)}


class _Shell(AsyncZMQSocketChannel):
    """nbclient answers an Output widget on the socket where it awaits the cell's reply. That can
    swallow the reply's wake-up, and the finished cell then waits out its whole time limit.
    """

    def send(self, msg: dict[str, Any]) -> None:
        super().send(msg)
        self.socket.get(zmq.EVENTS)  # asking wakes whoever waits


class OwnInterpreter(AsyncKernelManager):
    """With no folders to search, `python3` is this interpreter, whatever else is installed."""

    def __init__(self, **options: Any) -> None:
        super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)

    def client(self, **options: Any) -> Any:
        return super().client(shell_channel_class=_Shell, **options)


@dataclass(frozen=True)
class _Execution:
    notebook: nbformat.NotebookNode
    path: Path
    parameters: dict[str, Any]
    runs_folder: Path
    timeout: int
    leave_widgets: bool

    def execute(self) -> tuple[nbformat.NotebookNode, list[dict[str, Any]], str]:
        """The executed notebook, its notes, and why it stopped if it did. None holds a key."""
        failure = ""
        with tempfile.TemporaryDirectory() as folder:
            journal = Path(folder, "notes.jsonl")
            journal.touch()
            first = _our_cell(f"watch({str(self.runs_folder)!r}, {str(journal)!r})")
            last = _our_cell("report()" if self.leave_widgets else "drive()")
            prepared = nbformat.from_dict(self.notebook)
            prepared.cells = [first, *prepared.cells, last]
            nbformat.write(prepared, Path(folder, "in.ipynb"))
            try:
                papermill.execute_notebook(
                    Path(folder, "in.ipynb"),
                    Path(folder, "out.ipynb"),
                    self.parameters,
                    kernel_name="python3",
                    language="python",
                    kernel_manager_class=OwnInterpreter,
                    execution_timeout=self.timeout,
                    cwd=self.path.resolve().parent,
                    progress_bar=False,
                )
            except papermill.PapermillExecutionError as error:
                failure = f"{error.ename}: {error.evalue}"
            except CellTimeoutError:
                failure = f"it ran past its limit of {self.timeout} s"
            except DeadKernelError:
                failure = "the kernel died"
            executed = nbformat.read(Path(folder, "out.ipynb"), as_version=4)
            notes = [json.loads(line) for line in journal.read_text("utf-8").splitlines()]
        _hide_key_parameters(executed, self.parameters)
        return tuple(without_keys([executed, notes, failure], keys_among(self.parameters)))


def _run(execution: _Execution, target: Path, without_learning: bool) -> Result:
    print(f"Running {execution.path.name}", file=sys.stderr)
    start = time.monotonic()
    executed, notes, failure = execution.execute()

    numbers = {cell.id: number for number, cell in enumerate(execution.notebook.cells, 1)}
    cells = {numbers[cell.id]: cell for cell in executed.cells if cell.id in numbers}
    unfinished = [number for number, cell in cells.items() if not _finished(cell)]
    errors = []
    if failure or unfinished:
        reason = failure or f"it did not run to its end ({len(unfinished)} cells did not)"
        errors.append(f"cell {min(unfinished, default=len(cells))}: {reason}")
    errors += [f"a widget raised {note['text']}" for note in notes if note["kind"] == "error"]

    kind = _kind(execution.notebook)
    binding = ("claim", "check") if kind == "solutions" else ("claim",)
    claims = [note for note in notes if note["kind"] in binding]
    is_lesson = kind in ("lesson", "solutions") or any(note["kind"] == "lesson" for note in notes)
    if is_lesson and not claims and not errors:
        errors.append("a lesson must make at least one claim")
    if without_learning:
        claims = [_reversed(claim) for claim in claims if claim.get("learning")]
    ok = not errors and all(claim["holds"] for claim in claims)

    executed.metadata.setdefault(KEY, {})["passed"] = ok and not without_learning
    require_unedited(target, _ADVICE)  # again: the run may have taken hours
    write_notebook(_without_widgets(executed), target)
    label = _exercise_kind(execution.notebook)
    return Result(
        name=f"{target.stem} ({label})" if label else target.stem,
        ok=ok,
        seconds=round(time.monotonic() - start, 1),
        claims=[{"text": claim["text"], "holds": claim["holds"]} for claim in claims],
        skipped=[note["text"] for note in notes if note["kind"] == "skipped"],
        errors=errors,
        executed=str(target),
        claim_cells=[_cell_at(claim["time"], cells) for claim in claims],
    )


def _reversed(claim: dict[str, Any]) -> dict[str, Any]:
    return claim | {"text": f"This fails at rate 0: {claim['text']}", "holds": not claim["holds"]}


def _our_cell(call: str) -> nbformat.NotebookNode:
    module = "__import__('importlib').import_module('rlworkbench.course.headless')"
    return nbformat.v4.new_code_cell(f"{module}.{call}", metadata={"tags": [_OURS]})


def _cell_at(moment: float, cells: Mapping[int, nbformat.NotebookNode]) -> int:
    """The last cell that had started by then."""
    latest = 0
    for number, cell in cells.items():
        start = cell.metadata.get("papermill", {}).get("start_time")
        if start and datetime.fromisoformat(start).timestamp() <= moment:
            latest = number
    return latest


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


def require_junit_replaceable(path: Path) -> None:
    """Only an earlier report of ours is: each of its suites starts with the case "runs"."""
    if not path.exists() or (path.is_file() and not path.stat().st_size):
        return
    try:
        firsts = {suite[0].get("name") for suite in parse(path).getroot()}
    except (ParseError, OSError, IndexError):
        firsts = set()
    if firsts != {"runs"}:
        raise UserError(f"{path} is no earlier report of `rlwb run`. Choose another --junit.")


def write_junit(results: Sequence[Result], path: Path) -> None:
    """A suite for each notebook, with a case for its run and one for each claim."""
    root = Element("testsuites")
    for result in results:
        suite = _add(root, "testsuite", name=result.name, time=result.seconds)
        whole = _add(suite, "testcase", classname=result.name, name="runs", time=result.seconds)
        if result.errors:
            _add(whole, "error", message=f"{result.name}: {'; '.join(result.errors)}")
        for claim, cell in zip(result.claims, result.claim_cells, strict=True):
            case = _add(
                suite, "testcase", classname=result.name, name=f"cell {cell}: {claim['text']}"
            )
            if not claim["holds"]:
                _add(case, "failure", message=f"{result.name}, cell {cell}: {claim['text']}")
        for reason in result.skipped:
            case = _add(suite, "testcase", classname=result.name, name="not run here")
            _add(case, "skipped", message=reason)
        suite.set("tests", str(len(suite)))
        for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    with atomic(path) as scratch:
        ElementTree(root).write(scratch, "utf-8", xml_declaration=True)


def _add(parent: Element, tag: str, **values: object) -> Element:
    return SubElement(parent, tag, {k: _NOT_XML.sub("\ufffd", str(v)) for k, v in values.items()})
