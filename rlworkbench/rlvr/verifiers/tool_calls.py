"""Check a response's tool calls. The evidence names the fault, and never a right value."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.text_files import column_key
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
    """A tool's name, and the arguments that it is called with."""

    name: str
    arguments: Mapping[str, Any]


@dataclass(frozen=True)
class _Expected(Call):
    """A gold call with several right values for an argument. "" means that it may be left out."""

    allowed: Mapping[str, list[Any]]


def check_tool_call(response: str, gold: str) -> Verdict:
    """The same calls as `gold`, in the same order, with equal arguments."""
    try:
        expected = read_calls(gold)
    except NoAnswer as reason:
        return Verdict(Status.infra_error, 0.0, f"The gold answer is no tool call: {reason}.")
    try:
        made = read_calls(outside_thinking(response[:MAX_RESPONSE]))
    except NoAnswer as reason:
        return Verdict(Status.invalid, 0.0, f"Unreadable: {reason}.")
    faults = [fault for pair in zip(made, expected, strict=False) for fault in _faults(*pair)]
    if len(made) != len(expected):
        faults.append(f"Too {'many' if len(made) > len(expected) else 'few'} calls were made.")
    if faults:
        return Verdict(Status.wrong, 0.0, "\n".join(fault[:240] for fault in faults[:8]))
    return Verdict(Status.correct, 1.0, "Every call is right.")


def is_tool_call(gold: str) -> bool:
    """Whether a gold answer is one or more calls."""
    try:
        as_json = gold.startswith(("{", "[", "<tool_call>")) and '"arguments"' in gold
        return bool((as_json or re.search("(?i)action[ _]input", gold)) and read_calls(gold))
    except NoAnswer:
        return False


def read_calls(text: str) -> list[Call]:
    """Every `{"name": ..., "arguments": {...}}`: bare, fenced, in a list or in `<tool_call>`.

    Or every `Action: name` line, with the JSON of its `Action Input:`.
    """
    decoder = json.JSONDecoder()
    actions = [*_ACTION.finditer(text)]
    calls: list[Call] = []
    position = 0
    try:
        if any(action["input"] for action in actions):
            for action in actions:
                arguments = decoder.raw_decode(text, action.end())[0] if action["input"] else {}
                calls.append(_call({"name": action[1], "arguments": arguments}))
            return calls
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
    if not isinstance(value, dict):
        raise NoAnswer('a call needs a "name"')
    if isinstance(value.get("function"), dict):  # OpenAI's layout
        value = value["function"]
    keyed = {column_key(key): item for key, item in value.items()}
    if "action_input" in keyed:
        value = {"name": keyed.get("action"), "arguments": keyed["action_input"] or {}}
    if not isinstance(value.get("name"), str):
        raise NoAnswer('a call needs a "name"')
    arguments = value.get("arguments", value.get("parameters", {}))
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    if not isinstance(arguments, dict):
        raise NoAnswer('a call\'s "arguments" should be an object')
    allowed = value.get("allowed")
    if isinstance(allowed, dict) and all(isinstance(each, list) for each in allowed.values()):
        return _Expected(value["name"], arguments, allowed)
    return Call(value["name"], arguments)


def with_allowed_values(gold: str, tools: Collection[str]) -> str:
    """BFCL's `[{"tool": {"argument": [right values]}}]` as calls. Any other answer as it is."""
    try:
        pairs = [(name, allowed) for call in json.loads(gold) for name, allowed in call.items()]
        lists = [values for _, allowed in pairs for values in allowed.values()]
    except (ValueError, TypeError, AttributeError, RecursionError):
        return gold
    is_bfcl = pairs and all(name in tools for name, _ in pairs)
    if not is_bfcl or not all(isinstance(values, list) and values for values in lists):
        return gold
    return json.dumps(
        [
            {"name": name, "arguments": _first_of(allowed), "allowed": allowed}
            for name, allowed in pairs
        ]
    )


def _first_of(allowed: Any) -> Any:
    """An object's values are lists of right values, at every depth."""
    if isinstance(allowed, list):
        return [*map(_first_of, allowed)]
    if not isinstance(allowed, dict):
        return allowed
    choices = {name: each if isinstance(each, list) else [each] for name, each in allowed.items()}
    return {name: _first_of(each[0]) for name, each in choices.items() if each and each[0] != ""}


def _is_allowed(value: Any, right: Any) -> bool:
    if isinstance(value, list) and isinstance(right, list):
        return len(value) == len(right) and all(map(_is_allowed, value, right))
    if not (isinstance(value, dict) and isinstance(right, dict)):
        return _kind(value) == _kind(right) and bool(value == right)
    choices = {name: each if isinstance(each, list) else [each] for name, each in right.items()}
    return value.keys() <= right.keys() and all(
        any(_is_allowed(value.get(name, ""), one) for one in each) for name, each in choices.items()
    )


def _faults(made: Call, expected: Call) -> list[str]:
    if made.name != expected.name:
        return [f"{made.name!r} is not the right tool here."]
    allowed = getattr(expected, "allowed", {})
    needed = [name for name in expected.arguments if "" not in allowed.get(name, ())]
    faults = [f"{name!r} is missing." for name in needed if name not in made.arguments]
    for name, value in made.arguments.items():
        if any(_is_allowed(value, right) for right in allowed.get(name, ())):
            continue
        if name not in expected.arguments:
            faults.append(f"{name!r} should not be given.")
        elif _kind(value) != (kind := _kind(expected.arguments[name])):
            faults.append(f"{name!r} should be {kind}, not {_kind(value)}.")
        elif value != expected.arguments[name]:
            faults.append(f"{name!r} should not be {json.dumps(value)}.")
    return [f"In the call to {made.name}, the argument {fault}" for fault in faults]


def _kind(value: Any) -> str:
    return "null" if value is None else _TYPES.get(type(value), "an object")
