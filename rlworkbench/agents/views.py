"""Episodes: watching a stored one turn by turn, and playing one by hand."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import ipywidgets as widgets

from rlworkbench.agents.episode import ANSWER, Episode
from rlworkbench.agents.tools import find_tools
from rlworkbench.core.records import Group, Problem, Turn
from rlworkbench.recipe import Recipe
from rlworkbench.tasks.task import find_verifier
from rlworkbench.ui.explorers import explorer, slider
from rlworkbench.ui.text import Table, table


def _events(turn: Turn) -> str:
    return ", ".join(event.replace("_", " ") for event in turn.events if event != "call")


def trajectory(group: Group, sample: int = 0) -> Table:
    """A whole episode, one turn to a row. The state is the question and the rows above."""
    rollout = group.rollouts[sample]
    rows: list[dict[str, Any]] = [{"who": "user", "action": group.problem.prompt}]
    rows += [
        {"who": t.role, "action": t.action, "observation": t.observation, "events": _events(t)}
        | {"reward": t.reward}
        for t in rollout.turns
    ]
    rows[-1]["observation"] = rows[-1].get("observation") or f"({rollout.verdict.status.value})"
    columns = ["who", "action", "observation", "events"]
    return table(rows, columns if rollout.reward.value is None else [*columns, "reward"])


def turn_view(group: Group, sample: int, turn: int) -> Table:
    """One turn, counted from 1: what the agent knew, did, saw and earned."""
    rollout = group.rollouts[sample]
    *earlier, now = rollout.turns[:turn]
    state = [group.problem.prompt, *(f"{t.action}\n→ {t.observation}" for t in earlier)]
    last = now is rollout.turns[-1]
    shown = {
        "state": "\n".join(state),
        f"action ({now.role})": now.action,
        "observation": now.observation or f"(the episode is over: {rollout.verdict.status.value})",
        "events": _events(now),
        "reward": None if rollout.reward.value is None else now.reward,
    }
    heading = f"turn {len(earlier) + 1} of {len(rollout.turns)}" + (" (the last)" if last else "")
    return table(shown.items(), [heading, ""])


def trajectory_viewer(groups: Sequence[Group]) -> widgets.VBox:
    played = [group for group in groups if group.rollouts]
    longest = max(len(r.turns) for group in played for r in group.rollouts)

    def view(problem: int, sample: int, turn: int) -> Table:
        group = played[problem]
        return turn_view(group, min(sample, len(group.rollouts) - 1), turn)

    return explorer(
        view,
        problem=slider("problem", 0, 0, len(played) - 1),
        sample=slider("sample", 0, 0, max(len(group.rollouts) for group in played) - 1),
        turn=slider("turn", 1, 1, longest),
    )


def play_by_hand(
    problem: Problem,
    tools: Sequence[str | Callable[..., Any]] = (),
    evaluator: str | Callable[..., Any] = "all_tests",
) -> widgets.VBox:
    """Be the agent: choose a tool, fill in its arguments, and see what a model would see."""
    episode, judge = (
        Episode(problem, find_tools(tools), Recipe(max_turns=100)),
        find_verifier(evaluator),
    )
    choice = widgets.Dropdown(options=[*episode.tools, ANSWER], description="action")
    fields, go, log = widgets.VBox(), widgets.Button(description="Do it"), widgets.HTML()

    def choose(_: Any = None) -> None:
        tool = episode.tools.get(choice.value)
        names = tool.schema["function"]["parameters"]["properties"] if tool else ["text"]
        fields.children = [widgets.Textarea(description=name) for name in names]

    def act(_: Any) -> None:
        given = {field.description: field.value for field in fields.children}
        if choice.value == ANSWER:
            episode.answer(given["text"])
        else:
            episode.call(choice.value, **given)
        go.disabled = episode.done
        show()

    def show() -> None:
        rows = [("(the task)", problem.prompt), *((t.action, t.observation) for t in episode.turns)]
        if episode.result is not None:
            verdict = judge(episode.result, problem, False)
            rows[-1] = (f"answer: {rows[-1][0]}", f"{verdict.status.value}: {verdict.evidence}")
        log.value = table(rows, ["action", "observation"])._repr_html_()

    choice.observe(choose, "value")
    context = copy_context()  # so that a click is part of any `own_code` block around this call
    go.on_click(lambda button: context.run(act, button))
    choose()
    show()
    return widgets.VBox([log, choice, fields, go])
