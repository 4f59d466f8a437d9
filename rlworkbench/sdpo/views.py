"""A reprompt, its per-token credit and the lab's results, as HTML. All inserted text is escaped."""

from collections.abc import Sequence
from html import escape
from typing import Any

import plotly.graph_objects as go
from IPython.display import HTML

from rlworkbench.core.records import Group
from rlworkbench.core.user_functions import function_name
from rlworkbench.sdpo.bench import Bench, TokenCredit, Top
from rlworkbench.sdpo.ranking import CONTROLS, STUDENT, Ranking
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training.metrics import count_statuses
from rlworkbench.training.run import Run
from rlworkbench.ui.figures import COLOURS, estimates
from rlworkbench.ui.jobs import notice
from rlworkbench.ui.text import panel, table, tinted

FULL_COLOUR = 4.0  # nats of credit
_PARTS = {
    "prompt": COLOURS[5],
    "solution": COLOURS[2],
    "feedback": COLOURS[4],
    "response": COLOURS[1],
    "column": COLOURS[3],
}
_WORDING = "#999999"


def preview_html(bench: Bench, template: RepromptTemplate, group: Group, sample: int) -> str:
    """The whole conversation that the teacher reads, coloured by part, and why."""
    reprompt = bench.reprompt(template, group, sample)
    messages = bench.policy.chat.messages_instead(group.problem, reprompt.content)
    parts_of = {(turn.role, turn.text): turn.parts for turn in reprompt.turns}
    turns = []
    for message in messages:
        parts = parts_of.get((message["role"], message["content"]), ())
        body = "".join(tinted(text, _PARTS.get(kind, _WORDING), hover=kind) for kind, text in parts)
        turns.append(
            f'<div style="display:flex"><b style="flex:0 0 10ch">{escape(message["role"])}</b>'
            f'<div style="min-width:0">{body or escape(message["content"])}</div></div>'
        )
    key = [tinted(kind, colour) for kind, colour in _PARTS.items() if kind in reprompt.kinds]
    key.append(tinted("wording", _WORDING))
    tokens = len(bench.reprompter.encode(group.problem, reprompt.content))
    count = f"<b>{tokens} tokens</b> ({tokens - len(group.rollouts[sample].prompt_ids)} added)"
    warnings = (notice(warning, bad=True) for warning in template.warnings_for(bench.task.columns))
    why = f"Why: {escape(reprompt.why)}."
    return panel("".join(turns), f"{' '.join(key)} · {count}", why, *warnings)


def heat_map_html(credits: Sequence[TokenCredit]) -> str:
    """A response, with each token coloured by its credit."""
    spans = [
        tinted(
            (token.text or "·").replace("\n", "↵\n"),
            COLOURS[1] if token.credit < 0 else COLOURS[0],
            0.85 * min(1, abs(token.credit) / FULL_COLOUR),
            f"credit {token.credit:+.2f}: student {token.student:.3f}, teacher {token.teacher:.3f}"
            f"\nstudent's top: {_listed(token.student_top)}"
            f"\nteacher's top: {_listed(token.teacher_top)}",
        )
        for token in credits
    ]
    key = f"{tinted(f'−{FULL_COLOUR:g}', COLOURS[1], 0.85)} less likely to the teacher, "
    key += f"{tinted(f'+{FULL_COLOUR:g}', COLOURS[0], 0.85)} more. Hover for the top tokens."
    worst = min(credits, key=lambda token: token.credit)
    lowest = f"Lowest: {worst.text!r} at {worst.credit:+.2f}. There the teacher's top is "
    lowest += f"{_listed(worst.teacher_top[:1])}."
    return panel("".join(spans), key, escape(lowest) if worst.credit < -1e-4 else "No blame.")


def _listed(top: Top) -> str:
    return ", ".join(f"{token!r} {chance:.2f}" for token, chance in top)


def reprompt_view(bench: Bench, group: Group, sample: int, **templates: RepromptTemplate) -> HTML:
    """One sample under each named template, side by side. It needs no kernel to be read."""
    columns = []
    for name, template in templates.items():
        columns.append(
            f'<div style="flex:1 1 300px;min-width:0"><b>{escape(name)}</b>'
            f"{preview_html(bench, template, group, sample)}<br>"
            f"{heat_map_html(bench.credit(template, group, sample))}</div>"
        )
    return HTML(f'<div style="display:flex;flex-wrap:wrap;gap:16px">{"".join(columns)}</div>')


def ranking_figure(ranking: Ranking, title: str) -> go.Figure:
    """The accuracy of each template's teacher, with the controls in grey."""
    accuracies = {name: ranking.interval(name) for name in ranking.names}
    grey = (STUDENT, *CONTROLS)
    return estimates(accuracies, title, "teacher's accuracy", "template", ranking.note, grey)


def grading_html(bench: Bench, group: Group, sample: int) -> str:
    """How a group was graded, and why one sample got its status."""
    name = bench.verifier if isinstance(bench.verifier, str) else function_name(bench.verifier)
    counts = ", ".join(f"{n} {status}" for status, n in count_statuses(group.rollouts).items() if n)
    verdict = group.rollouts[sample].verdict
    text = f"Graded by the verifier {name!r}: {counts}."
    text += f" This one is {verdict.status.value}: {verdict.evidence[:300]}"
    return notice(text) + _warnings_html(bench.warnings([group]))


def ranking_html(ranking: Ranking) -> str:
    """A ranking's table, between its warnings and what it rests on."""
    scores = table(ranking.table())._repr_html_()
    return _warnings_html(ranking.warnings) + scores + notice(ranking.note)


def run_html(run: Run) -> str:
    """A run's held-out scores, and how many problems they rest on."""
    row: dict[str, Any] = {"test problems": run.summary()["test_problems"]}
    for when in ("before", "after"):
        measured = run.info[f"heldout_{when}"] is not None
        row[f"held-out accuracy {when}"] = str(run.evaluation(when).interval) if measured else "–"
    row |= {"steps": run.steps, "learning rate": f"{run.recipe['learning_rate']:g}"}
    note = notice("With 95% intervals over the test problems.")
    return _warnings_html(run.warnings) + table([row])._repr_html_() + note


def _warnings_html(warnings: Sequence[str]) -> str:
    return "".join(notice(warning, bad=True) for warning in warnings)
