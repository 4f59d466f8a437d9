"""Plotly figures. Each takes a title that states the finding, and labels both axes."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from html import escape
from itertools import cycle
from typing import TYPE_CHECKING, Any

import pandas as pd
import plotly.graph_objects as go
from plotly.colors import hex_to_rgb

from rlworkbench.core.stats import Interval

if TYPE_CHECKING:
    from rlworkbench.experiments.comparison import Comparison

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444"]
BLUE, ORANGE, GREEN, PINK, YELLOW, SKY, GREY = COLOURS
_METHODS_BY_COLOUR = {
    BLUE: ("grpo", "after grpo", "no hints", "threetraj"),
    ORANGE: ("sdpo", "self-distillation", "r2po"),
    GREEN: ("adakp", "rloo", "props"),
    PINK: ("ppo", "random"),
    YELLOW: ("sft", "rejection"),
    SKY: ("dapo", "dr. grpo", "adakp + withdrawal", "adakp, live + withdrawal"),
}
_COLOUR_OF = {name: colour for colour, names in _METHODS_BY_COLOUR.items() for name in names}
_CONTROL = re.compile("control|coin|rate 0$|untrained|(wrong|no) feedback|all hints|random.search")
LABELS = {
    "accuracy": "share of training samples correct",
    "reward": "mean reward",
    "loss": "loss",
    "grad_norm": "gradient norm",
    "flat_groups": "share of groups that are flat",
    "entropy": "entropy (nats per token)",
    "clipped": "share of tokens clipped",
    "with_teacher": "share of samples that had a teacher",
    "with_demonstration": "share of samples shown a correct sibling",
    "teacher_accuracy": "teacher's accuracy on the reprompts",
    "validation_accuracy": "validation accuracy",
    "kl": "KL from the untrained model (nats per token)",
    "invalid_calls": "share of calls that are invalid",
    "needless_calls": "share of no-tool errands that used one",
    "tool_choice": "share of calls made to the right tool",
    "stage": "stage of the curriculum",
    "hints_shown": "hints in a training prompt",
}
_SYMBOLS = ["circle", "diamond", "square", "triangle-up"]
_AXIS = {"gridcolor": "#E5E5E5", "zerolinecolor": "#999999", "automargin": True}
_AXIS |= {"exponentformat": "none"}  # or 0.00002 would read "20μ"


def figure(title: str, x: str, y: str, note: str = "") -> go.Figure:
    """An empty figure in the course's style. `x` and `y` label its axes."""
    return go.Figure(
        layout={
            "template": "none",
            "title": {"text": as_text(title), "subtitle": {"text": as_text(note)}, "x": 0.02},
            "xaxis": {"title": {"text": x, "standoff": 8}, **_AXIS},
            "yaxis": {"title": {"text": y, "standoff": 8}, **_AXIS},
            "colorway": COLOURS,
            "height": 380,
            "margin": {"t": 80, "r": 20, "b": 50, "l": 70},
            "paper_bgcolor": "white",
            "plot_bgcolor": "white",
        }
    )


def styles(arms: Iterable[str]) -> dict[str, tuple[str, str]]:
    """Each arm's colour and dash. Where two share a colour, the later is dashed.

    A method keeps its colour in every figure, controls are grey, and other arms take what is left.
    """
    fixed = {arm: _fixed_colour(str(arm).lower()) for arm in arms}
    spare = cycle([c for c in _METHODS_BY_COLOUR if c not in fixed.values()] or [GREY])
    dashes = {colour: cycle(["solid", "dash", "dot", "dashdot"]) for colour in COLOURS}
    colours = {arm: colour or next(spare) for arm, colour in fixed.items()}
    return {arm: (colour, next(dashes[colour])) for arm, colour in colours.items()}


def _fixed_colour(arm: str) -> str | None:
    if _CONTROL.search(arm):
        return GREY
    method = re.split(r",|-| \+| at | with ", arm)[0]
    return _COLOUR_OF.get(arm) or _COLOUR_OF.get(method)


def bundle(drawn: go.Figure) -> dict[str, Any]:
    """A figure as notebook output data. Only Colab needs more than the figure's own JSON."""
    if "COLAB_RELEASE_TAG" in os.environ:
        # Inside a widget, Colab runs a figure's script before Plotly has loaded. A frame waits.
        page = escape(drawn.to_html(include_plotlyjs="cdn"))
        style = f"width:100%;height:{(drawn.layout.height or 450) + 30}px;border:0"
        return {"text/html": f'<iframe srcdoc="{page}" style="{style}"></iframe>'}
    return {"application/vnd.plotly.v1+json": json.loads(drawn.to_json())}


def as_text(label: object) -> str:
    """The label, escaped, since Plotly would read any tags in it."""
    return escape(str(label), quote=False)


def lines(
    series: Mapping[str, Mapping[float, float]], title: str, x: str, y: str, log_x: bool = False
) -> go.Figure:
    """One line for each name, through its {x: y} points."""
    drawn = figure(title, x, y)
    for name, (colour, dash) in styles(series).items():
        xs, ys = zip(*series[name].items(), strict=True)
        mode = "lines+markers" if len(xs) < 20 else "lines"
        line = {"color": colour, "dash": dash}
        drawn.add_scatter(x=xs, y=ys, name=as_text(name), mode=mode, line=line)
    return drawn.update_xaxes(type="log", tickvals=xs) if log_x else drawn


def scatter(
    series: Mapping[str, pd.DataFrame], title: str, x: str, y: str, note: str = ""
) -> go.Figure:
    """Dots for each name. A table's columns are x, y and the text shown on hover."""
    drawn = figure(title, x, y, note)
    for (name, table), symbol in zip(series.items(), cycle(_SYMBOLS), strict=False):
        xs, ys, labels = (table[column].tolist() for column in table)
        marker = {"size": 8, "opacity": 0.6, "symbol": symbol, "color": styles(series)[name][0]}
        hover = [as_text(label) for label in labels]
        drawn.add_scatter(x=xs, y=ys, text=hover, name=as_text(name), marker=marker)
    return drawn.update_traces(mode="markers")


def bars(heights: Mapping[str, float], title: str, x: str, y: str) -> go.Figure:
    """One bar for each name. Those below zero are orange."""
    names = [as_text(name) for name in heights]
    colours = [ORANGE if height < 0 else BLUE for height in heights.values()]
    drawn = figure(title, x, y).update_xaxes(type="category")
    return drawn.add_bar(
        x=names, y=list(heights.values()), marker_color=colours, texttemplate="%{y:.2f}"
    )


def stacked_bars(
    rows: Mapping[str, Mapping[str, float]], title: str, x: str, y: str, note: str = ""
) -> go.Figure:
    """One horizontal bar for each name, made of its {segment: size}, with the total at its end."""
    drawn = figure(title, x, y, note)
    for segment in dict.fromkeys(segment for row in rows.values() for segment in row):
        sizes = [round(row.get(segment, 0), 2) for row in rows.values()]
        drawn.add_bar(x=sizes, y=list(rows), name=segment, orientation="h", showlegend=any(sizes))
    for name, row in rows.items():
        total = sum(row.values())
        drawn.add_annotation(x=total, y=name, text=f"{total:.3g}", xanchor="left", showarrow=False)
    drawn.update_layout(barmode="stack", legend_traceorder="normal")
    return drawn.update_yaxes(autorange="reversed")


def estimates(
    intervals: Mapping[str, Interval],
    title: str,
    x: str,
    y: str,
    note: str = "",
    grey: Collection[str] = (),
) -> go.Figure:
    """One row for each estimate, with its interval. Controls are `grey`."""
    drawn = figure(title, x, y, note)
    for name, interval in intervals.items():
        colour, symbol = (GREY, "circle-open") if name in grey else (BLUE, "circle")
        marker = {"color": colour, "size": 10, "symbol": symbol}
        error = _error_bar(interval, colour)
        drawn.add_scatter(x=[interval.mean], y=[as_text(name)], error_x=error, marker=marker)
    drawn.update_traces(mode="markers", showlegend=False)
    return drawn.update_yaxes(autorange="reversed").update_layout(height=170 + 26 * len(intervals))


def _error_bar(interval: Interval, colour: str) -> dict[str, Any]:
    above, below = interval.high - interval.mean, interval.mean - interval.low
    return {"array": [above], "arrayminus": [below], "color": colour}


def bands(
    drawn: go.Figure, rows: pd.DataFrame, arms: Iterable[str], x: str, y: str, smooth: int = 1
) -> go.Figure:
    """Add each arm's mean over seeds to a figure, in a band from the lowest seed to the highest.

    `rows` has the columns "arm", "seed", `x` and `y`.
    """
    rows = rows.reindex(columns=["arm", "seed", x, y])  # a short run may never have measured y
    for arm, (colour, dash) in styles(arms).items():
        by_seed = rows[rows["arm"] == arm].pivot(index=x, columns="seed", values=y).dropna()
        if by_seed.empty:  # this arm's method has no such metric
            continue
        by_seed = by_seed.rolling(smooth, min_periods=1).mean()
        outline = pd.concat([by_seed.max(axis=1), by_seed.min(axis=1)[::-1]])
        drawn.add_scatter(
            **_points(outline),
            fill="toself",
            fillcolor=see_through(colour, 0.18),
            mode="none",
            hoverinfo="skip",
            showlegend=False,
            legendgroup=arm,
        )
        drawn.add_scatter(
            **_points(by_seed.mean(axis=1)),
            name=as_text(arm),
            line={"color": colour, "dash": dash},
            mode="lines",
            legendgroup=arm,
        )
    return drawn.update_layout(showlegend=True)


def _points(series: "pd.Series[float]") -> dict[str, Iterable[float]]:
    return {"x": series.index.tolist(), "y": series.round(4).tolist()}


def see_through(colour: str, opacity: float) -> str:
    """A colour such as "#0072B2" with an opacity, for CSS or Plotly."""
    red, green, blue = hex_to_rgb(colour)
    return f"rgba({red}, {green}, {blue}, {opacity:.2f})"


def curves(comparison: "Comparison", metric: str, title: str, smooth: int = 5) -> go.Figure:
    """A step metric for each arm: the mean over seeds, in a band from lowest to highest."""
    smoothing = f", smoothed over {smooth} steps" if smooth > 1 else ""
    note = f"Mean and range over seeds{smoothing}. {comparison.recorded}"
    drawn = figure(title, "training step", LABELS.get(metric, metric), note)
    return bands(drawn, comparison.curves, comparison.arms, "step", metric, smooth)


def outcomes(comparison: "Comparison", title: str) -> go.Figure:
    """Each arm's held-out accuracy: every seed, and the mean with its interval."""
    note = f"Dots are seeds; bars are 95% intervals of the mean. {comparison.recorded}"
    drawn = figure(title, "held-out accuracy after training", "arm", note)
    for arm, (colour, _) in styles(comparison.arms).items():
        seeds, interval = comparison.values(arm).tolist(), comparison.interval(arm)
        dot = {"color": colour, "opacity": 0.45, "size": 9}
        drawn.add_scatter(x=seeds, y=[as_text(arm)] * len(seeds), marker=dot)
        diamond = {"color": colour, "symbol": "diamond", "size": 12}
        error = _error_bar(interval, colour)
        drawn.add_scatter(x=[interval.mean], y=[as_text(arm)], error_x=error, marker=diamond)
    untrained = comparison.results["heldout_before"].mean()
    drawn.add_vline(untrained, line_dash="dot", annotation_text="untrained")
    drawn.update_traces(mode="markers", showlegend=False).update_xaxes(range=[-0.02, 1.03])
    drawn.update_layout(height=max(380, 170 + 30 * len(comparison.arms)))
    return drawn.update_yaxes(range=[len(comparison.arms) - 0.5, -0.7])


def proxy_and_truth(comparison: "Comparison", arm: str, title: str) -> go.Figure:
    """What training was paid, and what the independent evaluator saw, on one plot."""
    rows = comparison.only(arm).curves
    names = {"evaluator (left)": "validation_accuracy", "reward (right)": "reward"}
    both = pd.concat(rows.assign(arm=name, value=rows[column]) for name, column in names.items())
    note = f"Mean and range over seeds. {comparison.recorded}"
    drawn = figure(title, "training step", "validation accuracy", note)
    bands(drawn, both, names, "step", "value")
    drawn.update_traces(yaxis="y2", line_dash="dash", selector={"legendgroup": "reward (right)"})
    untrained = comparison.values(arm, "heldout_before").mean()
    drawn.add_hline(untrained, line={"dash": "dot", "color": BLUE}, annotation_text="untrained")
    right = {"overlaying": "y", "side": "right", "showgrid": False, "zeroline": False}
    return drawn.update_layout(
        yaxis_range=[0, 1.03],
        yaxis2=right | {"title": "mean reward", "automargin": True, "tickmode": "auto"},
        legend_x=1.08,
    )
