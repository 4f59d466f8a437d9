"""Where results go. A folder has one writer, and what it holds is never overwritten."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from rlworkbench.errors import UserError


def runs_folder() -> Path:
    return Path(os.environ.get("RLWB_RUNS_DIR", "runs"))


def default_folder(name: str, latest: bool = False) -> Path:
    """Create the first of runs/name, runs/name-2, ... that is free, or find the `latest` one."""
    root = runs_folder()
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")
    previous, folder, number = None, root / stem, 1
    root.mkdir(parents=True, exist_ok=True)
    while True:
        if latest and previous and not folder.exists():
            return previous
        with contextlib.suppress(FileExistsError):  # creating it is the claim, so none is shared
            folder.mkdir()
            return folder
        number += 1
        previous, folder = folder, root / f"{stem}-{number}"


def require_free(folder: Path, marker: str, resume: bool) -> None:
    """`marker` is the file by which a run of this kind is known."""
    if (folder / marker).exists():
        if not resume:
            raise UserError(f"{folder} already holds a run. Add --resume, or choose another --out.")
    elif folder.is_file() or (folder.is_dir() and any(folder.glob("[!.]*"))):
        raise UserError(f"{folder} is not empty and holds no {marker}. Choose another --out.")


def require_empty(folder: Path) -> Path:
    """For what is written elsewhere and then put in the folder's place, whole."""
    folder = folder.expanduser().resolve()
    if folder.is_file() or folder == Path.cwd() or any(folder.glob("*")):
        raise UserError(f"This needs a folder of its own, not {folder}. Choose a new one.")
    return folder


@contextlib.contextmanager
def claimed(folder: Path, marker: str, resume: bool) -> Iterator[None]:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is writing to {folder}.") from None
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
    with lock:
        require_free(folder, marker, resume)  # again, now that nobody else can take it
        yield
