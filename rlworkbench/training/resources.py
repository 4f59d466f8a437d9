"""How much a run takes on at once, and the memory that this should need."""

import logging
from dataclasses import dataclass, fields, replace
from typing import Any

import torch

from rlworkbench.policy import hardware
from rlworkbench.policy.memory import (
    TRAINED,
    activation_bytes,
    config_of,
    size_of,
    trained_parameters,
)
from rlworkbench.policy.saving_memory import chunk
from rlworkbench.policy.vllm_engine import why_unavailable
from rlworkbench.sdpo.teachers import TEACHERS
from rlworkbench.training.recipe import Recipe, RecipeLike, at_full_size, load_recipe
from rlworkbench.training.settings import HardwareSettings

GIB = 2**30
RUNTIME = GIB * 3 // 4  # CUDA's own context and kernels, and the allocator's slack
TYPICAL_PROMPT = 256  # tokens, if the recipe sets no limit


@dataclass(frozen=True)
class Resources:
    """None is estimated from the model and the device."""

    micro_batch_tokens: int | None = None
    generation_batch_size: int | None = None
    gradient_checkpointing: bool = False
    vllm_gpu_memory_utilization: float = 0.3


@dataclass(frozen=True)
class Card:
    gib: float  # what such a card really offers
    bfloat16: bool
    resources: Resources


PRESETS = {
    "16gb": Card(14.7, False, Resources(2048, 32, True, 0.3)),
    "24gb": Card(22.0, True, Resources(4096, 128, True, 0.4)),
    "80gb": Card(79.0, True, Resources(8192, 512, False, 0.25)),
}


def resources_of(how: HardwareSettings) -> Resources:
    """The preset's, with those that are named on top."""
    base = PRESETS[how.preset].resources if how.preset else Resources()
    named = {field.name: getattr(how, field.name) for field in fields(Resources)}
    return replace(base, **{name: value for name, value in named.items() if value is not None})


@dataclass(frozen=True, repr=False)
class Estimate:
    parts: dict[str, float]  # GiB at the peak
    available: float

    @property
    def total(self) -> float:
        return sum(self.parts.values())

    @property
    def fits(self) -> bool:
        return self.total <= self.available

    def __repr__(self) -> str:
        parts = ", ".join(f"{name} {size:.1f}" for name, size in self.parts.items() if size)
        advice = "" if self.fits else " It may not fit: choose a smaller preset, LoRA or model."
        return f"Memory estimate: {self.total:.1f} of {self.available:.1f} GiB ({parts}).{advice}"


def estimate_memory(recipe: RecipeLike, **overrides: Any) -> Estimate:
    """For the preset's card, or else this machine's. No weights are read."""
    whole = at_full_size(recipe, **overrides)
    return _estimate(whole if whole.preset else load_recipe(recipe, **overrides))


def _estimate(recipe: Recipe) -> Estimate:
    card, how = _card(recipe), resources_of(recipe)
    config, size = config_of(recipe.model).get_text_config(), size_of(recipe.model)
    half = card.bfloat16 if recipe.dtype == "auto" else recipe.dtype == "bfloat16"
    width, lora = 2 if half else 4, recipe.lora_rank
    trained = trained_parameters(size, lora)
    frozen = width * size.parameters if lora else 0
    networks = 2 if recipe.settings.kind == "ppo" else 1
    teacher = recipe.teacher_model_kind if recipe.settings.kind == "sdpo" else ""
    references = int(bool(recipe.settings.beta) or "reference_logp" in recipe.settings.needs)
    references += teacher in ("frozen", "trust_region")
    references += recipe.hints in ("leave_one_out", "css") or (
        recipe.hints == "adakp" and recipe.proxy_model == "frozen"
    )
    copies = (0 if lora else references * size.parameters) + (teacher == "ema") * trained
    passes = _passes(recipe, how, config, width, networks)
    if half and not lora:  # autocast keeps a bfloat16 copy of the weights during a pass
        passes = {name: value + 2 * size.parameters for name, value in passes.items()}
    busiest = max(passes, key=passes.__getitem__)  # sampling and training take turns
    other = size_of(recipe.teacher_model).parameters if recipe.teacher_model else 0
    parts = {
        "weights and optimiser": networks * (frozen + TRAINED * trained),
        "references and teacher": 4 * copies + width * other,
        busiest: passes[busiest],
        "vLLM": _uses_vllm(recipe) * how.vllm_gpu_memory_utilization * card.gib * GIB,
        "runtime": RUNTIME,
    }
    return Estimate({name: value / GIB for name, value in parts.items()}, card.gib)


def _passes(
    recipe: Recipe, how: Resources, config: Any, width: int, networks: int
) -> dict[str, float]:
    """Bytes that live only during a backward pass, or only while sampling."""
    prompt, reply = recipe.max_prompt_length or TYPICAL_PROMPT, recipe.max_completion_length
    samples = recipe.prompts_per_step * recipe.num_generations
    device = torch.device("cuda") if recipe.preset else hardware.choose_device(recipe.device)
    budget = how.micro_batch_tokens or hardware.micro_batch_tokens(config, device)
    tokens = min(max(budget, prompt + reply), recipe.prompts_per_step * prompt + samples * reply)
    layer, layers = activation_bytes(config, width, recipe.lora_rank), config.num_hidden_layers
    kept = layer + layers * 4 * config.hidden_size if how.gradient_checkpointing else layers * layer
    logits = tokens * config.vocab_size
    distils = recipe.settings.kind == "sdpo"
    if not distils or TEACHERS[recipe.teacher_model_kind].chunks:
        logits = min(logits, chunk(device.type))
    head = (28 if distils else 16) * logits  # with their softmax, gradients and any teacher's
    found: dict[str, float] = {"backward pass": networks * tokens * kept + head}
    if not _uses_vllm(recipe):
        rows = how.generation_batch_size or hardware.sampling_rows(config, device, prompt + reply)
        row = hardware.bytes_for_a_row(config, prompt + reply)
        found["sampling"] = min(rows, max(samples, recipe.eval_problems or 1024)) * row * width / 4
    return found


def _uses_vllm(recipe: Recipe) -> bool:
    """A preset is another machine, which is taken to have it."""
    if recipe.sampler != "vllm" or recipe.preset:
        return recipe.sampler == "vllm"
    return not why_unavailable(hardware.choose_device(recipe.device).type)


def _card(recipe: Recipe) -> Card:
    if recipe.preset:
        return PRESETS[recipe.preset]
    device = hardware.choose_device(recipe.device)
    half = hardware.choose_dtype("auto", device) == torch.bfloat16
    return Card(hardware.total_bytes(device) / GIB, half, Resources())


def announce_memory(recipe: Recipe) -> None:
    """Before the weights are loaded, where a card is in use or a preset names one."""
    if recipe.preset or hardware.choose_device(recipe.device).type == "cuda":
        logging.getLogger(__name__).warning("%s", _estimate(recipe))
