"""What searches and probes share about going on after an interruption."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rlworkbench.errors import UserError


def require_same(
    folder: Path, then: Mapping[str, Any], now: Mapping[str, Any], may_change: Collection[str]
) -> None:
    for name, value in now.items():
        if name not in may_change and then.get(name, value) != value:
            raise UserError(f"{folder} was run with {name} {then[name]}, not {value}.")


@contextmanager
def resumable(kept: str) -> Iterator[None]:
    """Add to an error what has not been lost."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{str(error).strip()} {kept}; --resume goes on from there.") from None
