"""Figures, tables and widgets for notebooks."""

from rlworkbench.adakp.views import (
    entropy_by_response,
    entropy_by_token,
    entropy_explorer,
    gate_figure,
    hint_timeline,
    timeline_explorer,
)
from rlworkbench.agents.views import play_by_hand, trajectory, trajectory_viewer
from rlworkbench.r2po.choice_views import choice_explorer, choice_figure
from rlworkbench.r2po.views import (
    animate_episode,
    episode_returns,
    evidence_explorer,
    evidence_view,
    salience_figure,
    search_curves,
    search_explorer,
    stability,
)
from rlworkbench.sdpo.lab import reprompt_lab
from rlworkbench.sdpo.views import ranking_figure, reprompt_view
from rlworkbench.ui.explorers import (
    clipping,
    clipping_explorer,
    curve_explorer,
    group_at,
    mapping_explorer,
    mixed_groups,
    mixed_groups_explorer,
    preferences,
    training_explorer,
)
from rlworkbench.ui.figures import LivePlot, bars, curves, estimates, lines, outcomes, scatter
from rlworkbench.ui.memory_views import (
    memory_explorer,
    memory_figure,
    preset_explorer,
    preset_figure,
)
from rlworkbench.ui.reward_views import online_figure, proxy_and_truth, reranked, reward_designer
from rlworkbench.ui.rollouts import rollout_browser, rollout_view
from rlworkbench.ui.sft_views import calibration_figure, loss_mask
from rlworkbench.ui.text import samples, source, table

__all__ = [
    "LivePlot",
    "animate_episode",
    "bars",
    "calibration_figure",
    "choice_explorer",
    "choice_figure",
    "clipping",
    "clipping_explorer",
    "curve_explorer",
    "curves",
    "entropy_by_response",
    "entropy_by_token",
    "entropy_explorer",
    "episode_returns",
    "estimates",
    "evidence_explorer",
    "evidence_view",
    "gate_figure",
    "group_at",
    "hint_timeline",
    "lines",
    "loss_mask",
    "mapping_explorer",
    "memory_explorer",
    "memory_figure",
    "mixed_groups",
    "mixed_groups_explorer",
    "online_figure",
    "outcomes",
    "play_by_hand",
    "preferences",
    "preset_explorer",
    "preset_figure",
    "proxy_and_truth",
    "ranking_figure",
    "reprompt_lab",
    "reprompt_view",
    "reranked",
    "reward_designer",
    "rollout_browser",
    "rollout_view",
    "salience_figure",
    "samples",
    "scatter",
    "search_curves",
    "search_explorer",
    "source",
    "stability",
    "table",
    "timeline_explorer",
    "training_explorer",
    "trajectory",
    "trajectory_viewer",
]
