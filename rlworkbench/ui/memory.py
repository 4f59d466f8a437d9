"""The calculated memory of each training method."""

import ipywidgets as widgets
import plotly.graph_objects as go

from rlworkbench.policy.memory import SHAPES, memory, size_of, trained_parameters
from rlworkbench.ui.explorers import explorer
from rlworkbench.ui.figures import stacked_bars


def memory_figure(
    model: str = "Qwen2.5-1.5B", lora_rank: int = 8, kl: bool = True, reward_model: bool = False
) -> go.Figure:
    """What PPO, GRPO and SFT need, in full and with LoRA. No weights are read."""
    size, gigabytes = size_of(model), {}
    for rank in (0, lora_rank):
        for method in ("ppo", "grpo", "sft"):
            needs = memory(size, method, rank, kl, reward_model)
            name = f"{method.upper()}, {'LoRA' if rank else 'full'}"
            gigabytes[name] = {use: count / 1e9 for use, count in needs.items()}
    trained = trained_parameters(size, lora_rank)
    title = f"Rank {lora_rank} trains {trained:,} of {size.parameters:,} parameters"
    note = f"{model}. Calculated: weights, gradients and Adam's moments. Activations come on top."
    return stacked_bars(gigabytes, title, "memory (GB)", "method", note)


def memory_explorer(*models: str) -> widgets.VBox:
    """`memory_figure`, with controls. `models` are more hub ids or folders to offer."""
    ranks = [2**power for power in range(9)]
    return explorer(
        memory_figure,
        model=widgets.Dropdown(options=[*models, *reversed(SHAPES)], description="model"),
        lora_rank=widgets.SelectionSlider(options=ranks, value=8, description="LoRA rank"),
        kl=widgets.Checkbox(True, description="KL to a reference", indent=False),
        reward_model=widgets.Checkbox(False, description="a reward model", indent=False),
    )
