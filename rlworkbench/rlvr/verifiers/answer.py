"""`check_answer`: does a response's one final answer equal the gold answer?

extraction.py finds the answer. Here the first rule that applies compares it, and math-verify, in a
child process, comes last.
"""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.sandbox.worker import Worker, WorkerError
from rlworkbench.core.thinking import opened_thinking
from rlworkbench.rlvr.verifiers.extraction import SOURCES, Answer, Rank, final_answer
from rlworkbench.rlvr.verifiers.numbers import (
    Number,
    plain_characters,
    read_number,
    same_number,
    same_words,
    strip_markup,
    worked_out,
)
from rlworkbench.rlvr.verifiers.phrases import check_json, is_json
from rlworkbench.rlvr.verifiers.values import (
    MAX_ANSWER,
    RELATION,
    SEVERAL,
    NoAnswer,
    is_equation,
    items_of,
    only_words,
    option_of,
    right_side,
)

_ENDS_IN_WORDS = re.compile(r"\d.* [^\W\d][^\d\\]*$|\d ?(?:%|[a-z]{2,})$")
# In accounts, (7) is -7.
_IN_BRACKETS = re.compile(r"\([$€£]?(?:\d{1,3}(?:,\d{3})+\.\d+|\d+(?:\.\d+)?)\)")
_CURRENCIES = {"dollar": "$", "euro": "€", "cent": "¢"}
_AMOUNT = re.compile(
    r"(?i)-?\\?(?P<before>[$€£¥₹₩])? ?[\d.,]+ ?(?P<after>[€£¢]|(?:dollar|euro|cent)s?)?\.?"
)
_GOLD_MARKER = re.compile(r"####|\\boxed|<answer>|^A:|final answer|answer is", re.I | re.M)

_WORKER = Worker("rlworkbench.rlvr.verifiers.symbolic_worker")
_WORD = re.compile(r"(?<![\\a-zA-Z])(?!sqrt|sin|cos|tan|log|exp|and)[a-zA-Z]{4,}|[^\x00-\u03ff]")
_CODE = re.compile(r"[\"`@#]|__")
_BASE = re.compile(r"\d[A-F]*\)?_\{? ?(\d+)")  # math-verify drops it
_TIME = re.compile(r"0?(\d?\d:[0-5]\d(?::[0-5]\d)?) ?(?:([ap])\.?m)?", re.IGNORECASE)
_UNIT = re.compile(
    r"(?:(?<=[\d})])|(?<=\bpi)|(?<=(?<![a-zA-Z])i))"
    r"(?: [a-z]{2}[a-z /]*(?:\^\{?[23]\}?)?|\^\{?\\circ\}?|°)$"
)
_SHORT_WORD = re.compile(r"(?i)(?<![\\\w])(?!abc|sin|cos|tan|log|exp|pi)(?=[a-z]*[aeiou])[a-z]{2,}")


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
    if is_json(gold):
        verdict = check_json(opened_thinking(prompt.rstrip()) + response, gold)
        if verdict.answer:
            return verdict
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
    comparison = _Comparison(tolerance, timeout, ordered)
    said = _as_long_as_needed(answer, expected)
    status, finding = comparison.outcome(said, expected)
    if status is Status.wrong and answer.exact:  # the 3/7 of "3/7 ≈ 0.43"
        exact_status, exact_finding = comparison.outcome(answer.exact, expected)
        if exact_status is Status.correct:
            said, status, finding = answer.exact, exact_status, exact_finding
    if status is Status.correct and (wanted := _currency_of(gold)):
        offered = _currency_of(answer.text + answer.after)
        if offered and offered != wanted:
            status, finding = Status.wrong, f"is in another currency than {gold}"
    evidence = f"{said}, from {answer.source}, {finding}"
    return Verdict(status, float(status is Status.correct), evidence, answer.text)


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
    first_word = answer.in_full.partition(" ")[0]
    if answer.source in (SOURCES["hashes"], SOURCES["tags"]) and only_words(first_word):
        return answer.in_full  # "#### Apollo 11" is not 11
    return answer.text if answer.marked and answer.rank != Rank.remark else None


def stated_number(answer: str) -> Number | None:
    """The number that an answer states, alone or at the end of `x = 5` or `2 + 3 = 5`."""
    return read_number(strip_markup(right_side(answer) or "") if "=" in answer else answer)


def _as_long_as_needed(answer: Answer, gold: str) -> str:
    """Where the gold answer has words, so has the one that is compared: "9 June" is not 9."""
    if _IN_BRACKETS.fullmatch(answer.text) and gold.startswith("-"):
        return gold_answer(answer.text)
    if re.fullmatch(r"[\w '.,%-]+", answer.in_full) and _spellings(answer.in_full, gold):
        return answer.in_full
    if not _ENDS_IN_WORDS.search(gold) or _ENDS_IN_WORDS.search(answer.text.removesuffix("%")):
        return answer.text
    longer = answer.text + answer.after
    return answer.text if read_number(answer.text) and not read_number(longer) else longer


def _currency_of(text: str) -> str:
    """That of a lone amount. A pair of dollar signs is LaTeX, and no currency."""
    amount = _AMOUNT.fullmatch(text.strip())
    sign = amount and (amount["before"] or amount["after"])
    return _CURRENCIES.get(sign.lower().removesuffix("s"), sign) if sign else ""


def _is_words(text: str) -> bool:
    return not re.search(r"[\d\\]", text) and not read_number(text)


@dataclass(frozen=True)
class _Comparison:
    """Each rule gives True or False, or None if it does not apply."""

    tolerance: float
    timeout: float
    ordered: bool

    def outcome(self, answer: str, gold: str) -> tuple[Status, str]:
        """The status, and the words that end the evidence."""
        if stated_number(gold) and not stated_number(answer) and SEVERAL.search(answer):
            offers = [each.strip(" ,()") for each in re.split(r"\b(?:or|and)\b|或|和", answer)]
            first, *others = map(stated_number, offers)
            if not first or not all(other and same_number(other, first) for other in others):
                return Status.invalid, "offers several answers where one is asked for"
            answer = offers[0]  # "0.5 or 1/2"
        try:
            same = self.equal(answer, gold)
        except TimeoutError:
            return Status.timeout, f"could not be compared with {gold} in {self.timeout:g} s"
        except (MemoryError, RecursionError):
            return Status.timeout, f"could not be compared with {gold} in the memory allowed"
        except WorkerError as error:
            return Status.infra_error, f"was not compared: {error}"
        return (Status.correct, f"equals {gold}") if same else (Status.wrong, f"is not {gold}")

    def equal(self, answer: str, gold: str) -> bool:
        """Raises `TimeoutError`, `MemoryError` or `WorkerError`."""
        for rule in (self.numbers, _spellings, _times, self.options, self.lists, self.equations):
            if (same := rule(answer, gold)) is not None:
                return same
        return self.formulas(answer, gold)

    def numbers(self, answer: str, gold: str) -> bool | None:
        if re.fullmatch(r"-?\d+,\d\d?", answer) and "." in gold:  # 3,5 for 3.5
            answer = answer.replace(",", ".")
        a, b = read_number(answer) or _arithmetic(answer), read_number(gold)
        return same_number(a, b, self.tolerance) if a and b else None

    def options(self, answer: str, gold: str) -> bool | None:
        """`B) nitrogen` is B, and it is nitrogen."""
        a, b = option_of(answer), option_of(gold)
        if a and b:
            return a[0] == b[0] and (not (a[1] and b[1]) or self.equal(a[1], b[1]))
        if a and re.fullmatch("[a-j]", gold):
            return a[0] == gold.upper()
        if a and a[1] and answer[1] != ",":
            return self.equal(a[1], gold)
        return self.equal(answer, b[1]) if b and b[1] and gold[1] not in ",." else None

    def lists(self, answer: str, gold: str) -> bool | None:
        """Each item counts as often as it is written."""
        brackets, items = items_of(answer)
        gold_brackets, wanted = items_of(gold)
        kinds = {brackets, gold_brackets} - {""}
        if not kinds and len(items) == len(wanted) == 1:
            return None
        if len(items) != len(wanted) and any(map(right_side, (answer, gold))):
            return None  # (p, q) = (3, 2)
        both = f"{answer} {gold}"
        if RELATION.search(both) or re.search(r"\\pm|\\mp|\\cup", both):
            return None  # one item may stand for several
        if len(items) != len(wanted):
            return False
        if brackets != gold_brackets and (len(kinds) > 1 or kinds & {"(]", "[)"}):
            return False  # only a half-open interval needs its brackets
        named = [item.partition("=")[0] for item in wanted if "=" in item]
        names = {re.sub(r"_.*", "", name).strip() for name in named}
        by_place = len(names) > 1 and "=" not in answer  # x = 2, y = 3 is not 3, 2
        in_order = self.ordered or by_place or kinds - {"{}"}
        if in_order or ("{}" not in kinds and any(map(only_words, wanted))):
            return all(map(self.equal, items, wanted))
        for item in wanted:
            if (match := next((each for each in items if self.equal(each, item)), None)) is None:
                return False
            items.remove(match)
        return True

    def equations(self, answer: str, gold: str) -> bool | None:
        """Beside a plain value, `x = 5` is 5, and `2x + 1 = 5` is not."""
        if is_equation(answer) == is_equation(gold) or "\\pm" in answer + gold:
            return None
        a, b = (right_side(text) if is_equation(text) else text for text in (answer, gold))
        return self.equal(strip_markup(a), strip_markup(b)) if a and b else False

    def formulas(self, answer: str, gold: str) -> bool:
        a, unit = _formula(answer)
        b, gold_unit = _formula(gold)
        if _CODE.search(answer) or not same_words(unit, gold_unit):
            return False
        if _BASE.findall(a) != _BASE.findall(b):
            return False
        if read_number(gold) and not re.search(r"[\d\\]", answer):
            return False
        if any(_WORD.search(re.sub(r"\\(?:begin|end)\{\w+\}", "", text)) for text in (a, b)):
            return False  # as algebra, "listen" would equal "silent"
        if _SHORT_WORD.search(b) and not re.search(r"[\d\\^+*/=_()<>]", b):
            return False  # and "act" would equal "cat"
        if (outcome := _ask(a, b, self.tolerance, self.timeout)) == "too large":
            raise MemoryError
        return outcome == "equal"


def _arithmetic(text: str) -> Number | None:
    """As in a response that was cut off in mid-sum. It spares the start of math-verify."""
    is_plain = re.fullmatch(r"(?:\d+(?:\.\d+)?(?: ?[-+*] ?(?=\d)|$))+", text)
    return Number(worked_out(text.replace(" ", ""))) if is_plain else None


def _spellings(answer: str, gold: str) -> bool | None:
    """Spacing never matters; letter case and brackets do not matter in words and option letters."""
    return _spelling(answer) == _spelling(gold) or None


def _spelling(text: str) -> str:
    if re.fullmatch(r"\(?[^\W\d]\)?|[^\W\d]{2}[\w' .-]*", text):
        text = text.strip("()!").casefold()
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"(?<=[_^])\{(\w+)\}$", r"\1", text))


def _times(answer: str, gold: str) -> bool | None:
    """As ratios, 1:15 and 2:30 would be equal."""
    a, b = _TIME.fullmatch(answer), _TIME.fullmatch(gold)
    if not (a and b):
        return None
    return a[1] == b[1] and (not a[2] or not b[2] or a[2].lower() == b[2].lower())


def _formula(text: str) -> tuple[str, Number]:
    """An answer as bare LaTeX, with an exact fraction for a number; and some number of its unit."""
    if number := read_number(text):
        return rf"\frac{{{number.value.numerator}}}{{{number.value.denominator}}}", number
    text = re.sub(r",? (?:and|or) ", ", ", text)
    if (unit := _UNIT.search(text)) and (measure := read_number(f"2{unit[0]}")):
        return text[: unit.start()], measure
    return text, Number(Fraction(1))


@lru_cache(maxsize=4096)
def _ask(answer: str, gold: str, tolerance: float, timeout: float) -> str:
    return str(_WORKER.ask([answer, gold, tolerance], timeout))
