"""Files that appear whole or not at all, and that say which format they are in."""

import gzip
import hashlib
import json
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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
