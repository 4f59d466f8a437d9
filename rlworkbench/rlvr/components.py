"""Raw reward components. Every rollout stores all of them, whichever the mapping uses."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise

from rlworkbench.core.records import Problem
from rlworkbench.rlvr.verifiers.extraction import NoAnswer, final_answer, stated_numbers
from rlworkbench.rlvr.verifiers.numbers import (
    plain_characters,
    read_number,
    strip_markup,
    worked_out,
)

COMPONENTS = ("answer", "format", "partial", "reasoning", "tokens", "excess", "overlong")

_TERM = r"\d{1,30}(?:\.\d{1,30})?"
_EQUATION = re.compile(
    rf"(?<![\d.)%])({_TERM}(?:[-+*/]{_TERM}){{1,12}})=(-?{_TERM})(?![-+*/(]?\d|%)"
)


def has_marked_answer(response: str) -> float:
    """`format`: 1 if there is one final answer, and it has a marker."""
    try:
        return float(final_answer(response).marked)
    except NoAnswer:
        return 0.0


def excess_length(tokens: int, free: int = 300) -> float:
    """`excess`: the tokens past the first 300, in units of 300."""
    return max(0, tokens - free) / free


def repetition(response: str) -> float:
    """The share of pairs of neighbouring words that came earlier too. It is not stored."""
    pairs = [*pairwise(re.findall(r"\w+", response))]
    return 1 - len(set(pairs)) / len(pairs) if pairs else 0.0


def overlong_penalty(tokens: int, limit: int, buffer: int) -> float:
    """`overlong`: 0 until the last `buffer` tokens, then rising to 1 (DAPO, Yu et al. 2025)."""
    return min(1.0, max(0, tokens - (limit - buffer)) / buffer) if buffer else 0.0


def maths_process(response: str, problem: Problem) -> dict[str, float]:
    """`partial`: the reference's intermediate values that appear. `reasoning`: true equations."""
    text = plain_characters(response)
    wanted = _values(problem.steps)
    reached = wanted & _values(stated_numbers(text)) if wanted else set()
    checks = [holds for _, holds in _equation_checks(text)]
    return {
        "partial": len(reached) / max(1, len(wanted)),
        "reasoning": sum(checks) / max(1, len(checks)),
    }


def false_equations(response: str) -> list[str]:
    """The plain equations that do not hold, without their spaces."""
    return [text for text, holds in _equation_checks(plain_characters(response)) if not holds]


def potential_shaping(potentials: Sequence[float], gamma: float = 1.0) -> list[float]:
    """γΦ(s′) − Φ(s) for each step, with Φ = 0 once the episode ends (Ng et al. 1999)."""
    return [gamma * after - before for before, after in pairwise([*potentials, 0.0])]


def _values(written: Sequence[str]) -> set[Fraction]:
    return {number.value for text in written if (number := read_number(strip_markup(text)))}


def _equation_checks(text: str) -> list[tuple[str, bool]]:
    """Each plain equation and whether it holds, to the decimals that its result shows."""
    text = re.sub(r"<<[^<>]{0,240}>>|\\?\$|(?<=\d),(?=\d{3})", "", text)
    text = re.sub(r"\\times|\\cdot|(?<=\d) ?x(?= ?\d)", "*", text).replace("\\div", "/")
    text = re.sub(r" ?([-+*/=]) ?", r"\1", re.sub(" +", " ", text))
    checks = []
    for match in _EQUATION.finditer(text):
        if re.search(r"\w[-+*/]$|\)[-+*/]$", text[max(0, match.start() - 2) : match.start()]):
            continue  # the tail of a longer expression
        places = len(match[2].partition(".")[2])
        slack = Fraction(1, 2 * 10**places) if places else 0
        try:
            checks.append((match[0], abs(worked_out(match[1]) - Fraction(match[2])) <= slack))
        except ZeroDivisionError:
            checks.append((match[0], False))
    return checks
