"""A text file's characters and names, whichever common way it was saved."""

import codecs
import logging
import re
from pathlib import Path

from rlworkbench.errors import UserError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
]


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """Unicode in any form; else Windows-1252 if the text looks Western; else an error."""
    try:
        if path.stat().st_size > max_bytes:
            raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes.")
        data = path.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    chosen = encoding or _unicode_form(data)
    try:
        text = data.decode(chosen or "utf-8")
    except LookupError as error:
        raise UserError(f"Unknown encoding {encoding!r}.") from error
    except UnicodeDecodeError as error:
        # Western accents stand alone. Cyrillic or Chinese text gives long runs of high bytes.
        if chosen or re.search(
            rb"[\x80-\xff]{4}|[\x81\x8d\x8f\x90\x9d]|[\xc2\xc3][\x80-\xbf]", data
        ):
            line = data.count(b"\n", 0, error.start) + 1
            raise UserError(
                f"{path}, line {line}: not {chosen or 'UTF-8'} text. "
                "Save it as UTF-8, or name its encoding."
            ) from error
        logging.getLogger(__name__).warning("%s is not UTF-8; reading it as Windows-1252.", path)
        text = data.decode("cp1252")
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


def _unicode_form(data: bytes) -> str | None:
    for mark, name in _MARKS:
        if data.startswith(mark):
            return name
    head = data[:400]
    if head.count(0) > len(head) / 4:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return None
