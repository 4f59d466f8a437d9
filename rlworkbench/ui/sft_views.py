"""Which tokens are taught, what training holds in memory, and whether confidence is earned."""

from collections.abc import Sequence

import ipywidgets as widgets
import plotly.graph_objects as go
from IPython.display import HTML

from rlworkbench.evaluation.confidence import reliability
from rlworkbench.experiments.generalisation import Generalisation
from rlworkbench.policy.memory import SHAPES, memory, size_of, trained_parameters
from rlworkbench.policy.model import Policy
from rlworkbench.records import Rollout
from rlworkbench.ui.explorers import explorer
from rlworkbench.ui.figures import COLOURS, figure
from rlworkbench.ui.markup import panel, tinted


def loss_mask(policy: Policy, rollouts: Sequence[Rollout]) -> HTML:
    """Every token that the model reads. Those in the loss are coloured and bold."""

    def shown(text: str, taught: int) -> str:
        text = text.replace("\n", "↵\n")
        return (
            f"<b>{tinted(text, COLOURS[2], 0.45)}</b>" if taught else tinted(text, "#999999", 0.1)
        )

    panels = []
    for r in rollouts:
        ids, mask = r.prompt_ids + r.response_ids, (0,) * len(r.prompt_ids) + r.action_mask
        body = "".join(shown(policy.chat.decode([i]), m) for i, m in zip(ids, mask, strict=True))
        key = f"{shown('in the loss', 1)} {sum(mask)} tokens · {shown('context only', 0)} "
        panels.append(panel(body, f"{key}{len(ids) - sum(mask)} tokens"))
    return HTML("".join(panels))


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
    drawn = figure(title, "memory (GB)", "method", note)
    for part in rows["PPO, full"]:
        sizes = [round(row[part] / 1e9, 2) for row in rows.values()]
        drawn.add_bar(x=sizes, y=[*rows], name=part, orientation="h", showlegend=any(sizes))
    for name, row in rows.items():
        total = sum(row.values()) / 1e9
        drawn.add_annotation(x=total, y=name, text=f"{total:.3g}", xanchor="left", showarrow=False)
    drawn.update_layout(barmode="stack", legend_traceorder="normal")
    return drawn.update_yaxes(autorange="reversed")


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


def calibration_figure(report: Generalisation, title: str) -> go.Figure:
    note = "On the dotted line, confidence equals accuracy. Larger dots hold more problems."
    drawn = figure(title, "share of samples that agree", "accuracy of their answer", note)
    for name, votes in report.votes.items():
        sure, right, sizes = zip(*reliability(votes), strict=True)
        marker = {"size": [6 + 24 * (size / len(votes)) ** 0.5 for size in sizes]}
        drawn.add_scatter(x=sure, y=right, name=name, mode="lines+markers", marker=marker)
    line = {"dash": "dot", "color": "#999999"}
    return drawn.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=line, showlegend=False)
