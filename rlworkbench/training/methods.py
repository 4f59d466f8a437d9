"""The built-in methods, and the method that a recipe comes to. Each is a `Method`, like yours."""

from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlworkbench import topics
from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.user_functions import load, resolve
from rlworkbench.grpo.advantages import ESTIMATORS, group_centred, leave_one_out, mean_normalised
from rlworkbench.grpo.losses import PerToken, Reported, cispo_loss, grpo_loss, gspo_loss
from rlworkbench.grpo.method import SETTINGS, Footprint, Method
from rlworkbench.grpo.ppo import PPO
from rlworkbench.grpo.supervised import RejectionSampling, Supervised
from rlworkbench.recipe import HINT_SETTINGS, METHOD_SETTINGS, SDPO_SETTINGS, Recipe


def with_entropy_bonus(
    logp: PerToken,
    old_logp: PerToken,
    advantages: PerToken,
    entropy: PerToken,
    epsilon: float,
    epsilon_high: float,
    entropy_coef: float,
) -> Reported:
    """GRPO's loss, less a bonus for staying unsure (Williams and Peng 1991)."""
    losses, figures = grpo_loss(logp, old_logp, advantages, epsilon, epsilon_high)
    return losses - entropy_coef * entropy, figures | {"exact_entropy": entropy}


def towards_a_teacher(logp: PerToken, teacher_logp: PerToken) -> Reported:
    """The reverse KL to another model, on the student's own samples (Agarwal et al. 2024)."""
    credit = (teacher_logp - logp).detach()
    return -credit * logp, {"credit": credit}


_PPO_SETTINGS = ("gamma", "lam", "critic_learning_rate")
METHODS = {
    method.name: method
    for method in (
        Method("grpo"),
        Method("dr_grpo", advantage=group_centred, loss_type="dr_grpo", beta=0.0),
        Method(
            "dapo",
            loss_type="dapo",
            beta=0.0,
            epsilon_high=0.28,
            dynamic_sampling=True,
            mask_truncated_completions=True,
            overlong_buffer=0.2,
        ),
        Method("rloo", advantage=leave_one_out, loss_type="sum", beta=0.0),
        Method("gspo", token_loss=gspo_loss, epsilon=3e-4, epsilon_high=4e-4, beta=0.0),
        Method("cispo", token_loss=cispo_loss, loss_type="dapo", epsilon_high=5.0, beta=0.0),
        Method("maxrl", advantage=mean_normalised, loss_type="dapo", beta=0.0),
        Method("entropy_bonus", token_loss=with_entropy_bonus, beta=0.0),
        Method("distillation", token_loss=towards_a_teacher, loss_type="dapo", beta=0.0),
        Method(
            "ppo",
            objective=PPO,
            reads=(*_PPO_SETTINGS, "epsilon", "epsilon_high"),
            footprint=Footprint(trained=2),
            loss_type="dapo",
            beta=0.0,
        ),
        Method("rejection", objective=RejectionSampling, loss_type="dapo", beta=0.0),
        Method("sft", objective=Supervised, from_solutions=True, loss_type="dapo", beta=0.0),
    )
}


def find_method(spec: Any) -> Method:
    """From a built-in's name, `file.py:name`, or the value itself."""
    if isinstance(spec, Method):
        return spec
    if not isinstance(spec, str):
        raise UserError(f"A method is a name or an rw.Method(name, ...), not {spec!r:.60}.")
    if ".py" in spec:
        file = Path(spec.rpartition(":")[0]).expanduser().absolute()
        return _from_file(spec, file, file.read_bytes() if file.is_file() else b"")
    if spec in topics.METHODS:
        return topics.find(topics.METHODS[spec])
    if spec == "adakp":
        raise UserError("AdaKP adds hints to any method. Set hints=adakp.")
    if resolve(spec) not in METHODS:
        raise unknown("method", spec, [*METHODS, *topics.METHODS])
    return METHODS[spec]


@lru_cache(maxsize=8)
def _from_file(spec: str, *_its_place_and_text: object) -> Method:
    """So that the file is run again only when it changes."""
    return load(spec, lambda value: isinstance(value, Method), "method")


def method_of(recipe: Recipe) -> Method:
    """The recipe's method, with the settings that it names and the topics that it turns on."""
    named = {name: getattr(recipe, name) for name in METHOD_SETTINGS}
    if recipe.advantage:
        named["advantage"] = ESTIMATORS[recipe.advantage]
    changes = {name: value for name, value in named.items() if value is not None}
    method = replace(find_method(recipe.method), **changes)
    if method.configure:
        method = method.configure(method, recipe)
    if method.teacher:
        method = topics.find(topics.TEACHERS[method.teacher])(method, recipe)
    for setting, addition in topics.ADDITIONS.items():
        if getattr(recipe, setting) != Recipe.model_fields[setting].default:
            method = topics.find(addition)(method, recipe)
    return method


def check_method(recipe: Recipe) -> None:
    """Refuse settings that cannot go together."""
    method = method_of(recipe)
    compares = method.uses_advantage and method.compares_samples
    if recipe.num_generations < 2 and (compares or method.dynamic_sampling):
        raise UserError(f"{method.name} compares samples, so num_generations must be 2 or more.")
    if recipe.advantage and not method.uses_advantage:
        raise UserError(f"{method.name} has its own advantage; leave that setting out.")
    if method.needs_teacher_model and not recipe.teacher_model:
        raise UserError(f"{method.name} needs a teacher. Set teacher_model.")
    if recipe.rollouts_from and method.from_solutions:
        raise UserError("rollouts_from replays another run's samples, which SFT does not read.")
    if recipe.rollouts_from and method.collector and "rollouts_from" not in method.reads:
        raise UserError(f"{method.name} has its own collector, so it cannot use rollouts_from.")
    if recipe.augment and not method.from_solutions:
        raise UserError("augment rewrites solutions, which only method=sft reads.")


def ignored_settings(recipe: Recipe, named: Collection[str]) -> list[str]:
    """Those of `named` that nothing will read, unless they are at their defaults."""
    method = method_of(recipe)
    unread = {*SETTINGS, *_PPO_SETTINGS, *SDPO_SETTINGS, *HINT_SETTINGS, "curriculum_every"}
    unread -= set(method.reads)
    if method.uses_advantage:
        unread -= set(method.needs)
    if method.from_solutions:
        unread |= {"num_generations", "dynamic_sampling"}
    if not method.needs_teacher_model:
        unread.add("teacher_model")
    if not method.beta:
        unread.add("use_bias_correction_kl")
    if not method.dynamic_sampling:
        unread.add("max_resamples")
    if not recipe.sft_steps:
        unread.add("sft_learning_rate")
    defaults = Recipe()
    return [
        name
        for name in named
        if name in unread and getattr(recipe, name) != getattr(defaults, name)
    ]
