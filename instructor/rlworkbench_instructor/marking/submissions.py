"""Whose notebooks are whose, in a download from a learning platform."""

import logging
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.text_files import read_text
from rlworkbench.course.notebook_files import MAX_BYTES
from rlworkbench_instructor.masters import code_cells

MAX_FILES, MAX_UNPACKED = 20_000, 2**32  # for all of a class's zip files together
MAX_NESTING = 3  # a student's zip files, one inside another
# A loose file of these kinds is somebody's work, even if it cannot be marked.
_WORK = re.compile(r"\.(?:py|zip|pdf|html?|docx?|odt|rtf|pages|rar|7z|tar|t?gz|png|jpe?g)$", re.I)
_CELL_START = re.compile(r"^# ?(?:In ?\[ *(\d{0,9}) *\]:|%%(?!\w)).*$", re.M)  # nbconvert, jupytext
# Moodle's folders and flat files, Blackboard's files, and Canvas's. Each keeps the platform's id.
_PLATFORMS = [
    (re.compile(r"(.+?)_(\d+)_assignsubmission_.*"), r"\1 (\2)"),
    (re.compile(r".+?_([^_]+)_attempt_\d{4}-.*"), r"\1"),
    (re.compile(r"([^\W\d_][^_]*)_(?:late_)?(\d+)_\d{3,}_.*", re.I), r"\1 (\2)"),
]


@dataclass
class HandIn:
    """One student's files, oldest attempt first."""

    notebooks: list[Path] = field(default_factory=list)
    exports: list[Path] = field(default_factory=list)  # .py files
    others: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def find_hand_ins(path: Path, scratch: Path) -> dict[str, HandIn]:
    """What each student sent. Zip files are unpacked into `scratch`."""
    if not path.exists():
        raise UserError(f"{path} does not exist.")
    if path.is_file() and not _is_zip(path):
        return {_student(path.name) or path.stem: HandIn([path])}
    unpacker = _Unpacker(scratch)
    entries = _shown(unpacker.unpack(path, scratch) if path.is_file() else path)
    while len(entries) == 1 and entries[0].is_dir() and not _student(entries[0].name):
        entries = _shown(entries[0])  # a folder around the whole class
    sent = defaultdict[str, list[Path]](list)
    for entry in entries:
        name = _student(entry.name)
        if entry.is_dir() and entry.name != "solutions":
            sent[name or entry.name] += _files(entry)
        elif entry.is_file() and (name or _is_notebook(entry) or _WORK.search(entry.name)):
            sent[name or entry.stem].append(entry)
        else:
            logging.getLogger("rlworkbench").warning("%s is no student, so it is left out.", entry)
    hand_ins = {name: HandIn() for name in sent}
    for name, files in sent.items():
        _collect(files, hand_ins[name], unpacker)
    if not any(each.notebooks or each.exports or each.notes for each in hand_ins.values()):
        raise UserError(f"There is no .ipynb file in {path}.")
    return hand_ins


def one_hand_in(folder: Path, scratch: Path) -> dict[str, HandIn]:
    """Everything in the folder is one student's."""
    if not folder.is_dir():
        raise UserError(f"{folder} should be the folder of one student's files.")
    _collect([*_files(folder)], hand_in := HandIn(), _Unpacker(scratch))
    return {folder.name: hand_in}


def read_cells(path: Path) -> tuple[list[str], list[int | None]]:
    """The code cells of a notebook or of its export to Python, and their execution counts."""
    if _is_export(path):
        pieces = _CELL_START.split(read_text(path, MAX_BYTES))
        return pieces[::2], [None, *(int(count) if count else None for count in pieces[1::2])]
    cells = code_cells(path)
    return [str(c.get("source", "")) for c in cells], [c.get("execution_count") for c in cells]


@dataclass
class _Unpacker:
    """Keeps count, so that many zip files together stay within the limits."""

    scratch: Path
    files: int = 0
    size: int = 0

    def unpack(self, path: Path, folder: Path) -> Path:
        try:
            with zipfile.ZipFile(path) as archive:
                members = [m for m in archive.infolist() if _is_wanted(m.filename)]
                files = self.files + len(members)
                size = self.size + sum(member.file_size for member in members)
                if fits := files <= MAX_FILES and size <= MAX_UNPACKED:
                    self.files, self.size = files, size
                    folder.mkdir(parents=True, exist_ok=True)
                    archive.extractall(folder, members)
        except Exception as error:  # each kind of compression has its own
            raise UserError(
                f"Cannot unpack {path.name} ({one_line(error)}). Try unpacking it first."
            ) from error
        if not fits:
            raise UserError(
                f"{path.name} takes the class over {MAX_FILES:,} files or 4 GiB. Unpack it first."
            )
        return folder

    def files_in(self, path: Path) -> list[Path]:
        self.scratch.mkdir(parents=True, exist_ok=True)
        return [*_files(self.unpack(path, Path(tempfile.mkdtemp(prefix=".", dir=self.scratch))))]


def _collect(files: Sequence[Path], hand_in: HandIn, unpacker: _Unpacker, depth: int = 0) -> None:
    """What is zipped counts as older than what lies beside it: it is often a backup."""
    for file in sorted(files, key=lambda file: (not _is_zip(file), _age(file))):
        if _is_notebook(file):
            hand_in.notebooks.append(file)
        elif _is_export(file):
            hand_in.exports.append(file)
        elif not _is_zip(file):
            hand_in.others.append(file)
        elif depth == MAX_NESTING:
            hand_in.notes.append(f"{file.name} is inside too many zip files. Unpack it first.")
        else:
            try:
                _collect(unpacker.files_in(file), hand_in, unpacker, depth + 1)
            except UserError as error:
                hand_in.notes.append(str(error))


def _student(file: str) -> str | None:
    matches = ((pattern.fullmatch(file), form) for pattern, form in _PLATFORMS)
    return next((match.expand(form) for match, form in matches if match), None)


def _age(path: Path) -> list[str]:
    """Platforms put a date or a rising number in the name, and a copy gets a suffix."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", path.stem)]


def _is_notebook(path: Path) -> bool:
    """Browsers sometimes add .json or .txt."""
    return path.is_file() and bool(re.search(r"\.ipynb(?:\.json|\.txt)?$", path.name, re.I))


def _is_export(path: Path) -> bool:
    return path.suffix.lower() == ".py"


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _is_clutter(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "__pycache__", "site-packages"))


def _is_wanted(member: str) -> bool:
    parts = PurePosixPath(member).parts
    return len(parts) < 32 and not any(_is_clutter(part) for part in parts if part != "..")


def _shown(folder: Path) -> list[Path]:
    """A link could lead to someone else's work."""
    return [p for p in sorted(folder.iterdir()) if not _is_clutter(p.name) and not p.is_symlink()]


def _files(folder: Path) -> Iterator[Path]:
    for path in _shown(folder):
        if path.is_dir():
            yield from _files(path)
        elif path.is_file():
            yield path
