"""`score_model`: any model or run on any problems, with no training."""

import logging
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.evaluation.accuracy import Evaluation
from rlworkbench.tasks.task import task_to_score
from rlworkbench.tasks.toolbox import TOOLS
from rlworkbench.training import layout
from rlworkbench.training.parts import Parts, some_of
from rlworkbench.training.recipe import Recipe, load_recipe
from rlworkbench.training.run import load_run

_KEPT_FROM_A_RUN = (
    "system_prompt", "instruction", "chat_template_kwargs", "max_prompt_length",
    "max_completion_length", "split_seed", "tools", "max_turns", "max_observation", "planner",
)  # fmt: skip


def score_model(
    model: str | PathLike[str], data: str | PathLike[str], progress: bool = False, **settings: Any
) -> Evaluation:
    """Score a model or a run on a file, or on the test split of a task, folder or hub data set.

    `settings` are a recipe's. A run is prompted as it was trained, unless they say otherwise.
    """
    recipe = scoring_recipe(model, data, **settings)
    task = task_to_score(recipe.data, recipe.columns, recipe.encoding, recipe.split_seed)
    problems = some_of(task.test, recipe.eval_problems, recipe.split_seed)
    result = Parts(recipe, task, use="inference").measure(problems, "scoring" if progress else "")
    if result.ungraded:
        logging.getLogger(__name__).warning("%s They count as failures.", result.ungraded)
    return result


def scoring_recipe(
    model: str | PathLike[str], data: str | PathLike[str], **settings: Any
) -> Recipe:
    inherited = {}
    path = Path(model).absolute()
    run = path.parents[1] if path.parts[-2:] == (layout.BEST, "model") else path
    if (run / layout.INFO).exists():
        trained = load_run(run).recipe
        inherited = {name: trained[name] for name in _KEPT_FROM_A_RUN if name in trained}
    own = [tool for tool in inherited.get("tools", ()) if tool not in TOOLS]
    if own and "tools" not in settings:
        raise UserError(f"Code that a run names is never run unasked. Set tools to {own} again.")
    return load_recipe(inherited, model=model, data=data, **settings)
