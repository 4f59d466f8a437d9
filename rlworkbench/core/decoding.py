"""A text file's characters and names, whichever common way it was saved."""

import gzip
import logging
import re
import zlib
from pathlib import Path

import chardet

from rlworkbench.core.errors import UserError

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """A .gz file is unpacked, and never past the limit."""
    packed = path.suffix.lower() == ".gz"
    try:
        if (size := path.stat().st_size) <= max_bytes:
            with gzip.open(path) if packed else path.open("rb") as file:
                data = file.read(max_bytes + 1 if packed else -1)
            size = len(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(
            f"{path} is not a whole gzip file ({error}). "
            "Copy it again or, if it is already unpacked, take .gz off its name."
        ) from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if size > max_bytes:
        when = " when unpacked" if packed else ""
        raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes{when}.")
    return data


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """Unicode in any form; else Windows-1252 if the text looks Western; else an error."""
    data = read_bytes(path, max_bytes)
    found = (
        encoding
        or chardet.detect(
            data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
        )["encoding"]
    )
    advice = "Save it as UTF-8, or name its encoding."
    try:
        text = data.decode(found or "utf-8")
    except LookupError as error:
        raise UserError(f"Unknown encoding {encoding!r}.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not {found or 'UTF-8'} text. {advice}") from error
    if not encoding and found == "Windows-1252" and not text.isascii():
        # What Cyrillic, Chinese or damaged UTF-8 turns into is refused: a model would train on it.
        if garbled := re.search(r"[^\x00-\x7f]{4}|[ÂÃ][^\x00-\x7f]", text):
            line = text.count("\n", 0, garbled.start()) + 1
            raise UserError(f"{path}, line {line}: not UTF-8 text. {advice}")
        logging.getLogger(__name__).warning("%s is not UTF-8; reading it as Windows-1252.", path)
    if "\0" in text:
        raise UserError(f"{path} is not a text file.")
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if text.startswith("```") and text.rstrip().endswith("\n```"):  # pasted from Markdown
        return text[text.index("\n") : text.rindex("```")]
    return text


def column_key(name: object) -> str:
    """Names of columns and settings match whatever their letter case, spaces and hyphens."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name).strip(" \t\u00a0\u200b\ufeff"))
    return re.sub(r"[\s_-]+", "_", spaced.casefold())
