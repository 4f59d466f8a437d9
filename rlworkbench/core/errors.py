"""The one exception that means "the input needs fixing", as opposed to a bug."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input. The message says what was wrong, where, and what to do."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the nearest one if any is near."""
    names = list(choices)
    near = get_close_matches(name, names, n=1)
    advice = f"Did you mean {near[0]!r}?" if near else f"Choose from: {', '.join(names)}."
    return UserError(f"Unknown {kind} {name!r}. {advice}")


def require_known(kind: str, names: Iterable[str], choices: Collection[str]) -> None:
    """Raise `unknown` for the first of `names` that is not among `choices`."""
    for name in names:
        if name not in choices:
            raise unknown(kind, name, choices)


def one_line(error: BaseException, limit: int = 300) -> str:
    """Another library's exception, short enough to quote inside a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:limit]}"
