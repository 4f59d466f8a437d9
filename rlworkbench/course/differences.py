"""Comparing a student's result with the right one, and saying how it differs, but not what it is.

Both are as JSON carries them. A result with several parts is a dictionary of them, by name.
"""

from collections.abc import Sequence
from typing import Any

TOLERANCE = 5e-4


def same(result: Any, expected: Any) -> bool:
    if isinstance(expected, dict):
        same_parts = isinstance(result, dict) and result.keys() == expected.keys()
        return same_parts and all(same(result[part], expected[part]) for part in expected)
    if isinstance(expected, list):
        same_shape = isinstance(result, list) and len(result) == len(expected)
        return same_shape and all(map(same, result, expected))
    if isinstance(expected, int | float):
        is_number = isinstance(result, int | float)
        return is_number and expected - TOLERANCE <= result <= expected + TOLERANCE
    return isinstance(result, type(expected)) and result == expected


def stage_fault(result: Any, expected: Any, mistakes: Sequence[tuple[Any, str]], shape: str) -> str:
    """What to say of a stage's result: nothing, a known mistake's hint, or how it differs."""
    if same(result, expected):
        return ""
    known = next((hint for wrong, hint in mistakes if same(result, wrong)), "")
    return f"{known or _difference(result, expected, 'result')} {shape}"


def _difference(result: Any, expected: Any, name: str) -> str:
    if isinstance(expected, dict) and isinstance(result, dict):
        part = next(part for part in expected if not same(result.get(part), expected[part]))
        found = _difference(result.get(part), expected[part], part)
        if (
            "gradient" in part
            and "result" in expected
            and same(result["result"], expected["result"])
        ):
            return f"{found} The result itself is right, so look at what is detached."
        return found
    if _shape(result) != _shape(expected):
        return f"Its {name} has the shape {_shape(result)}. Look at the axes that it keeps."
    ours, right = _flat(result), _flat(expected)
    if any(value in ("NaN", "Infinity", "-Infinity") for value in ours):
        return f"Its {name} is not finite. Look for a division by 0, or the logarithm of 0."
    if all(isinstance(value, int | float) for value in ours + right) and len(ours) == len(right):
        if not any(ours):
            return f"Its {name} is 0 everywhere."
        if same([-value for value in ours], right):
            return f"Its {name} has the wrong sign."
        largest = max(range(len(right)), key=lambda place: abs(ours[place]))
        factor, shift = right[largest] / ours[largest], right[largest] - ours[largest]
        if len(set(right)) > 2 and factor and same([factor * value for value in ours], right):
            return f"Its {name} is {1 / factor:.3g} times the right one. What do you divide by?"
        if len(set(right)) > 2 and same([value + shift for value in ours], right):
            return f"Its {name} is off by a constant. Is a term missing, or is there one too many?"
    wrong = sum(not same(*pair) for pair in zip(ours, right, strict=False))
    places = f" in {wrong} of {len(right)} places" if len(right) > 1 else ""
    return (
        f"Its {name} is wrong{places}, in no way that we have a name for. Check that the earlier "
        "stages pass, and work a small case on paper."
    )


def _shape(value: Any) -> list[int]:
    """As far as its rows are alike."""
    if not isinstance(value, list):
        return []
    inner = [_shape(row) for row in value]
    return (
        [len(value), *inner[0]] if inner and inner.count(inner[0]) == len(inner) else [len(value)]
    )


def _flat(value: Any) -> list[Any]:
    return [leaf for row in value for leaf in _flat(row)] if isinstance(value, list) else [value]
