"""Explorers: a plain function that draws one answer, and controls that call it again."""

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go
import torch

from rlworkbench.core.records import Rollout, Status
from rlworkbench.core.stats import mixed_chance
from rlworkbench.experiments.comparison import Comparison
from rlworkbench.grpo.advantages import group_centred
from rlworkbench.grpo.losses import clipped_loss
from rlworkbench.rlvr.mapping import RewardMapping
from rlworkbench.training.run import Run
from rlworkbench.ui.figures import LABELS, bars, bundle, curves, lines
from rlworkbench.ui.text import Table, table


def explorer(view: Callable[..., Any], **controls: widgets.Widget) -> widgets.VBox:
    """The output is replaced directly: inside `with output:`, an exception would be swallowed."""
    output = widgets.Output(layout={"min_height": "390px"})

    def draw(_: Any = None) -> None:
        shown = view(**{name: control.value for name, control in controls.items()})
        data = bundle(shown) if isinstance(shown, go.Figure) else {"text/html": shown._repr_html_()}
        output.outputs = ({"output_type": "display_data", "data": data, "metadata": {}},)

    for control in controls.values():
        control.style.description_width = "150px"
        control.layout.width = control.layout.width or "400px"
        control.observe(draw, "value")
    draw()
    return widgets.VBox(
        [widgets.Box(list(controls.values()), layout={"flex_flow": "row wrap"}), output]
    )


def slider(label: str, value: float, low: float, high: float, step: float = 1) -> widgets.Widget:
    kind = widgets.IntSlider if step == 1 else widgets.FloatSlider
    return kind(value, min=low, max=high, step=step, description=label, continuous_update=False)


def group_at(run: Run, step: int, group: int = 0) -> Table:
    """What the model wrote for one problem at one step, and what each sample earned."""
    rows = run.rollouts.query("step == @step and group == @group")
    return table(rows.filter(["prompt", "hints", "response", "status", "reward", "advantage"]))


def training_explorer(run: Run) -> widgets.VBox:
    return explorer(
        lambda step, group: group_at(run, step, group),
        step=slider("step", 1, 1, run.steps),
        group=slider("problem", 0, 0, run.recipe["prompts_per_step"] - 1),
    )


def preferences(samples: Mapping[str, Rollout], mapping: RewardMapping) -> go.Figure:
    """Which of some graded samples a mapping pushes towards, and which away from."""
    paid = {
        name: mapping(r.verdict.status, r.reward.components).value for name, r in samples.items()
    }
    kept = {name: value for name, value in paid.items() if value is not None}
    pushes = dict(zip(kept, group_centred(torch.tensor([*kept.values()])).tolist(), strict=True))
    liked = [name for name, push in pushes.items() if push > 1e-6]
    title = f"Pushed towards: {', '.join(liked)}" if liked else "Equal rewards teach nothing"
    heights = {n if n in kept else f"{n} (left out)": pushes.get(n, 0.0) for n in samples}
    return bars(heights, title, "sample", "reward minus the group's mean")


def mapping_explorer(samples: Mapping[str, Rollout]) -> widgets.VBox:
    def view(correct: float, invalid: float, zero: bool, **weights: float) -> go.Figure:
        status = {
            Status.correct: correct,
            Status.invalid: invalid,
            Status.infra_error: 0.0 if zero else None,
        }
        return preferences(samples, RewardMapping(name="explored", status=status, weights=weights))

    return explorer(
        view,
        correct=slider("correct pays", 1, 0, 1, 0.05),
        invalid=slider("invalid pays", 0, -1, 1, 0.05),
        partial=slider("weight of partial", 0, 0, 1, 0.05),
        format=slider("weight of format", 0, 0, 1, 0.05),
        tokens=slider("weight of each token", 0, -0.2, 0.2, 0.01),
        zero=widgets.Checkbox(False, description="infra_error pays 0", indent=False),
    )


def clipping(advantage: float = 1.0, epsilon: float = 0.2, epsilon_high: float = 0.2) -> go.Figure:
    """One token's loss as its probability moves away from the one that sampled it."""
    ratio = torch.arange(40, 181, dtype=torch.float64)[None] / 100
    loss = clipped_loss(ratio.log(), ratio * 0, ratio * 0 + advantage, epsilon, epsilon_high)
    series = {"without clipping": -ratio * advantage, "clipped": loss}
    title = "With no advantage there is no gradient"
    if advantage > 0:
        title = f"A good token stops being pushed up at ratio {1 + epsilon_high:.2f}"
    elif advantage < 0:
        title = f"A bad token stops being pushed down at ratio {1 - epsilon:.2f}"
    points = {
        k: dict(zip(ratio[0].tolist(), v[0].tolist(), strict=True)) for k, v in series.items()
    }
    drawn = lines(points, title, "ratio: probability now / probability when sampled", "token loss")
    return drawn.update_traces(line_dash="dot", selector=0)


def clipping_explorer() -> widgets.VBox:
    return explorer(
        clipping,
        advantage=slider("advantage", -1, -2, 2, 0.25),
        epsilon=slider("lower ε", 0.2, 0, 0.5, 0.02),
        epsilon_high=slider("upper ε", 0.2, 0, 0.7, 0.02),
    )


def mixed_groups(pass_rate: float = 0.05, group_size: int = 8) -> go.Figure:
    """The chance that a group teaches anything, by how often the model passes."""
    rates = [step / 200 for step in range(201)]
    series = {
        f"groups of {k}": {p: mixed_chance(p, k) for p in rates} for k in sorted({2, group_size})
    }
    chance = mixed_chance(pass_rate, group_size)
    title = f"At pass rate {pass_rate:.2f}, {chance:.0%} of groups of {group_size} are mixed"
    drawn = lines(series, title, "pass rate", "chance that a group is mixed")
    marker = {"size": 12, "color": "black"}
    return drawn.add_scatter(x=[pass_rate], y=[chance], marker=marker, showlegend=False)


def mixed_groups_explorer() -> widgets.VBox:
    return explorer(
        mixed_groups,
        pass_rate=slider("pass rate", 0.01, 0, 1, 0.01),
        group_size=slider("group size", 16, 2, 128),
    )


def curve_explorer(comparison: Comparison) -> widgets.VBox:
    def view(metric: str) -> go.Figure:
        measured = comparison.curves.dropna(subset=metric)
        last = measured.groupby(["arm", "seed"]).tail(5).groupby("arm")[metric].mean()
        return curves(
            comparison, metric, f"'{last.idxmax()}' ends highest, '{last.idxmin()}' lowest"
        )

    known = comparison.curves.dropna(axis="columns", how="all")
    options = [(label, name) for name, label in LABELS.items() if name in known]
    return explorer(view, metric=widgets.Dropdown(options=options, description="show"))
