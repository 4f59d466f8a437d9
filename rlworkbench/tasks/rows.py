"""A row of a user's file, and the names that its columns should have."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError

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
