"""The memory that a recipe should need on a machine, and the settings under which it fits."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from rlworkbench.policy import hardware, memory, model, vllm_sampler
from rlworkbench.policy.hardware import GIB, Machine
from rlworkbench.policy.memory import (
    TRAINED,
    Estimate,
    activation_bytes,
    passing_bytes,
    sampling_bytes,
    size_of,
    smaller_models,
    text_config,
    trained_parameters,
)
from rlworkbench.policy.scoring import chunk
from rlworkbench.policy.vllm_sampler import close_engine, why_unavailable
from rlworkbench.recipe import Recipe
from rlworkbench.training.methods import method_of
from rlworkbench.training.recipe_files import RecipeLike, at_full_size, load_recipe

# For "sampling" the model is loaded as it is for training, and for "inference" in its own dtype.
Use = Literal["training", "sampling", "inference"]
TYPICAL_PROMPT = 256  # tokens, if the recipe sets no limit
# Allowances for vLLM, in bytes. None of them has been measured on a GPU.
_GRAPHS = GIB * 3 // 4  # within its share: CUDA graphs and the kernels' workspaces
_CONTEXT = GIB // 2  # on the card, outside its share
_PROCESS = 3 * GIB  # on the host


@dataclass(frozen=True)
class Resources:
    """The hardware settings in use. None is estimated from the model and the device."""

    micro_batch_tokens: int | None = None
    generation_batch_size: int | None = None
    gradient_checkpointing: bool = False
    vllm_gpu_memory_utilization: float = 0.3
    sampler: str = "builtin"

    @property
    def vllm_sequences(self) -> int:
        """How many replies vLLM samples at once."""
        return min(self.generation_batch_size or 64, vllm_sampler.MAX_SEQUENCES)


def estimate(
    recipe: Recipe, resources: Resources, machine: Machine, use: Use = "training"
) -> Estimate:
    size, width, lora = size_of(recipe.model), _width(recipe, machine), recipe.lora_rank
    stored = size.parameters * (width if lora or use == "inference" else 4)
    needs: dict[str, float] = {"weights": stored}
    passes: dict[str, float] = {}  # these take turns, so only the largest counts
    kept, passing = 0, 0  # on the host
    footprint = method_of(recipe).footprint
    if use == "training":
        needs, trained = _networks(recipe, width), trained_parameters(size, lora)
        passes["backward pass"] = _backward_pass(recipe, resources, machine)
        kept = 4 * trained if recipe.eval_every else 0  # the best weights
        checkpoint = trained * (12 * footprint.trained + 4 * footprint.averaged)
        passing = max(checkpoint, min(model.SHARD, 4 * size.parameters))
    if use == "inference":  # the lab reads all of a reply's logits at once
        passes["scoring"] = 16 * recipe.max_completion_length * text_config(recipe.model).vocab_size
    if resources.sampler == "builtin" or footprint.blends:
        passes["sampling"] = _sampling(recipe, resources, machine)
    if passes:
        busiest = max(passes, key=passes.__getitem__)
        needs[busiest] = passes[busiest]
    objection = ""
    if resources.sampler == "vllm":
        share = resources.vllm_gpu_memory_utilization
        least = vllm_share(recipe, machine, resources.vllm_sequences, least=True)
        needs["vLLM"] = share * machine.gib * GIB + _CONTEXT
        kept += _PROCESS
        passing = max(passing, _vllm_width(recipe, machine) * size.parameters)  # handed over
        if share < least:
            objection = f"vLLM cannot start in a share of {share:g}: it needs at least {least:g}."
        family = text_config(recipe.model).model_type
        if machine.kind == "cuda" and not machine.bfloat16 and family in hardware.NO_FLOAT16:
            objection = f"This GPU has no bfloat16, and vLLM refuses float16 for {family} models."
    engine = _PROCESS * (
        resources.sampler == "vllm"
    )  # an earlier run's may be there while this loads
    return replace(
        Estimate.on(machine, needs, kept + passing, stored + engine), objection=objection
    )


def vllm_share(recipe: Recipe, machine: Machine, sequences: int, least: bool = False) -> float:
    """The part of the card in which vLLM samples so many replies at once, or at `least` starts."""
    config, size = text_config(recipe.model), size_of(recipe.model)
    width = _vllm_width(recipe, machine)
    weights = width * (size.parameters + recipe.lora_rank * size.per_rank)
    tokens = 0 if least else sequences * sum(_lengths(recipe))
    cache = hardware.cache_bytes(config, width) * max(tokens, recipe.vllm_max_model_length)
    # It tries its largest step as it starts, and sorts each sequence's logits.
    profile = vllm_sampler.BATCHED_TOKENS * passing_bytes(config, width)
    profile += 32 * sequences * config.vocab_size
    return math.ceil(100 * (weights + cache + profile + _GRAPHS) / (machine.gib * GIB)) / 100


def _width(recipe: Recipe, machine: Machine) -> int:
    return machine.width(recipe.dtype, text_config(recipe.model))


def _vllm_width(recipe: Recipe, machine: Machine) -> int:
    """It runs in half precision under LoRA, and on a card with no bfloat16."""
    return 2 if recipe.lora_rank or not machine.bfloat16 else _width(recipe, machine)


def _lengths(recipe: Recipe) -> tuple[int, int]:
    """A prompt's tokens, and those that follow it."""
    prompt, reply = recipe.max_prompt_length or TYPICAL_PROMPT, recipe.max_completion_length
    if recipe.tools or recipe.reward == "tools":  # an observation's limit is in characters
        return prompt, recipe.max_turns * (reply + recipe.max_observation // 4)
    return prompt, reply


def _networks(recipe: Recipe, width: int) -> dict[str, float]:
    size, lora, method = size_of(recipe.model), recipe.lora_rank, method_of(recipe)
    trained = trained_parameters(size, lora)
    frozen = width * size.parameters if lora else 0
    references = int(method.has_reference) + method.footprint.frozen
    copies = (0 if lora else references * size.parameters) + method.footprint.averaged * trained
    other = size_of(recipe.teacher_model).parameters if recipe.teacher_model else 0
    return {
        "weights and optimiser": method.footprint.trained * (frozen + TRAINED * trained),
        "references and teacher": 4 * copies + width * other,
    }


def _backward_pass(recipe: Recipe, resources: Resources, machine: Machine) -> float:
    config, width = text_config(recipe.model), _width(recipe, machine)
    (prompt, reply), footprint = _lengths(recipe), method_of(recipe).footprint
    budget = resources.micro_batch_tokens or hardware.micro_batch_tokens(config, machine.device)
    step = recipe.prompts_per_step * (prompt + recipe.num_generations * reply)
    tokens = min(max(budget, prompt + reply), step)
    layer, layers = activation_bytes(config, width, recipe.lora_rank), config.num_hidden_layers
    kept = (
        layer + layers * 4 * config.hidden_size
        if resources.gradient_checkpointing
        else layers * layer
    )
    logits = tokens * config.vocab_size
    if not footprint.blends:
        logits = min(logits, chunk(machine.kind))
    head = (
        28 if footprint.rereads else 16
    ) * logits  # with their softmax, gradients and any teacher's
    # Autocast keeps a bfloat16 copy of each trained weight during a pass.
    cast = 2 * trained_parameters(size_of(recipe.model), recipe.lora_rank) if width == 2 else 0
    return footprint.trained * tokens * kept + head + cast


def _sampling(recipe: Recipe, resources: Resources, machine: Machine) -> float:
    config, footprint = text_config(recipe.model), method_of(recipe).footprint
    prompt, reply = _lengths(recipe)
    if footprint.rereads:  # its teacher's prompt holds another reply
        prompt += reply
    rows = resources.generation_batch_size or hardware.sampling_rows(
        config, machine.device, prompt + reply
    )
    evaluated = (recipe.eval_problems or 1024) * recipe.eval_samples
    rows = min(rows, max(recipe.prompts_per_step * recipe.num_generations, evaluated))
    caches = 2 if footprint.blends else 1
    return caches * sampling_bytes(config, _width(recipe, machine), rows, prompt, reply)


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


def resources_of(recipe: Recipe, base: Resources | None = None) -> Resources:
    """The preset's, or those of `base`, with those that are named on top."""
    base = base or (PRESETS[recipe.preset].resources if recipe.preset else Resources())
    named = {field.name: getattr(recipe, field.name) for field in fields(Resources)}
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
        Plan(resources, estimate(recipe, resources, machine, use), has_vllm and sampler != "vllm")
        for sampler in samplers
        for resources in _choices(recipe, machine, sampler)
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
        resources = replace(resources_of(recipe, base), sampler=sampler)
        if sampler == "vllm" and machine.kind == "cuda" and not recipe.vllm_gpu_memory_utilization:
            share = vllm_share(recipe, machine, resources.vllm_sequences)
            resources = replace(resources, vllm_gpu_memory_utilization=share)
        yield resources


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
            if tried and plan(recipe.changed(**tried), machine, use, elsewhere).estimate.fits:
                return tried
    return None


def estimate_memory(recipe: RecipeLike, **overrides: Any) -> Estimate:
    """For the preset's card, or else this machine's. No weights are read."""
    loaded, machine, elsewhere = _asked_about(recipe, overrides)
    return plan(loaded, machine, elsewhere=elsewhere).estimate


def explain_memory(recipe: RecipeLike, **overrides: Any) -> tuple[Estimate, str]:
    """`estimate_memory`, and in words what was chosen and what would fit."""
    loaded, machine, elsewhere = _asked_about(recipe, overrides)
    chosen = plan(loaded, machine, elsewhere=elsewhere)
    if chosen.estimate.fits:
        return chosen.estimate, str(chosen)
    return (
        chosen.estimate,
        f"{chosen} {memory.advice(remedy(loaded, machine, elsewhere=elsewhere))}",
    )


def _asked_about(recipe: RecipeLike, overrides: dict[str, Any]) -> tuple[Recipe, Machine, bool]:
    whole = at_full_size(recipe, **overrides)
    loaded = whole if whole.preset else load_recipe(recipe, **overrides)
    if loaded.has_method_in_a_file:
        log.warning("%s is not run, so it is counted as GRPO with a reference.", loaded.method)
        loaded = loaded.changed(method="grpo", beta=loaded.beta or 0.04)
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
    memory.unload_models()
    machine = hardware.machine(recipe.device, count_held=True)
    chosen = plan(recipe, machine, use)
    if not chosen.estimate.fits and recipe.check_memory:
        memory.refuse(chosen.estimate, remedy(recipe, machine, use), "check_memory=false")
    elif use == "training" or chosen.without_vllm:
        log.warning("%s", chosen)
    resources = chosen.resources
    engine = (
        [recipe.model, resources.vllm_gpu_memory_utilization] if resources.sampler == "vllm" else []
    )
    if not engine or engine != _engine_of:  # the plan has no room for an earlier run's
        close_engine()
    _engine_of[:] = engine
    return resources
