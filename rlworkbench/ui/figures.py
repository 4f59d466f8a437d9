"""Plotly figures. Each takes a title that states the finding, and labels both axes."""

import json
import os
import re
import time
from collections.abc import Collection, Iterable, Mapping
from html import escape
from itertools import cycle
from typing import Any

import pandas as pd
import plotly.graph_objects as go
from IPython.display import display
from plotly.colors import hex_to_rgb

from rlworkbench.core.stats import Interval, mean_interval
from rlworkbench.experiments.comparison import Comparison

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444"]
# Other arms take the colours that are left. Where two would share one, the later is dashed.
_METHODS = [
    ("grpo", "after grpo", "no hints", "threetraj"),
    ("sdpo", "self-distillation", "r2po"),
    ("adakp", "rloo", "props"),
    ("ppo", "random"),
    ("sft", "rejection"),
    ("dapo", "dr. grpo", "adakp + withdrawal", "adakp, live + withdrawal"),
]
METHOD_COLOURS = {name: place for place, names in enumerate(_METHODS) for name in names}
_CONTROL = re.compile("control|coin|rate 0$|untrained|(wrong|no) feedback|all hints|random-search")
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


def figure(title: str, x: str, y: str, note: str = "") -> go.Figure:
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
    """Each arm's colour and dash. A method's name decides its colour, and controls are grey."""
    places: dict[str, int | None] = {}
    for arm in arms:
        name = str(arm).lower()
        method = name if name in METHOD_COLOURS else re.split(r",|-| \+| at | with ", name)[0]
        places[arm] = -1 if _CONTROL.search(name) else METHOD_COLOURS.get(method)
    spare = cycle([n for n in range(len(COLOURS) - 1) if n not in places.values()] or [-1])
    dashes = [cycle(["solid", "dash", "dot", "dashdot"]) for _ in COLOURS]
    chosen = {arm: next(spare) if place is None else place for arm, place in places.items()}
    return {arm: (COLOURS[place], next(dashes[place])) for arm, place in chosen.items()}


def bundle(drawn: go.Figure) -> dict[str, Any]:
    """A figure as notebook output data. Only Colab needs more than the figure's own JSON."""
    if "COLAB_RELEASE_TAG" in os.environ:
        # Inside a widget, Colab runs a figure's script before Plotly has loaded. A frame waits.
        page = escape(drawn.to_html(include_plotlyjs="cdn"))
        style = f"width:100%;height:{(drawn.layout.height or 450) + 30}px;border:0"
        return {"text/html": f'<iframe srcdoc="{page}" style="{style}"></iframe>'}
    return {"application/vnd.plotly.v1+json": json.loads(drawn.to_json())}


def as_text(label: object) -> str:
    """Plotly reads tags in labels."""
    return escape(str(label), quote=False)


def lines(
    series: Mapping[str, Mapping[float, float]], title: str, x: str, y: str, log_x: bool = False
) -> go.Figure:
    """One line for each name, through its {x: y} points."""
    drawn = figure(title, x, y)
    for name, (colour, dash) in styles(series).items():
        xs, ys = zip(*series[name].items(), strict=True)
        mode, line = "lines+markers" if len(xs) < 20 else "lines", {"color": colour, "dash": dash}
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
        drawn.add_scatter(
            x=xs, y=ys, text=[*map(as_text, labels)], name=as_text(name), marker=marker
        )
    return drawn.update_traces(mode="markers")


def bars(heights: Mapping[str, float], title: str, x: str, y: str) -> go.Figure:
    names, values = list(map(as_text, heights)), list(heights.values())
    colours = [COLOURS[1] if value < 0 else COLOURS[0] for value in values]
    drawn = figure(title, x, y).update_xaxes(type="category")
    return drawn.add_bar(x=names, y=values, marker_color=colours, texttemplate="%{y:.2f}")


def curves(comparison: Comparison, metric: str, title: str, smooth: int = 5) -> go.Figure:
    """A step metric for each arm: the mean over seeds, in a band from lowest to highest."""
    smoothing = f", smoothed over {smooth} steps" if smooth > 1 else ""
    note = f"Mean and range over seeds{smoothing}. {comparison.recorded}"
    drawn = figure(title, "training step", LABELS.get(metric, metric), note)
    return bands(drawn, comparison.curves, comparison.arms, "step", metric, smooth)


def bands(
    drawn: go.Figure, rows: pd.DataFrame, arms: Iterable[str], x: str, y: str, smooth: int
) -> go.Figure:
    for arm, (colour, dash) in styles(arms).items():
        by_seed = rows[rows["arm"] == arm].pivot(index=x, columns="seed", values=y).dropna()
        if by_seed.empty:  # this arm's method has no such metric
            continue
        by_seed = by_seed.rolling(smooth, min_periods=1).mean()
        edge = pd.concat([by_seed.max(axis=1), by_seed.min(axis=1)[::-1]])
        drawn.add_scatter(
            **_points(edge),
            fill="toself",
            fillcolor="rgba({}, {}, {}, 0.18)".format(*hex_to_rgb(colour)),
            mode="none",
            hoverinfo="skip",
            showlegend=False,
            legendgroup=arm,
        )
        middle = _points(by_seed.mean(axis=1))
        drawn.add_scatter(
            **middle,
            name=as_text(arm),
            line={"color": colour, "dash": dash},
            mode="lines",
            legendgroup=arm,
        )
    return drawn.update_layout(showlegend=True)


def _points(series: "pd.Series[float]") -> dict[str, Iterable[float]]:
    return {"x": series.index.tolist(), "y": series.round(4).tolist()}


def outcomes(comparison: Comparison, title: str) -> go.Figure:
    """Each arm's held-out accuracy: every seed, and the mean with its interval."""
    note = f"Dots are seeds; bars are 95% intervals of the mean. {comparison.recorded}"
    drawn = figure(title, "held-out accuracy after training", "arm", note)
    for arm, (colour, _) in styles(comparison.arms).items():
        values = comparison.values(arm).tolist()
        found, row = mean_interval(values), [as_text(arm)]
        drawn.add_scatter(
            x=values, y=row * len(values), marker={"color": colour, "opacity": 0.45, "size": 9}
        )
        drawn.add_scatter(
            x=[found.mean],
            y=row,
            error_x={"array": [found.high - found.mean], "color": colour},
            marker={"color": colour, "symbol": "diamond", "size": 12},
        )
    drawn.add_vline(
        comparison.results["heldout_before"].mean(), line_dash="dot", annotation_text="untrained"
    )
    drawn.update_traces(mode="markers", showlegend=False).update_xaxes(range=[-0.02, 1.03])
    drawn.update_layout(height=max(380, 170 + 30 * len(comparison.arms)))
    return drawn.update_yaxes(range=[len(comparison.arms) - 0.5, -0.7])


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
    for name, found in intervals.items():
        colour = COLOURS[-1] if name in grey else COLOURS[0]
        ends = {"array": [found.high - found.mean], "arrayminus": [found.mean - found.low]}
        marker = {
            "color": colour,
            "size": 10,
            "symbol": "circle-open" if name in grey else "circle",
        }
        drawn.add_scatter(
            x=[found.mean], y=[as_text(name)], error_x=ends | {"color": colour}, marker=marker
        )
    drawn.update_traces(mode="markers", showlegend=False)
    return drawn.update_yaxes(autorange="reversed").update_layout(height=170 + 26 * len(intervals))


class LivePlot:
    """Pass it in `callbacks`. It updates an ordinary output, so a saved notebook keeps it."""

    def __init__(self, title: str = "Reward while training", every: float = 1.0) -> None:
        self.title, self.every = title, every
        self.rewards: dict[float, float] = {}
        self.losses: dict[float, float] = {}
        self._handle: Any = None
        self._drawn = 0.0

    def __enter__(self) -> "LivePlot":
        return self

    def __exit__(self, *_: object) -> None:
        """Leaving the `with` block draws the last steps."""
        self._draw()

    def __call__(self, metrics: dict[str, Any]) -> None:
        if metrics["reward"] is None:  # as in SFT, which samples nothing
            self.losses[metrics["step"]] = metrics["loss"]
        else:
            self.rewards[metrics["step"]] = metrics["reward"]
        if time.monotonic() - self._drawn >= self.every:
            self._draw()

    def figure(self) -> go.Figure:
        if self.losses and not self.rewards:
            return lines({"loss": self.losses}, "Loss while training", "training step", "loss")
        return lines({"reward": self.rewards}, self.title, "training step", LABELS["reward"])

    def _draw(self) -> None:
        if not self.rewards and not self.losses:
            return
        data = bundle(self.figure())
        if self._handle is None:
            self._handle = display(data, raw=True, display_id=True)
        else:
            self._handle.update(data, raw=True)
        self._drawn = time.monotonic()
