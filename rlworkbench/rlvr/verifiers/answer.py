"""`check_answer`: does a response's one final answer equal the gold answer?"""

import re
from functools import lru_cache

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.sandbox import Worker, WorkerError
from rlworkbench.rlvr.verifiers.extraction import MAX_ANSWER, SEVERAL, NoAnswer, final_answer
from rlworkbench.rlvr.verifiers.numbers import Number, read_number, same_number
from rlworkbench.rlvr.verifiers.text import plain_characters, strip_markup

_WORKER = Worker("rlworkbench.rlvr.verifiers.symbolic_worker")
_GOLD_MARKER = re.compile(r"####|\\boxed|<answer>|^A:|final answer|answer is", re.I | re.M)
_WORD = re.compile(r"(?<![\\a-zA-Z])(?!sqrt|sin|cos|tan|log|exp|and)[a-zA-Z]{4,}|[^\x00-\u03ff]")
_CODE = re.compile(r"[\"`@#]|__")


def check_answer(
    response: str,
    gold: str,
    *,
    prompt: str = "",
    strict: bool = False,
    tolerance: float = 0.0,
    timeout: float = 3.0,
) -> Verdict:
    """Grade the final answer of `response`.

    `prompt` matters only if it ends by opening a thinking block. `strict` refuses an answer with
    no marker. `tolerance` is relative. `timeout` is the seconds allowed for symbolic comparison.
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
    status, finding = _compare(answer.text, expected, tolerance, timeout)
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


def stated_number(answer: str) -> Number | None:
    """The number that an answer states, alone or at the end of `x = 5` or `2 + 3 = 5`."""
    left, equals, right = answer.rpartition("=")
    if not equals:
        return read_number(answer)
    if re.search(r"[<>!;]|, |\b(?:or|and)\b|或|和", left) or re.search(
        r"[a-z] ?[-+^]|[-+] ?\d*[a-z]\b", left
    ):
        return None
    return read_number(strip_markup(right))


def _is_words(text: str) -> bool:
    return not re.search(r"[\d\\]", text) and not read_number(text)


def _compare(answer: str, gold: str, tolerance: float, timeout: float) -> tuple[Status, str]:
    number, gold_number = stated_number(answer), stated_number(gold)
    if number and gold_number and not ("=" in answer and "=" in gold):
        same = same_number(number, gold_number, tolerance)
    elif _spelling(answer) == _spelling(gold):
        same = True
    elif gold_number and SEVERAL.search(answer):
        first, *others = (
            stated_number(part.strip(" ,()")) for part in re.split(r"\b(?:or|and)\b|或|和", answer)
        )
        if not first or not all(other and same_number(other, first) for other in others):
            return Status.invalid, "offers several answers where one is asked for"
        same = same_number(first, gold_number, tolerance)
    elif (
        (gold_number and _is_words(answer))
        or _CODE.search(answer)
        or {_brackets(answer), _brackets(gold)} == {"ordered", "set"}  # math-verify equates them
    ):
        same = False
    else:
        return _compare_symbolically(answer, gold, tolerance, timeout)
    return (Status.correct, f"equals {gold}") if same else (Status.wrong, f"is not {gold}")


def _brackets(text: str) -> str:
    if re.fullmatch(r"\\?\{[^|:]*,[^|:]*\}", text):
        return "set"
    return "ordered" if re.fullmatch(r"[(\[][^()]*,[^()]*[)\]]", text) else ""


def _spelling(text: str) -> str:
    """Spacing never matters; letter case and brackets do not matter in words and option letters."""
    if re.fullmatch(r"\(?[^\W\d]\)?|[^\W\d]{2}[\w' .-]*", text):
        text = text.strip("()!").casefold()
    return re.sub(r"(?<!\d) | (?!\d)", "", text)


def _formula(text: str) -> str:
    """An answer as bare LaTeX: an exact fraction for a number, and no trailing unit."""
    if number := read_number(text):
        return rf"\frac{{{number.value.numerator}}}{{{number.value.denominator}}}"
    text = re.sub(r",? (?:and|or) ", ", ", text)
    unit = re.search(r"(?<=[\d})i])(?: [a-z]{2}[a-z /]*(?:\^\{?[23]\}?)?|\^\{?\\circ\}?|°)$", text)
    return text[: unit.start()] if unit and read_number(f"1{unit[0]}") else text


def _compare_symbolically(
    answer: str, gold: str, tolerance: float, timeout: float
) -> tuple[Status, str]:
    formulas = _formula(answer), _formula(gold)
    if any(_WORD.search(re.sub(r"\\(?:begin|end)\{\w+\}", "", text)) for text in formulas):
        return Status.wrong, f"is not {gold}"  # as algebra, "listen" would equal "silent"
    try:
        outcome = _ask(*formulas, tolerance, timeout)
    except TimeoutError:
        return Status.timeout, f"could not be compared with {gold} in {timeout:g} s"
    except WorkerError as error:
        return Status.infra_error, f"was not compared: {error}"
    return {
        "equal": (Status.correct, f"equals {gold} symbolically"),
        "different": (Status.wrong, f"is not {gold}"),
        "unreadable": (Status.wrong, f"is not {gold}, and one of them is not readable as maths"),
        "too large": (Status.timeout, f"could not be compared with {gold} in the memory allowed"),
    }[outcome]


@lru_cache(maxsize=4096)
def _ask(answer: str, gold: str, tolerance: float, timeout: float) -> str:
    return str(_WORKER.ask([answer, gold, tolerance], timeout))
