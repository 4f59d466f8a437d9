"""Rows from JSONL, JSON, CSV, TSV and Parquet files and hub data sets, each with its place."""

import csv
import io
import json
import logging
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from rlworkbench.core.decoding import column_key, read_text
from rlworkbench.core.errors import UserError, one_line

MAX_BYTES = 2**30
MAX_DEPTH = 32
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
_TITLE_ROWS = 50
# Spreadsheets that separate with semicolons often swap the roles of point and comma too.
_CONTINENTAL = re.compile(r"-?(?:\d+,\d{1,2}|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?)")
_CONTINENTAL_NOTICE = (
    "%s: the answer %s is kept as typed, and its point or comma is read the English way. "
    "If that is not meant, write numbers as 1250.5."
)
_GAP = re.compile(r"(?:[\s,\ufeff]+|(?:#|//)[^\n]*)*+")


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    cells: dict[str, Any]

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.where}: {problem}")


class WrittenFloat(float):
    """A JSON number that remembers its spelling, so that an answer of 1.50 stays "1.50"."""

    text: str

    @classmethod
    def parse(cls, text: str) -> "WrittenFloat":
        number = cls(text)
        number.text = text
        return number


def read_table(
    path: Path, header: Sequence[Collection[str]], encoding: str | None = None
) -> Iterator[Row]:
    """`header` holds each needed column's accepted names, the answer's last, for CSV files."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise UserError(f"{path} does not exist." if not path.exists() else f"{path} is a folder.")
    if suffix and suffix not in SUFFIXES:
        raise UserError(f"{path}: cannot read {suffix} files. Save it as CSV, JSONL or Parquet.")
    if suffix == ".parquet":
        return _parquet(path)
    text = read_text(path, MAX_BYTES, encoding)
    if not text.strip():
        raise UserError(f"{path} is empty.")
    if "json" in suffix or re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        return _json(path, text)
    return _delimited(path, text, header)


def read_hub(name: str, split: str) -> Iterator[Row] | None:
    """One split of `owner/name` or `owner/name:config`. None if it has no such split."""
    import datasets

    repository, _, config = name.partition(":")
    try:
        splits = datasets.load_dataset(repository, config or None)
    except Exception as error:  # the hub client has many ways to fail
        raise UserError(
            f"{name} is not a file here, and did not load from the hub ({one_line(error, 200)})."
        ) from error
    if split == "train" and len(splits) == 1:
        split = next(iter(splits))
    elif split not in splits or len(splits) == 1:
        return None
    return (Row(f"{name} ({split}), row {n}", row) for n, row in enumerate(splits[split], 1))


def _parquet(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            rows = (cells for batch in file.iter_batches(4096) for cells in batch.to_pylist())
            for number, cells in enumerate(rows, 1):
                yield Row(f"{path}, row {number}", cells)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not readable Parquet ({one_line(error)}).") from error


def _json(path: Path, text: str) -> Iterator[Row]:
    """Objects, one after another or in a list, which may itself sit under a key."""
    start = _skip_gap(text, 0)
    if start == len(text):
        raise UserError(f"{path} is empty.")
    values = _json_values(path, text, start + (text[start] == "["), text[start] == "[")
    head = list(islice(values, 2))
    if len(head) == 1 and text[start] == "{":
        whole = head[0][1]
        lists = [key for key, value in whole.items() if _is_table(value)]
        if len(lists) > 1:
            raise UserError(f"{path} holds several lists ({', '.join(lists)}). Save one per file.")
        if lists and (key := re.search(rf'"{re.escape(lists[0])}"\s*:\s*\[', text)):
            head, values = [], _json_values(path, text, key.end(), True)
        elif columns := _as_columns(whole):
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
        except json.JSONDecodeError as error:
            seen = f" at line {error.lineno}" if error.lineno != line else ""
            raise UserError(f"{path}, line {line}: not valid JSON ({error.msg}{seen}).") from error
        except RecursionError as error:
            raise UserError(f"{path}, line {line}: nested more than {MAX_DEPTH} deep.") from error
        except ValueError as error:
            raise UserError(f"{path}, line {line}: {error}") from error
        yield line, value
    if in_list:
        raise UserError(f"{path}, line {line}: the list never closes. Is the file cut off?")


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    for key, value in pairs if len(found) < len(pairs) else ():
        if found[key] != value:
            raise ValueError(f"the key {key!r} appears twice with different values.")
    return found


def _is_table(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and not {"role", "from"} & first.keys()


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


def _delimited(path: Path, text: str, header: Sequence[Collection[str]]) -> Iterator[Row]:
    csv.field_size_limit(MAX_BYTES)
    delimiter, skipped, names = _find_header(path, text, header)
    stream = io.StringIO(text)
    for _ in range(skipped):
        stream.readline()
    # Many TSV files never quote, so a cell may simply begin with a quotation mark.
    literal = delimiter == "\t" and bool(re.search(r'(?m)(?:^|\t)"[^"\t\n]+"[^"\t\n]', text))
    quoting: Any = csv.QUOTE_NONE if literal else csv.QUOTE_MINIMAL
    reader = csv.reader(
        stream, delimiter=delimiter, strict=True, skipinitialspace=True, quoting=quoting
    )
    answers = [p for p, name in enumerate(names) if header and column_key(name) in header[-1]]
    doubted = answers if delimiter == ";" else []
    while True:
        where = f"{path}, line {skipped + reader.line_num + 1}"
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise UserError(f"{where}: a quotation mark is unbalanced ({error}).") from error
        if not any(map(str.strip, cells)) or [cell.strip() for cell in cells] == names:
            continue
        last = max(place for place, name in enumerate(names) if name)
        if any(map(str.strip, cells[last + 1 :])):
            raise UserError(
                f"{where}: {len(cells)} cells under {last + 1} column names. "
                f"Put quotation marks around any cell that contains {delimiter!r}."
            )
        cells += [""] * (len(names) - len(cells))
        for value in (
            cells[p].strip() for p in doubted if _CONTINENTAL.fullmatch(cells[p].strip())
        ):
            logging.getLogger(__name__).warning(_CONTINENTAL_NOTICE, where, value)
            doubted = []  # once is enough
        yield Row(where, {name: cell for name, cell in zip(names, cells, strict=False) if name})


def _find_header(
    path: Path, text: str, header: Sequence[Collection[str]]
) -> tuple[str, int, list[str]]:
    """The separator, line and names of the row that names most of the needed columns."""
    candidates = []
    for number, line in enumerate(text[:1_000_000].split("\n")[:_TITLE_ROWS], 1):
        keys = [
            column_key(cell.strip(' "')) for cell in re.split(r"[,\t;|]", line) if cell.strip(' "')
        ]
        if len(keys) > 1:
            found = sum(any(key in accepted for key in keys) for accepted in header)
            candidates.append((found, -number, line))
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
    keys = [column_key(name) for name in names if name]
    if len(set(keys)) < len(keys):
        twice = next(key for key in keys if keys.count(key) > 1)
        raise UserError(f"{path}, line {number}: two columns are named {twice!r}. Rename one.")
    return delimiter, number, names
