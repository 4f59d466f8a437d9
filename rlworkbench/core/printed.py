r"""Quoted text as people type it, and lists and objects in a spreadsheet's cell.

A cell may hold JSON, or what Python or NumPy prints. Between double quotes, a `\times` with one
backslash is a tab and then "imes". That is valid JSON and YAML, so it is refused, never altered.
"""

import ast
import contextlib
import json
import re
import warnings
from functools import cache
from typing import Any

from rlworkbench.core.errors import UserError

_QUOTED = r"'(?:[^'\\\n]|\\.)*+'" + r'|"(?:[^"\\\n]|\\.)*+"'
_TEXTS = re.compile(rf"\s*\[(?:[\s,]|{_QUOTED})*+\]\s*")
_LIST_OR_OBJECT = re.compile(r"""\s*(?:\[\s*(?:\[\s*)?[{"]|\{\s*['"])""")
_MAX_LENGTH = 1_000_000  # Python's parser takes far more memory than the text does

_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*\\([abefnrtvLPN][a-zA-Z]+)")
# What stands before a real tab or line break: a word, the end of a sentence, or a line's start.
_AFTER_TEXT = re.compile(r"(?:[^\W\d]{2}|[.:;,?!]|\$\$|\\[nrt] *)$")
_OPENS_A_FORMULA = re.compile(r"""["'$^]$""")
_OPERAND = re.compile(r" ?[-\d$({^_]| ?\\\\| [a-zA-Z]\b")


def unprinted(value: Any) -> Any:
    """The list or object that `value` spells, or else `value`. No code is run."""
    if not isinstance(value, str) or not _LIST_OR_OBJECT.match(value):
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
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = unprinted(value)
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


def lost_backslash(typed: str) -> str:
    """What to say if `typed`, before its escapes are read, has a command that they would spoil."""
    for escape in _ESCAPE.finditer(typed):
        if _is_latex(escape):
            name = escape[1]
            code = ord({"t": "\t", "n": "\n", "r": "\r"}.get(name[0], "\0"))
            meant = rf" If that character is meant, write it as \u{code:04x}." if code else ""
            return (
                rf"in \{name}, the \{name[0]} is read as a control character, and not as LaTeX. "
                rf"Double the backslash: \\{name}.{meant}"
            )
    return ""


def _is_latex(escape: re.Match[str]) -> bool:
    name, typed = escape[1], escape.string
    if name[0] in "abev":  # nobody means a bell or a backspace
        return True
    if f"\\{name}" not in _latex_commands():
        return False
    backslash = escape.start(1) - 1
    before = typed[max(0, backslash - 24) : backslash]
    after = typed[escape.end() : escape.end() + 4]
    if name[0] not in "nt" or after.startswith("{") or (name[0] == "t" and len(name) > 4):
        return True
    # The rest may be a real line or cell that starts with "u", "e" or "an".
    if _AFTER_TEXT.search(before):
        return False
    is_set_apart = before.count("$") % 2 or (before.endswith(" ") and after.startswith(" "))
    if len(name) == 2 and "\\\\" in typed and not is_set_apart:  # as a program writes mathematics
        return False
    is_spaced_tab = name[0] == "t" and before.endswith(" ")
    return is_spaced_tab or bool(_OPENS_A_FORMULA.search(before) or _OPERAND.match(after))


@cache
def _latex_commands() -> set[str]:
    from latex2mathml import commands, symbols_parser

    named = (value for value in vars(commands).values() if isinstance(value, str))
    return {*named, *commands.FUNCTIONS, *symbols_parser.parse_symbols()}
