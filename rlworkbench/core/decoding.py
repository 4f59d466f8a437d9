"""A text file's characters and names, whichever common way it was saved."""

import gzip
import logging
import re
import zlib
from pathlib import Path

import chardet

from rlworkbench.core.errors import UserError

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# What Cyrillic, Chinese or damaged UTF-8 turns into as Windows-1252. A model would train on it.
_GARBLED = re.compile(r"[^\x00-\x7f]{4}|[ÂÃ][^\x00-\x7f]")


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """A file's content. A .gz file is unpacked, and never past the limit."""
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
    """A file in the named encoding, or else in Unicode or Windows-1252."""
    data = read_bytes(path, max_bytes)
    codec = encoding or _detected_encoding(data)
    advice = "Save it as UTF-8, or name its encoding."
    try:
        text = data.decode(codec)
    except LookupError as error:
        raise UserError(f"Unknown encoding {encoding!r}.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not {codec} text. {advice}") from error
    if not encoding and codec == "Windows-1252" and not text.isascii():
        if garbled := _GARBLED.search(text):
            line = text.count("\n", 0, garbled.start()) + 1
            raise UserError(f"{path}, line {line}: not UTF-8 text. {advice}")
        logging.getLogger(__name__).warning("%s is not UTF-8; reading it as Windows-1252.", path)
    if "\0" in text:
        raise UserError(f"{path} is not a text file.")
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if text.startswith("```") and text.rstrip().endswith("\n```"):  # pasted from Markdown
        return text[text.index("\n") : text.rindex("```")]
    return text


def _detected_encoding(data: bytes) -> str:
    detected = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    return detected["encoding"] or "UTF-8"


def column_key(name: object) -> str:
    """Names of columns and settings match whatever their letter case, spaces and hyphens."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name).strip(" \t\u00a0\u200b\ufeff"))
    return re.sub(r"[\s_-]+", "_", spaced.casefold())
