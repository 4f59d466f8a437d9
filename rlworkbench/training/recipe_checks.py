"""Settings that cannot go together, and settings that would do nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import fields
from typing import TYPE_CHECKING

from rlworkbench.adakp.settings import Hinting
from rlworkbench.core.errors import UserError
from rlworkbench.sdpo.settings import Distillation

if TYPE_CHECKING:
    from rlworkbench.training.recipe import Recipe


def refuse_clashes(recipe: Recipe) -> None:
    method, hinted = recipe.settings, recipe.hints != "none"
    compares = _has_advantages(recipe) and method.compares_samples
    if recipe.num_generations < 2 and (compares or method.dynamic_sampling):
        raise UserError(f"{method.name} compares samples, so num_generations must be 2 or more.")
    if recipe.advantage and not _has_advantages(recipe):
        raise UserError(f"{method.name} has its own advantage; leave that setting out.")
    if "teacher_logp" in method.needs and not recipe.teacher_model:
        raise UserError(f"{method.name} needs a teacher. Set teacher_model.")
    if recipe.rollouts_from and hinted:
        raise UserError("rollouts_from replays another run's prompts, so it needs hints=none.")
    if recipe.rollouts_from and (method.kind == "sft" or recipe.curriculum):
        raise UserError("rollouts_from replays another run's samples: not SFT, or a curriculum.")
    if hinted and (recipe.curriculum or method.kind == "sft" or recipe.sft_steps):
        raise UserError("SFT and a curriculum both need hints=none.")
    if recipe.augment and method.kind != "sft":
        raise UserError("augment rewrites solutions, which only method=sft reads.")
    if method.selector and (hinted or recipe.curriculum):
        raise UserError(f"{method.name} has its own selector: not hints, or a curriculum.")
    if method.collector and recipe.rollouts_from:
        raise UserError(f"{method.name} has its own collector, so it cannot use rollouts_from.")


def _has_advantages(recipe: Recipe) -> bool:
    method = recipe.settings
    mixes = method.kind == "sdpo" and recipe.distillation_weight < 1
    return (method.kind == "policy gradient" or mixes) and "advantages" in method.needs


def ignored_settings(recipe: Recipe, named: Collection[str]) -> Iterator[str]:
    """A warning for those of `named` that nothing will read, unless they are at their defaults."""
    method, known = recipe.settings, type(recipe).model_fields
    asked = method.needs if method.kind == "ppo" or _has_advantages(recipe) else ()
    unread = {"epsilon", "epsilon_high", "entropy_coef"} - set(asked)
    if method.kind != "sdpo":
        unread |= {
            "template",
            "feedback",
            "teacher_eval_every",
            "rate_without_teacher",
            *_names(Distillation),
        }
    if method.kind != "ppo":
        unread |= {"gamma", "lam", "critic_learning_rate"}
    if method.kind == "sft":
        unread |= {"num_generations", "dynamic_sampling"}
    if "teacher_logp" not in method.needs:
        unread.add("teacher_model")
    if not method.beta:
        unread.add("use_bias_correction_kl")
    if not method.dynamic_sampling:
        unread.add("max_resamples")
    if recipe.hints == "none":
        unread |= {"hint_format", *_names(Hinting)}
    if not recipe.sft_steps:
        unread.add("sft_learning_rate")
    if not recipe.curriculum:
        unread.add("curriculum_every")
    if ignored := [n for n in named if n in unread and getattr(recipe, n) != known[n].default]:
        yield f"Training by {method.name}, as it is set up, ignores: {', '.join(ignored)}."


def _names(part: type) -> list[str]:
    return [field.name for field in fields(part)]
