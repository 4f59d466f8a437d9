"""What run.json says of a run, and whether a stored run may go on. Nothing here writes a file."""

import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from importlib.metadata import version
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.store import fingerprint, require_same
from rlworkbench.core.user_code import Code, changed_parts, source_of
from rlworkbench.core.user_functions import function_name
from rlworkbench.grpo.losses import DENOMINATORS
from rlworkbench.grpo.method import Method
from rlworkbench.recipe import HARDWARE_SETTINGS
from rlworkbench.rlvr.grader import FunctionReward
from rlworkbench.rlvr.rewards import RewardMapping
from rlworkbench.tasks.verifiers import VERIFIERS
from rlworkbench.training import layout
from rlworkbench.training.methods import find_method
from rlworkbench.training.process_group import join
from rlworkbench.training.run import Run
from rlworkbench.training.setup import Setup, is_users
from rlworkbench.training.writer import load_checkpoint


def user_code(setup: Setup) -> dict[str, Code]:
    """Every function that the user gave, by its setting."""
    functions = {
        role: value
        for role, value in setup.functions.items()
        if any(map(is_users, value if isinstance(value, list) else [value]))
    }
    if isinstance(method := setup.recipe.method, Method) or ".py" in method:
        functions["method"] = find_method(method)
    return {role: Code(role, value) for role, value in functions.items()}


def hashes_of(code: dict[str, Code]) -> dict[str, str]:
    return {path: digest for each in code.values() for path, digest in each.hashes.items()}


def has_same_reward(run: Run, setup: Setup) -> bool:
    reward, label = setup.functions["reward"], run.info["reward"]["label"]
    if not is_users(reward):
        return bool(label == setup.grader.rule.label)
    if run.info["code"] is None:  # format 1 hashed the function's own source, and nothing else
        name = getattr(reward, "__name__", type(reward).__name__)
        return bool(label == f"{name}@{fingerprint(source_of(reward) or name)}")
    then = {path: part for path, part in run.info["code"].items() if path.startswith("reward")}
    return bool(then) and not changed_parts(then, Code("reward", reward).hashes)


def describe(setup: Setup, trained: int) -> dict[str, Any]:
    recipe, task, rule, method = setup.recipe, setup.task, setup.grader.rule, setup.method
    splits = {name: getattr(task, name) for name in ("train", "validation", "test")}
    info: dict[str, Any] = {
        "status": "running",
        "recipe": recipe.to_dict(),
        "method": method.to_dict(),
        "denominator": DENOMINATORS[method.loss_type],
        "reward": rule.model_dump(mode="json") if isinstance(rule, RewardMapping) else {},
        "splits": {
            name: {"problems": len(ps), "hash": fingerprint([(p.prompt, p.answer) for p in ps])}
            for name, ps in splits.items()
        },
        "left_out": {"too_long": task.too_long, "also_in_test": task.overlap},
        "initial_weights": setup.policy.fingerprint(),
        "teacher_weights": setup.teacher and setup.teacher.fingerprint(),
        "vocabulary": setup.policy.vocabulary,
        "parameters_trained": trained,
        "device": str(setup.policy.device),
        "sampler": "vllm" if setup.uses_vllm else "builtin",
        "processes": join()[1],
        "software": {name: version(name) for name in ("rlworkbench", "torch", "transformers")},
        "heldout_before": None,
        "heldout_after": None,
        "seconds": 0.0,
    }
    info["reward"]["label"] = rule.label
    for role, check in zip(("verifier", "evaluator"), setup.checks, strict=True):
        named = getattr(recipe, role) or check
        info[role] = named if isinstance(named, str) else function_name(named)
    return info


# These do not change what the steps so far did.
_MAY_CHANGE = {
    "name", "max_samples", "checkpoint_every", "eval_every", "teacher_eval_every", "device",
    "patience", "check_data", "score_cache", "gate", "rate_without_teacher", "report_to",
    *HARDWARE_SETTINGS,
}  # fmt: skip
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


def split_and_grade_as(run: Run, setup: Setup) -> None:
    """A run keeps its splits and its verifier, even if today's rules would choose otherwise."""
    task, stored = setup.task, dict[str, Any]()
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
    setup.task = replace(task, **stored)
    del setup.grader  # it was made with today's


def resumed(
    run: Run, new: dict[str, Any], setup: Setup, accept_changed_code: bool
) -> dict[str, Any]:
    """The stored description, brought up to date, if `new` describes the same run."""
    new, old = json.loads(json.dumps(new, default=str)), run.info
    has_hashes = old["code"] is not None
    with_code = old["code"].keys() & new["code"].keys() if has_hashes else set()
    free = _MAY_CHANGE | _MAY_MOVE | with_code
    if setup.recipe.lr_scheduler_type == "constant":  # any other is stretched over `steps`
        free = free | {"steps"}
    advice = f"Its own settings are in {run.folder / 'recipe.yaml'}, which you can train instead."
    require_same(run.folder, old["recipe"], new["recipe"], free, advice)
    for key, what in _CONTENT.items():
        if old.get(key) != new.get(key):
            raise UserError(
                f"Cannot resume {run.folder}: its {what} is not the one it started with."
            )
    if setup.recipe.steps < run.steps:
        raise UserError(f"{run.folder} already has {run.steps} steps. Ask for more.")

    changed = []
    if has_hashes:
        changed += changed_parts(old["code"], new["code"])
        changed += [role for role in new["code"] if "." not in role and role not in old["code"]]
    elif not has_same_reward(run, setup):
        changed.append("reward")
    if not changed:
        if isinstance(rule := setup.grader.rule, FunctionReward):
            rule.label = old["reward"]["label"]  # a new one may differ, by the function's state
        return old | {"recipe": new["recipe"], "code": old["code"] if has_hashes else new["code"]}
    listed = ", ".join(changed[:5])
    if not accept_changed_code and not old["may_be_mended"]:
        raise UserError(
            f"Cannot resume {run.folder}: its code has changed ({listed}). Put it back, or add "
            "--accept-changed-code to go on and have the change recorded."
        )
    logging.getLogger(__name__).warning("Going on with changed code: %s.", listed)
    renewed = {
        key: new[key] for key in ("recipe", "code", "method", "reward", "verifier", "evaluator")
    }
    renewed["code_changes"] = [*old["code_changes"], {"step": run.steps, "changed": changed}]
    if any(path.startswith("evaluator") for path in changed):  # both ends need the same judge
        renewed |= {name: None for name in ("heldout_before", "heldout_prompt_only") if name in old}
    return old | renewed | {"status": "running"}
