"""The fast path: read a whole answer as one exact number, or decline."""

import operator
import re
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

# Thousands come in threes, so "3,4" is two numbers and "1,250" is one.
DECIMAL = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|[1-9]\d?(?:,\d\d)+,\d{3}(?!\d)|\d+)(?:\.\d+)?|\.\d+"
CURRENCY = r"(?:US|[ACR])?[$€£¥₹₩]|\\(?:euro|pounds|yen)\b|(?:USD|EUR|GBP|RMB|Rs\.?)"

SPACED = r"[1-9]\d{0,2}(?:[ ]\d{3})+(?:\.\d+)?(?![\d/])"
_NUMBER = re.compile(
    rf"""(?P<sign>[-+]|negative|minus|负)?\ ?(?:{CURRENCY})?\ ?(?P<late_sign>-)?
    (?:
        (?:(?P<whole>\d+)\ ?)?\\[dtc]?frac\ ?
            (?:\{{\ ?(?P<top>-?(?:{DECIMAL}))\ ?\}}|(?P<top_digit>\d))\ ?
            (?:\{{\ ?(?P<bottom>-?(?:{DECIMAL}))\ ?\}}|(?P<bottom_digit>\d))
      | (?:(?P<plain_whole>\d+)\ (?:and\ )?)?(?P<plain_top>{DECIMAL})\ ?/\ ?
            (?P<plain_bottom>-?(?:{DECIMAL}))
      | (?P<head>\d*\.\d*)\\(?:overline|bar)\{{(?P<repeat>\d+)\}}
      | (?P<value>{SPACED}|{DECIMAL})
            (?:[eE](?P<power>[-+]?\d{{1,3}})(?!\d)
             | \ ?(?:\\times|\\cdot|\*|x)\ ?10\^\{{?(?P<ten>[-+]?\d{{1,3}})(?!\d)\}}?)?
    )
    (?P<rest>.*)""",
    re.VERBOSE,
)
_NAMES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
).split()
_ORDINALS = (
    "zeroth first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth"
).split()
_WRITTEN_OUT = {name: n for names in (_NAMES, _ORDINALS) for n, name in enumerate(names)}
_ORDINAL = re.compile(r"\^? ?\{? ?(?:st|nd|rd|th)\b(?: ?\})?")
_IN_A_BASE = re.compile(
    r"\(?(?P<digits>-?\d+(?:\.\d+)?)\)?(?: ?_ ?\{? ?\(?| \(?(?:in )?base[ -])(?P<base>\w+)\)? ?\}?"
)
_SCALES = {
    "hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12,
    "千": 10**3, "万": 10**4, "亿": 10**8,
}  # fmt: skip
_UNITS = {
    alias: names.split()[0]
    for names in (
        "% percent pct", "° deg degree", "mm millimeter millimetre", "cm centimeter centimetre",
        "m meter metre", "km kilometer kilometre", "mg milligram", "g gram", "kg kilogram",
        "ml milliliter millilitre", "l liter litre", "s sec second", "min minute", "h hr hour",
        "day", "week", "month", "yr year", "in inch inches", "ft foot feet", "yd yard", "mi mile",
        "oz ounce", "lb", "mph", "cent ¢", "dollar usd", "euro eur €", "unit", "am", "pm",
    )
    for alias in names.split()
}  # fmt: skip
# After a number these change its value or make it a guess, so they are never units.
_NOT_UNITS = re.compile(
    r"\b(?:pi|sqrt|root|sin|cos|tan|log|ln|exp|factorial|plus|minus|times \w+|over|or|not"
    r"|half|halves|thirds?|fourths?|fifths?)\b|^(?:squared|cubed)\b|或"
)
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_SHORT_UNITS = "sq cu of kw kj hz gb mb kb n j w v a k".split()
_WORDS = re.compile(r"(?:[^\W\d]|[ /.'°%€£¢()-]|\^\{?-?[123]\}?)+")


@dataclass(frozen=True)
class Number:
    value: Fraction
    unit: str = ""  # set only for units we know, which can then disagree


@lru_cache(maxsize=256)  # one check reads the same text several times
def read_number(text: str) -> Number | None:
    """`text`, already stripped of markup, as a number with at most a currency and a unit."""
    if text.isascii() and text.isdigit():
        return Number(Fraction(int(text)))
    if (word := text.lower().removeprefix("the ")) in _WRITTEN_OUT:
        return Number(Fraction(_WRITTEN_OUT[word]))
    if based := _IN_A_BASE.fullmatch(text):  # nothing is converted, so a base is like a unit
        base = _WRITTEN_OUT.get(based["base"], based["base"])
        return Number(Fraction(based["digits"]), f"base {base}")
    if text[:1] + text[-1:] in ("()", "{}") and "," not in text:
        text = text[1:-1].strip()
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    try:
        value = _magnitude(match)
    except ZeroDivisionError:
        return None
    if (match["sign"] not in (None, "+")) != bool(match["late_sign"]):
        value = -value
    rest = re.sub(r"\^ ?\{? ?\\circ ?\}?|\\degree|\\circ", "°", match["rest"])
    if ordinal := _ORDINAL.match(rest):
        rest = rest[ordinal.end() :]
    for word, scale in _SCALES.items():
        if rest.lstrip().lower().startswith(word) and not rest.lstrip().startswith(
            ("千克", "千米")
        ):
            value, rest = value * scale, rest.lstrip()[len(word) :].removeprefix("s")
    unit = _unit(rest)
    return None if unit is None else Number(value, unit)


def same_number(a: Number, b: Number, tolerance: float = 0.0) -> bool:
    """Exact, unless a relative tolerance is given. 50% equals both 50 and 0.5."""
    if not same_unit(a.unit, b.unit):
        return False
    pairs = [(a.value, b.value)]
    if a.unit != b.unit and "%" in (a.unit, b.unit):
        pairs.append((a.value / 100, b.value) if a.unit == "%" else (a.value, b.value / 100))
    return any(
        x == y or (tolerance and abs(x - y) <= Fraction(tolerance) * abs(y)) for x, y in pairs
    )


def worked_out(expression: str) -> Fraction:
    """Plain arithmetic, with no spaces or brackets."""
    for signs in ("[-+]", "[*/]"):
        first, *rest = re.split(f"({signs})", expression)
        if rest:
            value = worked_out(first)
            for sign, term in zip(rest[::2], rest[1::2], strict=True):
                value = _OPERATORS[sign](value, worked_out(term))
            return value
    return Fraction(expression)


def same_unit(a: str, b: str) -> bool:
    """What only one of them says is no difference: dollars per day are dollars."""
    return all(x == y for x, y in zip(a.split("/"), b.split("/"), strict=False) if x and y)


def _exact(digits: str) -> Fraction:
    return Fraction(digits.replace(",", "").replace(" ", ""))


def _magnitude(match: re.Match[str]) -> Fraction:
    if match["value"]:
        return _exact(match["value"]) * Fraction(10) ** int(match["power"] or match["ten"] or 0)
    if repeat := match["repeat"]:
        places = len(match["head"].partition(".")[2])
        cycle = Fraction(int(repeat), (10 ** len(repeat) - 1) * 10**places)
        return _exact(f"0{match['head']}0") + cycle
    top = match["top"] or match["top_digit"] or match["plain_top"]
    bottom = match["bottom"] or match["bottom_digit"] or match["plain_bottom"]
    return int(match["whole"] or match["plain_whole"] or 0) + _exact(top) / _exact(bottom)


def _unit(rest: str) -> str | None:
    """The known unit that `rest` names, "" for any other noun, None if it is mathematics."""
    words = rest.strip().lower()
    if not words:
        return ""
    if not _WORDS.fullmatch(words) or _NOT_UNITS.search(words):
        return None
    first = re.split(r"[ /^().-]", words.lstrip("(/ "))[0]
    known = _known(first)
    if first.startswith("°"):
        return "°"
    if first.isascii() and first.isalpha():
        spaced = rest[0] in " /"
        if len(first) == 1 and not (spaced and (known or rest.strip()[0] in "NJWVAK")):
            return None  # 2m and 6 x are algebra; 2 m is a length
        if not known and not (spaced and (len(first) > 2 or first in _SHORT_UNITS)):
            return None
    elif not first or (len(first) == 1 and "α" <= first <= "ω"):
        return None
    return "/".join(map(_with_power, re.split(r"/| per ", words.lstrip("(/ ")))).rstrip("/")


def _known(word: str) -> str:
    return _UNITS.get(word) or _UNITS.get(word.removesuffix("s"), "")


def _with_power(words: str) -> str:
    """cm^2, square centimetres and cm squared are one unit."""
    found = re.match(
        r" ?(?:(sq|cu)(?:uare|bic)?\.? )?([^ ^().-]*)(?: ?\^\{?(-?\d)| (sq|cu)(?:uared|bed))?",
        words,
    )
    assert found
    power = found[3] or {"sq": "2", "cu": "3"}.get(found[1] or found[4], "1")
    return f"{unit}^{power}".removesuffix("^1") if (unit := _known(found[2])) else ""
