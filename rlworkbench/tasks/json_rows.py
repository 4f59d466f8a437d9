"""Rows from JSON and JSONL."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError
from rlworkbench.core.latex import lost_backslash
from rlworkbench.tasks.rows import Header, Row, columns_found

MAX_DEPTH = 32
_GAP = re.compile(r"(?:[\s,\ufeff]+|(?:#|//)[^\n]*)*+")
_PART_OF_A_ROW = re.compile(r"(?:.*_)?(?:tests|test_cases|tools|functions?)")


class WrittenFloat(float):
    """A JSON number that remembers its spelling, so that an answer of 1.50 stays "1.50"."""

    text: str

    @classmethod
    def parse(cls, text: str) -> "WrittenFloat":
        number = cls(text)
        number.text = text
        return number


def json_rows(path: Path, text: str, header: Header) -> Iterator[Row]:
    """Objects, one after another or in a list, which may itself sit under a key."""
    start = _skip_gap(text, 0)
    if start == len(text):
        raise UserError(f"{path} is empty.")
    values = _json_values(path, text, start + (text[start] == "["), text[start] == "[")
    head = list(islice(values, 2))
    if len(head) == 1 and text[start] == "{" and not _is_one_row(head[0][1], header):
        whole = head[0][1]
        columns = _as_columns(whole)
        by_column = columns and header and columns_found(whole, header) == len(header)
        lists = [] if by_column else [key for key, value in whole.items() if _is_table(value)]
        if len(lists) > 1:
            raise UserError(f"{path} holds several lists ({', '.join(lists)}). Save one per file.")
        if lists and (key := re.search(rf'"{re.escape(lists[0])}"\s*:\s*\[', text)):
            head, values = [], _json_values(path, text, key.end(), True)
        elif columns:
            yield from (Row(f"{path}, item {n}", cells) for n, cells in enumerate(columns, 1))
            return
    for source in (head, values):
        for line, value in source:
            row = Row(f"{path}, line {line}", value)
            if not isinstance(value, dict):
                raise row.error('expected a JSON object, such as {"question": ...}.')
            if _too_deep(value, MAX_DEPTH):
                raise row.error(f"nested more than {MAX_DEPTH} deep.")
            yield row


def _skip_gap(text: str, position: int) -> int:
    """Past the spaces, commas and comment lines between values."""
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _json_values(path: Path, text: str, position: int, in_list: bool) -> Iterator[tuple[int, Any]]:
    decoder = json.JSONDecoder(parse_float=WrittenFloat.parse, object_pairs_hook=_no_repeats)
    line, counted = 1, 0
    while (position := _skip_gap(text, position)) < len(text):
        line, counted = line + text.count("\n", counted, position), position
        if in_list and text[position] == "]":
            if text[_skip_gap(text, 0)] == "[" and _skip_gap(text, position + 1) < len(text):
                raise UserError(f"{path}, line {line}: there is more text after the list ends.")
            return
        try:
            value, position = decoder.raw_decode(text, position)
            if reason := lost_backslash(text[counted:position]):
                raise ValueError(reason)
        except json.JSONDecodeError as error:
            seen = f" at line {error.lineno}" if error.lineno != line else ""
            advice = _advice(error)
            raise UserError(
                f"{path}, line {line}: not valid JSON ({error.msg}{seen}).{advice}"
            ) from error
        except RecursionError as error:
            raise UserError(f"{path}, line {line}: nested more than {MAX_DEPTH} deep.") from error
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}") from error
        yield line, value
    if in_list:
        raise UserError(f"{path}, line {line}: the list never closes. Is the file cut off?")


def _advice(error: json.JSONDecodeError) -> str:
    if "escape" in error.msg:
        return r" Double each backslash, as in \\sqrt."
    around = error.doc[max(error.pos - 80, 0) : error.pos + 1]
    return " Remove the comma after the last item." if re.search(r",\s*[]}]$", around) else ""


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if found[key] != value:
            raise ValueError(f"the key {key!r} appears twice with different values.")
    return found


def _is_one_row(whole: dict[str, Any], header: Header) -> bool:
    """Whether a file's only object is itself a row, and not a wrapper around the rows."""
    cells = {column_key(name): value for name, value in whole.items()}
    prompts = [value for key, value in cells.items() if header and key in header[0]]
    if any(map(_is_chat, prompts)):
        return True
    if not any(isinstance(prompt, str) for prompt in prompts):
        return False
    nested = [f"{key}.{name}" for key, v in cells.items() if isinstance(v, dict) for name in v]
    complete = columns_found([*cells, *nested], header) == len(header)
    return complete or any(map(_PART_OF_A_ROW.fullmatch, cells))


def _lists_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _is_chat(value: Any) -> bool:
    return _lists_objects(value) and ("role" in value[0] or "from" in value[0])


def _is_table(value: Any) -> bool:
    return _lists_objects(value) and not _is_chat(value)


def _as_columns(whole: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a table saved column by column, as pandas saves it by default."""
    columns = [dict(enumerate(v)) if isinstance(v, list) else v for v in whole.values()]
    if len(columns) < 2 or not all(isinstance(c, dict) for c in columns):
        return []
    if any(column.keys() != columns[0].keys() for column in columns):
        return []
    return [dict(zip(whole, (c[index] for c in columns), strict=True)) for index in columns[0]]


def _too_deep(value: Any, depth: int) -> bool:
    if not isinstance(value, dict | list):
        return False
    children = value.values() if isinstance(value, dict) else value
    return depth == 0 or any(_too_deep(child, depth - 1) for child in children)
