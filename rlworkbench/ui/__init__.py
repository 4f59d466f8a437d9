"""Figures, tables and widgets for notebooks."""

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
from rlworkbench.ui.figures import bars, curves, lines, outcomes
from rlworkbench.ui.live import LivePlot
from rlworkbench.ui.text import samples, source, table

__all__ = [
    "LivePlot",
    "bars",
    "clipping",
    "clipping_explorer",
    "curve_explorer",
    "curves",
    "group_at",
    "lines",
    "mapping_explorer",
    "mixed_groups",
    "mixed_groups_explorer",
    "outcomes",
    "preferences",
    "samples",
    "source",
    "table",
    "training_explorer",
]
