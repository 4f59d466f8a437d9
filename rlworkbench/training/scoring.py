"""`score_model`: any model or run, on problems that it has not trained on."""

import logging
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.recipe import Recipe
from rlworkbench.tasks.task import Task, question_of, task_to_score
from rlworkbench.tasks.verifiers import VERIFIERS
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.recipe_files import load_recipe
from rlworkbench.training.run import Run, run_of
from rlworkbench.training.setup import Setup, some_of

Source = str | PathLike[str]
_ON_ANY_DATA = (
    "system_prompt", "instruction", "chat_template_kwargs", "max_prompt_length", "dtype",
    "max_completion_length", "split_seed", "tools", "max_turns", "max_observation", "planner",
)  # fmt: skip
_ON_ITS_OWN_DATA = ("seed", "eval_samples", "eval_problems")
log = logging.getLogger(__name__)


def score_model(model: Source, data: Source, progress: bool = False, **settings: Any) -> Evaluation:
    """Score a model or a run on a file, or on the test split of a task, folder or hub data set.

    `settings` are a recipe's. A run is prompted and judged as it was, unless they say otherwise.
    """
    recipe, task = what_to_score(model, data, **settings)
    result = Setup(recipe, task, use="inference").measure(task.test, "scoring" if progress else "")
    if result.ungraded:
        log.warning("%s They count as failures.", result.ungraded)
    return result


def what_to_score(model: Source, data: Source, **settings: Any) -> tuple[Recipe, Task]:
    """The settings, and a task whose test split holds nothing that the model has trained on."""
    run = run_of(model)
    recipe = load_recipe(_inherited(run, data, settings), model=model, data=data, **settings)
    task = task_to_score(recipe.data, recipe.columns, recipe.encoding, recipe.split_seed)
    if run is None:
        return recipe, replace(
            task, test=some_of(task.test, recipe.eval_problems, recipe.split_seed)
        )

    place = {question_of(problem): n for n, problem in enumerate(run.problems("test"))}
    is_its_own = place.keys() <= set(map(question_of, task.test))
    seen = set(map(question_of, run.trained_on() + run.problems("validation") * is_its_own))
    unseen = [problem for problem in task.test if question_of(problem) not in seen]
    if not unseen:
        raise UserError(f"{model} has trained on every problem of {data}. Name other problems.")
    if left_out := len(task.test) - len(unseen):
        log.warning("Left out %d problems that the run trained or validated on.", left_out)
        task = replace(task, overlap=left_out)

    if not settings.keys() & {"verifier", "evaluator"}:
        recipe = recipe.changed(evaluator=_evaluator_of(run, is_its_own))
    if not is_its_own:
        return recipe, replace(task, test=some_of(unseen, recipe.eval_problems, recipe.split_seed))
    own = {name: run.recipe[name] for name in _ON_ITS_OWN_DATA if name not in settings}
    recipe = recipe.changed(**own)
    unseen.sort(key=lambda problem: place.get(question_of(problem), len(place)))
    return recipe, replace(task, test=unseen[: recipe.eval_problems])


def _inherited(run: Run | None, data: Source, settings: dict[str, Any]) -> dict[str, Any]:
    """A file of the name that the run read is read in the same way."""
    trained = run.recipe if run else {}
    files = [Path(str(trained.get(name))).name for name in ("data", "eval_data")]
    names = [*_ON_ANY_DATA, *(("columns", "encoding") if Path(data).name in files else ())]
    inherited = {name: trained[name] for name in names if name in trained}
    own = [tool for tool in inherited.get("tools", ()) if not tool.isidentifier()]
    if own and "tools" not in settings:
        raise UserError(f"Code that a run names is never run unasked. Set tools to {own} again.")
    return inherited


def _evaluator_of(run: Run, on_its_own_data: bool) -> str | None:
    """One that its recipe named goes with it to any data. One that its task chose does not."""
    name = str(run.recipe["evaluator"] or run.info["evaluator"])
    if name not in VERIFIERS:
        raise UserError(
            f"{run.folder.name} was judged by {name}, and code that a run names is never run "
            "unasked. Set evaluator to it again, or to a built-in one."
        )
    was_named = name in (run.recipe["evaluator"], run.recipe["verifier"])
    return name if on_its_own_data or was_named else None
