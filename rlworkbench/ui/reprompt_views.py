"""A reprompt and its per-token credit, as HTML. All inserted text is escaped."""

from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
from IPython.display import HTML
from plotly.colors import hex_to_rgb

from rlworkbench.experiments.bench import Bench, TokenCredit, Top
from rlworkbench.experiments.ranking import CONTROLS, STUDENT, Ranking
from rlworkbench.records import Group
from rlworkbench.reprompt import Reprompt, RepromptTemplate
from rlworkbench.ui.figures import COLOURS, estimates

FULL_COLOUR = 4.0  # nats of credit
_PARTS = {"prompt": COLOURS[5], "solution": COLOURS[2], "feedback": COLOURS[4]}
_WORDING = "#999999"
_MEASURES = {
    "accuracy": "teacher's accuracy",
    "credit_gap": "credit on right tokens minus credit on wrong ones (nats)",
    "added_tokens": "tokens added to the prompt",
}


def _tinted(text: str, colour: str, opacity: float = 0.35, hover: str = "") -> str:
    """A see-through colour, so that the theme's own text shows on light and on dark."""
    tint = "rgba({}, {}, {}, {:.2f})".format(*hex_to_rgb(colour), opacity)
    title = f' title="{escape(hover)}"' if hover else ""
    style = f"background:{tint};border-right:1px solid #8884"
    return f'<span{title} style="{style}">{escape(text)}</span>'


def _panel(body: str, *notes: str) -> str:
    box = "white-space:pre-wrap;overflow-wrap:anywhere;font-family:monospace;line-height:1.6"
    box += ";border:1px solid #8886;padding:6px;max-height:22em;overflow:auto"
    small = "".join(f'<div style="font-size:90%;line-height:1.5">{note}</div>' for note in notes)
    return (
        f'<div class="tex2jax_ignore mathjax_ignore"><div style="{box}">{body}</div>{small}</div>'
    )


def notice(text: str, bad: bool = False) -> str:
    style = (
        f"line-height:1.5;padding:2px 8px;border-left:4px solid {COLOURS[1] if bad else _WORDING}"
    )
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{escape(text)}</div>'


def preview_html(template: RepromptTemplate, found: Reprompt, tokens: int, own: int) -> str:
    """The teacher's prompt, coloured by part, and why. `own` is the student's token count."""
    body = "".join(
        _tinted(text, _PARTS.get(kind, _WORDING), hover=kind) for kind, text in found.parts
    )
    key = " ".join(_tinted(*pair) for pair in (*_PARTS.items(), ("wording", _WORDING)))
    count = f"<b>{tokens} tokens</b> ({tokens - own} added)"
    warnings = (notice(warning, bad=True) for warning in template.warnings)
    return _panel(body, f"{key} · {count}", f"Why: {escape(found.why)}.", *warnings)


def heat_map_html(credits: Sequence[TokenCredit]) -> str:
    spans = [
        _tinted(
            (token.text or "·").replace("\n", "↵\n"),
            COLOURS[token.credit < 0],
            0.85 * min(1, abs(token.credit) / FULL_COLOUR),
            f"credit {token.credit:+.2f}: student {token.student:.3f}, teacher {token.teacher:.3f}"
            f"\nstudent's top: {_listed(token.student_top)}"
            f"\nteacher's top: {_listed(token.teacher_top)}",
        )
        for token in credits
    ]
    key = f"{_tinted(f'−{FULL_COLOUR:g}', COLOURS[1], 0.85)} less likely to the teacher, "
    key += f"{_tinted(f'+{FULL_COLOUR:g}', COLOURS[0], 0.85)} more. Hover for the top tokens."
    worst = min(credits, key=lambda token: token.credit)
    lowest = f"Lowest: {worst.text!r} at {worst.credit:+.2f}. There the teacher's top is "
    lowest += f"{_listed(worst.teacher_top[:1])}."
    return _panel("".join(spans), key, escape(lowest) if worst.credit < -1e-4 else "No blame.")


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
