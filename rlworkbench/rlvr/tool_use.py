"""The seven rewards of tool use, from what happened in each turn of an episode."""

import json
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


def expert_calls(problem: Problem) -> list[Call] | None:
    """The `calls` column: an expert's calls, in order. None if nobody has said what is needed."""
    given = unprinted(problem.column("calls"))
    if not isinstance(given, str | list | tuple | dict):
        return None
    text = given.strip() if isinstance(given, str) else json.dumps(given, default=str)
    try:
        return None if not text else [] if text == "[]" else read_calls(text)
    except NoAnswer as reason:
        raise UserError(f"In the calls of {problem.prompt[:60]!r}, {reason}.") from None


def tool_components(
    turns: Sequence[Turn], needed: int | None, status: Status
) -> list[dict[str, float]]:
    """Each turn's part of the seven components. `needed` is how many calls the expert makes.

    The two bonuses are shares of the calls made or needed, whichever are more. So extra calls
    earn nothing, and where no tool is needed the whole bonus goes to using none.
    """
    calls = max(count(turns, "call"), needed or 0)
    parts = [
        dict.fromkeys(TOOL_REWARDS, 0.0)
        | {name: turn.events.count(name) / max(1, calls) for name in _BONUSES}
        | {name: float(turn.events.count(name)) for name in ("invalid_call", "repeated_call")}
        for turn in turns
    ]
    if needed == 0 and calls == 0:
        parts[-1] |= dict.fromkeys(_BONUSES, 1.0)
    solved = status is Status.correct
    early = not solved and "answer" in turns[-1].events and count(turns, "call") < (needed or 0)
    # No answer at all is a wrong one, or stalling would beat trying.
    parts[-1] |= {"solved": solved * 1.0, "wrong_answer": 1.0 - solved, "early_stop": early * 1.0}
    return parts


_BONUSES = ("right_tool", "right_arguments")


def count(turns: Sequence[Turn], event: str) -> int:
    return sum(turn.events.count(event) for turn in turns)


def conduct(groups: Sequence[Group]) -> dict[str, float]:
    """How some episodes used their tools. A figure that they cannot give is left out."""
    episodes = [(r.turns, expert_calls(g.problem)) for g in groups for r in g.rollouts]
    calls = [count(turns, "call") for turns, _ in episodes]
    guided = [
        (count(turns, "right_tool"), made, len(needed))
        for (turns, needed), made in zip(episodes, calls, strict=True)
        if needed is not None
    ]
    shares = {
        "calls": calls,
        "tool_choice": [
            right / max(made, need) if made or need else 1 for right, made, need in guided
        ],
        "needless_calls": [made > 0 for _, made, need in guided if not need],
        "steps_ratio": [(made + 1) / (need + 1) for _, made, need in guided],
    }
    invalid = sum(count(turns, "invalid_call") for turns, _ in episodes) / max(1, sum(calls))
    found = {name: fmean(values) for name, values in shares.items() if values}  # type: ignore[arg-type]
    return found | {"invalid_calls": invalid}
