"""Options that several commands share, and how their values are read."""

import json
import re
from typing import Annotated, Any

import typer

from rlworkbench.core.errors import UserError

Json = Annotated[bool, typer.Option("--json", help="End standard output with one line of JSON.")]
Columns = Annotated[
    list[str] | None, typer.Option("--column", metavar="FIELD=NAME", help="Name a column.")
]
Encoding = Annotated[str | None, typer.Option(help="The file's encoding, if it is not Unicode.")]
Settings = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any recipe setting.")
]


def pairs(items: list[str] | None) -> dict[str, str]:
    found = {}
    for item in items or []:
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise UserError(f"{item!r} should look like KEY=VALUE.")
        found[key.strip()] = value
    return found


def literal(text: str) -> Any:
    """A number, true, false, null, list or object if the text spells one; otherwise the text."""
    try:
        spelled = {"true": "true", "false": "false", "none": "null"}.get(text.lower(), text)
        return json.loads(spelled)
    except (ValueError, RecursionError):
        return text


def overrides(
    settings: list[str] | None, columns: list[str] | None, **flags: Any
) -> dict[str, Any]:
    """Recipe settings from `--set` (where a.b=c makes an object), `--column` and other flags."""
    found: dict[str, Any] = {}
    for key, text in pairs(settings).items():
        name, dot, inner = key.replace("-", "_").partition(".")
        is_text = re.search(r"prompt$|instruction$|^(?:name|model|data|columns)$", name)
        value = text if is_text and (dot or name != "columns") else literal(text)
        if name == "feedback" and not dot:
            value = None if text == "null" else text  # "none" names a kind of feedback
        if name == "template" and not dot and isinstance(value, str):
            dot, inner = ".", "extends"  # so that template.KEY changes this one
        earlier = found.get(name)
        found[name] = (
            (earlier if isinstance(earlier, dict) else {}) | {inner: value} if dot else value
        )
    if columns:
        found["columns"] = pairs(columns)
    return found | {name: value for name, value in flags.items() if value is not None}


def printable(text: str) -> str:
    """Text from a file or a model, on one line and unable to control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def emit(as_json: bool, result: dict[str, Any], *lines: str) -> None:
    print(json.dumps(result) if as_json else "\n".join(map(printable, lines)))
