"""The value that a piece of text states, and its kind: an option, an equation or a list."""

import re
from collections import deque
from fractions import Fraction

from rlworkbench.rlvr.verifiers.numbers import CURRENCY, DECIMAL, SPACED, read_number, strip_markup

_OPTION = re.compile(
    r"(?:(?i:option|choice|letter) \(?(?P<named>[A-Ja-j])\b[):.,]?"
    r"|\(?(?P<bracketed>[A-Ja-j])\)[:.]?"
    r"|(?P<plain>[A-J])(?:[:.,]| -(?= [^\W\d]{2})|(?= \([^\W\d]{2})|$))(?: (?P<text>.+))?"
)
_ANOTHER_OPTION = re.compile(
    r"(?:^|\b(?:or|and|option|choice) |[,;/] ?)\(?[A-J](?:[):.,]|$| or\b| and\b)"
    r"|(?:^| )\(?[A-J][):]"
)
RELATION = re.compile(r"[<>]|!=|\\(?:[lg]eq?|[lg]eqslant|[lg]t|neq?|in)(?![a-z])")
_NAME = re.compile(
    r"(?:(?:m? ?\\angle|\\triangle|\\overline|\\Delta) ?)?"
    r"\{?(?:[a-zA-Z]|[A-Z]+|[α-ω]|\\[a-zA-Z]+)\}?"
    r"(?:_(?:\w+|\{[^{}]*\}))?(?:'|\^\{-1\})?(?:\([^()]*\))?"
)
_SEPARATOR = re.compile(
    r"[(\[{]|[)\]}]|[,;] ?(?:(?:and|or) )?|(?: |(?<=\)))(?:and|or)(?: |(?=\())|[和或]"
)
_THOUSANDS = re.compile(r"(?<=\d),\d{3}(?!\d)")

MAX_ANSWER = 1_000  # characters

VALUE = re.compile(
    rf"(?:(?<![\w)}}\]])-)?(?:\\?(?:{CURRENCY}))?-?"
    rf"(?:(?:\d{{1,9}} ?)?\\[dt]?frac\{{-?\d+\}}\{{\d+\}}"
    rf"|(?:\d{{1,9}} (?=\d+/\d))?(?<![\d.])(?:{SPACED}|{DECIMAL})"
    rf"(?:e[-+]?\d+)?(?:/\d+(?:\.\d+)?)?)"
    r"(?: ?\\?%| (?:hundred|thousand|million|billion|trillion)\b|[万亿])?"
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
    r"[a-zA-Z]{3,}+\d\w*"  # the digits of a name, such as Web3, are no number
    rf"|(?P<maths>(?:(?<![\w)])-(?=[a-z]\b))?(?:{_TERM})(?:(?:{_OPERATOR})?(?:{_TERM}))*+)"
)
# Words that change a number belong to the answer, before it or after it.
_CHANGES_WHAT_FOLLOWS = re.compile(
    r"\b(?:negative|(?<=\bis )minus|(?:more|less|fewer|greater) than|(?:can)?not be|\w+n't be) $"
)
_CHANGES_WHAT_PRECEDES = re.compile(r" (?:to [\d.,]+$|or (?:more|less|fewer)\b|and a half\b)")
_MATHS = re.compile(
    r"\$\$([^$]+)\$\$|\\\[(.+?)\\\]|\\\((.+?)\\\)|(?<!\\)\$([^$\n]+)\$(?!\d)|^([^$\n]+)$",
    re.MULTILINE,
)


class NoAnswer(Exception):
    """The response holds no single readable answer. The message says why."""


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
        if _CHANGES_WHAT_PRECEDES.match(plain, opening.end()):
            return plain
        return opening[0]  # "18 eggs in 3 days"
    return last_value(clause)[0]


def last_value(text: str) -> tuple[str, int, int]:
    """The last expression that has a digit, and where it is. Of a calculation, its result."""
    digit = re.search(r"\d", text[::-1])
    last = len(text) - digit.start() if digit else 0
    low, high = max(0, last - MAX_ANSWER - 1), last + 200
    with_digits = (
        m for m in _EXPRESSION.finditer(text, low, high) if re.search(r"\d", m["maths"] or "")
    )
    if not (matches := deque(with_digits, maxlen=1)):
        raise NoAnswer("no answer marker and no number")
    start, end = matches[0].span()
    if end - start > MAX_ANSWER:
        raise NoAnswer(f"the answer is longer than {MAX_ANSWER:,} characters")
    value = _balanced(strip_markup(text[start:end]))
    for maths in _MATHS.finditer(text, low, high):  # with no words in it, a list too is taken whole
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
    changing = _CHANGES_WHAT_FOLLOWS.search(text, max(0, start - 20), start)
    if changing and value[:1].isdigit():
        value = changing[0] + value
    return value, start, end


def _balanced(expression: str) -> str:
    """Without the brackets and bars that belong to the sentence around it."""
    surplus = sum(map(expression.count, "([{")) - sum(map(expression.count, ")]}"))
    if surplus > 0:
        expression = re.sub(rf"^[(\[{{]{{1,{surplus}}}", "", expression)
    elif surplus < 0:
        expression = re.sub(rf"[)\]}}]{{1,{-surplus}}}$|^[)\]}}]+ ?=? ?", "", expression)
    return expression.strip("|") if expression.count("|") % 2 else expression


def stated_numbers(text: str) -> list[str]:
    """Every number in a text, as written."""
    return [match[0] for match in VALUE.finditer(text) if len(match[0]) <= MAX_ANSWER]


def words_after(text: str, end: int) -> str:
    """Those that go with the number that ends there: up to punctuation or a preposition."""
    if end >= len(text):
        return ""
    following = strip_markup("| " + text[end : end + 120])[1:]  # the bar keeps its start as it is
    match = re.match(r"(?: [^\W\d]+)*", " " + following.lstrip())
    words = match[0] if match else ""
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


def only_words(text: str) -> bool:
    """Whether it has words, and no number or mathematics."""
    return not re.search(r"[\d\\^=]", text) and bool(PROSE.search(text)) and not read_number(text)


def option_of(text: str) -> tuple[str, str] | None:
    """The letter and the text of `B) nitrogen` or `option C`, unless it names another letter."""
    option = _OPTION.fullmatch(text)
    if not option or _ANOTHER_OPTION.search(option["text"] or ""):
        return None
    return (option["named"] or option["bracketed"] or option["plain"]).upper(), option["text"] or ""


def is_equation(text: str) -> bool:
    """Whether it has an equals sign, and is no inequality."""
    return "=" in text and not RELATION.search(text)


def right_side(text: str) -> str | None:
    """Of `x = 5` or `2 + 3 = 5`. Not of `2x + 1 = 5`, which says something else than 5."""
    *lefts, right = (side.strip() for side in text.split("="))
    if not is_equation(text) or len(_split(text)) > 1:
        return None
    names = re.split(r"[:,/]|\}\{", re.sub(r"^(?:\(|\\d?frac\{)(.*)[)}]$", r"\1", lefts[0]))
    is_name = all(_NAME.fullmatch(name.strip(" |")) for name in names)  # (p, q) and AB:BC too
    is_sum = not _has_variable(lefts[0]) and not (lefts[0].isdigit() and _has_variable(right))
    return right if is_name or is_sum else None


def _has_variable(text: str) -> bool:
    """Commands, words, units and the x of 3 x 4 are none."""
    word = r"\b(?!abc)(?=[a-zA-Z]*[aeiouAEIOU])[a-zA-Z]{3,}|\b(?:of|in|to|[ckm]m|kg|ft|gcd|lcm)\b"
    return bool(re.search("[a-zA-Z]", re.sub(rf"\\[a-zA-Z]+|(?<=\d) ?x ?(?=\d)|{word}", "", text)))


def items_of(text: str) -> tuple[str, list[str]]:
    """A list's brackets, if it has any, and its items without their quotes."""
    if read_number(text):
        return "", [text]
    if len(items := _split(text)) > 1:
        return "", items
    around = re.fullmatch(r"\\?([(\[{])(.+?)\\?([)\]}])", text)
    inner = _split(around[2]) if around else []
    if around and (len(inner) > 1 or (inner and inner[0] != around[2].strip())):
        return around[1] + around[3], inner
    return "", [text]


def _split(text: str) -> list[str]:
    """At the separators outside all brackets. Nothing, if a bracket closes that never opened."""
    items, start, depth = [], 0, 0
    spaced = bool(re.search(r"[,;] | and | or |=", text))  # then 1,250 is one item
    for mark in _SEPARATOR.finditer(text):
        if mark[0] in "([{":
            depth += 1
        elif mark[0] in ")]}":
            depth -= 1
            if depth < 0:
                return []
        elif depth == 0 and not (spaced and _THOUSANDS.match(text, mark.start())):
            items.append(text[start : mark.start()])
            start = mark.end()
    return [_unquoted(item.strip()) for item in [*items, text[start:]] if item.strip()]


def _unquoted(item: str) -> str:
    return item[1:-1] if re.fullmatch(r"""["'“‘].*["'”]""", item) else item
