"""Widgets for episodes: watching a stored one turn by turn, and playing one by hand."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import ipywidgets as widgets

from rlworkbench.agents.episode import ANSWER, Episode
from rlworkbench.agents.tools import find_tools
from rlworkbench.core.records import Group, Problem, Turn
from rlworkbench.recipe import Recipe
from rlworkbench.tasks.verifiers import find_verifier
from rlworkbench.ui.explorers import explorer, slider
from rlworkbench.ui.text import Table, table


def turn_view(group: Group, sample: int, turn: int) -> Table:
    """One turn, counted from 1: what the agent knew, did, saw and earned."""
    rollout = group.rollouts[sample]
    *earlier, now = rollout.turns[:turn]
    state = [group.problem.prompt, *(f"{t.action}\n→ {t.observation}" for t in earlier)]
    outline = " → ".join(_events(each) or each.role for each in rollout.turns)
    rows = {
        f"all of sample {sample}": f"{outline} ({rollout.verdict.status.value})",
        "state": "\n".join(state),
        f"action ({now.role})": now.action,
        "observation": now.observation or f"(the episode is over: {rollout.verdict.status.value})",
        "events": _events(now),
        "reward": None if rollout.reward.value is None else now.reward,
    }
    return table(rows.items(), [f"turn {len(earlier) + 1} of {len(rollout.turns)}", ""])


def _events(turn: Turn) -> str:
    return ", ".join(event.replace("_", " ") for event in turn.events if event != "call")


def trajectory_viewer(groups: Sequence[Group]) -> widgets.VBox:
    """Step through stored episodes, such as those of `run.step_groups(1)`."""
    played = [group for group in groups if group.rollouts]
    longest = max(len(rollout.turns) for group in played for rollout in group.rollouts)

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
    episode = Episode(problem, find_tools(tools), Recipe(max_turns=100))
    judge = find_verifier(evaluator)
    choice = widgets.Dropdown(options=[*episode.tools, ANSWER], description="action")
    fields, button, log = widgets.VBox(), widgets.Button(description="Do it"), widgets.HTML()

    def show_fields(change: Any = None) -> None:
        names = ["text"] if choice.value == ANSWER else episode.tools[choice.value].properties
        fields.children = [widgets.Textarea(description=name) for name in names]

    def show_log() -> None:
        rows = [("(the task)", problem.prompt), *((t.action, t.observation) for t in episode.turns)]
        if episode.result is not None:
            verdict = judge(episode.result, problem, False)
            rows[-1] = (f"answer: {rows[-1][0]}", f"{verdict.status.value}: {verdict.evidence}")
        log.value = table(rows, ["action", "observation"])._repr_html_()

    def act() -> None:
        arguments = {field.description: field.value for field in fields.children}
        if choice.value == ANSWER:
            episode.answer(arguments["text"])
        else:
            episode.call(choice.value, **arguments)
        button.disabled = episode.done
        show_log()

    choice.observe(show_fields, "value")
    context = copy_context()  # so that a click is part of any `own_code` block around this call
    button.on_click(lambda _: context.run(act))
    show_fields()
    show_log()
    return widgets.VBox([log, choice, fields, button])
