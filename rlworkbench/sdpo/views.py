"""A reprompt, its per-token credit and the lab's results, as HTML. All inserted text is escaped.

Each colour has one meaning: green is help, blue and orange are credit, and pink is a fault.
"""

import math
from collections.abc import Sequence
from html import escape

import pandas as pd
import plotly.graph_objects as go
from IPython.display import HTML

from rlworkbench.core.records import Group
from rlworkbench.core.stats import Interval, mean_interval
from rlworkbench.core.user_functions import function_name
from rlworkbench.sdpo.bench import Bench, TokenCredit
from rlworkbench.sdpo.models import Prompt, Top
from rlworkbench.sdpo.ranking import CHANCE, CONTROLS, STUDENT, Ranking
from rlworkbench.sdpo.reprompts import HELP
from rlworkbench.sdpo.search import TemplateSearch
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training.metrics import Evaluation, count_statuses
from rlworkbench.training.run import Run
from rlworkbench.ui.figures import BLUE, GREEN, ORANGE, estimates
from rlworkbench.ui.jobs import notice
from rlworkbench.ui.text import panel, table, tinted

FULL_COLOUR = 4.0  # nats of credit
REPLIES_SHOWN = 8
_INSERTED = "#999999"
_PARTS = {"prompt": _INSERTED, "response": _INSERTED, **dict.fromkeys(HELP, GREEN)}
_CONTROLS = {  # in the wording of a ranking's first template
    STUDENT: "the plain question",
    CONTROLS[0]: "{}, with no help in it",
    CONTROLS[1]: "{}, with another problem's help",
    CONTROLS[2]: "{}, with its feedback made false",
}
_AXIS = '<span class="rlwb-axis"><span>0</span><span>0.5</span><span>1</span></span>'


def preview_html(bench: Bench, template: RepromptTemplate, group: Group, sample: int) -> str:
    """The whole conversation that the teacher reads, with what was inserted in it tinted."""
    reprompt, model = bench.reprompt(template, group, sample), bench.model
    parts_of = {(turn.role, turn.text): turn.parts for turn in reprompt.turns}
    turns = []
    for message in model.chat.messages_instead(group.problem, reprompt.content):
        parts = parts_of.get((message["role"], message["content"]), [("", message["content"])])
        body = "".join(
            tinted(text, _PARTS[kind], hover=kind) if kind in _PARTS else escape(text)
            for kind, text in parts
        )
        turns.append(
            f'<div style="display:flex"><b style="flex:0 0 10ch">{escape(message["role"])}</b>'
            f'<div style="min-width:0">{body}</div></div>'
        )
    note = escape(reprompt.help_in_words)
    prompts: list[Prompt] = [model.prompt(group.problem, c) for c in (reprompt.content, None)]
    tokens, plain = map(model.length, prompts)
    if not math.isnan(added := tokens - plain):
        note += f" {tokens} tokens, {added} of them added."
    warnings = (notice(warning, bad=True) for warning in template.warnings_for(bench.task.columns))
    return panel(f"<div>{''.join(turns)}</div>", note, *warnings)


def heat_map_html(credits: Sequence[TokenCredit]) -> str:
    """A response, with each token coloured by its credit."""
    spans = [
        tinted(
            (token.text or "·").replace("\n", "↵\n"),
            ORANGE if token.credit < 0 else BLUE,
            0.7 * min(1, abs(token.credit) / FULL_COLOUR),
            f"credit {token.credit:+.2f} nats: student {token.student:.3f}, teacher "
            f"{token.teacher:.3f}\nstudent's top: {_listed(token.student_top)}"
            f"\nteacher's top: {_listed(token.teacher_top)}",
        )
        for token in credits
    ]
    worst = min(credits, key=lambda token: token.credit, default=None)
    blame = "The teacher blames no token."
    if worst and worst.credit < -1e-4:
        preferred, chance = worst.teacher_top[0]
        blame = (
            f"Most blamed: {worst.text!r}, at {worst.credit:+.1f} nats. "
            f"The teacher's first choice there is {preferred!r} ({chance:.0%})."
        )
    return panel("".join(spans), escape(blame))


def _listed(top: Top) -> str:
    return ", ".join(f"{token!r} {chance:.2f}" for token, chance in top)


def key_html() -> str:
    """What the colours mean."""
    return (
        f'<div style="font-size:90%;line-height:1.6">Filled in: {tinted("help", GREEN)}, '
        f"{tinted('question or attempt', _INSERTED)}. Credit: the teacher finds a token "
        f"{tinted('less likely', ORANGE, 0.7)} or {tinted('more likely', BLUE, 0.7)} than the "
        "model does without help.</div>"
    )


def reprompt_view(bench: Bench, group: Group, sample: int, **templates: RepromptTemplate) -> HTML:
    """One sample under each named template, side by side. It needs no kernel to be read."""
    columns = []
    for name, template in templates.items():
        columns.append(
            f'<div style="flex:1 1 300px;min-width:0"><b>{escape(name)}</b>'
            f"{preview_html(bench, template, group, sample)}<br>"
            f"{heat_map_html(bench.credit(template, group, sample))}</div>"
        )
    row = f'<div style="display:flex;flex-wrap:wrap;gap:16px">{"".join(columns)}</div>'
    return HTML(row + key_html())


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
    return notice(f"{text} This one is {verdict.status.value}: {verdict.evidence[:300]}")


def warnings_html(warnings: Sequence[str]) -> str:
    return "".join(notice(warning, bad=True) for warning in warnings)


def verdict_html(*sentences: str) -> str:
    first, *rest = map(escape, sentences)
    return f'<p class="rlwb-verdict"><b>{first}</b> {" ".join(rest)}</p>'


def _disclosed(summary: str, inside: str) -> str:
    """Both are HTML."""
    return f"<details><summary>{summary}</summary>{inside}</details>"


def _whiskers(interval: Interval, hollow: bool) -> str:
    """An estimate and its interval, on an axis from 0 to 1, in the colour of the theme's text."""
    if math.isnan(interval.mean):
        return "<span></span>"
    ends = [interval.mean if math.isnan(end) else end for end in (interval.low, interval.high)]
    low, high, mean = (f"{100 * min(1, max(0, x)):.1f}%" for x in (*ends, interval.mean))
    grid = "".join(f'<line x1="{x}%" x2="{x}%" y2="100%" stroke="#8885"/>' for x in (0, 50, 100))
    return (
        f'<span class="rlwb-estimate"><svg role="img" aria-label="{interval}">{grid}'
        f'<g stroke="currentColor" stroke-width="2" opacity="{0.6 if hollow else 1}">'
        f'<line x1="{low}" x2="{high}" y1="50%" y2="50%"/><circle cx="{mean}" cy="50%" r="4.5" '
        f'fill="{"none" if hollow else "currentColor"}"/></g></svg>{interval}</span>'
    )


def _replies_html(replies: pd.DataFrame) -> str:
    shown = replies[["question", "attempt", "feedback", "reply", "status"]].head(REPLIES_SHOWN)
    names = {"attempt": "failed attempt", "reply": "teacher's reply", "status": "its grade"}
    return table(shown.rename(columns=names))._repr_html_()


def ranking_html(ranking: Ranking, labels: dict[str, str]) -> str:
    """A figure with a row for each teacher. A row opens to show that teacher's replies."""
    titles = {"accuracy": "Share of the teacher's replies that are right"}
    if CHANCE in ranking.measures:
        titles[CHANCE] = "Chance of the right token at the first mistake"
    heads = "".join(f"<span><b>{title}</b>{_AXIS}</span>" for title in titles.values())
    rows = [f'<div class="rlwb-row"><span>Open a row to read its replies.</span>{heads}</div>']
    first = ranking.scores["template"].iloc[0]
    labels = labels | {name: text.format(first) for name, text in _CONTROLS.items()}
    for name in [*ranking.templates, *_CONTROLS]:
        is_control = name in _CONTROLS
        label = f"<b>{escape(name)}</b> <small>{escape(labels.get(name, ''))}</small>"
        marks = "".join(_whiskers(ranking.interval(name, m), is_control) for m in titles)
        replies = _replies_html(ranking.replies[ranking.replies["template"] == name])
        summary = f'<span class="rlwb-row"><span class="rlwb-name">{label}</span>{marks}</span>'
        rows.append(_disclosed(summary, replies))
    figure = f'<div class="rlwb-figure tex2jax_ignore mathjax_ignore">{"".join(rows)}</div>'
    numbers = _disclosed("Every measure", table(ranking.table())._repr_html_())
    note = ranking.note
    if CHANCE in titles:
        note += (
            " The second column is about one token: the first where the failed attempt leaves the "
            "right answer. It can show a teacher's worth when no whole reply is right."
        )
    return figure + warnings_html(ranking.warnings) + notice(note) + numbers


def search_html(search: TemplateSearch) -> str:
    """The verdict, the ranking on test problems, and each candidate with its replies."""
    first, _, rest = search.verdict.partition(". ")
    candidates = []
    for row in search.tried.itertuples():
        label = f"{row.change}: accuracy {row.accuracy:.2f}, {row.cut_off:.0%} cut off"
        label += ", shown gold answers" * bool(row.gold) + ", the best so far" * row.kept
        replies = search.replies[search.replies["change"] == row.change]
        candidates.append(_disclosed(escape(label), _replies_html(replies)))
    labels = {"found": "the best candidate", "start": "your template"}
    return (
        verdict_html(f"{first.rstrip('.')}.", rest)
        + ranking_html(search.ranking, labels)
        + f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(search.cost)}</p></div>'
        + "".join(candidates)
    )


def run_verdict(run: Run) -> str:
    """Whether training helped, problem by problem."""
    if run.heldout_after is None:
        return f"The run was stopped after {run.steps} steps."
    before, after = (run.evaluation(when).groups for when in ("before", "after"))
    pairs = zip(before, after, strict=True)
    gain = mean_interval(Evaluation([b]).accuracy - Evaluation([a]).accuracy for a, b in pairs)
    scores = f"from {run.heldout_before:.2f} to {run.heldout_after:.2f}"
    if gain.low > 0:
        return f"Training raised its accuracy, {scores}."
    if gain.high < 0:
        return f"Training lowered its accuracy, {scores}. Rank the template, or lower the rate."
    return (
        f"No clear change after {run.steps} steps: {scores}. Replies often get worse before they "
        "get better. If the template ranks well, try more steps."
    )


def run_html(run: Run) -> str:
    """A run's held-out scores, and some of its replies before and after."""
    scored = [when for when in ("before", "after") if run.info[f"heldout_{when}"] is not None]
    evaluations = {when: run.evaluation(when) for when in scored}
    problems = run.summary()["test_problems"]
    title = f"Accuracy on {problems} test problems, with no help"
    rows = [f'<div class="rlwb-row"><span></span><span><b>{title}</b>{_AXIS}</span></div>']
    replies: dict[str, list[str]] = {}
    for when, evaluation in evaluations.items():
        marks = _whiskers(evaluation.interval, hollow=when == "before")
        rows.append(f'<div class="rlwb-row"><b>{when} training</b>{marks}</div>')
        groups = [group for group in evaluation.groups if group.rollouts][:REPLIES_SHOWN]
        replies["question"] = [group.problem.prompt for group in groups]
        replies["right answer"] = [group.problem.answer for group in groups]
        replies[f"reply {when}"] = [group.rollouts[0].text for group in groups]
    rate = run.recipe["learning_rate"]
    note = notice(f"With 95% intervals. {run.steps} steps, at learning rate {rate:g}.")
    figure = f'<div class="rlwb-figure">{"".join(rows)}</div>'
    return warnings_html(run.warnings) + figure + note + table(replies)._repr_html_()
