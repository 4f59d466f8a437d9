"""Numbers as people write them: without their markup, with their units, and exactly.

`plain_characters` and `strip_markup` remove what does not change an answer. `read_number` reads
what is left, and `same_number` compares two. `arithmetic` works out an expression.
"""

import ast
import operator
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from rlworkbench.core import syntax

_CHARACTERS: dict[int, str] = {code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)}
_CHARACTERS |= dict.fromkeys(map(ord, "−–‐‑‒﹣"), "-")
_CHARACTERS |= dict.fromkeys(map(ord, "\u00a0\u2009\u202f\u3000\t"), " ")
_CHARACTERS |= dict.fromkeys(map(ord, "\u200b\ufeff\r"), "")
_CHARACTERS |= {
    ord(symbol): spelling
    for symbol, spelling in {
        "。": ". ", "、": ", ", "⁄": "/", "×": r"\times ", "·": r"\cdot ", "÷": "/",
        "≠": r"\ne ", "≈": r"\approx ",
        "π": r"\pi ", "∞": r"\infty ", "≤": r"\le ", "≥": r"\ge ", "∪": r"\cup ", "±": r"\pm ",
        "￥": "¥", "℃": "°C", "℉": "°F", "º": "°", "’": "'",
    }.items()
}  # fmt: skip
_CHARACTERS |= {
    ord(vulgar): r"\frac{{{}}}{{{}}}".format(*unicodedata.normalize("NFKC", vulgar).split("⁄"))
    for vulgar in "¼½¾⅓⅔⅕⅖⅗⅘⅙⅚⅛⅜⅝⅞"
}
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+")
_ROOT = re.compile(r"√ ?(?:\(([^()]{1,80})\)|([0-9.]+|[a-z]))")

_TYPESET_COMMA = re.compile(r"(?:(?<=\d) )?\{, ?\}|,\\!(?: (?=\d{3}(?!\d)))?")

_WRAPPER = re.compile(
    r"\\(?:text(?:bf|rm|it|normal)?|math(?:bf|rm|it)|boldsymbol|mbox|underline|emph)\s*"
    r"\{((?:[^{}]|\{[^{}]*\})*)\}"
)
_SPACING = re.compile(r"(?<!\\)\\(?:[;: ]|q?quad\b)|~")
_NOTHING = re.compile(
    r"(?<!\\)\\(?:[()\[\]!]|(?:left|right|displaystyle)(?![a-zA-Z]))"
    r"|\\?\$|`|</?(?:b|i|em|strong|code)>"
)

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
        "oz ounce", "lb pound", "mph", "cent ¢", "dollar usd", "euro eur €", "unit", "am", "pm",
        "c celsius", "f fahrenheit", "k kelvin", "n newton", "j joule", "w watt", "v volt",
        "hz hertz", "kw kilowatt", "kj kilojoule", "gb gigabyte", "mb megabyte", "kb kilobyte",
        "gal gallon", "mol mole",
    )
    for alias in names.split()
}  # fmt: skip
# After a number these change its value or make it a guess, so they are never units.
_NOT_UNITS = re.compile(
    r"\b(?:pi|sqrt|root|sin|cos|tan|log|ln|exp|factorial|plus|minus|times \w+|over|or|not"
    r"|half|halves|(?:third|fourth|fifth)(?:s|(?! (?!of\b)[a-z])))\b|^(?:squared|cubed)\b|或"
)
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
_SHORT_WORDS = "sq cu of bc ad ce up a".split()  # any other of one or two letters is algebra
_ODD_PLURALS = "people children men women teeth mice geese sheep fish deer dice".split()
_WORDS = re.compile(r"(?:[^\W\d]|[ /.'°%€£¢()-]|\^\{?-?[123]\}?)+")

_MAX_EXPRESSION = 200  # characters
NOT_ARITHMETIC = "write numbers with + - * / and brackets."
_SIGNS: dict[type, Callable[..., Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}


def plain_characters(text: str) -> str:
    """Full-width and typographic characters as ASCII or LaTeX. NFKC would turn 5² into 52."""
    if "," in text:
        text = _TYPESET_COMMA.sub(",", text)
    if text.isascii():
        return text.replace("\r", "").replace("\t", " ")
    text = re.sub(r"(?<=\d)(?=m[²³])", " ", text)  # algebra is not typed like this
    text = _SUPERSCRIPT.sub(lambda m: f"^{{{m[0].translate(_SUPERSCRIPTS)}}}", text)
    text = text.translate(_CHARACTERS)
    return _ROOT.sub(lambda m: rf"\sqrt{{{m[1] or m[2]}}}", text)


def strip_markup(text: str) -> str:
    """One answer without its Markdown, maths delimiters, font commands and end punctuation."""
    if (bare := text.strip()).isalnum():
        return bare
    text = _SPACING.sub(" ", text)
    text = re.sub(r"(?<=\d)\\,\s?(?=\d{3}(?!\d))", ",", text).replace("\\,", " ")
    for _ in range(3):  # wrappers nest
        text = _WRAPPER.sub(r" \1 ", text)
    text = _NOTHING.sub("", text).replace("\\%", "%").strip()
    if text.count("**") % 2 or not re.search(r"(?<![\w)])\*\*|\*\*(?![\w(])", text):
        text = re.sub(r"(?<=[\w)])\*\*(?=[0-9(])", "^", text)  # Python's power, not bold
    text = " ".join(text.replace("**", "").split())
    bare = text.lstrip("*_\"'“「 ").rstrip('*_"”」.,;: ')
    return bare.removesuffix("'") if text.startswith("'") else bare  # or else it is the prime of f'


@dataclass(frozen=True)
class Number:
    """An exact value, and the words after it."""

    value: Fraction
    words: tuple[str, ...] = ()  # all that follows it, with each known unit in one spelling
    is_count: bool = True  # whether those words only say what is counted or measured

    @property
    def is_percentage(self) -> bool:
        return self.words[:1] == ("%",)


@lru_cache(maxsize=256)  # one check reads the same text several times
def read_number(text: str) -> Number | None:
    """`text`, already stripped of markup, as a number with at most a currency and a unit."""
    if text.isascii() and text.isdigit():
        return Number(Fraction(int(text)))
    if (word := text.lower().removeprefix("the ")) in _WRITTEN_OUT:
        return Number(Fraction(_WRITTEN_OUT[word]))
    if based := _IN_A_BASE.fullmatch(text):  # nothing is converted, so a base is like a unit
        base = _WRITTEN_OUT.get(based["base"], based["base"])
        return Number(Fraction(based["digits"]), (f"base {base}",))
    if text[:1] + text[-1:] in ("()", "{}") and "," not in text:
        text = text[1:-1].strip()
    match = _NUMBER.fullmatch(text)
    if not match:
        return None
    try:
        value = _magnitude(match)
    except ZeroDivisionError:
        return None
    has_minus = match["sign"] not in (None, "+")
    if has_minus != bool(match["late_sign"]):  # -$5, or $-5
        value = -value
    rest = re.sub(r"\^ ?\{? ?\\circ ?\}?|\\degree|\\circ", "°", match["rest"])
    if ordinal := _ORDINAL.match(rest):
        rest = rest[ordinal.end() :]
    for word, scale in _SCALES.items():
        words = rest.lstrip()
        if words.lower().startswith(word) and not words.startswith(("千克", "千米")):  # kg, km
            value *= scale
            rest = words[len(word) :].removeprefix("s")
    if not _is_words(rest):
        return None
    is_rank = bool(ordinal) and rest.islower()  # 9th grade, and not 9th June
    is_one = value == 1 and rest.islower()
    return Number(value, _words_of(rest), is_rank or is_one or _only_counts(rest))


def same_number(a: Number, b: Number, tolerance: float = 0.0) -> bool:
    """Whether `a` gives `b`: exactly, or within a relative tolerance. 50% is both 50 and 0.5."""
    if not same_words(a, b):
        return False
    pairs = [(a.value, b.value)]
    if a.is_percentage != b.is_percentage:
        pairs.append((a.value / 100, b.value) if a.is_percentage else (a.value, b.value / 100))
    return any(
        x == y or (tolerance and abs(x - y) <= Fraction(tolerance) * abs(y)) for x, y in pairs
    )


def same_words(said: Number, wanted: Number) -> bool:
    """Either may go on where the other stops, but a word that both have in one place must agree.

    What `said` leaves out may only be a unit or a thing that is counted: 18 is "18 eggs", while
    15% is not "15% decrease". A currency may be left to its sign: $5 per day.
    """
    a, b = said.words, wanted.words
    if (a[:1] == ("dollar",) and a[1:] == b) or (b[:1] == ("dollar",) and b[1:] == a):
        return True
    agree = all(x == y for x, y in zip(a, b, strict=False))
    return agree and (len(a) >= len(b) or wanted.is_count)


def known_unit(word: str) -> str:
    """A unit in its one spelling, or nothing if the word is not one."""
    return _UNITS.get(word) or _UNITS.get(word.removesuffix("s"), "")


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


def _exact(digits: str) -> Fraction:
    return Fraction(digits.replace(",", "").replace(" ", ""))


def _is_words(rest: str) -> bool:
    """Whether what follows a number is words, and not more mathematics."""
    words = rest.strip().lower()
    if not words:
        return True
    if not _WORDS.fullmatch(words) or _NOT_UNITS.search(words):
        return False
    first = re.split(r"[ /^().-]", words.lstrip("(/ "))[0]
    if first.isascii() and first.isalpha():
        spaced = rest[0] in " /"
        if len(first) == 1:  # 2m and 6 x are algebra; 2 m is a length
            return spaced and (first in "mglsh" or rest.strip()[0] in "NJWVAK")
        return bool(known_unit(first)) or (spaced and (len(first) > 2 or first in _SHORT_WORDS))
    return bool(first) and not (len(first) == 1 and "α" <= first <= "ω")


def _words_of(rest: str) -> tuple[str, ...]:
    """cm^2, square centimetres and cm squared are one word. A plural is its singular."""
    text = re.sub(r"\b([ap])\.m\b", r"\1m", rest.lower()).replace("/", " per ")
    text = re.sub(r"\b(?:sq|square)\.? (\w+)|(\w+) squared", r"\1\2^2", text)
    text = re.sub(r"\b(?:cu|cubic)\.? (\w+)|(\w+) cubed", r"\1\2^3", text)
    text = re.sub(r"\bper cent\b", "%", re.sub(r"\bmiles? per hour\b", "mph", text))
    powers = re.findall(r"([^\W\d]+|[%°€£¢])(?: ?\^\{?(-?\d))?", text)
    words = [(known_unit(word) or _singular(word), power or "1") for word, power in powers]
    return tuple(f"{word}^{power}".removesuffix("^1") for word, power in words)


def _singular(word: str) -> str:
    return re.sub(r"(?<=[sxh])es$|(?<=[^s])s$", "", re.sub(r"(?<=..)ies$", "y", word))


def _only_counts(rest: str) -> bool:
    """Its last word is a unit or a plural. Words in brackets, and in Chinese, only explain."""
    words = re.findall(r"[^\W\d]+", re.sub(r"\(.*\)|\b(?:squared|cubed|old|each)\b", "", rest))
    if not words or not words[-1].isascii():
        return True
    last = words[-1].lower()
    return bool(known_unit(last)) or last in _ODD_PLURALS or bool(re.search("[^s]s$", last))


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


def arithmetic(expression: str) -> Fraction:
    """The exact value. The text is parsed, and never run."""

    def value(node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(number) if type(number) in (int, float):
                return Fraction(str(number))
            case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                return _SIGNS[type(sign)](value(left), value(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _SIGNS:
                return _SIGNS[type(sign)](value(operand))
        raise ValueError(NOT_ARITHMETIC)

    if len(expression) > _MAX_EXPRESSION:
        raise ValueError(f"an expression has at most {_MAX_EXPRESSION} characters.")
    if not re.fullmatch(r"[0-9.+*/()\s-]+", expression):
        raise ValueError(NOT_ARITHMETIC)
    try:
        return value(syntax.parse(expression.strip(), mode="eval").body)
    except SyntaxError:
        raise ValueError(NOT_ARITHMETIC) from None
    except ZeroDivisionError:
        raise ValueError("division by zero.") from None
