"""Rows from Markdown tables, whatever text stands around them."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile, zip_longest
from pathlib import Path

from rlworkbench.core.errors import UserError
from rlworkbench.tasks.rows import Header, Row, columns_found, refuse_repeated_names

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
