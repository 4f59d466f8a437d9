"""Whose notebooks are whose, in a download from a learning platform."""

import logging
import re
import zipfile
from collections import defaultdict
from pathlib import Path, PurePosixPath

from rlworkbench.core.errors import UserError, one_line

MAX_FILES, MAX_UNPACKED = 20_000, 2**32
# Moodle's folders and flat files, Blackboard's files, and Canvas's. Each keeps the platform's id.
_PLATFORMS = [
    (re.compile(r"(.+?)_(\d+)_assignsubmission_.*"), r"\1 (\2)"),
    (re.compile(r".+?_([^_]+)_attempt_\d{4}-.*"), r"\1"),
    (re.compile(r"([^\W\d_][^_]*)_(?:late_)?(\d+)_\d{3,}_.*", re.I), r"\1 (\2)"),
]


def find_submissions(path: Path, scratch: Path) -> dict[str, list[Path]]:
    """Each student's notebooks, oldest attempt first. One who sent none has an empty list."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_file() and path.suffix.lower() != ".zip":
        return {_student(path.name) or path.stem: [path]}
    entries = _shown(_unpacked(path, scratch) if path.is_file() else path)
    while len(entries) == 1 and entries[0].is_dir() and not _student(entries[0].name):
        entries = _shown(entries[0])  # a folder around the whole class
    found = defaultdict[str, list[Path]](list)
    for entry in entries:
        name = _student(entry.name)
        if entry.is_dir() and entry.name == "solutions":
            logging.getLogger(__name__).warning("%s is no student, so it is left out.", entry)
        elif entry.is_dir():
            found[name or entry.name] += _notebooks(entry)
        elif name or _is_notebook(entry):
            found[name or entry.stem] += [entry] * _is_notebook(entry)
    if not any(found.values()):
        raise UserError(f"There is no .ipynb file in {path}.")
    return {name: sorted(paths, key=_age) for name, paths in found.items()}


def _student(file: str) -> str | None:
    matches = ((pattern.fullmatch(file), form) for pattern, form in _PLATFORMS)
    return next((match.expand(form) for match, form in matches if match), None)


def _age(path: Path) -> list[str]:
    """Platforms put a date or a rising number in the name, and a copy gets a suffix."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.stem)]


def _is_notebook(path: Path) -> bool:
    """Browsers sometimes add .json or .txt."""
    return path.is_file() and bool(re.search(r"\.ipynb(?:\.json|\.txt)?$", path.name, re.I))


def _shown(folder: Path) -> list[Path]:
    """A link could lead to someone else's work."""
    entries = sorted(folder.iterdir())
    return [p for p in entries if not p.name.startswith((".", "__MACOSX")) and not p.is_symlink()]


def _notebooks(folder: Path) -> list[Path]:
    found = (_notebooks(p) if p.is_dir() else [p] * _is_notebook(p) for p in _shown(folder))
    return [path for some in found for path in some]


def _unpacked(path: Path, scratch: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if len(members) > MAX_FILES or sum(m.file_size for m in members) > MAX_UNPACKED:
                raise UserError(f"{path} holds over {MAX_FILES:,} files or 4 GiB. Unpack it first.")
            archive.extractall(
                scratch, [m for m in members if len(PurePosixPath(m.filename).parts) < 32]
            )
    except (zipfile.BadZipFile, OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot unpack {path} ({one_line(error)}). Try unpacking it first."
        ) from error
    return scratch
