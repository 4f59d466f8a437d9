"""Figures and explorers for hints: entropy by token, and a hint's life in a run."""

from collections.abc import Mapping, Sequence
from html import escape
from textwrap import shorten

import ipywidgets as widgets
import pandas as pd
import plotly.graph_objects as go
from IPython.display import HTML

from rlworkbench.adakp.bench import MAX_TOKENS, MAX_TOP, HintBench
from rlworkbench.adakp.hints import distinct_hints
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.training.run import Run
from rlworkbench.ui.explorers import explorer, slider
from rlworkbench.ui.figures import COLOURS, as_text, figure
from rlworkbench.ui.text import panel, tinted


def _short(text: str, width: int = 40) -> str:
    return shorten(text, width, placeholder="…")


def entropy_by_token(
    bench: HintBench, problem: Problem, hints: Sequence[str] = (), tokens: int = 50, top: int = 20
) -> go.Figure:
    """One sampled response's entropies, inside the range that the top L tokens allow."""
    reading = bench.read(problem, hints, tokens, top)
    table, score = reading.tokens, reading.score
    title = f"Score {score.score:z.3f}; the exact one is from {score.low:z.3f} to {score.high:z.3f}"
    if not hints:
        title = f"With no hints the mean entropy is {table['exact'].mean():.3f} nats"
    note = f"{_short(problem.prompt, 80)} K = {tokens}, L = {top}."
    drawn = figure(title, "token of the sampled response", "entropy (nats)", note)
    drawn.add_bar(y=table["low"].tolist(), name="from the top L", marker_color=COLOURS[0])
    bound = (table["high"] - table["low"]).tolist()
    drawn.add_bar(y=bound, name="bound on the rest", marker_color=COLOURS[4])
    marker = {"color": "black", "size": 7}
    drawn.add_scatter(y=table["exact"].tolist(), name="exact", mode="markers", marker=marker)
    if hints:
        line = {"color": COLOURS[-1], "dash": "dot", "width": 1}
        exact = reading.plain["exact"].tolist()
        drawn.add_scatter(y=exact, name="exact, with no hints", mode="lines", line=line)
    ticks = [as_text(token.replace("\n", "↵")) for token in table["token"]]
    drawn.update_xaxes(tickvals=list(table.index), ticktext=ticks, tickangle=-60)
    return drawn.update_layout(barmode="stack", legend_traceorder="normal")


def entropy_by_response(tokens: pd.DataFrame, hints: Mapping[str, str]) -> HTML:
    """The responses under each named hint, from `Selection.entropies`. Darker is less sure."""
    panels = []
    for name, hint in hints.items():
        lines = []
        for _, rows in tokens[tokens["hint"] == hint].groupby("response"):
            spans = (
                tinted(token.replace("\n", "↵"), COLOURS[4], min(1, nats / 4), f"{nats:.2f} nats")
                for token, nats in zip(rows["token"], rows["entropy"], strict=True)
            )
            lines.append(f"{rows['entropy'].mean():.2f}  {''.join(spans)}")
        mean = tokens[tokens["hint"] == hint].groupby("response")["entropy"].mean().mean()
        panels.append(f"<b>{escape(name)}: mean {mean:.2f}</b>{panel('<br>'.join(lines))}")
    return HTML("".join(panels))


def entropy_explorer(bench: HintBench, problem: Problem) -> widgets.VBox:
    """`entropy_by_token`, with a button for each hint and sliders for K and L."""
    hints = distinct_hints(problem)

    def view(tokens: int, top: int, **pressed: bool) -> go.Figure:
        shown = [hint for hint, on in zip(hints, pressed.values(), strict=True) if on]
        return entropy_by_token(bench, problem, shown, tokens, top)

    toggles = {
        f"hint_{index}": widgets.ToggleButton(
            description=_short(hint), tooltip=hint, layout={"width": "auto"}
        )
        for index, hint in enumerate(hints)
    }
    tokens = slider("K: tokens read", 50, 1, MAX_TOKENS)
    top = slider("L: top tokens kept", 20, 1, MAX_TOP)
    return explorer(view, tokens=tokens, top=top, **toggles)


def _scores_of(run: Run) -> pd.DataFrame:
    if run.hint_scores.empty:
        raise UserError(f"{run.folder} has no hint scores: it was not trained with hints=adakp.")
    return run.hint_scores


def hint_timeline(run: Run, problem: int = 0) -> go.Figure:
    """One problem's hints through the scoring passes. A retired hint has no score."""
    rows = _scores_of(run).query("problem == @problem")
    events = f"{rows['retired'].sum()} retired, {rows['revived'].sum()} revived"
    title = f"Hints in {rows['step'].nunique()} scoring passes: {events}"
    note = _short(" ".join(rows["prompt"].head(1)), 100)
    drawn = figure(title, "scoring pass, by its training step", "hint", note)
    hints = rows.groupby("hint")["smoothed"].first().sort_values().index
    scores = rows.pivot(index="hint", columns="step", values="smoothed").loc[hints]
    drawn.add_heatmap(
        z=scores.to_numpy().tolist(),
        colorscale=["#E5E5E5", COLOURS[5]],
        colorbar={"title": "smoothed score (nats)", "len": 0.6, "y": 0.25},
        xgap=2,
        ygap=2,
        hoverongaps=False,
    )
    symbols = {"selected": "circle-open", "retired": "x", "revived": "triangle-up"}
    for event, symbol in symbols.items():
        marked = rows[rows[event]]
        drawn.add_scatter(
            x=scores.columns.get_indexer(marked["step"]).tolist(),
            y=hints.get_indexer(marked["hint"]).tolist(),
            name=event.replace("selected", "shown"),
            mode="markers",
            marker={"symbol": symbol, "size": 12, "color": "black"},
        )
    bare = {"showgrid": False, "zeroline": False}
    steps = scores.columns.tolist()
    names = [as_text(_short(hint)) for hint in hints]
    drawn.update_xaxes(tickvals=[*range(len(steps))], ticktext=steps, **bare)
    return drawn.update_yaxes(tickvals=[*range(len(names))], ticktext=names, **bare)


def timeline_explorer(run: Run) -> widgets.VBox:
    """`hint_timeline`, with a slider over the first 50 problems."""
    scored = _scores_of(run)["problem"].unique().tolist()
    chosen = widgets.SelectionSlider(
        options=scored[:50], description="problem", continuous_update=False
    )
    return explorer(lambda problem: hint_timeline(run, problem), problem=chosen)
