"""What run.json says of a run: enough to tell, later, whether another is the same run."""

from importlib.metadata import version
from typing import Any

from rlworkbench.core.plugins import function_name
from rlworkbench.core.store import fingerprint
from rlworkbench.core.user_code import Code, changed_parts, source_of
from rlworkbench.grpo.losses import DENOMINATORS
from rlworkbench.grpo.method import Method
from rlworkbench.rlvr.mapping import RewardMapping
from rlworkbench.tasks.hint_sources import kept_hints
from rlworkbench.tasks.hints import distinct_hints
from rlworkbench.training.methods import find_method
from rlworkbench.training.parts import Parts, is_users
from rlworkbench.training.run import Run
from rlworkbench.training.team import join

_ADVANTAGES = {
    "normalised": "(reward − group mean) / (group std + 1e-4)",
    "centred": "reward − group mean",
    "leave_one_out": "reward − mean of the group's other rewards",
    "mean_normalised": "(reward − group mean) / (group mean + 1e-6)",
    "gae": "GAE from a learned critic, whitened over the step",
    "success": "none: correct samples are imitated and the rest discarded",
    "imitation": "none: written solutions are imitated",
}


def user_code(parts: Parts) -> dict[str, Code]:
    """Every function that the user gave, by its setting."""
    given = {
        role: value
        for role, value in parts.functions.items()
        if any(map(is_users, value if isinstance(value, list) else [value]))
    }
    if isinstance(method := parts.recipe.method, Method) or ".py" in method:
        given["method"] = find_method(method)
    return {role: Code(role, value) for role, value in given.items()}


def hashes_of(code: dict[str, Code]) -> dict[str, str]:
    return {path: found for each in code.values() for path, found in each.hashes.items()}


def has_same_reward(run: Run, parts: Parts) -> bool:
    reward, label = parts.functions["reward"], run.info["reward"]["label"]
    if not is_users(reward):
        return bool(label == parts.grader.rule.label)
    if "code" not in run.info:  # format 1 hashed the function's own source, and nothing else
        name = getattr(reward, "__name__", type(reward).__name__)
        return bool(label == f"{name}@{fingerprint(source_of(reward) or name)}")
    then = {path: part for path, part in run.info["code"].items() if path.startswith("reward")}
    return bool(then) and not changed_parts(then, Code("reward", reward).hashes)


def describe(parts: Parts, trained: int) -> dict[str, Any]:
    recipe, task, rule, method = parts.recipe, parts.task, parts.grader.rule, parts.recipe.settings
    splits = {name: getattr(task, name) for name in ("train", "validation", "test")}
    found: dict[str, Any] = {
        "status": "running",
        "recipe": recipe.to_dict(),
        "method": method.to_dict(),
        "advantage": _advantage(parts),
        "denominator": DENOMINATORS[method.loss_type],
        "reward": rule.model_dump(mode="json") if isinstance(rule, RewardMapping) else {},
        "splits": {
            name: {"problems": len(ps), "hash": fingerprint([(p.prompt, p.answer) for p in ps])}
            for name, ps in splits.items()
        },
        "left_out": {"too_long": task.too_long, "also_in_test": task.overlap},
        "initial_weights": parts.policy.fingerprint(),
        "teacher_weights": parts.teacher and parts.teacher.fingerprint(),
        "vocabulary": parts.policy.vocabulary,
        "parameters_trained": trained,
        "device": str(parts.policy.device),
        "sampler": "vllm" if parts.uses_vllm else "builtin",
        "processes": join()[1],
        "software": {name: version(name) for name in ("rlworkbench", "torch", "transformers")},
        "heldout_before": None,
        "heldout_after": None,
        "seconds": 0.0,
    }
    found["reward"]["label"] = rule.label
    for role, check in zip(("verifier", "evaluator"), parts.checks, strict=True):
        named = getattr(recipe, role) or check
        found[role] = named if isinstance(named, str) else function_name(named)
    if recipe.hints != "none":
        hints_of = kept_hints if recipe.hints == "file" else distinct_hints
        found["hint_lists"] = fingerprint([hints_of(problem) for problem in task.train])
    return found


def _advantage(parts: Parts) -> str:
    method, how = parts.recipe.settings, parts.recipe.distillation
    rewarded = _ADVANTAGES.get(
        method.advantage_name, f"{method.advantage_name}(), in code/method.py"
    )
    if "advantages" not in method.needs:
        return "log teacher − log student" if parts.teacher else "none: the loss reads no reward"
    if method.kind != "sdpo":
        return rewarded
    weight = how.distillation_weight
    distilled = f"log teacher − log student ({how.distillation_mode}, {how.teacher_model_kind})"
    return distilled if weight == 1 else f"{weight:g} × {distilled} + {1 - weight:g} × {rewarded}"
