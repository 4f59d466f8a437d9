"""Which tokens are taught, and whether confidence is earned."""

from collections.abc import Sequence

import plotly.graph_objects as go
from IPython.display import HTML

from rlworkbench.core.records import Rollout
from rlworkbench.experiments.generalisation import Generalisation, reliability
from rlworkbench.policy.model import Policy
from rlworkbench.ui.figures import COLOURS, figure
from rlworkbench.ui.text import panel, tinted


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


def calibration_figure(report: Generalisation, title: str) -> go.Figure:
    note = "On the dotted line, confidence equals accuracy. Larger dots hold more problems."
    drawn = figure(title, "share of samples that agree", "accuracy of their answer", note)
    for name, votes in report.votes.items():
        sure, right, sizes = zip(*reliability(votes), strict=True)
        marker = {"size": [6 + 24 * (size / len(votes)) ** 0.5 for size in sizes]}
        drawn.add_scatter(x=sure, y=right, name=name, mode="lines+markers", marker=marker)
    line = {"dash": "dot", "color": "#999999"}
    return drawn.add_scatter(x=[0, 1], y=[0, 1], mode="lines", line=line, showlegend=False)
