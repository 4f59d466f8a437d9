"""Check a response's tool calls. The evidence names the fault, and never a right value."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.records import Status, Verdict
from rlworkbench.rlvr.verifiers.extraction import MAX_RESPONSE, NoAnswer, outside_thinking

_START = re.compile(r'(?:\[\s*)?\{\s*["\']')
_ACTION = re.compile(
    r"^[ *]*Action(?: \d+)?\**:[ *`]*([\w.-]+)[ *`]*"
    r"(?P<input>\s*\**Action[ _]Input(?: \d+)?\**:[\s*]*(?:```(?:json)?\s*|`)?)?",
    re.IGNORECASE | re.MULTILINE,
)
_TYPES = {bool: "a boolean", int: "a number", float: "a number", str: "a string", list: "a list"}


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Mapping[str, Any]


def read_calls(text: str) -> list[Call]:
    """Every `{"name": ..., "arguments": {...}}`: bare, fenced, in a list or in `<tool_call>`.

    Or every `Action: name` line, with the JSON of its `Action Input:`.
    """
    calls, position, decoder = list[Call](), 0, json.JSONDecoder()
    actions = [*_ACTION.finditer(text)]
    try:
        for action in actions if any(action["input"] for action in actions) else ():
            given = decoder.raw_decode(text, action.end())[0] if action["input"] else {}
            calls.append(_call({"name": action[1], "arguments": given}))
            position = len(text)
        while start := _START.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            calls += map(_call, value if isinstance(value, list) else [value])
    except json.JSONDecodeError as error:
        raise NoAnswer(f"the call is not valid JSON ({error.msg})") from None
    except (RecursionError, ValueError):
        raise NoAnswer("the call is too large or too deeply nested") from None
    if not calls:
        raise NoAnswer('no call was found: write {"name": ..., "arguments": {...}}')
    return calls


def _call(value: Any) -> Call:
    if isinstance(value, dict) and isinstance(value.get("function"), dict):  # OpenAI's layout
        value = value["function"]
    keyed = (
        {column_key(key): item for key, item in value.items()} if isinstance(value, dict) else {}
    )
    if "action_input" in keyed:
        value = {"name": keyed.get("action"), "arguments": keyed["action_input"] or {}}
    if not isinstance(value, dict) or not isinstance(value.get("name"), str):
        raise NoAnswer('a call needs a "name"')
    arguments = value.get("arguments", value.get("parameters", {}))
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        raise NoAnswer('a call\'s "arguments" should be an object')
    return Call(value["name"], arguments)


def is_tool_call(gold: str) -> bool:
    try:
        as_json = gold.startswith(("{", "[", "<tool_call>")) and '"arguments"' in gold
        return bool((as_json or re.search("(?i)action[ _]input", gold)) and read_calls(gold))
    except NoAnswer:
        return False


def check_tool_call(response: str, gold: str) -> Verdict:
    """The same calls as `gold`, in the same order, with equal arguments."""
    try:
        expected = read_calls(gold)
    except NoAnswer as reason:
        return Verdict(Status.infra_error, 0.0, f"The gold answer is no tool call: {reason}.")
    try:
        made = read_calls(outside_thinking(response[:MAX_RESPONSE], False))
    except NoAnswer as reason:
        return Verdict(Status.invalid, 0.0, f"Unreadable: {reason}.")
    faults = [fault for pair in zip(made, expected, strict=False) for fault in _faults(*pair)]
    if len(made) != len(expected):
        faults.append(f"Too {'many' if len(made) > len(expected) else 'few'} calls were made.")
    if faults:
        return Verdict(Status.wrong, 0.0, "\n".join(fault[:240] for fault in faults[:8]))
    return Verdict(Status.correct, 1.0, "Every call is right.")


def _faults(made: Call, expected: Call) -> list[str]:
    if made.name != expected.name:
        return [f"{made.name!r} is not the right tool here."]
    faults = [f"{name!r} is missing." for name in expected.arguments if name not in made.arguments]
    for name, value in made.arguments.items():
        if name not in expected.arguments:
            faults.append(f"{name!r} should not be given.")
        elif _kind(value) != (kind := _kind(expected.arguments[name])):
            faults.append(f"{name!r} should be {kind}, not {_kind(value)}.")
        elif value != expected.arguments[name]:
            faults.append(f"{name!r} should not be {json.dumps(value)}.")
    return [f"In the call to {made.name}, the argument {fault}" for fault in faults]


def _kind(value: Any) -> str:
    return "null" if value is None else _TYPES.get(type(value), "an object")
