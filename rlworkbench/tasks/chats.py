"""A row's messages and tool schemas, in the layout that chat templates read."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Message, Messages, Problem
from rlworkbench.core.text_files import column_key, unprinted
from rlworkbench.tasks.tables import Row

TOOL_COLUMNS = ("tools", "function", "functions")
_PRINTED_CHAT = re.compile(r"""\s*\[\s*(?:\[\s*\{|"|\{(?:'(?:role|content|from|value)'|(?!')))""")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")
ROLES = ("system", "user", "assistant")  # of turns that a person writes
MAX_TURNS = 200
Turn = dict[str, Any]


def read_chat(row: Row, cell: Any) -> list[Turn] | None:
    """A cell's messages. None if the cell is text."""
    if isinstance(cell, str) and _PRINTED_CHAT.match(cell):
        cell = unprinted(cell)
    if not isinstance(cell, list):
        return None
    if len(cell) == 1 and isinstance(cell[0], list):  # BFCL keeps a list for each round
        cell = cell[0]
    messages = [_message(row, each) for each in cell]
    if not any(message["role"] == "user" and message["content"] for message in messages):
        raise row.error("the chat has no user message.")
    return messages


def _message(row: Row, typed: Any) -> Turn:
    cells = {column_key(k): v for k, v in typed.items()} if isinstance(typed, dict) else {}
    role = str(cells.get("role") or cells.get("from") or "").strip().lower()
    content = cells.get("content", cells.get("value"))
    calls = unprinted(cells.get("tool_calls")) or []
    if isinstance(content, list) and all(isinstance(p, dict) and "text" in p for p in content):
        content = "".join(str(part["text"]) for part in content)
    elif role == "tool" and not isinstance(content, str):
        content = json.dumps(content, ensure_ascii=False, default=str)
    elif content is None and calls:
        content = ""
    if not role or not isinstance(content, str) or not isinstance(calls, list):
        raise row.error("each chat message needs a role and text content.")
    message: Turn = {
        "role": _SHAREGPT_ROLES.get(role, role),
        "content": row.text("prompt", content),
    }
    if thought := next(filter(None, map(cells.get, THOUGHT_FIELDS)), None):
        message["reasoning_content"] = row.text("reasoning", str(thought))
    if role == "tool":
        message |= {key: cells[key] for key in ("name", "tool_call_id") if cells.get(key)}
    if calls:
        message["tool_calls"] = [_call(row, call) for call in calls]
    if calls or cells.get("weight") in (0, "0"):  # SFT reads it, and does not imitate it
        message["weight"] = "0"
    return message


def _call(row: Row, typed: Any) -> Turn:
    function = typed.get("function", typed) if isinstance(typed, dict) else None
    if not isinstance(function, dict) or "name" not in function:
        raise row.error("each of a message's tool_calls needs a name.")
    arguments: Any = function.get("arguments") or {}
    with suppress(TypeError, ValueError):  # OpenAI's API gives them as JSON in a string
        arguments = json.loads(arguments)
    call = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return call | ({"id": typed["id"]} if typed.get("id") else {})


def as_written(reply: Mapping[str, Any]) -> str:
    """An assistant's message as one text, with its reasoning in front."""
    if "tool_calls" in reply:
        return json.dumps([call["function"] for call in reply["tool_calls"]], ensure_ascii=False)
    if thought := reply.get("reasoning_content"):
        return f"<think>\n{thought}\n</think>\n\n{reply['content']}"
    return str(reply["content"])


def tool_schemas(cells: Mapping[str, Any], messages: Sequence[Turn]) -> tuple[Turn, ...]:
    """Those of the row, unless its messages describe them all already."""
    cell = unprinted(next(filter(None, map(cells.get, TOOL_COLUMNS)), None))
    listed = [unprinted(each) for each in cell] if isinstance(cell, list) else [cell]
    functions = [each.get("function", each) for each in listed if isinstance(each, dict)]
    named = [each for each in functions if isinstance(each, dict) and "name" in each]
    said = "\n".join(message["content"] for message in messages) if named else ""
    if all(each["name"] in said and str(each.get("description")) in said for each in named):
        return ()
    return tuple({"type": "function", "function": each} for each in named)


def read_turns(listed: Sequence[Any], where: str) -> Messages:
    """Each turn is `{"role": "user", "content": "Hi"}`, or for short `{"user": "Hi"}`."""
    if len(listed) > MAX_TURNS:
        raise UserError(f"{where} has {len(listed):,} turns, and the limit is {MAX_TURNS}.")
    return tuple(_read_turn(turn, f"Turn {n} of {where}") for n, turn in enumerate(listed, 1))


def _read_turn(turn: Any, where: str) -> Message:
    turn = vars(turn) if isinstance(turn, Message) else turn
    pairs = turn.items() if isinstance(turn, Mapping) else ()
    cells = {str(name).strip().lower(): value for name, value in pairs}
    if cells.keys() == {"role", "content"}:
        role, content = str(cells["role"]).strip().lower(), cells["content"]
    elif len(cells) == 1 and not cells.keys() & {"role", "content"}:
        ((role, content),) = cells.items()
    else:
        raise UserError(f"{where} needs a role and a content, and no more: {turn!r:.80}.")
    if role not in ROLES:
        raise UserError(f"{where}: {unknown('role', role, ROLES)}")
    if not isinstance(content, str):
        raise UserError(f"{where} should hold text, not {content!r:.80}. It needs quotes.")
    return Message(role, content)


def as_turns(examples: Iterable[Problem]) -> Messages:
    """Worked examples as an earlier conversation."""
    return tuple(
        turn
        for example in examples
        for turn in (
            Message("user", example.prompt),
            Message("assistant", example.solution or example.answer),
        )
    )
