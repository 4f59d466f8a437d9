"""Figures, tables and widgets for notebooks."""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "agents.views": ["play_by_hand", "trajectory_viewer"],
        "ui.explorers": ["curve_explorer", "explorer", "slider"],
        "ui.figures": [
            "bands",
            "bars",
            "curves",
            "estimates",
            "figure",
            "lines",
            "outcomes",
            "proxy_and_truth",
            "scatter",
            "stacked_bars",
        ],
        "ui.live_plot": ["LivePlot"],
        "ui.memory": ["memory_explorer", "memory_figure"],
        "ui.rollouts": [
            "group_at",
            "loss_mask",
            "reranked",
            "reward_designer",
            "rollout_browser",
            "rollout_view",
        ],
        "ui.text": ["samples", "source", "table"],
    },
)
