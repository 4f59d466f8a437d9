"""A reprompt and its per-token credit, as HTML. All inserted text is escaped."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
from IPython.display import HTML

from rlworkbench.core.records import Group
from rlworkbench.sdpo.bench import Bench, TokenCredit, Top
from rlworkbench.sdpo.ranking import CONTROLS, STUDENT, Ranking
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.ui.figures import COLOURS, estimates
from rlworkbench.ui.jobs import notice
from rlworkbench.ui.text import panel, tinted

FULL_COLOUR = 4.0  # nats of credit
_PARTS = {
    "prompt": COLOURS[5],
    "solution": COLOURS[2],
    "feedback": COLOURS[4],
    "response": COLOURS[1],
    "column": COLOURS[3],
}
_WORDING = "#999999"
_MEASURES = {
    "accuracy": "teacher's accuracy",
    "credit_gap": "credit on right tokens minus credit on wrong ones (nats)",
    "added_tokens": "tokens added to the prompt",
}


def preview_html(bench: Bench, template: RepromptTemplate, group: Group, sample: int) -> str:
    """The whole conversation that the teacher reads, coloured by part, and why."""
    found = bench.reprompt(template, group, sample)
    messages = bench.policy.chat.messages_instead(group.problem, found.content)
    ours = {(turn.role, turn.text): turn.parts for turn in found.turns}
    turns = []
    for message in messages:
        parts = ours.get((message["role"], message["content"]), ())
        said = "".join(tinted(text, _PARTS.get(kind, _WORDING), hover=kind) for kind, text in parts)
        turns.append(
            f'<div style="display:flex"><b style="flex:0 0 10ch">{escape(message["role"])}</b>'
            f'<div style="min-width:0">{said or escape(message["content"])}</div></div>'
        )
    used = {part.kind for part in found.parts}
    key = [tinted(kind, colour) for kind, colour in _PARTS.items() if kind in used]
    key.append(tinted("wording", _WORDING))
    tokens = len(bench.teacher_ids(group, found))
    count = f"<b>{tokens} tokens</b> ({tokens - len(group.rollouts[sample].prompt_ids)} added)"
    warnings = (notice(warning, bad=True) for warning in template.warnings_for(bench.columns))
    why = f"Why: {escape(found.why)}."
    return panel("".join(turns), f"{' '.join(key)} · {count}", why, *warnings)


def heat_map_html(credits: Sequence[TokenCredit]) -> str:
    spans = [
        tinted(
            (token.text or "·").replace("\n", "↵\n"),
            COLOURS[token.credit < 0],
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


def ranking_figure(ranking: Ranking, title: str, measure: str = "accuracy") -> go.Figure:
    found = {name: ranking.interval(name, measure) for name in ranking.names}
    grey = (STUDENT, *CONTROLS)
    return estimates(found, title, _MEASURES.get(measure, measure), "template", ranking.note, grey)
