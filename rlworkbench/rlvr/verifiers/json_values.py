"""Answers that are JSON: the reply's one object or list equals the gold one."""

import json
import re
from functools import lru_cache
from typing import Any

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.thinking import without_thinking

MAX_CHARACTERS = 100_000  # of a reply
_START = re.compile(r'\{\s*["}]|\[\s*[-\d"\[{tfn]')


@lru_cache(maxsize=1024)
def is_json(gold: str) -> bool:
    """An object, or a list with text or objects in it. `[2, 7]` may be an interval."""
    if not re.match(r'\s*(?:\{\s*"|\[)', gold) or '"' not in gold:
        return False
    try:
        json.loads(gold)
    except (ValueError, RecursionError):
        return False
    return True


def check_json(response: str, gold: str) -> Verdict:
    """Bare, fenced or in a sentence. The order of an object's keys does not count."""
    try:
        expected = json.loads(gold)
    except (ValueError, RecursionError):
        return Verdict(Status.infra_error, 0.0, "the gold answer is not JSON")
    text = without_thinking(response) or ""
    values, position = list[Any](), 0
    try:
        while len(text) <= MAX_CHARACTERS and (start := _START.search(text, position)):
            value, position = json.JSONDecoder().raw_decode(text, start.start())
            values.append(value)
        differ = any(not _equal(value, values[-1]) for value in values)
    except (ValueError, RecursionError):
        return Verdict(Status.invalid, 0.0, "its JSON is broken or cut off")
    if not values:
        return Verdict(Status.invalid, 0.0, "it holds no JSON")
    if differ:
        return Verdict(Status.invalid, 0.0, "it offers several JSON values")
    said = json.dumps(values[-1], ensure_ascii=False)
    if _equal(values[-1], expected):
        return Verdict(Status.correct, 1.0, f"{said[:300]} equals the gold answer", said)
    return Verdict(Status.wrong, 0.0, f"{said[:300]} is not the gold answer", said)


def _equal(a: Any, b: Any) -> bool:
    """As Python's equality, except that true is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_equal, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
