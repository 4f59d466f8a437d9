"""LaTeX as MathML, which browsers draw by themselves."""

import re

from latex2mathml.converter import convert


def as_mathml(latex: str, block: bool) -> str:
    spaced = re.sub(r"\\(?:log|ln)\b", r"\\,\g<0>\\,", latex)  # browsers leave no space
    return str(convert(spaced, display="block" if block else "inline"))
