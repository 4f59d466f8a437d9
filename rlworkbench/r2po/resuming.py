"""What searches and probes share about going on after an interruption."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlworkbench import folders
from rlworkbench.errors import UserError


def known_folder(
    out: str | os.PathLike[str] | None, name: str, marker: str, resume: bool
) -> Path | None:
    """The folder that was named, or the one to resume. Otherwise one is made when all is ready."""
    folder = Path(out) if out else folders.default_folder(name, latest=True) if resume else None
    if folder:
        folders.require_free(folder, marker, resume)
    return folder


def require_same(
    folder: Path, then: Mapping[str, Any], now: Mapping[str, Any], may_change: Collection[str]
) -> None:
    for name, value in now.items():
        if name not in may_change and then.get(name, value) != value:
            raise UserError(f"{folder} was run with {name} {then[name]}, not {value}.")


@contextmanager
def resumable(count: int, what: str, folder: Path) -> Iterator[None]:
    """Add to an error what has not been lost."""
    try:
        yield
    except UserError as error:
        if count < 1:
            raise
        kept = f"{count} finished {what} are in {folder}; --resume goes on from there."
        raise UserError(f"{str(error).strip()} {kept}") from None
