"""The value that a sentence states: a number with the whole expression that it stands in."""

import re
from collections import deque
from fractions import Fraction

from rlworkbench.rlvr.verifiers.numbers import CURRENCY, DECIMAL, SPACED, read_number
from rlworkbench.rlvr.verifiers.shapes import option_of, right_side
from rlworkbench.rlvr.verifiers.text import strip_markup

MAX_ANSWER = 1_000  # characters


class NoAnswer(Exception):
    """The response holds no single readable answer. The message says why."""


VALUE = re.compile(
    rf"(?:(?<![\w)}}\]])-)?(?:\\?(?:{CURRENCY}))?-?"
    rf"(?:(?:\d{{1,9}} ?)?\\[dt]?frac\{{-?\d+\}}\{{\d+\}}"
    rf"|(?:\d{{1,9}} (?=\d+/\d))?(?<![\d.])(?:{SPACED}|{DECIMAL})"
    rf"(?:e[-+]?\d+)?(?:/\d+(?:\.\d+)?)?)"
    r"(?: ?\\?%| (?:thousand|million|billion)\b|[万亿])?"
)
PROSE = re.compile(
    r"(?<![\\\w^*+])(?!sqrt|sin|cos|tan|log|exp|ln|pi)[a-zA-Z]{2,}+(?! ?[+^])|[\u4e00-\u9fff]"
)
SEVERAL = re.compile(r"(?<=[\d}])[^\d=]{0,20}?(?:\b(?:or|and)\b|或|和)\D{0,20}\d")

# An expression is terms that touch, or that an operator joins. A word ends it.
_LENGTH = r"(?:[ckm]?m|ft|in|yd|mi|units?)"
_POWER = (
    rf"(?:\\?[ ,])?(?:\\(?:text|mathrm)\{{ ?)?(?:{_LENGTH}\}}?\^(?:[23]|\{{[23]\}})\}}?(?! ?[-+=])"
    r"|(?:square|cubic) [a-z]+\}?)"
)
_TERM = "|".join(
    [
        rf"(?:{VALUE.pattern})(?:{_POWER})?",
        r"\\begin\{(?:.?matrix|array)\}(?s:.{0,1000}?)\\end\{\w+\}",
        r"\\(?!text|math|mbox|q?quad|[a-zA-Z]*arrow|implies|to\b|begin|end)[a-zA-Z]++ ?-?",
        r"(?<![a-zA-Z])(?:sqrt|sin|cos|tan|log|exp|ln|pi|[a-zA-Z](?!')"
        r"|[a-z]{2}(?= ?[+^=]))(?![a-zA-Z])",  # one letter is a variable; so is the xy of xy + 1
        r"\\?[(\[{][^()\[\]{}a-zA-Z\n]{0,200},[^()\[\]{}a-zA-Z\n]{0,200}[)\]}]",  # (3, 4)
        r"(?<!\\)[()\[\]]-?|\\?[{}]-?|\|",
    ]
)
_OPERATOR = r" ?(?:[<>!]=|\*\*(?=\d)|(?<![>=-])>(?!>)|<(?![</])|[-+*/=^]) ?| : |[:,_]| (?=\\)"
_EXPRESSION = re.compile(
    rf"[a-zA-Z]{{3,}}+\d\w*|(?P<found>(?:(?<![\w)])-(?=[a-z]\b))?(?:{_TERM})(?:(?:{_OPERATOR})?(?:{_TERM}))*+)"
)  # the digits of a name, such as Web3, are no number
_MATHS = re.compile(
    r"\$\$([^$]+)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$([^$\n]+)\$(?!\d)|^([^$\n]+)$",
    re.MULTILINE,
)


def stated_numbers(text: str) -> list[str]:
    """Every number in a text, as written."""
    return [match[0] for match in VALUE.finditer(text) if len(match[0]) <= MAX_ANSWER]


def only_words(text: str) -> bool:
    return not re.search(r"[\d\\^=]", text) and bool(PROSE.search(text)) and not read_number(text)


def stated_value(clause: str) -> str:
    """The clause itself, or the number in its sentence."""
    plain = strip_markup(clause)
    plain = re.sub(r"^(?:about|approximately|exactly|\\approx|≈|约)\s*", "", plain)
    if read_number(plain) or not PROSE.search(plain) or not re.search(r"\d", plain):
        aside = re.fullmatch(r"(.+?) \(.*[-+*/=].*\)", plain)  # 12 (3 * 4)
        return aside[1] if aside and read_number(aside[1]) else plain
    if "\\begin" in plain or plain[0] == "[" or SEVERAL.search(plain) or option_of(plain):
        return plain  # several values: they are compared, or refused, as a whole
    bold = re.findall(r"\*\*([^*]*\d[^*]*)\*\*", clause)
    if len(bold) == 1 and read_number(strip_markup(bold[0])):
        return strip_markup(bold[0])
    opening = _EXPRESSION.match(plain) if VALUE.match(plain) and "=" not in plain else None
    if opening and PROSE.match(plain[opening.end() :].lstrip()):
        return opening[0]  # "18 eggs in 3 days"
    return last_value(clause)[0]


def last_value(text: str) -> tuple[str, int, int]:
    """The last expression that has a digit, and where it is. Of a calculation, its result."""
    digit = re.search(r"\d", text[::-1])
    last = len(text) - digit.start() if digit else 0
    near = max(0, last - MAX_ANSWER - 1), last + 200
    found = (m for m in _EXPRESSION.finditer(text, *near) if re.search(r"\d", m["found"] or ""))
    if not (matches := deque(found, maxlen=1)):
        raise NoAnswer("no answer marker and no number")
    start, end = matches[0].span()
    if end - start > MAX_ANSWER:
        raise NoAnswer(f"the answer is longer than {MAX_ANSWER:,} characters")
    value = _balanced(strip_markup(text[start:end]))
    for maths in _MATHS.finditer(text, *near):  # with no words in it, a list too is taken whole
        whole = maths[maths.lastindex or 0]
        is_around = maths.start() <= start and end <= maths.end()
        if is_around and re.search(r", |=.*,|\\(?:sum|prod|int|lim)", whole):
            listed = re.sub(r",? and ", ", ", strip_markup(whole))
            value = value if PROSE.search(listed) else listed
    value = re.sub(r" ?\\approx ?", " = ", value).removeprefix(" = ")
    result = right_side(value)
    if result and (read_number(result) or not re.search(r"(?<![\\a-z])[a-z]\b", result)):
        value = result
    if measured := re.fullmatch(r"([\d.,]+)([mgslhL](?:\^\{?[23]\}?)?)", value):
        value = f"{measured[1]} {measured[2]}"  # in a sentence, 5m is a length
    return value, start, end


def _balanced(expression: str) -> str:
    """Without the brackets and bars that belong to the sentence around it."""
    surplus = sum(map(expression.count, "([{")) - sum(map(expression.count, ")]}"))
    if surplus > 0:
        expression = re.sub(rf"^[(\[{{]{{1,{surplus}}}", "", expression)
    elif surplus < 0:
        expression = re.sub(rf"[)\]}}]{{1,{-surplus}}}$|^[)\]}}]+ ?=? ?", "", expression)
    return expression.strip("|") if expression.count("|") % 2 else expression


def words_after(text: str, end: int) -> str:
    """Those that go with the number that ends there: up to punctuation or a preposition."""
    found = re.match(
        r"(?: [^\W\d]+)*", " " + strip_markup("| " + text[end : end + 120])[1:].lstrip()
    )
    words = found[0] if found else ""
    return re.split(r" (?:in|on|at|of|for|to|and|is|are|so|because|altogether)\b(?= )", words)[0]


def exact_value(text: str, start: int, end: int) -> str:
    """The 3/7 of `p = 3/7 ≈ 0.43`, if the rounding that follows is a rounding of it."""
    exact, sign, rounded = strip_markup(text[start:end]).rpartition("\\approx")
    exact, rounded = exact.rpartition("=")[2].strip(), rounded.strip()
    precise, rough = read_number(exact), read_number(rounded)
    if not sign or not rough or "\\approx" in exact:
        return ""
    step = Fraction(1, 10 ** len(rounded.partition(".")[2]))
    return exact if not precise or abs(precise.value - rough.value) < step else ""
