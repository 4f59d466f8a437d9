"""Agents: episodes with tools, their credit, and curricula."""

from rlworkbench.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "agents.episode": ["Episode"],
        "agents.method": ["AT_LEAST", "AT_MOST", "executor_advantages"],
        "agents.play": ["with_turn"],
        "agents.tools": ["find_tools"],
        "agents.views": ["play_by_hand", "trajectory", "trajectory_viewer"],
    },
)
