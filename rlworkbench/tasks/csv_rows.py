"""Rows from text whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError
from rlworkbench.tasks.rows import Header, Row, columns_found, refuse_repeated_names

_TITLE_ROWS = 50
# Spreadsheets that separate with semicolons often swap the roles of point and comma too.
_AMOUNT = re.compile(r"([-+(]?[$€£]? ?)(\d[\d.,]*\d)((?: ?[^\d\s,.]+)*)")  # with any unit
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"\d+,\d+|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")
_DECIMAL_POINT = re.compile(r"\d+\.\d+|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_THOUSANDS = re.compile(
    r"[^\d,]{0,12}[1-9]\d{0,2},\d{3}(?:\.\d+)?(?: ?[^\d\s]+)?"
)  # $1,250.50, 1,250 km
_NUMBER_COLUMN = re.compile(r"(?:.*_)?(?:id|idx|index|no|number|points|score|count|length|seed)")
_TEXT_COLUMN = re.compile(
    r"kind|type|category|topic|subject|(?:data_)?source|solution|explanation|knowledge_points"
    r"|(?:hint|note|comment|tag|unit)s?"
)


def csv_rows(path: Path, text: str, header: Header) -> list[Row]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    delimiter, skipped, names = _find_header(path, text, header)
    rows, typed = [], []
    for row, line in _rows(path, text, delimiter, skipped, names):
        rows.append(row)
        typed.append(line)
    needed = {name for accepted in header for name in accepted}
    for name, after in pairwise([*names, ""]):
        if not header or column_key(name) not in header[-1]:
            continue
        if delimiter == ";":
            _with_decimal_points(rows, name)
        elif delimiter == "," and after and column_key(after) not in needed:
            _refuse_split_numbers(rows, typed, name, after)
    return rows


def _rows(
    path: Path, text: str, delimiter: str, skipped: int, names: list[str]
) -> Iterator[tuple[Row, str]]:
    """Each row after the first `skipped` lines, and its text as typed."""
    body = "".join(text.split("\n", skipped)[skipped:])
    # Many TSV files never quote, so a cell may simply begin with a quotation mark.
    literal = delimiter == "\t" and bool(
        re.search(r'(?m)(?:^|\t)"[^"\t\n]+"(?!"| *(?:\t|$))', text)
    )
    quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    lines = list(io.StringIO(body if literal else _without_spaces_after_quotes(body, delimiter)))
    reader = csv.reader(
        lines, delimiter=delimiter, strict=True, skipinitialspace=True, quoting=quoting
    )
    last = max(place for place, name in enumerate(names) if name)
    while True:
        first = reader.line_num
        where = f"{path}, line {skipped + first + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise UserError(f"{where}: a quotation mark is unbalanced ({error}).") from error
        if not any(map(str.strip, cells)) or [cell.strip() for cell in cells] == names:
            continue
        if any(map(str.strip, cells[last + 1 :])):
            raise UserError(
                f"{where}: {len(cells)} cells under {last + 1} column names. "
                f"Put quotation marks around any cell that contains {delimiter!r}."
            )
        cells += [""] * (len(names) - len(cells))
        row = Row(where, {name: cell for name, cell in zip(names, cells, strict=False) if name})
        yield row, "".join(lines[first : reader.line_num])


def _with_decimal_points(rows: list[Row], answer: str) -> None:
    """3,5 becomes 3.5. Whether 1,250 is a thousand is learned from the column's other numbers."""
    amounts = [(row, m) for row in rows if (m := _AMOUNT.fullmatch(row.cells[answer].strip()))]
    clear = [amount[2] for _, amount in amounts if not _EITHER.fullmatch(amount[2])]
    has_commas = any(map(_DECIMAL_COMMA.fullmatch, clear))
    has_points = any(map(_DECIMAL_POINT.fullmatch, clear))
    for row, amount in amounts:
        before, number, after = amount.groups()
        if _EITHER.fullmatch(number) and has_commas == has_points:
            raise row.error(
                f"with semicolons between the cells, {number} may have a decimal comma or point, "
                f"or a thousands separator. Write {re.sub('[.,]', '', number)} or {number}0."
            )
        if has_commas and _DECIMAL_COMMA.fullmatch(number):
            row.cells[answer] = before + number.replace(".", "").replace(",", ".") + after


def _find_header(path: Path, text: str, header: Header) -> tuple[str, int, list[str]]:
    """The separator, line and names of the row that names most of the needed columns."""
    candidates = []
    for number, line in enumerate(text[:1_000_000].split("\n")[:_TITLE_ROWS], 1):
        cells = [name for cell in re.split(r"[,\t;|]", line) if (name := cell.strip(' "'))]
        if len(cells) > 1:
            candidates.append((columns_found(cells, header), -number, line))
    if not candidates:
        raise UserError(f"{path}: found no header row with two or more column names.")
    _, place, line = max(candidates)
    sniffer, number = csv.Sniffer(), -place
    sniffer.preferred = sorted(",\t;|", key=line.count, reverse=True)  # a name may hold a comma
    delimiter = sniffer.sniff(line, ",\t;|").delimiter
    names = [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    ]
    refuse_repeated_names(names, f"{path}, line {number}")
    return delimiter, number, names


def _without_spaces_after_quotes(text: str, delimiter: str) -> str:
    """`csv` refuses `"a" ,b`, and its lenient mode would also let an unclosed quote pass."""
    separator, spaces = re.escape(delimiter), " " if delimiter == "\t" else " \t\u00a0"
    padding = rf"[{spaces}]++(?={separator}|$)"
    if not re.search(f'(?m)"{padding}', text):
        return text
    quoted_cell = rf'(?:^|(?<={separator})) *+"[^"]*+(?:""[^"]*+)*+"'
    return re.sub(rf"(?m)({quoted_cell})(?:{padding})?", r"\1", text)


def _refuse_split_numbers(rows: list[Row], typed: list[str], answer: str, after: str) -> None:
    """An unquoted 1,250 spills into the next column, unseen if the row leaves that one out."""
    suspects, numbers, words = [], 0, 0
    for row, line in zip(rows, typed, strict=True):
        left, right = row.cells[answer], row.cells[after].strip()
        joined = f"{left},{right}"
        if _THOUSANDS.fullmatch(joined) and left != right and joined in line:
            suspects.append((row, joined))
        elif re.fullmatch(r"-?[\d.]+", right):
            numbers += 1
        elif right:
            words += 1
    if not suspects:
        return
    row, joined = suspects[0]
    split = row.error(
        f"{joined} is split at its comma between the columns {answer!r} and {after!r}. "
        f'If it is one number, write "{joined}" in quotation marks. '
        "If it is two cells, put a space after the comma."
    )
    named_as_text = _TEXT_COLUMN.fullmatch(column_key(after))
    may_hold_numbers = numbers or _NUMBER_COLUMN.fullmatch(column_key(after))
    if words >= (numbers if named_as_text else numbers + len(suspects)) or not may_hold_numbers:
        raise split
