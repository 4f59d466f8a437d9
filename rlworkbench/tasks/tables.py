"""A row of a user's file, and the names that its columns should have."""

import csv
import io
import json
import logging
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise, takewhile, zip_longest
from pathlib import Path
from typing import Any

from rlworkbench.core.decoding import column_key, read_bytes, read_text
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.printed import lost_backslash

# Each needed column's accepted names: the prompt's first, the answer's last.
Header = Sequence[Collection[str]]


@dataclass(frozen=True, slots=True)
class Row:
    where: str
    cells: dict[str, Any]

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.where}: {problem}")

    def checked(self, field: str, text: str) -> str:
        """Without the spaces around it."""
        if not text.isascii() and re.search("[\ud800-\udfff]", text):
            raise self.error(f"the {field} holds half of a Unicode character (a lone surrogate).")
        return text.strip()


def columns_found(names: Iterable[str], header: Header) -> int:
    """How many of the needed columns are among `names`."""
    keys = {column_key(name) for name in names}
    return sum(not keys.isdisjoint(accepted) for accepted in header)


def refuse_repeated_names(names: Iterable[str], where: str) -> None:
    seen = set()
    for key in (column_key(name) for name in names if name):
        if key in seen:
            raise UserError(f"{where}: two columns are named {key!r}. Rename one.")
        seen.add(key)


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


# The line under a table's names: |---|:--:|
_RULE = re.compile(r"(?m)^(?=[^|\n]*+\|)(?=[^-\n]*+-)[-|:+ \t]++$")


def holds_a_table(text: str) -> bool:
    """A table inside a CSV file's quoted cell does not count."""
    rule = _RULE.search(text, 0, 100_000)
    if not rule or text.count('"', 0, rule.start()) % 2:
        return False
    above = text[: rule.start()].splitlines()
    return bool(above) and len(_cells(above[-1])) == len(_cells(rule[0].replace("+", "|"))) > 1


def markdown_rows(path: Path, text: str, header: Header) -> list[Row]:
    """The rows of every table that names as many of the needed columns as any does."""
    tables = [(columns_found(names, header), names, lines) for names, lines in _tables(path, text)]
    if not tables:
        raise UserError(f"{path}: found no table, with a line such as |---|---| under its names.")
    most = max(found for found, _, _ in tables)
    return [
        _row(f"{path}, line {number}", line, names)
        for found, names, lines in tables
        if found == most
        for number, line in lines
    ]


def _tables(path: Path, text: str) -> Iterator[tuple[list[str], list[tuple[int, str]]]]:
    """Each table's names, and its numbered lines."""
    lines = text.split("\n")
    heads = [n for n in range(len(lines) - 1) if _starts_a_table(lines, n)]
    for head, end in pairwise([*heads, len(lines)]):
        names = [name.strip("*`") for name in _cells(lines[head])]
        refuse_repeated_names(names, f"{path}, line {head + 1}")
        below = enumerate(lines[head + 2 : end], head + 3)
        if lines[head].lstrip().startswith("|"):
            body = [(number, line) for number, line in below if line.lstrip().startswith("|")]
        else:
            body = list(takewhile(lambda numbered: "|" in numbered[1], below))
        yield names, [(number, line) for number, line in body if not _RULE.match(line)]


def _starts_a_table(lines: list[str], index: int) -> bool:
    """A rule in the middle of a table only divides its rows."""
    line, above = lines[index], lines[index - 1].lstrip() if index else ""
    inside = above.startswith("|")
    return "|" in line and bool(_RULE.match(lines[index + 1])) and not inside


def _cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|"))
    return [cell.strip().replace(r"\|", "|") for cell in (cells if cells[-1] else cells[:-1])]


def _row(where: str, line: str, names: list[str]) -> Row:
    cells = _cells(line)
    if any(cells[len(names) :]):
        raise UserError(
            rf"{where}: {len(cells)} cells under {len(names)} column names. "
            r"Write a bar inside a cell as \|."
        )
    return Row(
        where, {name: cell for name, cell in zip_longest(names, cells, fillvalue="") if name}
    )


MAX_BYTES = 2**30
SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".md", ".parquet")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?", re.IGNORECASE)


def suffix_of(path: Path) -> str:
    """The lower-case suffix, under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def stem_of(path: Path) -> str:
    """The file's name without its suffix and any .gz."""
    return Path(path.stem).stem if path.suffix.lower() == ".gz" else path.stem


def read_table(path: Path, header: Header, encoding: str | None = None) -> Iterator[Row]:
    """`header` holds each needed column's accepted names: the prompt's first, the answer's last."""
    suffix = suffix_of(path)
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
        return json_rows(path, text, header)
    reader = markdown_rows if suffix == ".md" or holds_a_table(text) else csv_rows
    return iter(_without_a_total(reader(path, text, header), header))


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

    packed = path.suffix.lower() == ".gz"
    source = pa.BufferReader(read_bytes(path, MAX_BYTES)) if packed else path
    try:
        with pq.ParquetFile(source) as file:
            rows = (cells for batch in file.iter_batches(4096) for cells in batch.to_pylist())
            for number, cells in enumerate(rows, 1):
                yield Row(f"{path}, row {number}", cells)
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{path} is not readable Parquet ({one_line(error)}).") from error
