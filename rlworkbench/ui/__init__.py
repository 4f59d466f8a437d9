"""Figures, tables and widgets for notebooks."""

from rlworkbench.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "agents.views": ["play_by_hand", "trajectory_viewer"],
        "ui.explorers": [
            "clipping",
            "clipping_explorer",
            "curve_explorer",
            "explorer",
            "group_at",
            "mapping_explorer",
            "mixed_groups",
            "mixed_groups_explorer",
            "preferences",
            "slider",
            "training_explorer",
        ],
        "ui.figures": ["LivePlot", "bars", "curves", "estimates", "lines", "outcomes", "scatter"],
        "ui.memory_views": ["memory_explorer", "memory_figure", "preset_explorer", "preset_figure"],
        "ui.reward_views": ["online_figure", "proxy_and_truth", "reranked", "reward_designer"],
        "ui.rollouts": ["rollout_browser", "rollout_view"],
        "ui.sft_views": ["loss_mask"],
        "ui.text": ["samples", "source", "table"],
    },
)
