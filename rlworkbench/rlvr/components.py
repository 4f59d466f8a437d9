"""Raw reward components, the seven of tool use among them. Every rollout stores all of its own."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from statistics import fmean

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Status, Turn
from rlworkbench.core.text_files import unprinted
from rlworkbench.rlvr.verifiers.extraction import NoAnswer, final_answer, stated_numbers
from rlworkbench.rlvr.verifiers.numbers import (
    plain_characters,
    read_number,
    strip_markup,
    worked_out,
)
from rlworkbench.rlvr.verifiers.tool_calls import Call, read_calls

COMPONENTS = ("answer", "format", "partial", "reasoning", "tokens", "excess", "overlong")

_TERM = r"\d{1,30}(?:\.\d{1,30})?"
_EQUATION = re.compile(
    rf"(?<![\d.)%])({_TERM}(?:[-+*/]{_TERM}){{1,12}})=(-?{_TERM})(?![-+*/(]?\d|%)"
)

TOOL_REWARDS = {
    "solved": 1.0,
    "right_tool": 0.2,
    "right_arguments": 0.2,
    "invalid_call": -0.1,
    "repeated_call": -0.1,
    "wrong_answer": -1.0,
    "early_stop": -0.5,
}

_BONUSES = ("right_tool", "right_arguments")
_FIGURES = ("calls", "tool_choice", "needless_calls", "steps_ratio")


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


def expert_calls(problem: Problem) -> list[Call] | None:
    """The `calls` column: an expert's calls, in order. None if nobody has said what is needed."""
    cell = unprinted(problem.column("calls"))
    if not isinstance(cell, str | list | tuple | dict):
        return None
    text = cell.strip() if isinstance(cell, str) else json.dumps(cell, default=str)
    if not text:
        return None
    try:
        return [] if text == "[]" else read_calls(text)
    except NoAnswer as reason:
        raise UserError(f"In the calls of {problem.prompt[:60]!r}, {reason}.") from None


def tool_components(
    turns: Sequence[Turn], needed: int | None, status: Status
) -> list[dict[str, float]]:
    """Each turn's part of the seven components. `needed` is how many calls the expert makes.

    The two bonuses are shares of the calls made or needed, whichever are more. So extra calls
    earn nothing, and where no tool is needed the whole bonus goes to using none.
    """
    calls = max(_count(turns, "call"), needed or 0)
    by_turn = [
        dict.fromkeys(TOOL_REWARDS, 0.0)
        | {name: turn.events.count(name) / max(1, calls) for name in _BONUSES}
        | {name: float(turn.events.count(name)) for name in ("invalid_call", "repeated_call")}
        for turn in turns
    ]
    if needed == 0 and calls == 0:
        by_turn[-1] |= dict.fromkeys(_BONUSES, 1.0)
    solved = status is Status.correct
    early = not solved and "answer" in turns[-1].events and _count(turns, "call") < (needed or 0)
    # No answer at all is a wrong one, or stalling would beat trying.
    by_turn[-1] |= {"solved": solved * 1.0, "wrong_answer": 1.0 - solved, "early_stop": early * 1.0}
    return by_turn


def conduct(groups: Sequence[Group]) -> dict[str, float]:
    """How episodes used their tools. A figure that they cannot give is left out."""
    values: dict[str, list[float]] = defaultdict(list)
    calls = invalid = 0
    for group in groups:
        expert = expert_calls(group.problem)
        for episode in group.rollouts:
            made = _count(episode.turns, "call")
            calls += made
            invalid += _count(episode.turns, "invalid_call")
            values["calls"].append(made)
            if expert is None:
                continue
            most = max(made, len(expert))
            values["tool_choice"].append(_count(episode.turns, "right_tool") / most if most else 1)
            if not expert:
                values["needless_calls"].append(made > 0)
            values["steps_ratio"].append((made + 1) / (len(expert) + 1))
    means = {name: fmean(values[name]) for name in _FIGURES if name in values}
    return means | {"invalid_calls": invalid / max(1, calls)}


def _count(turns: Sequence[Turn], event: str) -> int:
    return sum(turn.events.count(event) for turn in turns)
