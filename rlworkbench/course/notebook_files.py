"""Reading notebooks, and writing them over nothing that a person has typed."""

from pathlib import Path

import nbformat

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.store import atomic, check_version, fingerprint
from rlworkbench.core.text_files import read_text
from rlworkbench.course.claims import KEY

VERSION = 1
MAX_BYTES = 2**28


def read_notebook(path: Path) -> nbformat.NotebookNode:
    text = read_text(path, MAX_BYTES)
    try:
        notebook = nbformat.reads(text, as_version=4)
    except Exception as error:  # anything from the JSON parser to a missing key
        raise UserError(f"{path} is not a notebook ({one_line(error, 120)}).") from error
    check_version(notebook.metadata.get(KEY, {}).get("version", VERSION), VERSION, path)
    return notebook


def stamped(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    """With a hash of its cells, by which a later command knows that nobody has edited it."""
    notebook.metadata.setdefault(KEY, {})["written"] = _hash(notebook)
    return notebook


def require_unedited(path: Path, advice: str) -> None:
    """Refuse a file that we did not write, or that has been edited since."""
    if not path.exists():
        return
    try:
        notebook = read_notebook(path)
        is_ours = notebook.metadata.get(KEY, {}).get("written") == _hash(notebook)
    except UserError:
        is_ours = False
    if not is_ours:
        raise UserError(f"{path} may hold your work, so it is not replaced. {advice}")


def write_notebook(notebook: nbformat.NotebookNode, path: Path) -> None:
    with atomic(path) as scratch:
        nbformat.write(stamped(notebook), scratch)


def code_hash(notebook: nbformat.NotebookNode) -> str:
    """A lesson keeps this beside its results, to show which code made them."""
    cells = notebook.get("cells", ())
    return fingerprint([cell.get("source") for cell in cells if cell.get("cell_type") == "code"])


def without_results(notebook: nbformat.NotebookNode) -> nbformat.NotebookNode:
    notebook.metadata.get(KEY, {}).pop("results_of", None)
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs, cell.execution_count = [], None
    return notebook


def has_our_results(notebook: nbformat.NotebookNode) -> bool:
    """They have no execution counts, so a notebook that someone has run again is told apart."""
    is_current = notebook.metadata.get(KEY, {}).get("results_of") == code_hash(notebook)
    return is_current and not any(cell.get("execution_count") for cell in notebook.cells)


def _hash(notebook: nbformat.NotebookNode) -> str:
    return fingerprint([cell.get("source") for cell in notebook.get("cells", ())])
