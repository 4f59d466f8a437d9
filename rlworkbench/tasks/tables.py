"""The rows of a user's file, each with its place: CSV, JSON, Markdown, Parquet or the hub.

A row that cannot be read stops the load, and is named by file and line. problems.py says what the
columns mean.
"""

import csv
import io
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise, zip_longest
from pathlib import Path
from typing import Any, Self

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.text_files import column_key, lost_backslash, read_bytes, read_text

# Each needed column's accepted names: the prompt's first, the answer's last.
Header = Sequence[Collection[str]]

MAX_BYTES = 2**30
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".md", ".parquet")
MAX_DEPTH = 32  # of JSON

_TITLE_ROWS = 50  # lines in which the header is looked for
# Many TSV files never quote, so a cell may simply begin with a quotation mark.
_LITERAL_QUOTE = re.compile(r'(?m)(?:^|\t)"[^"\t\n]+"(?!"| *(?:\t|$))')
# Spreadsheets that separate with semicolons often swap the roles of point and comma too.
_AMOUNT = re.compile(r"([-+(]?[$€£]? ?)(\d[\d.,]*\d)((?: ?[^\d\s,.]+)*)")  # with any unit
_EITHER = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_DECIMAL_COMMA = re.compile(r"\d+,\d+|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?")
_DECIMAL_POINT = re.compile(r"\d+\.\d+|[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
# Such as $1,250.50 or 1,250 km.
_THOUSANDS = re.compile(r"[^\d,]{0,12}[1-9]\d{0,2},\d{3}(?:\.\d+)?(?: ?[^\d\s]+)?")
_NUMBER_COLUMN = re.compile(r"(?:.*_)?(?:id|idx|index|no|number|points|score|count|length|seed)")
_TEXT_COLUMN = re.compile(
    r"kind|type|category|topic|subject|(?:data_)?source|solution|explanation|knowledge_points"
    r"|(?:hint|note|comment|tag|unit)s?"
)

_GAP = re.compile(r"(?:[\s,\ufeff]+|(?:#|//)[^\n]*)*+")
_PART_OF_A_ROW = re.compile(r"(?:.*_)?(?:tests|test_cases|tools|functions?)")

# The line under a table's names: |---|:--:|
_RULE = re.compile(r"(?m)^(?=[^|\n]*+\|)(?=[^-\n]*+-)[-|:+ \t]++$")

_TOTAL = re.compile(r"(?:grand |sub)?totals?:?", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Row:
    """One row's cells, by their names as typed. `where` is its file and line."""

    where: str
    cells: dict[str, Any]

    def error(self, cause: str) -> UserError:
        """The error to raise for this row."""
        return UserError(f"{self.where}: {cause}")

    def text(self, field: str, value: Any) -> str:
        """A cell as text, without the spaces around it. `field` is its name in an error."""
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, list | dict | bytes):
            raise self.error(f"the {field} should be text, not a {type(value).__name__}.")
        if isinstance(value, bool):
            return json.dumps(value)
        text = value.text if isinstance(value, _WrittenFloat) else str(value)
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise self.error(f"the {field} holds half of a Unicode character (a lone surrogate).")
        return text.strip()


class _WrittenFloat(float):
    """A JSON number that remembers its spelling, so that an answer of 1.50 stays "1.50"."""

    text: str

    @classmethod
    def parse(cls, text: str) -> Self:
        number = cls(text)
        number.text = text
        return number


def suffix_of(path: Path) -> str:
    """The lower-case suffix, under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """The file's name without its suffix and any .gz."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def read_table(path: Path, header: Header, encoding: str | None = None) -> Iterator[Row]:
    """A file's rows. `header` tells its line of names from any title above it."""
    suffix = suffix_of(path)
    if not path.is_file():
        raise UserError(f"{path} does not exist." if not path.exists() else f"{path} is a folder.")
    if suffix and suffix not in SUFFIXES:
        raise UserError(f"{path}: cannot read {suffix} files. Save it as CSV, JSONL or Parquet.")
    if suffix == ".parquet":
        return _parquet_rows(path)
    text = read_text(path, MAX_BYTES, encoding)
    if not text.strip():
        raise UserError(f"{path} is empty.")
    if "json" in suffix or re.match(r'\s*(?:\[\s*)?\{\s*"', text):
        return _json_rows(path, text, header)
    reader = _markdown_rows if suffix == ".md" or _holds_a_table(text) else _csv_rows
    return iter(_without_a_total(reader(path, text, header), header))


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


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    packed = path.suffix.lower() == ".gz"
    source = pa.BufferReader(read_bytes(path, MAX_BYTES)) if packed else path
    try:
        with pq.ParquetFile(source) as file:
            rows = (cells for batch in file.iter_batches(4096) for cells in batch.to_pylist())
            for number, cells in enumerate(rows, 1):
                yield Row(f"{path}, row {number}", cells)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not readable Parquet ({one_line(error)}).") from error


def _columns_found(names: Iterable[str], header: Header) -> int:
    """How many of the needed columns are among `names`."""
    keys = {column_key(name) for name in names}
    return sum(not keys.isdisjoint(accepted) for accepted in header)


def _refuse_repeated_names(names: Iterable[str], where: str) -> None:
    seen = set()
    for key in (column_key(name) for name in names if name):
        if key in seen:
            raise UserError(f"{where}: two columns are named {key!r}. Rename one.")
        seen.add(key)


def _without_a_total(rows: list[Row], header: Header) -> list[Row]:
    """A spreadsheet's last row may sum up the others."""
    if len(rows) < 2 or not header:
        return rows
    filled = ((name, cell.strip(" *")) for name, cell in rows[-1].cells.items() if cell.strip())
    name, label = next(filled, ("", ""))
    if column_key(name) in header[-1] or not _TOTAL.fullmatch(label):
        return rows
    logging.getLogger(__name__).warning("%s: the %r row is left out.", rows[-1].where, label)
    return rows[:-1]


# CSV and TSV


def _csv_rows(path: Path, text: str, header: Header) -> list[Row]:
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    delimiter, header_line, names = _find_header(path, text, header)
    typed = list(_csv_body(path, text, delimiter, header_line, names))
    rows = [row for row, _ in typed]
    needed = {name for accepted in header for name in accepted}
    for name, after in pairwise([*names, ""]):
        if not header or column_key(name) not in header[-1]:
            continue
        if delimiter == ";":
            _with_decimal_points(rows, name)
        elif delimiter == "," and after and column_key(after) not in needed:
            _refuse_split_numbers(typed, name, after)
    return rows


def _find_header(path: Path, text: str, header: Header) -> tuple[str, int, list[str]]:
    """The separator, line and names of the first row that names most of the needed columns."""
    lines = text[:1_000_000].split("\n")[:_TITLE_ROWS]
    scores = {}
    for number, line in enumerate(lines, 1):
        cells = [name for cell in re.split(r"[,\t;|]", line) if (name := cell.strip(' "'))]
        if len(cells) > 1:
            scores[number] = _columns_found(cells, header)
    if not scores:
        raise UserError(f"{path}: found no header row with two or more column names.")
    number = max(scores, key=scores.__getitem__)
    line = lines[number - 1]
    sniffer = csv.Sniffer()
    sniffer.preferred = sorted(",\t;|", key=line.count, reverse=True)  # a name may hold a comma
    delimiter = sniffer.sniff(line, ",\t;|").delimiter
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    names = [cell.strip() for cell in cells]
    _refuse_repeated_names(names, f"{path}, line {number}")
    return delimiter, number, names


def _csv_body(
    path: Path, text: str, delimiter: str, skipped: int, names: list[str]
) -> Iterator[tuple[Row, str]]:
    """Each row after the first `skipped` lines, and its text as typed."""
    body = "".join(text.split("\n", skipped)[skipped:])
    literal = delimiter == "\t" and _LITERAL_QUOTE.search(text)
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


def _without_spaces_after_quotes(text: str, delimiter: str) -> str:
    """`csv` refuses `"a" ,b`, and its lenient mode would also let an unclosed quote pass."""
    separator = re.escape(delimiter)
    spaces = " " if delimiter == "\t" else " \t\u00a0"
    padding = rf"[{spaces}]++(?={separator}|$)"
    if not re.search(f'(?m)"{padding}', text):
        return text
    quoted_cell = rf'(?:^|(?<={separator})) *+"[^"]*+(?:""[^"]*+)*+"'
    return re.sub(rf"(?m)({quoted_cell})(?:{padding})?", r"\1", text)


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


def _refuse_split_numbers(typed: list[tuple[Row, str]], answer: str, after: str) -> None:
    """An unquoted 1,250 spills into the next column, unseen if the row leaves that one out."""
    suspects = []
    numbers = words = 0  # in the next column's other cells
    for row, line in typed:
        left, right = row.cells[answer], row.cells[after].strip()
        joined = f"{left},{right}"
        if _THOUSANDS.fullmatch(joined) and left != right and joined in line:
            suspects.append((row, joined))
        elif re.fullmatch(r"-?[\d.]+", right):
            numbers += 1
        elif right:
            words += 1
    if _TEXT_COLUMN.fullmatch(column_key(after)):
        holds_numbers = numbers > words
    else:
        may_hold_numbers = numbers > 0 or bool(_NUMBER_COLUMN.fullmatch(column_key(after)))
        holds_numbers = may_hold_numbers and numbers + len(suspects) > words
    if suspects and not holds_numbers:
        row, joined = suspects[0]
        raise row.error(
            f"{joined} is split at its comma between the columns {answer!r} and {after!r}. "
            f'If it is one number, write "{joined}" in quotation marks. '
            "If it is two cells, put a space after the comma."
        )


# JSON and JSON lines


def _json_rows(path: Path, text: str, header: Header) -> Iterator[Row]:
    """Objects, one after another or in a list, which may itself sit under a key."""
    start = _skip_gap(text, 0)
    if start == len(text):
        raise UserError(f"{path} is empty.")
    if text[start] == "[":
        return _as_rows(path, _json_values(path, text, start + 1, in_list=True))
    values = _json_values(path, text, start, in_list=False)
    head = list(islice(values, 2))
    whole = head[0][1]
    if len(head) > 1 or not isinstance(whole, dict) or _is_one_row(whole, header):
        return _as_rows(path, chain(head, values))
    by_column = _as_columns(whole)
    names_its_columns = by_column and header and _columns_found(whole, header) == len(header)
    lists = [] if names_its_columns else [key for key, value in whole.items() if _is_table(value)]
    if len(lists) > 1:
        raise UserError(f"{path} holds several lists ({', '.join(lists)}). Save one per file.")
    if lists and (key := re.search(rf'"{re.escape(lists[0])}"\s*:\s*\[', text)):
        return _as_rows(path, _json_values(path, text, key.end(), in_list=True))
    if by_column:
        return (Row(f"{path}, item {n}", cells) for n, cells in enumerate(by_column, 1))
    return _as_rows(path, head)


def _as_rows(path: Path, values: Iterable[tuple[int, Any]]) -> Iterator[Row]:
    for line, value in values:
        row = Row(f"{path}, line {line}", value)
        if not isinstance(value, dict):
            raise row.error('expected a JSON object, such as {"question": ...}.')
        if _too_deep(value, MAX_DEPTH):
            raise row.error(f"nested more than {MAX_DEPTH} deep.")
        yield row


def _json_values(path: Path, text: str, position: int, in_list: bool) -> Iterator[tuple[int, Any]]:
    """Each value from `position` on, with its line."""
    decoder = json.JSONDecoder(parse_float=_WrittenFloat.parse, object_pairs_hook=_no_repeats)
    line, counted = 1, 0
    while (position := _skip_gap(text, position)) < len(text):
        line += text.count("\n", counted, position)
        counted = position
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
            advice = _json_advice(error)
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


def _skip_gap(text: str, position: int) -> int:
    """Past the spaces, commas and comment lines between values."""
    gap = _GAP.match(text, position)
    return gap.end() if gap else position


def _json_advice(error: json.JSONDecodeError) -> str:
    if "escape" in error.msg:
        return r" Double each backslash, as in \\sqrt."
    around = error.doc[max(error.pos - 80, 0) : error.pos + 1]
    return " Remove the comma after the last item." if re.search(r",\s*[]}]$", around) else ""


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    cells = dict(pairs)
    if len(cells) < len(pairs):
        for key, value in pairs:
            if cells[key] != value:
                raise ValueError(f"the key {key!r} appears twice with different values.")
    return cells


def _is_one_row(whole: dict[str, Any], header: Header) -> bool:
    """Whether a file's only object is itself a row, and not a wrapper around the rows."""
    cells = {column_key(name): value for name, value in whole.items()}
    prompts = [value for key, value in cells.items() if header and key in header[0]]
    if any(map(_is_chat, prompts)):
        return True
    if not any(isinstance(prompt, str) for prompt in prompts):
        return False
    nested = [f"{key}.{name}" for key, v in cells.items() if isinstance(v, dict) for name in v]
    complete = _columns_found([*cells, *nested], header) == len(header)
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


# Markdown


def _holds_a_table(text: str) -> bool:
    """A table inside a CSV file's quoted cell does not count."""
    rule = _RULE.search(text, 0, 100_000)
    if not rule or text.count('"', 0, rule.start()) % 2:
        return False
    above = text[: rule.start()].splitlines()
    return (
        bool(above)
        and len(_markdown_cells(above[-1])) == len(_markdown_cells(rule[0].replace("+", "|"))) > 1
    )


def _markdown_rows(path: Path, text: str, header: Header) -> list[Row]:
    """The rows of every table that names as many of the needed columns as any does."""
    tables = list(_markdown_tables(path, text))
    if not tables:
        raise UserError(f"{path}: found no table, with a line such as |---|---| under its names.")
    most = max(_columns_found(names, header) for names, _ in tables)
    return [
        _markdown_row(f"{path}, line {number}", line, names)
        for names, lines in tables
        if _columns_found(names, header) == most
        for number, line in lines
    ]


def _markdown_tables(path: Path, text: str) -> Iterator[tuple[list[str], list[tuple[int, str]]]]:
    """Each table's names, and its numbered lines."""
    lines = text.split("\n")
    heads = [n for n in range(len(lines) - 1) if _starts_a_table(lines, n)]
    for head, end in pairwise([*heads, len(lines)]):
        names = [name.strip("*`") for name in _markdown_cells(lines[head])]
        _refuse_repeated_names(names, f"{path}, line {head + 1}")
        has_outer_bars = lines[head].lstrip().startswith("|")
        body, follows_a_row = [], True
        for number, line in enumerate(lines[head + 2 : end], head + 3):
            starts_a_row = has_outer_bars and line.lstrip().startswith("|")
            follows_a_row = starts_a_row or (follows_a_row and "|" in line)
            if follows_a_row:
                body.append((number, line))
        yield names, [(number, line) for number, line in body if not _RULE.match(line)]


def _starts_a_table(lines: list[str], index: int) -> bool:
    """A rule in the middle of a table only divides its rows."""
    is_inside = index > 0 and lines[index - 1].lstrip().startswith("|")
    return "|" in lines[index] and bool(_RULE.match(lines[index + 1])) and not is_inside


def _markdown_cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))
    return [cell.strip().replace(r"\|", "|") for cell in (cells if cells[-1] else cells[:-1])]


def _markdown_row(where: str, line: str, names: list[str]) -> Row:
    cells = _markdown_cells(line)
    if any(cells[len(names) :]):
        raise UserError(
            rf"{where}: {len(cells)} cells under {len(names)} column names. "
            r"Write a bar inside a cell as \|."
        )
    pairs = zip_longest(names, cells, fillvalue="")
    return Row(where, {name: cell for name, cell in pairs if name})
