"""The seven rewards of tool use, from what happened in each turn of an episode."""

import json
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rlworkbench.core.errors import UserError
from rlworkbench.core.printed import unprinted
from rlworkbench.core.records import Group, Problem, Status, Turn
from rlworkbench.rlvr.verifiers.extraction import NoAnswer
from rlworkbench.rlvr.verifiers.tool_calls import Call, read_calls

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
