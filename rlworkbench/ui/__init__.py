"""Figures, tables and widgets for notebooks."""

from rlworkbench.ui.animation import animate_episode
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
from rlworkbench.ui.figures import bars, curves, estimates, lines, outcomes, scatter
from rlworkbench.ui.hint_views import (
    entropy_by_token,
    entropy_explorer,
    gate_figure,
    hint_timeline,
    timeline_explorer,
)
from rlworkbench.ui.lab import reprompt_lab
from rlworkbench.ui.live import LivePlot
from rlworkbench.ui.reprompt_views import ranking_figure, reprompt_view
from rlworkbench.ui.search_views import (
    episode_returns,
    evidence_explorer,
    evidence_view,
    salience_figure,
    search_curves,
    search_explorer,
    stability,
)
from rlworkbench.ui.text import samples, source, table

__all__ = [
    "LivePlot",
    "animate_episode",
    "bars",
    "clipping",
    "clipping_explorer",
    "curve_explorer",
    "curves",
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
    "mapping_explorer",
    "mixed_groups",
    "mixed_groups_explorer",
    "outcomes",
    "preferences",
    "ranking_figure",
    "reprompt_lab",
    "reprompt_view",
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
]
