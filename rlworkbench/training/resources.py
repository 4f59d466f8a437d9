"""How much a run takes on at once: the presets, and the choice among them for a machine."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from rlworkbench.policy import hardware, room
from rlworkbench.policy.hardware import Machine
from rlworkbench.policy.memory import smaller_models
from rlworkbench.policy.room import Estimate
from rlworkbench.policy.vllm_engine import close_engine, why_unavailable
from rlworkbench.training.estimate import Use, estimate, vllm_share
from rlworkbench.training.recipe import Recipe, RecipeLike, at_full_size, load_recipe
from rlworkbench.training.settings import HardwareSettings, Resources

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Card:
    machine: Machine  # with what such a card really offers, and a modest host
    resources: Resources


PRESETS = {
    "16gb": Card(Machine("cuda", 14.7, False, 12), Resources(2048, 32, True, 0.3)),
    "24gb": Card(Machine("cuda", 22.0, True, 16), Resources(4096, 128, True, 0.4)),
    "80gb": Card(Machine("cuda", 79.0, True, 64), Resources(8192, 512, False, 0.25)),
}
_LEANEST = Resources(1024, 8, True)
_COMFORTABLE = 0.9  # of the card. Above this a leaner choice is preferred, as estimates err
_CHOSEN = ("micro_batch_tokens", "generation_batch_size", "gradient_checkpointing")
_SHARE = "vllm_gpu_memory_utilization"


def resources_of(how: HardwareSettings, base: Resources | None = None) -> Resources:
    """The preset's, or those of `base`, with those that are named on top."""
    base = base or (PRESETS[how.preset].resources if how.preset else Resources())
    named = {field.name: getattr(how, field.name) for field in fields(Resources)}
    return replace(base, **{name: value for name, value in named.items() if value is not None})


@dataclass(frozen=True)
class Plan:
    resources: Resources
    estimate: Estimate
    without_vllm: bool  # it was asked for and is there, but cannot run on this card

    def __str__(self) -> str:
        shown = [*_CHOSEN, _SHARE] if self.resources.sampler == "vllm" else _CHOSEN
        chosen = [f"{n}={v}" for n in shown if (v := getattr(self.resources, n)) is not None]
        fallback = " vLLM cannot run this here, so the built-in sampler is in use."
        return f"{self.estimate} Counted with {', '.join(chosen)}.{fallback * self.without_vllm}"


def plan(recipe: Recipe, machine: Machine, use: Use = "training", elsewhere: bool = False) -> Plan:
    """The roomiest choice that leaves some room, with vLLM if that can be. Else the leanest.

    A machine `elsewhere` is taken to have vLLM. A setting that the recipe names is never changed.
    """
    has_vllm = recipe.sampler == "vllm" and (elsewhere or not why_unavailable(machine.kind))
    samplers = ["vllm"] if has_vllm else []
    if not has_vllm or recipe.vllm_gpu_memory_utilization is None:
        samplers.append("builtin")
    plans = [
        Plan(how, estimate(recipe, how, machine, use), has_vllm and sampler != "vllm")
        for sampler in samplers
        for how in _choices(recipe, machine, sampler)
    ]
    fitting = [each for each in plans if each.estimate.fits]
    comfortable = [each for each in fitting if each.estimate.total <= _COMFORTABLE * machine.gib]
    return comfortable[0] if comfortable else (fitting or plans)[-1]


def _choices(recipe: Recipe, machine: Machine, sampler: str) -> Iterator[Resources]:
    """Roomiest first, from any named preset down. A CPU has one, whatever its memory."""
    bases = [*(card.resources for card in reversed(PRESETS.values())), _LEANEST]
    if recipe.preset:
        bases = bases[bases.index(PRESETS[recipe.preset].resources) :]
    if machine.kind == "cpu":
        bases = [resources_of(recipe)]
    for base in bases:
        how = replace(resources_of(recipe, base), sampler=sampler)
        if sampler == "vllm" and machine.kind == "cuda" and not recipe.vllm_gpu_memory_utilization:
            share = vllm_share(recipe, machine, how.generation_batch_size or 0)
            how = replace(how, vllm_gpu_memory_utilization=share)
        yield how


def remedy(
    recipe: Recipe, machine: Machine, use: Use = "training", elsewhere: bool = False
) -> dict[str, Any] | None:
    """The mildest change of settings under which the plan fits. A value of None is the default."""
    named = [name for name in (*_CHOSEN, _SHARE) if getattr(recipe, name) is not None]
    freed: dict[str, Any] = dict.fromkeys(named)
    lora: dict[str, Any] = {"lora_rank": 16} if use != "inference" and not recipe.lora_rank else {}
    changes = [{}, lora, *(lora | {"model": name} for name in smaller_models(recipe.model))]
    for change in changes:
        for tried in (change, freed | change):
            if (
                tried
                and plan(recipe.model_copy(update=tried), machine, use, elsewhere).estimate.fits
            ):
                return tried
    return None


def estimate_memory(recipe: RecipeLike, **overrides: Any) -> Estimate:
    """For the preset's card, or else this machine's. No weights are read."""
    loaded, machine, elsewhere = _asked_about(recipe, overrides)
    return plan(loaded, machine, elsewhere=elsewhere).estimate


def explain_memory(recipe: RecipeLike, **overrides: Any) -> tuple[Estimate, str]:
    """`estimate_memory`, and in words what was chosen and what would fit."""
    loaded, machine, elsewhere = _asked_about(recipe, overrides)
    found = plan(loaded, machine, elsewhere=elsewhere)
    if found.estimate.fits:
        return found.estimate, str(found)
    return found.estimate, f"{found} {room.advice(remedy(loaded, machine, elsewhere=elsewhere))}"


def _asked_about(recipe: RecipeLike, overrides: dict[str, Any]) -> tuple[Recipe, Machine, bool]:
    whole = at_full_size(recipe, **overrides)
    loaded = whole if whole.preset else load_recipe(recipe, **overrides)
    if loaded.has_method_in_a_file:
        log.warning("%s is not run, so it is counted as GRPO with a reference.", loaded.method)
        loaded = loaded.model_copy(update={"method": "grpo", "beta": loaded.beta or 0.04})
    if whole.preset:
        return loaded, PRESETS[whole.preset].machine, True
    return loaded, hardware.machine(whole.device), False


_engine_of: list[object] = []  # the model and share that the last plan gave to vLLM


def prepare(recipe: Recipe, use: Use) -> Resources:
    """Before the weights are downloaded: clear the GPU, plan, and refuse what cannot fit."""
    if hardware.machine(recipe.device).kind == "cpu":  # it may swap, so it is never refused
        if recipe.preset and use == "training":
            log.warning("%s", estimate_memory(recipe))
        return resources_of(recipe)
    room.make_room()
    machine = hardware.machine(recipe.device, count_held=True)
    found = plan(recipe, machine, use)
    if not found.estimate.fits and recipe.check_memory:
        room.refuse(found.estimate, remedy(recipe, machine, use), "check_memory=false")
    elif use == "training" or found.without_vllm:
        log.warning("%s", found)
    how = found.resources
    engine = [recipe.model, how.vllm_gpu_memory_utilization] if how.sampler == "vllm" else []
    if not engine or engine != _engine_of:  # the plan has no room for an earlier run's
        close_engine()
    _engine_of[:] = engine
    return how
