"""Agents: models that take turns with tools. All of the topic is in this folder.

- `tools`: a typed function as a tool, and the built-in ones.
- `episode`: one episode as text, with no model. `errands` and `debugging` are its two tasks.
- `dialect`: how a model's chat template writes calls and their results.
- `play`: episodes as rollouts, with the observations masked.
- `curriculum`: stages, and the gates between them.
- `method`: how a recipe turns each of these on, and a planner's separate credit.
- `views`: the widgets. `recipes/` has the built-in recipes.

The seven rewards for tool use are with the other rewards, in `rlworkbench.rlvr`.
"""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "agents.curriculum": ["AT_LEAST", "AT_MOST"],
        "agents.episode": ["Episode"],
        "agents.method": ["executor_advantages"],
        "agents.play": ["scripted"],
        "agents.tools": ["find_tools"],
        "agents.views": ["play_by_hand", "trajectory_viewer"],
        "rlvr": ["TOOL_REWARDS", "all_tests"],
    },
)
