"""What kind of answer a text is: an option, a name with its value, or a list."""

import re

from rlworkbench.rlvr.verifiers.numbers import read_number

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


def option_of(text: str) -> tuple[str, str] | None:
    """The letter and the text of `B) nitrogen` or `option C`, unless it names another letter."""
    found = _OPTION.fullmatch(text)
    if not found or _ANOTHER_OPTION.search(found["text"] or ""):
        return None
    return (found["named"] or found["bracketed"] or found["plain"]).upper(), found["text"] or ""


def is_equation(text: str) -> bool:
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
        depth += (mark[0] in "([{") - (mark[0] in ")]}")
        if depth < 0:
            return []
        separates = mark[0] not in "()[]{}" and not (
            spaced and _THOUSANDS.match(text, mark.start())
        )
        if separates and depth == 0:
            items.append(text[start : mark.start()])
            start = mark.end()
    return [_unquoted(item.strip()) for item in [*items, text[start:]] if item.strip()]


def _unquoted(item: str) -> str:
    return item[1:-1] if re.fullmatch(r"""["'“‘].*["'”]""", item) else item
