"""API keys and passwords, found so that they stay out of whatever is stored or exported.

A key is text under a name that says so (`API_KEY`, `password`), in the environment, in code or in
a notebook's parameter. It is also any text in the form of a well-known service's key.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from rlworkbench.core import syntax
from rlworkbench.core.text_files import column_key

HIDDEN = "[key]"
_SHORTEST = 8  # characters. A shorter one is a placeholder, such as "ollama" or "EMPTY"
_NAMES_A_KEY = re.compile(
    r"(?:^|[\W_])(?:(?:api|access|private|secret)_?keys?|(?:api|access|auth|hf|hub)_?tokens?"
    r"|secrets?|passw(?:or)?ds?|credentials?|authorization)$"
)
_MAY_NAME_A_KEY = re.compile(r"(?:^|[\W_])(?:key|token)s?$")  # answer_key = "total" is none
_LOOKS_ISSUED = re.compile(r"(?=.*[\d-])[\w.+/=-]+")
_WELL_KNOWN = re.compile(
    r"\b(?:sk-[\w-]{8,}|(?:hf|gh[pousr]|gsk)_[A-Za-z0-9]{20,})"
    r"|(?<=Bearer )[\w.+/=-]{16,}"
)


def is_key(name: str, value: Any) -> bool:
    """Whether a value that goes by this name is a key."""
    if not isinstance(value, str) or not value:
        return False
    name = column_key(name)
    if _NAMES_A_KEY.search(name) or _WELL_KNOWN.search(value):
        return True
    return bool(_MAY_NAME_A_KEY.search(name) and _LOOKS_ISSUED.fullmatch(value))


def keys_among(values: Mapping[str, Any]) -> list[str]:
    """Those of the named values that are keys."""
    return [value for name, value in values.items() if is_key(name, value)]


def without_keys(value: Any, keys: Iterable[str] = ()) -> Any:
    """Text, or lists and dictionaries of it. `keys` are those known besides the environment's."""
    known = sorted({*keys, *keys_among(os.environ)}, key=len, reverse=True)
    spellings = [re.escape(key) for key in known if len(key) >= _SHORTEST]
    pattern = re.compile("|".join([*spellings, _WELL_KNOWN.pattern]))

    def cleaned(item: Any) -> Any:
        if isinstance(item, dict):
            return type(item)({name: cleaned(inner) for name, inner in item.items()})
        if isinstance(item, list):
            return [cleaned(inner) for inner in item]
        return pattern.sub(HIDDEN, item) if isinstance(item, str) else item

    return cleaned(value)


def keys_in_source(source: str | bytes) -> list[tuple[int, str]]:
    """The line and the text of each key that is written out in some Python. None of it is run."""
    in_use = keys_among(os.environ)
    written = set()
    for name, node in _named_expressions(syntax.parse(source)):
        for literal in node.elts if isinstance(node, ast.List | ast.Tuple) else [node]:
            text = getattr(literal, "value", None)
            is_long = isinstance(text, str) and len(text) >= _SHORTEST
            if is_long and (is_key(name, text) or text in in_use):
                written.add((literal.lineno, str(text)))
    return sorted(written)


def _named_expressions(tree: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """Each expression with the name that it is given. A literal also comes once with no name."""
    for node in ast.walk(tree):
        match node:
            case ast.Constant():
                yield "", node
            case ast.Assign(targets, value):
                yield from ((ast.unparse(target).rstrip("']"), value) for target in targets)
            case ast.AnnAssign(target, _, ast.expr() as value):
                yield ast.unparse(target), value
            case ast.keyword(str(name), value):
                yield name, value
            case ast.Dict(names, values):
                for key, value in zip(names, values, strict=True):
                    yield str(getattr(key, "value", "")), value
            case ast.Call(_, [ast.Constant(str(name)), default]):  # os.getenv("API_KEY", "...")
                yield name, default
            case ast.arguments():
                positional = [*node.posonlyargs, *node.args][::-1]
                pairs = [*zip(positional, node.defaults[::-1], strict=False)]
                named = zip(node.kwonlyargs, node.kw_defaults, strict=True)
                yield from ((each.arg, value) for each, value in [*pairs, *named] if value)
