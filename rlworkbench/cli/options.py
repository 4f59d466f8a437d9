"""Options that several commands share, and how their values are read."""

import json
import re
from pathlib import Path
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
RecipeName = Annotated[str, typer.Argument(help="A built-in name, or a YAML file.")]
Model = Annotated[str | None, typer.Option(help="A hub id, a folder, a run or 'pocket'.")]
Data = Annotated[
    str | None, typer.Option(help="A problem file, a folder, a hub id or a built-in task.")
]
Out = Annotated[Path | None, typer.Option(help="The folder to write. Default: under runs/.")]
Resume = Annotated[bool, typer.Option("--resume", help="Go on from what is stored there.")]


def pairs(items: list[str] | None) -> dict[str, str]:
    values = {}
    for item in items or []:
        key, equals, value = item.partition("=")
        if not equals or not key.strip():
            raise UserError(f"{item!r} should look like KEY=VALUE.")
        values[key.strip()] = value
    return values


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
    chosen: dict[str, Any] = {}
    for key, text in pairs(settings).items():
        name, dot, inner = key.replace("-", "_").partition(".")
        is_text = re.search(r"prompt$|instruction$|^(?:name|model|data|columns)$", name)
        value = text if is_text and (dot or name != "columns") else literal(text)
        if name == "feedback" and not dot:
            value = None if text == "null" else text  # "none" names a kind of feedback
        if name == "template" and not dot and isinstance(value, str):
            dot, inner = ".", "extends"  # so that template.KEY changes this one
        if not dot:
            chosen[name] = value
        elif isinstance(chosen.get(name), dict):
            chosen[name][inner] = value
        else:
            chosen[name] = {inner: value}
    if columns:
        chosen["columns"] = pairs(columns)
    return chosen | {name: value for name, value in flags.items() if value is not None}


def printable(text: str) -> str:
    """Text from a file or a model, on one line and unable to control the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def records(table: Any) -> list[dict[str, Any]]:
    """A DataFrame's rows, as JSON can hold them."""
    return json.loads(table.to_json(orient="records"))


def emit(as_json: bool, result: dict[str, Any], *lines: str) -> None:
    """Print a command's result, as JSON or as its lines of text."""
    print(json.dumps(result) if as_json else "\n".join(map(printable, lines)))
