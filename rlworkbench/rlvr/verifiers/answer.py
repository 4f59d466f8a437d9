"""`check_answer`: does a response's one final answer equal the gold answer?"""

import re
from functools import lru_cache

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.sandbox import WorkerError
from rlworkbench.rlvr.verifiers.comparison import Comparison, stated_number
from rlworkbench.rlvr.verifiers.extraction import final_answer
from rlworkbench.rlvr.verifiers.numbers import read_number, same_number
from rlworkbench.rlvr.verifiers.text import plain_characters, strip_markup
from rlworkbench.rlvr.verifiers.values import MAX_ANSWER, SEVERAL, NoAnswer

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
    expected = gold_answer("" if gold is None else str(gold))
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
    status, finding = _compare(answer.text, expected, Comparison(tolerance, timeout, ordered))
    evidence = f"{answer.text}, from {answer.source}, {finding}"
    return Verdict(status, float(status is Status.correct), evidence, answer.text)


@lru_cache(maxsize=1024)
def gold_answer(gold: str) -> str:
    """The gold answer without markup. A worked solution gives its marked final answer."""
    return marked_answer(gold) or strip_markup(plain_characters(gold[: 2 * MAX_ANSWER]))


def marked_answer(solution: str) -> str | None:
    """The final answer of a worked solution, or None if the text is not one."""
    if not _GOLD_MARKER.search(solution):
        return None
    try:
        answer = final_answer(solution)
    except NoAnswer:
        return None
    return answer.text if answer.marked else None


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
