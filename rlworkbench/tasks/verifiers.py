"""The verifiers that a recipe can name, and which of them suits a gold answer."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rlworkbench.core.errors import unknown
from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.user_files import resolve
from rlworkbench.rlvr.functions import Verifier
from rlworkbench.rlvr.verifiers.answer import check_answer, gold_answer, stated_number
from rlworkbench.rlvr.verifiers.code import all_tests, visible_tests
from rlworkbench.rlvr.verifiers.numbers import read_number
from rlworkbench.rlvr.verifiers.phrases import check_exact, check_json, check_phrase, is_json
from rlworkbench.rlvr.verifiers.tool_calls import check_tool_call
from rlworkbench.rlvr.verifiers.values import option_of
from rlworkbench.tasks import gym, market

MAX_WORDS = 8  # of an answer in words. A longer text is a solution, which has no one wording
_FORMULA = re.compile(r"[\\^=<>+*α-ω]|\d[a-z]|\w\(|^\[")
_NO_WORD = re.compile(
    r"\b(?:and|or|to|[ap]\.?m|pi|sqrt|sin|cos|tan|log|exp|[b-df-hj-np-tv-z]+|[a-zA-Z])\b"
)
TEXT_VERIFIERS = ("exact", "phrase", "ordered", "json", "mixed")


def final_answer(response: str, gold: str, truncated: bool = False) -> Verdict:
    """An outcome check. The last number of a response that was cut off is not an answer."""
    verdict = check_answer(response, gold, strict=truncated)
    if truncated and verdict.status is Status.invalid:
        return replace(verdict, evidence=f"cut off at the token limit; {verdict.evidence}")
    return verdict


def strict_answer(response: str, gold: str) -> Verdict:
    """As `final_answer`, but the answer always needs a marker."""
    return check_answer(response, gold, strict=True)


def ordered_answer(response: str, gold: str, truncated: bool = False) -> Verdict:
    """As `final_answer`, but the order of a list counts."""
    return check_answer(response, gold, strict=truncated, ordered=True)


def final_number(response: str, gold: str, truncated: bool = False) -> Verdict:
    """As `final_answer`, but repeating the question ("7 + 5") does not answer it."""
    verdict = final_answer(response, gold, truncated)
    if verdict.answer is not None and not stated_number(verdict.answer):
        return Verdict(Status.invalid, 0.0, f"{verdict.answer} is not worked out", verdict.answer)
    return verdict


def kind_of(gold: str) -> str:
    """The verifier for one gold answer: "json", "phrase" for a few words, or else "answer"."""
    if is_json(gold):
        return "json"
    text = gold_answer(gold)
    is_maths = read_number(text) or option_of(text) or _FORMULA.search(text) or "\\" in gold
    letters = re.findall(r"[^\W\d_]", _NO_WORD.sub("", text))
    is_words = len(letters) > 1 or not "".join(letters).isascii()
    return "phrase" if is_words and not is_maths and len(text.split()) <= MAX_WORDS else "answer"


def by_its_kind(response: str, gold: str, truncated: bool = False) -> Verdict:
    """For a file whose answers are of several kinds."""
    kind = kind_of(gold)
    if kind == "answer":
        return final_answer(response, gold, truncated)
    return VERIFIERS[kind](response, gold)


VERIFIERS: dict[str, Callable[..., Verdict]] = {
    "answer": final_answer,
    "strict": strict_answer,
    "ordered": ordered_answer,
    "number": final_number,
    "exact": check_exact,
    "phrase": check_phrase,
    "json": check_json,
    "mixed": by_its_kind,
    "command": check_exact,  # under its own name, since it comes with its own feedback
    "receipt": market.check_receipt,
    "any_order": market.check_any_order,
    "solution": market.matches_solution,
    "code": visible_tests,
    "all_tests": all_tests,
    "tool_call": check_tool_call,
    "reasoning_gym": gym.check,
}


def find_verifier(spec: str | Callable[..., Any]) -> Verifier:
    """A verifier or evaluator from its name, a function, or `file.py:function`."""
    spec = resolve(spec)
    if isinstance(spec, str) and spec not in VERIFIERS:
        raise unknown("verifier", spec, VERIFIERS)
    return Verifier(VERIFIERS[spec] if isinstance(spec, str) else spec)
