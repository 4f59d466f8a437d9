"""`check_answer`: does a response's one final answer equal the gold answer?"""

import re
from functools import lru_cache

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.sandbox.worker import WorkerError
from rlworkbench.core.thinking import opened_thinking
from rlworkbench.rlvr.verifiers.comparison import Comparison, spellings, stated_number
from rlworkbench.rlvr.verifiers.extraction import SOURCES, Answer, Rank, final_answer
from rlworkbench.rlvr.verifiers.numbers import (
    plain_characters,
    read_number,
    same_number,
    strip_markup,
)
from rlworkbench.rlvr.verifiers.phrases import check_json, is_json
from rlworkbench.rlvr.verifiers.values import MAX_ANSWER, SEVERAL, NoAnswer, only_words

_ENDS_IN_WORDS = re.compile(r"\d.* [^\W\d][^\d\\]*$|\d ?(?:%|[a-z]{2,})$")
_IN_BRACKETS = re.compile(
    r"\([$€£]?(?:\d{1,3}(?:,\d{3})+\.\d+|\d+(?:\.\d+)?)\)"
)  # as in accounts: -7
_GOLD_MARKER = re.compile(r"####|\\boxed|<answer>|^A:|final answer|answer is", re.I | re.M)


def check_answer(
    response: str,
    gold: str,
    *,
    prompt: str = "",
    strict: bool = False,
    tolerance: float = 0.0,
    timeout: float = 3.0,
    ordered: bool = False,
) -> Verdict:
    """Grade the final answer of `response`.

    `prompt` matters only if it ends by opening a thinking block. `strict` refuses an answer with
    no marker. `tolerance` is relative. `timeout` is the seconds allowed for symbolic comparison.
    With `ordered`, the items of every list must be in the gold answer's order.
    """
    gold = "" if gold is None else str(gold)
    if (
        is_json(gold)
        and (as_json := check_json(opened_thinking(prompt.rstrip()) + response, gold)).answer
    ):
        return as_json
    expected = gold_answer(gold)
    if not expected or len(expected) > MAX_ANSWER:
        return Verdict(Status.infra_error, 0.0, "the gold answer is empty or too long to be one")
    try:
        answer = final_answer(response, prompt)
    except NoAnswer as reason:
        return Verdict(Status.invalid, 0.0, str(reason))
    if not answer.marked and strict:
        return Verdict(Status.invalid, 0.0, "no answer marker, which strict mode requires")
    if not answer.marked and read_number(expected) and _is_words(answer.text):
        return Verdict(Status.invalid, 0.0, "no answer marker and no number")
    if answer.rank == Rank.remark and not _is_words(expected):
        return Verdict(Status.invalid, 0.0, f"{answer.text!r} is a remark, and no answer")
    how, said = Comparison(tolerance, timeout, ordered), _as_long_as_needed(answer, expected)
    status, finding = _compare(said, expected, how)
    if (
        status is Status.wrong
        and answer.exact
        and _compare(answer.exact, expected, how)[0] is Status.correct
    ):
        said, status, finding = answer.exact, Status.correct, f"equals {expected}"
    evidence = f"{said}, from {answer.source}, {finding}"
    return Verdict(status, float(status is Status.correct), evidence, answer.text)


def _as_long_as_needed(answer: Answer, gold: str) -> str:
    """Where the gold answer has words, so has the one that is compared: "9 June" is not 9."""
    if _IN_BRACKETS.fullmatch(answer.text) and gold.startswith("-"):
        return gold_answer(answer.text)
    if re.fullmatch(r"[\w '.,%-]+", answer.in_full) and spellings(answer.in_full, gold):
        return answer.in_full
    if not _ENDS_IN_WORDS.search(gold) or _ENDS_IN_WORDS.search(answer.text.removesuffix("%")):
        return answer.text
    longer = answer.text + answer.after
    return answer.text if read_number(answer.text) and not read_number(longer) else longer


@lru_cache(maxsize=1024)
def gold_answer(gold: str) -> str:
    """The gold answer without markup. A worked solution gives its marked final answer."""
    text = marked_answer(gold) or strip_markup(plain_characters(gold[: 2 * MAX_ANSWER]))
    return f"-{text[1:-1]}" if _IN_BRACKETS.fullmatch(text) else text


def marked_answer(solution: str) -> str | None:
    """The final answer of a worked solution, or None if the text is not one."""
    if not _GOLD_MARKER.search(solution) or is_json(solution):
        return None
    try:
        answer = final_answer(solution)
    except NoAnswer:
        return None
    if answer.source in (SOURCES["hashes"], SOURCES["tags"]) and only_words(
        answer.in_full.partition(" ")[0]
    ):
        return answer.in_full  # "#### Apollo 11" is not 11
    return answer.text if answer.marked and answer.rank != Rank.remark else None


def _is_words(text: str) -> bool:
    return not re.search(r"[\d\\]", text) and not read_number(text)


def _compare(answer: str, gold: str, how: Comparison) -> tuple[Status, str]:
    if stated_number(gold) and not stated_number(answer) and SEVERAL.search(answer):
        parts = [part.strip(" ,()") for part in re.split(r"\b(?:or|and)\b|或|和", answer)]
        first, *others = map(stated_number, parts)
        if not first or not all(other and same_number(other, first) for other in others):
            return Status.invalid, "offers several answers where one is asked for"
        answer = parts[0]  # "0.5 or 1/2"
    try:
        same = how.equal(answer, gold)
    except TimeoutError:
        return Status.timeout, f"could not be compared with {gold} in {how.timeout:g} s"
    except (MemoryError, RecursionError):
        return Status.timeout, f"could not be compared with {gold} in the memory allowed"
    except WorkerError as error:
        return Status.infra_error, f"was not compared: {error}"
    return (Status.correct, f"equals {gold}") if same else (Status.wrong, f"is not {gold}")
