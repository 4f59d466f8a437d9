"""The child process in which math-verify compares two expressions, exactly."""

import re
from typing import Any

import regex
import sympy
from latex2sympy2_extended import NormalizationConfig
from math_verify import LatexExtractionConfig, grader, parse, verify
from sympy.parsing import sympy_parser

from rlworkbench.core.sandbox.worker import serve

# Units are left alone here: math-verify's list of them would read 2m as 2.
_LATEX = LatexExtractionConfig(
    normalization_config=NormalizationConfig(
        basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all"
    )
)
_stringify = sympy_parser.stringify_expr


def _numerals_only(text: str, *arguments: Any) -> str:
    """Stands in front of SymPy's `eval`, which the LaTeX parser reaches for number literals."""
    if not re.fullmatch(r"[0-9.eE+\-/ ]+", text):
        raise ValueError("only numerals may be evaluated")
    return str(_stringify(text, *arguments))


def _exactly_equal(a: Any, b: Any, *_tolerances: int) -> bool:
    """Replaces math-verify's numeric test, which rounds and treats tiny differences as zero."""
    try:
        difference = (a - b).doit()
        if isinstance(difference, sympy.MatrixBase):
            return bool(sympy.simplify(difference).is_zero_matrix)
        return bool(difference == 0 or (difference.is_number and difference.equals(0)))
    except (TypeError, AttributeError, ValueError):
        return False


def _as_fraction(decimal: re.Match[str]) -> str:
    return rf"\frac{{{int(decimal[1] + decimal[2])}}}{{{10 ** len(decimal[2])}}}"


def _read(text: str) -> Any:
    text = re.sub(r"(\d*)\.(\d+)", _as_fraction, text)
    text = re.sub(r"\^(-?\d+)", r"^{\1}", text)
    for _ in range(text.count("sqrt")):  # roots nest
        text = regex.sub(r"\\?sqrt(\[\d+\])? ?(\(((?:[^()]++|(?2))*)\))", r"\\sqrt\1{\3}", text)
    text = re.sub(r"(?<![\\a-z])(pi|sin|cos|tan|ln|log)(?![a-z])", r"\\\1 ", text)
    if re.fullmatch(r"\{[^{}]*\}", text):
        text = rf"\{{{text[1:-1]}\}}"
    sympy_parser.stringify_expr = _numerals_only
    try:
        parsed = parse(rf"\boxed{{{text}}}", [_LATEX], "no_fallback", "first_match", None, True)
    finally:  # SymPy parses strings of its own when it simplifies
        sympy_parser.stringify_expr = _stringify
    return parsed[0] if parsed else None


def compare(request: list[Any]) -> str:
    """One of "equal", "different", "unreadable" and "too large"."""
    answer_text, gold_text, tolerance = request
    try:
        answer, gold = _read(answer_text), _read(gold_text)
        if answer is None or gold is None:
            return "unreadable"
        if verify(gold, answer, timeout_seconds=None, raise_on_error=True):
            return "equal"
        if tolerance and answer.is_number and gold.is_number:
            return "equal" if abs((answer - gold).evalf()) <= tolerance * abs(gold) else "different"
    except MemoryError:
        return "too large"
    except Exception:  # SymPy raises nearly anything on nonsense
        return "unreadable"
    return "different"


if __name__ == "__main__":
    sympy.simplify(sympy.Symbol("x") + 1)  # imports what it needs, outside the guard
    grader.sympy_numeric_eq = _exactly_equal
    compare(["x+1", "1+x", 0])  # the parser's first use is slow; no request should pay for it
    serve(compare)
