r"""LaTeX typed in double quotes, where `\boxed` is read as a backspace and `oxed`."""

import re
from typing import Any

_LETTERS = dict(zip("\a\b\x1b\f\n\r\t\v\u2028\u2029", "abefnrtvLP", strict=True))
# Without their first letter these begin no line of prose or code.
_SURE = r"""
    acute aleph alpha angle approx arccos arcsin arctan arg ast
    backslash bar because begin beta bf big[a-z]* binom bm bmod boldsymbol bot box boxed bullet
    ell emph emptyset end epsilon equiv eta exists exp
    fbox flat footnote forall frac frown nabla newline notin nsubseteq
    rangle rbrace rceil rfloor rho right rightarrow rightleftharpoons rm rvert
    tau text(?:bf|it|rm|sf|tt|style|color) text(?=\s?\{) therefore theta tilde times
    t(?:frac|binom)(?=\{) triangle var[a-z]+ vdots vec vee vert vspace
    Lambda Large Leftarrow Leftrightarrow Long[a-z]+ Phi Pi Pr Psi
""".split()
# These may: a line can begin "u = 1", "e.g." or "op(x)". So what stands around them decides.
_DOUBTFUL = "ne neg neq nexists ngeq ni nleq nmid not nu tan tanh to top tfrac".split()
_NAME = rf"(?:{'|'.join(_SURE + _DOUBTFUL)})(?![a-zA-Z])"
_SURE_NAME = re.compile(rf"(?:{'|'.join(_SURE)})(?![a-zA-Z])")
_DOUBTFUL_NAME = re.compile(rf"(?:{'|'.join(_DOUBTFUL)})(?![a-zA-Z])")
_STUMP = re.compile(rf"[{''.join(_LETTERS)}][a-zA-Z]+(?: ?\{{)?")
_INLINE_MATH = re.compile(r"(?<![$\w])\$(?! )[^$]{1,80}(?<!\s)\$(?![$\w])")
_OPERAND = r" ?-?(?:[\d\\]|[a-zA-Z]\b)(?!\w* ?[=:]|\w*\.[a-z])"
_IN_A_FORMULA = re.compile(
    rf"\neq(?={_OPERAND}| \()|(?<=\w )\ne(?= )(?={_OPERAND})"
    rf"|(?:^|(?<=\S )|(?<=[\d(=]))\t(?:anh?|o)(?![a-zA-Z])(?={_OPERAND}|[(^])|(?<=\^)\top\b"
)
# A single backslash before a command, in text that is not yet parsed.
TYPED_LATEX = re.compile(rf"\\(?<![^\\]\\\\){_NAME}")


def restore_latex(value: Any) -> Any:
    """A parsed text, list or object with its commands spelled as they were typed."""
    if isinstance(value, list):
        return [restore_latex(item) for item in value]
    if isinstance(value, dict):
        return {key: restore_latex(item) for key, item in value.items()}
    if not isinstance(value, str):
        return value
    # One who has doubled a backslash elsewhere most likely means a real tab or line break.
    if "\\" not in value:
        value = _INLINE_MATH.sub(lambda math: _spelled(math[0], _DOUBTFUL_NAME), value)
        value = _IN_A_FORMULA.sub(lambda found: _spelled(found[0], _DOUBTFUL_NAME), value)
    return _spelled(value, _SURE_NAME)


def _spelled(text: str, names: re.Pattern[str]) -> str:
    def spell(stump: re.Match[str]) -> str:
        command = _LETTERS[stump[0][0]] + stump[0][1:]
        return "\\" + command if names.match(command) else stump[0]

    return _STUMP.sub(spell, text)
