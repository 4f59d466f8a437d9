"""Calculated memory: by training method, and by size of card."""

from collections.abc import Mapping
from typing import Any

import ipywidgets as widgets
import plotly.graph_objects as go

from rlworkbench.policy.memory import SHAPES, memory, size_of, trained_parameters
from rlworkbench.training.memory_planner import PRESETS, estimate_memory
from rlworkbench.training.recipe_files import RecipeLike
from rlworkbench.ui.explorers import explorer
from rlworkbench.ui.figures import figure


def _stacked(drawn: go.Figure, rows: Mapping[str, Mapping[str, float]]) -> go.Figure:
    for part in dict.fromkeys(part for row in rows.values() for part in row):
        sizes = [round(row.get(part, 0), 2) for row in rows.values()]
        drawn.add_bar(x=sizes, y=[*rows], name=part, orientation="h", showlegend=any(sizes))
    for name, row in rows.items():
        total = sum(row.values())
        drawn.add_annotation(x=total, y=name, text=f"{total:.3g}", xanchor="left", showarrow=False)
    drawn.update_layout(barmode="stack", legend_traceorder="normal")
    return drawn.update_yaxes(autorange="reversed")


def memory_figure(
    model: str = "Qwen2.5-1.5B", lora_rank: int = 8, kl: bool = True, reward_model: bool = False
) -> go.Figure:
    size = size_of(model)
    rows = {
        f"{method.upper()}, {'LoRA' if rank else 'full'}": memory(
            size, method, rank, kl, reward_model
        )
        for rank in (0, lora_rank)
        for method in ("ppo", "grpo", "sft")
    }
    trained = trained_parameters(size, lora_rank)
    title = f"Rank {lora_rank} trains {trained:,} of {size.parameters:,} parameters"
    note = f"{model}. Calculated: weights, gradients and Adam's moments. Activations come on top."
    sizes = {name: {part: size / 1e9 for part, size in row.items()} for name, row in rows.items()}
    return _stacked(figure(title, "memory (GB)", "method", note), sizes)


def memory_explorer(*models: str) -> widgets.VBox:
    """`models` are more hub ids or folders to offer."""
    return explorer(
        memory_figure,
        model=widgets.Dropdown(options=[*models, *reversed(SHAPES)], description="model"),
        lora_rank=widgets.SelectionSlider(
            options=[2**power for power in range(9)], value=8, description="LoRA rank"
        ),
        kl=widgets.Checkbox(True, description="KL to a reference", indent=False),
        reward_model=widgets.Checkbox(False, description="a reward model", indent=False),
    )


def preset_figure(recipe: RecipeLike = "grpo-gsm8k", **overrides: Any) -> go.Figure:
    found = {name: estimate_memory(recipe, preset=name, **overrides) for name in PRESETS}
    fitting = ", ".join(name for name, estimate in found.items() if estimate.fits)
    title = f"It should fit: {fitting}" if fitting else "It fits none of these cards"
    note = "Calculated, not measured. Each mark is what that card has."
    drawn = _stacked(
        figure(title, "memory (GiB)", "preset", note), {n: e.parts for n, e in found.items()}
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
