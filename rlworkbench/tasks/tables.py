"""Rows from JSON, CSV, Markdown and Parquet files and hub data sets, each with its place."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from rlworkbench.core.decoding import column_key, read_bytes, read_text
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.tasks.csv_rows import csv_rows
from rlworkbench.tasks.json_rows import MAX_DEPTH as MAX_DEPTH
from rlworkbench.tasks.json_rows import WrittenFloat as WrittenFloat
from rlworkbench.tasks.json_rows import json_rows
from rlworkbench.tasks.markdown_rows import holds_a_table, markdown_rows
from rlworkbench.tasks.rows import Header
from rlworkbench.tasks.rows import Row as Row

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
