"""A proxy beside the truth, the reward designer, and the online loop's rounds."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import copy_context
from functools import cache
from typing import Any

import ipywidgets as widgets
import pandas as pd
import plotly.graph_objects as go

from rlworkbench.core.records import Group
from rlworkbench.experiments.comparison import Comparison
from rlworkbench.experiments.online import Online
from rlworkbench.rlvr.mixes import MIXES, find_mix, part_of
from rlworkbench.ui.explorers import explorer, slider
from rlworkbench.ui.figures import COLOURS, bands, figure
from rlworkbench.ui.text import Table, table

MAX_SHOWN = 20


def proxy_and_truth(comparison: Comparison, arm: str, title: str) -> go.Figure:
    """What training was paid, and what the independent evaluator saw, on one plot."""
    rows = comparison.only(arm).curves
    names = {"evaluator (left)": "validation_accuracy", "reward (right)": "reward"}
    both = pd.concat(rows.assign(arm=name, value=rows[column]) for name, column in names.items())
    note = f"Mean and range over seeds. {comparison.recorded}"
    drawn = figure(title, "training step", "validation accuracy", note)
    bands(drawn, both, names, "step", "value", smooth=1)
    drawn.update_traces(yaxis="y2", line_dash="dash", selector={"legendgroup": "reward (right)"})
    before = comparison.values(arm, "heldout_before").mean()
    drawn.add_hline(before, line={"dash": "dot", "color": COLOURS[0]}, annotation_text="untrained")
    right = {"overlaying": "y", "side": "right", "showgrid": False, "zeroline": False}
    return drawn.update_layout(
        yaxis_range=[0, 1.03],
        yaxis2=right | {"title": "mean reward", "automargin": True, "tickmode": "auto"},
        legend_x=1.08,
    )


class _Samples:
    """Distinct stored rollouts. Each part is measured once, since a judge may be slow."""

    def __init__(self, groups: Sequence[Group], judges: Mapping[str, Callable[..., Any]]) -> None:
        distinct = {
            (g.problem.prompt, r.text, r.response_ids): (g.problem, r)
            for g in groups
            for r in g.rollouts
        }
        self.pairs, self.judges = [*distinct.values()], judges
        context = copy_context()  # so that a slider is part of any `own_code` block around this
        self.part = cache(lambda name: context.run(self._measure, name))

    def _measure(self, name: str) -> list[float | None]:
        return [
            part_of(name, self.judges, r.text, problem, r.verdict, r.reward.components)
            for problem, r in self.pairs
        ]

    def ranked(self, weights: Mapping[str, float]) -> Table:
        parts = pd.DataFrame({name: self.part(name) for name in weights}, dtype=float)
        reward = parts.mul(pd.Series(weights)).sum(axis=1)
        unjudged = {name: f"{name} (no judge)" for name in parts if parts[name].isna().all()}
        rows = parts.round(2).rename(columns=unjudged)
        rows.insert(0, "response", [r.text[:400] for _, r in self.pairs])
        rows.insert(0, "reward", reward)
        return table(rows.sort_values("reward", ascending=False, kind="stable").head(MAX_SHOWN))


def reranked(
    groups: Sequence[Group], mix: str | Mapping[str, float], **judges: Callable[..., Any]
) -> Table:
    """The best of some stored rollouts under a mix. A part with no judge adds nothing."""
    return _Samples(groups, judges).ranked(find_mix(mix))


def reward_designer(
    groups: Sequence[Group], mix: str = "debugging", **judges: Callable[..., Any]
) -> widgets.VBox:
    """Choose a mix, and move its weights."""
    samples, box = _Samples(groups, judges), widgets.VBox()
    find_mix(mix)
    preset = widgets.Dropdown(options=[*MIXES], value=mix.lower(), description="mix")

    def choose(_: Any = None) -> None:
        sliders = {name: slider(name, w, 0, 1, 0.05) for name, w in MIXES[preset.value].items()}
        box.children = (preset, explorer(lambda **weights: samples.ranked(weights), **sliders))

    preset.observe(choose, "value")
    choose()
    return box


def online_figure(arms: Mapping[str, Sequence[Online]], title: str) -> go.Figure:
    """The live model in each round. Crosses are the candidates that were refused."""
    rows = pd.concat(
        found.rounds.assign(arm=arm, seed=seed)
        for arm, runs in arms.items()
        for seed, found in enumerate(runs)
    )
    note = "Live model on held-out problems: mean and range over seeds."
    drawn = bands(figure(title, "round", "accuracy", note), rows, arms, "round", "held-out", 1)
    refused = rows[rows["decision"].str.startswith("refused")]
    points = {"x": refused["round"].tolist(), "y": refused["candidate"].tolist()}
    marker = {"symbol": "x", "color": COLOURS[-1], "size": 8}
    return drawn.add_scatter(**points, name="refused candidates", mode="markers", marker=marker)
