"""Where results go, and how they are written.

A file appears whole or not at all, and says which format it is in. A folder has one writer, and
what it holds is never overwritten.
"""

import contextlib
import gzip
import hashlib
import itertools
import json
import logging
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rlworkbench.core.errors import UserError, one_line


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at; it then replaces `path`."""
    scratch = path.with_name(f".{path.name}.partial")
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(scratch)
    try:
        yield scratch
        if scratch.is_dir():
            remove(path)
        else:
            with scratch.open("rb+") as file:
                os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        remove(scratch)


def remove(path: Path) -> None:
    """Delete a file or a folder, if it is there."""
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    """Write UTF-8, whole or not at all."""
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, version: int, content: dict[str, Any]) -> None:
    """Write an object, with the version of its format first."""
    write_text(path, json.dumps({"version": version, **content}, indent=1, default=str) + "\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    """What `write_json` wrote, in a format no newer than `version`."""
    try:
        content = json.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read {path} ({one_line(error)}).") from error
    check_version(content.get("version") if isinstance(content, dict) else None, version, path)
    return content


def check_version(version: object, newest: int, where: object) -> None:
    """Refuse a file that names no format, or a newer one than this release reads."""
    if not isinstance(version, int) or version < 1:
        if version is not None:
            raise UserError(
                f"{where} has version {version!r}. Write a whole number, with no quotes."
            )
        raise UserError(f"{where} has no format version, so rlworkbench did not write it.")
    if version > newest:
        raise UserError(
            f"{where} is in format {version}, and this release reads up to {newest}. "
            "Upgrade rlworkbench."
        )


def write_rows(path: Path, rows: Iterable[dict[str, Any]]) -> None:
    """Write gzipped JSON lines."""
    text = "".join(json.dumps(row, default=str) + "\n" for row in rows)
    with atomic(path) as scratch:
        scratch.write_bytes(gzip.compress(text.encode(), compresslevel=1, mtime=0))


def read_rows(path: Path) -> list[dict[str, Any]]:
    """What `write_rows` wrote."""
    try:
        with gzip.open(path, "rt", encoding="utf-8") as file:
            return [json.loads(line) for line in file]
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise UserError(f"Cannot read {path} ({one_line(error)}).") from error


def fingerprint(content: object) -> str:
    """A short hash of JSON-like content, the same on every machine."""
    text = json.dumps(content, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def derive_seed(*use: object) -> int:
    """A seed for one use, such as (run seed, "step", 7). No generator state needs saving."""
    return int(fingerprint(use), 16)


def runs_folder() -> Path:
    """Where runs go when no folder is named."""
    return Path(os.environ.get("RLWB_RUNS_DIR", "runs"))


def default_folder(name: str, latest: bool = False, root: Path | None = None) -> Path:
    """Create the first of runs/name, runs/name-2, ... that is free, or find the `latest` one."""
    root = root or runs_folder()
    root.mkdir(parents=True, exist_ok=True)
    stem = re.sub(r"[^\w-]+", "-", name).strip("-")
    folder = root / stem
    for number in itertools.count(2):
        following = root / f"{stem}-{number}"
        with contextlib.suppress(FileExistsError):  # creating it is the claim, so none is shared
            folder.mkdir()
            break
        if latest and not following.exists():
            break
        folder = following
    return folder


def _require_free(folder: Path, marker: str, resume: bool) -> None:
    """`marker` is the file by which a run of this kind is known."""
    if (folder / marker).exists():
        if not resume:
            raise UserError(f"{folder} already holds a run. Add --resume, or choose another --out.")
    elif folder.is_file() or (folder.is_dir() and any(folder.glob("[!.]*"))):
        raise UserError(f"{folder} is not empty and holds no {marker}. Choose another --out.")


def known_folder(
    out: str | os.PathLike[str] | None, name: str, marker: str, resume: bool
) -> Path | None:
    """The folder that was named, or the one to resume. Otherwise one is made when all is ready."""
    if not out and not resume:
        return None
    folder = Path(out).expanduser() if out else default_folder(name, latest=True)
    _require_free(folder, marker, resume)
    return folder


def changed_settings(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """The stored settings that have another value now. One that was added since is no change."""
    if "template" in then and "template" in now:  # it has settings of its own
        then = {**then, "template": now["template"] | then["template"]}
    return [name for name, stored in then.items() if now.get(name, stored) != stored]


def require_same(
    folder: Path,
    then: Mapping[str, Any],
    now: Mapping[str, Any],
    may_change: Collection[str],
    advice: str = "",
) -> None:
    """Refuse to resume with other settings than the stored ones, apart from `may_change`."""
    if changed := [name for name in changed_settings(then, now) if name not in may_change]:
        name = changed[0]
        refusal = f"Cannot resume {folder}: it has {name}={then[name]!r}, not {now[name]!r}."
        raise UserError(f"{refusal} {advice}".strip())


def how_to_go_on(count: int, what: str, folder: Path) -> str:
    """The advice for work that stopped after `count` steps or cases."""
    return (
        f"{count} finished {what} are in {folder}. To go on, repeat this with --resume and that "
        "folder as --out (in Python, resume=True and out=)."
    )


@contextlib.contextmanager
def resumable(count: int, what: str, folder: Path) -> Iterator[None]:
    """Whatever stops the work, say what has not been lost."""
    advice = how_to_go_on(count, what, folder) if count > 0 else ""
    try:
        yield
    except (UserError, OSError) as error:
        raise UserError(f"{str(error).strip()} {advice}".strip()) from None
    except KeyboardInterrupt:
        logging.getLogger(__name__).warning("Interrupted. %s", advice)
        raise


@contextlib.contextmanager
def new_folder(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, which then takes the place of `folder` if that is still empty."""
    folder = folder.expanduser().resolve()
    refusal = UserError(f"This needs a folder of its own, not {folder}. Choose a new one.")
    if folder.is_file() or folder == Path.cwd() or any(folder.glob("*")):
        raise refusal
    scratch = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}.partial")
    scratch.mkdir(parents=True)
    try:
        yield scratch
        try:
            with contextlib.suppress(FileNotFoundError):
                folder.rmdir()
            scratch.rename(folder)
        except OSError:  # another process has filled it meanwhile
            raise refusal from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def digest(file: Path) -> str:
    """A short hash of a file's content."""
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def refresh(folder: Path, files: Mapping[str, Path], written: dict[str, str]) -> list[str]:
    """Copy `files` into `folder`, over nothing but unchanged copies that we wrote earlier.

    `written` has the digest of each such copy, and is kept up to date. Returns the files that
    have a new version, but were left as the user has them.
    """
    kept = []
    for name, source in files.items():
        target, new = folder / name, digest(source)
        current = digest(target) if target.exists() else None
        if current not in (None, new, written.get(name)):
            if written.get(name) != new:
                kept.append(name)
            continue
        if current != new:
            with atomic(target) as scratch:
                shutil.copyfile(source, scratch)
        written[name] = new
    return kept


@contextlib.contextmanager
def claimed(folder: Path, marker: str, resume: bool) -> Iterator[None]:
    """Be the only process that writes to `folder`, or refuse."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise UserError(f"Another process is writing to {folder}.") from None
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}.") from error
    with lock:
        _require_free(folder, marker, resume)  # again, now that nobody else can take it
        yield
