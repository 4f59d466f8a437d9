"""Whether two answers are equal. The first rule that applies decides; math-verify comes last."""

import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from rlworkbench.core.sandbox.worker import Worker
from rlworkbench.rlvr.verifiers.numbers import (
    Number,
    read_number,
    same_number,
    same_words,
    strip_markup,
    worked_out,
)
from rlworkbench.rlvr.verifiers.values import (
    RELATION,
    is_equation,
    items_of,
    only_words,
    option_of,
    right_side,
)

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


def stated_number(answer: str) -> Number | None:
    """The number that an answer states, alone or at the end of `x = 5` or `2 + 3 = 5`."""
    return read_number(strip_markup(right_side(answer) or "") if "=" in answer else answer)


@dataclass(frozen=True)
class Comparison:
    tolerance: float
    timeout: float
    ordered: bool

    def equal(self, answer: str, gold: str) -> bool:
        """Raises `TimeoutError`, `MemoryError` or `WorkerError`."""
        for rule in (self.numbers, spellings, times, self.options, self.lists, self.equations):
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
        (brackets, items), (gold_brackets, wanted) = items_of(answer), items_of(gold)
        kinds, both = {brackets, gold_brackets}, f"{answer} {gold}"
        if kinds == {""} and len(items) == len(wanted) == 1:
            return None
        if len(items) != len(wanted) and any(map(right_side, (answer, gold))):
            return None  # (p, q) = (3, 2)
        if RELATION.search(both) or re.search(r"\\pm|\\mp|\\cup", both):
            return None  # one item may stand for several
        if (
            len(items) != len(wanted)
            or len(kinds - {""}) > 1
            or (kinds > {""} and kinds & {"(]", "[)"})
        ):
            return False
        names = {
            re.sub(r"_.*", "", item.partition("=")[0]).strip() for item in wanted if "=" in item
        }
        by_place = len(names) > 1 and "=" not in answer  # x = 2, y = 3 is not 3, 2
        in_order = self.ordered or by_place or kinds - {"", "{}"}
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
        (a, unit), (b, gold_unit) = _formula(answer), _formula(gold)
        if (
            _CODE.search(answer)
            or _BASE.findall(a) != _BASE.findall(b)
            or not same_words(unit, gold_unit)
        ):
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


def spellings(answer: str, gold: str) -> bool | None:
    """Spacing never matters; letter case and brackets do not matter in words and option letters."""
    return _spelling(answer) == _spelling(gold) or None


def _spelling(text: str) -> str:
    if re.fullmatch(r"\(?[^\W\d]\)?|[^\W\d]{2}[\w' .-]*", text):
        text = text.strip("()!").casefold()
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"(?<=[_^])\{(\w+)\}$", r"\1", text))


def times(answer: str, gold: str) -> bool | None:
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
    if (unit := _UNIT.search(text)) and (some := read_number(f"2{unit[0]}")):
        return text[: unit.start()], some
    return text, Number(Fraction(1))


@lru_cache(maxsize=4096)
def _ask(answer: str, gold: str, tolerance: float, timeout: float) -> str:
    return str(_WORKER.ask([answer, gold, tolerance], timeout))
