"""Lists and objects in a spreadsheet cell: JSON, or as Python or NumPy prints them."""

import ast
import contextlib
import json
import re
import warnings
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.latex import lost_backslash

_QUOTED = r"'(?:[^'\\\n]|\\.)*+'" + r'|"(?:[^"\\\n]|\\.)*+"'
_TEXTS = re.compile(rf"\s*\[(?:[\s,]|{_QUOTED})*+\]\s*")
_MAX_LENGTH = 1_000_000  # Python's parser takes far more memory than the text does


def unprinted(value: Any) -> Any:
    """The list or object that `value` spells, or else `value`. No code is run."""
    if not isinstance(value, str) or not re.match(
        r"""\s*(?:\[\s*(?:\[\s*)?[{"]|\{\s*['"])""", value
    ):
        return value
    with contextlib.suppress(json.JSONDecodeError, RecursionError):
        return _unspoilt(json.loads(value), value)
    if re.match(r"\s*\[{0,2}\{'", value):
        with_commas = re.sub(r"\}\r?\n *\{", "}, {", value)  # NumPy prints none
        return _unspoilt(_literal(with_commas, value), value)
    return value


def texts(value: Any) -> list[Any]:
    """A cell's list of texts. Plain text has one to a line."""
    if isinstance(value, str) and _TEXTS.fullmatch(value):
        return [_unquoted(text) for text in re.findall(_QUOTED, value)]
    value = unprinted(value) if isinstance(value, str) and value.lstrip()[:1] == "[" else value
    return value if isinstance(value, list) else str(value or "").splitlines()


def _unquoted(quoted: str) -> str:
    try:
        text = str(json.loads(quoted))
    except ValueError:
        text = str(_literal(quoted, quoted[1:-1]))
    return str(_unspoilt(text, quoted))


def _unspoilt(parsed: Any, typed: str) -> Any:
    if parsed is not typed and (reason := lost_backslash(typed)):
        raise UserError(f"In the cell {typed[:60]!r}, {reason}")
    return parsed


def _literal(text: str, otherwise: Any) -> Any:
    refused = contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
    with warnings.catch_warnings(action="ignore"), refused:
        if len(text) <= _MAX_LENGTH:
            return ast.literal_eval(text.strip())
    return otherwise
