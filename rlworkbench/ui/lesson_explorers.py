"""Ready-made forms of explorers that the lessons write out. Only the browser tests use them."""

from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go
import torch

from rlworkbench.core.records import Rollout, Status
from rlworkbench.core.stats import mixed_chance
from rlworkbench.grpo.advantages import group_centred
from rlworkbench.grpo.losses import clipped_loss
from rlworkbench.rlvr.mapping import RewardMapping
from rlworkbench.training.memory_planner import PRESETS, estimate_memory
from rlworkbench.training.recipe_files import RecipeLike
from rlworkbench.training.run import Run
from rlworkbench.ui.explorers import explorer, slider
from rlworkbench.ui.figures import bars, lines, stacked_bars
from rlworkbench.ui.rollouts import group_at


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


def preset_figure(recipe: RecipeLike = "grpo-gsm8k", **overrides: Any) -> go.Figure:
    found = {name: estimate_memory(recipe, preset=name, **overrides) for name in PRESETS}
    fitting = ", ".join(name for name, estimate in found.items() if estimate.fits)
    title = f"It should fit: {fitting}" if fitting else "It fits none of these cards"
    note = "Calculated, not measured. Each mark is what that card has."
    drawn = stacked_bars(
        {n: e.parts for n, e in found.items()}, title, "memory (GiB)", "preset", note
    )
    marker = {"symbol": "line-ns-open", "size": 60, "color": "black"}
    room = [estimate.available for estimate in found.values()]
    return drawn.add_scatter(x=room, y=[*found], mode="markers", marker=marker, showlegend=False)


def preset_explorer() -> widgets.VBox:
    return explorer(
        preset_figure,
        recipe=widgets.Dropdown(
            options=["grpo-gsm8k", "sdpo-code", "adakp-gsm8k"], description="recipe"
        ),
        lora_rank=widgets.SelectionSlider(
            options=[0, 8, 16, 64], value=16, description="LoRA rank"
        ),
        sampler=widgets.Dropdown(options=["vllm", "builtin"], description="sampler"),
    )
