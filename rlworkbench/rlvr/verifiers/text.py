"""Spelling that does not change an answer: widths, signs, markup and spacing."""

import re
import unicodedata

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
    return (
        text.lstrip("*_\"'“「 ").rstrip('*_"”」.,;: ').removesuffix("'" if text[:1] == "'" else "")
    )
