"""Placeholders in a template: found by name, and told apart from LaTeX and from misspellings."""

import re
import string
from difflib import get_close_matches
from functools import lru_cache

from rlworkbench.core.errors import UserError

PLACEHOLDERS = {
    "reprompt_template": ("prompt", "solution", "feedback"),
    "solution_template": ("successful_previous_attempt",),
    "feedback_template": ("feedback_raw",),
}
_ALL = [name for names in PLACEHOLDERS.values() for name in names]
# A LaTeX command takes its arguments with it, so \text{solutions} is no misspelling.
_BRACED = re.compile(
    r"(?:\\[A-Za-z]{2,}|[_^])(?:\{[^{}]*\})+|\{ *(?P<name>[A-Za-z][\w -]{2,60}?) *(?:![rsa])?\}"
)
COLUMN = "column."  # {column.NAME} is a column wherever it stands, and whatever it is called
# A plain {NAME} may be one too, unless it is LaTeX's argument, doubled, or a single letter.
_PLAIN_NAME = re.compile(
    r"(?:\\[A-Za-z]{2,}|[_^])(?:\{[^{}]*\})+|\{\{[^{}]*\}\}|\{(?P<name>[^\W\d][\w -]{1,60})\}"
)


def split(key: str, text: str) -> list[str]:
    """Wording at the even places, and placeholders' names at the odd ones."""
    return re.split(rf"\{{({'|'.join(PLACEHOLDERS[key])})\}}", text)


@lru_cache(maxsize=1024)
def split_all(key: str, text: str) -> tuple[str, ...]:
    """As `split`, with every other name that could be filled in."""
    certain = "|".join([*PLACEHOLDERS[key], re.escape(COLUMN) + r"[^{}\n]{1,100}"])
    pieces = []
    for place, piece in enumerate(re.split(rf"\{{({certain})\}}", text)):
        start = 0
        for match in () if place % 2 else _PLAIN_NAME.finditer(piece):
            if match["name"]:
                pieces += [piece[start : match.start()], match["name"]]
                start = match.end()
        pieces.append(piece[start:])
    return tuple(pieces)


def refuse_misspellings(key: str, text: str) -> None:
    """A name in braces is text, unless it resembles a placeholder or stands in for the main one."""
    valid = PLACEHOLDERS[key]
    lacks_main = valid[0] not in split(key, text)[1::2]
    for match in _BRACED.finditer(text):
        if not match["name"] or match[0][1:-1] in (*valid, "response", "system"):
            continue
        name = match["name"].lower()
        near = get_close_matches(name, valid, n=1, cutoff=0.75)
        if near or get_close_matches(name, _ALL, n=1, cutoff=0.75):
            near = near or get_close_matches(name, valid, n=1, cutoff=0)
            near = ["solution"] if "attempt" in name and "solution" in valid else near
        elif lacks_main and name.isidentifier():
            near = [valid[0]]
        if near:
            raise UserError(
                f"Unknown placeholder {match[0]} in {key}. Did you mean {{{near[0]}}}? For a "
                f"column of that name, write {{{COLUMN}{match['name']}}}."
            )


def to_format_string(key: str, text: str) -> str:
    """The same template for `str.format`, which TRL and verl use: literal braces are doubled."""
    return "".join(
        f"{{{piece}}}" if place % 2 else piece.replace("{", "{{").replace("}", "}}")
        for place, piece in enumerate(split(key, text))
    )


def from_format_string(key: str, text: str) -> str:
    """The reverse. Text that `str.format` could not fill is taken as it stands."""
    try:
        fields = list(string.Formatter().parse(text))
    except ValueError:
        return text
    names = [name for _, name, _, _ in fields if name is not None]
    if set(names) - set(PLACEHOLDERS[key]) or any(spec or how for _, _, spec, how in fields):
        return text
    single = "".join(wording + (f"{{{name}}}" if name else "") for wording, name, _, _ in fields)
    if extra := [n for n in PLACEHOLDERS[key] if single.count(f"{{{n}}}") > names.count(n)]:
        raise UserError(
            f"{key} has {{{{{extra[0]}}}}}, which TRL and verl would not fill in. Write "
            f"{{{extra[0]}}}, or add `version: 1` to the file to keep every other brace as it is."
        )
    return single
