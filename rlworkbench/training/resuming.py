"""Whether a stored run may go on. These checks come before anything in its folder is touched."""

import json
import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.folders import require_same
from rlworkbench.core.user_code import changed_parts
from rlworkbench.rlvr.functions import FunctionReward
from rlworkbench.tasks.task import VERIFIERS
from rlworkbench.training import layout
from rlworkbench.training.checkpoint import load_checkpoint
from rlworkbench.training.description import has_same_reward
from rlworkbench.training.parts import Parts
from rlworkbench.training.recipe import Recipe
from rlworkbench.training.run import Run
from rlworkbench.training.settings import HardwareSettings

# These do not change what the steps so far did.
_MAY_CHANGE = {"name", "max_samples", "checkpoint_every", "eval_every", "teacher_eval_every"}
_MAY_CHANGE |= {
    "device",
    "check_data",
    "score_cache",
    "gate",
    "rate_without_teacher",
    *(f.name for f in fields(HardwareSettings)),
}
_MAY_MOVE = {"model", "teacher_model", "data", "eval_data"}  # these are known by their content
_CONTENT = {
    "initial_weights": "model",
    "teacher_weights": "teacher",
    "splits": "data",
    "hint_lists": "list of hints",
}


def require_checkpoint(run: Run) -> None:
    """Going on from an earlier step than was saved would overwrite the later ones' results."""
    path = run.folder / layout.CHECKPOINT
    if path.exists():
        is_lost = (
            run.status == "finished" and load_checkpoint(path, tensors=False)["step"] < run.steps
        )
    else:
        trained = run.steps or layout.step_file(run.folder, 1).exists()
        was_saved = run.status == "finished" or run.model_dir.exists()
        is_lost = trained and (was_saved or run.steps > run.recipe["checkpoint_every"])
    if is_lost:
        raise UserError(
            f"Cannot resume {run.folder}: the checkpoint of its last steps is gone. Nothing was "
            "changed. To train its weights further, name it as the model of a new run."
        )


def split_and_grade_as(run: Run, parts: Parts) -> None:
    """A run keeps its splits and its verifier, even if today's rules would choose otherwise."""
    task, stored = parts.task, dict[str, Any]()
    names = [
        name
        for name in ("train", "validation", "test")
        if layout.split_file(run.folder, name).exists()
    ]
    then, now = {name: run.problems(name) for name in names}, vars(task)

    def in_any_split(splits: Mapping[str, Any]) -> list[tuple[str, str]]:
        return sorted((p.prompt, p.answer) for name in names for p in splits[name])

    is_moved = any([p.prompt for p in then[n]] != [p.prompt for p in now[n]] for n in names)
    if is_moved and in_any_split(then) == in_any_split(now):
        stored |= then
    for role in ("verifier", "evaluator"):
        if run.recipe[role] is None and run.info[role] in VERIFIERS:
            stored[role] = run.info[role]
    parts.task = replace(task, **stored)
    del parts.grader  # it was made with today's


def resumed(
    run: Run, new: dict[str, Any], parts: Parts, accept_changed_code: bool
) -> dict[str, Any]:
    """The stored description, brought up to date, if `new` describes the same run."""
    new, old = json.loads(json.dumps(new, default=str)), run.info
    with_code = old.get("code", {}).keys() & new["code"].keys()
    free = _MAY_CHANGE | _MAY_MOVE | with_code
    if parts.recipe.lr_scheduler_type == "constant":  # any other is stretched over `steps`
        free = free | {"steps"}
    then = Recipe().to_dict() | old["recipe"]  # a setting that is newer was at its default
    advice = f"Its own settings are in {run.folder / 'recipe.yaml'}, which you can train instead."
    require_same(run.folder, then, new["recipe"], free, advice)
    for key, what in _CONTENT.items():
        if old.get(key) != new.get(key):
            raise UserError(
                f"Cannot resume {run.folder}: its {what} is not the one it started with."
            )
    if parts.recipe.steps < run.steps:
        raise UserError(f"{run.folder} already has {run.steps} steps. Ask for more.")

    changed = changed_parts(old.get("code", new["code"]), new["code"])
    if "code" in old:
        changed += [role for role in new["code"] if "." not in role and role not in old["code"]]
    elif not has_same_reward(run, parts):
        changed.append("reward")
    if not changed:
        if isinstance(rule := parts.grader.rule, FunctionReward):
            rule.label = old["reward"]["label"]  # a new one may differ, by the function's state
        return old | {"recipe": new["recipe"], "code": old.get("code", new["code"])}
    listed = ", ".join(changed[:5])
    if not accept_changed_code and not old.get("may_be_mended"):
        raise UserError(
            f"Cannot resume {run.folder}: its code has changed ({listed}). Put it back, or add "
            "--accept-changed-code to go on and have the change recorded."
        )
    logging.getLogger(__name__).warning("Going on with changed code: %s.", listed)
    renewed = {
        key: new[key] for key in ("recipe", "code", "method", "reward", "verifier", "evaluator")
    }
    renewed["code_changes"] = [
        *old.get("code_changes", []),
        {"step": run.steps, "changed": changed},
    ]
    if any(path.startswith("evaluator") for path in changed):  # both ends need the same judge
        renewed |= {name: None for name in ("heldout_before", "heldout_prompt_only") if name in old}
    return old | renewed | {"status": "running"}
