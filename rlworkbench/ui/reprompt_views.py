"""A reprompt and its per-token credit, as HTML. All inserted text is escaped."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
from IPython.display import HTML

from rlworkbench.experiments.bench import Bench, TokenCredit, Top
from rlworkbench.experiments.ranking import CONTROLS, STUDENT, Ranking
from rlworkbench.records import Group
from rlworkbench.reprompt import Reprompt, RepromptTemplate
from rlworkbench.ui.figures import COLOURS, estimates
from rlworkbench.ui.markup import panel, tinted

FULL_COLOUR = 4.0  # nats of credit
_PARTS = {"prompt": COLOURS[5], "solution": COLOURS[2], "feedback": COLOURS[4]}
_WORDING = "#999999"
_MEASURES = {
    "accuracy": "teacher's accuracy",
    "credit_gap": "credit on right tokens minus credit on wrong ones (nats)",
    "added_tokens": "tokens added to the prompt",
}


def notice(text: str, bad: bool = False) -> str:
    style = (
        f"line-height:1.5;padding:2px 8px;border-left:4px solid {COLOURS[1] if bad else _WORDING}"
    )
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</div>'


def preview_html(template: RepromptTemplate, found: Reprompt, tokens: int, own: int) -> str:
    """The teacher's prompt, coloured by part, and why. `own` is the student's token count."""
    body = "".join(
        tinted(text, _PARTS.get(kind, _WORDING), hover=kind) for kind, text in found.parts
    )
    key = " ".join(tinted(*pair) for pair in (*_PARTS.items(), ("wording", _WORDING)))
    count = f"<b>{tokens} tokens</b> ({tokens - own} added)"
    warnings = (notice(warning, bad=True) for warning in template.warnings)
    return panel(body, f"{key} · {count}", f"Why: {escape(found.why)}.", *warnings)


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
    rollout, columns = group.rollouts[sample], []
    for name, template in templates.items():
        found = bench.reprompt(template, group, sample)
        ids = bench.teacher_ids(group, found)
        columns.append(
            f'<div style="flex:1 1 300px;min-width:0"><b>{escape(name)}</b>'
            f"{preview_html(template, found, len(ids), len(rollout.prompt_ids))}<br>"
            f"{heat_map_html(bench.credit_under(ids, rollout))}</div>"
        )
    return HTML(f'<div style="display:flex;flex-wrap:wrap;gap:16px">{"".join(columns)}</div>')


def ranking_figure(ranking: Ranking, title: str, measure: str = "accuracy") -> go.Figure:
    found = {name: ranking.interval(name, measure) for name in ranking.names}
    grey = (STUDENT, *CONTROLS)
    return estimates(found, title, _MEASURES.get(measure, measure), "template", ranking.note, grey)
