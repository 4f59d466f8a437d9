"""The memory that a recipe should need on a machine, counted from its model's shapes."""

import math
from dataclasses import replace
from typing import Literal

from rlworkbench.policy import hardware, saving, vllm_engine
from rlworkbench.policy.hardware import GIB, Machine
from rlworkbench.policy.memory import (
    TRAINED,
    activation_bytes,
    passing_bytes,
    sampling_bytes,
    size_of,
    text_config,
    trained_parameters,
)
from rlworkbench.policy.room import Estimate
from rlworkbench.policy.saving_memory import chunk
from rlworkbench.sdpo.teachers import TEACHERS
from rlworkbench.training.recipe import Recipe
from rlworkbench.training.settings import Resources

# For "sampling" the model is loaded as it is for training, and for "inference" in its own dtype.
Use = Literal["training", "sampling", "inference"]
TYPICAL_PROMPT = 256  # tokens, if the recipe sets no limit
# Allowances for vLLM, in bytes. None of them has been measured on a GPU.
_GRAPHS = GIB * 3 // 4  # within its share: CUDA graphs and the kernels' workspaces
_CONTEXT = GIB // 2  # on the card, outside its share
_PROCESS = 3 * GIB  # on the host


def estimate(recipe: Recipe, how: Resources, machine: Machine, use: Use = "training") -> Estimate:
    size, width, lora = size_of(recipe.model), machine.width(recipe.dtype), recipe.lora_rank
    stored = size.parameters * (width if lora or use == "inference" else 4)
    parts: dict[str, float] = {"weights": stored}
    passes: dict[str, float] = {}  # these take turns, so only the largest counts
    kept, passing = 0, 0  # on the host
    if use == "training":
        parts, trained = _networks(recipe, width), trained_parameters(size, lora)
        passes["backward pass"] = _backward_pass(recipe, how, machine)
        kept = 4 * trained if recipe.eval_every else 0  # the best weights
        checkpoint = 12 * trained * _count(recipe) + 4 * trained * (_teacher(recipe) == "ema")
        passing = max(checkpoint, min(saving.SHARD, 4 * size.parameters))
    if use == "inference":  # the lab reads all of a reply's logits at once
        passes["scoring"] = 16 * recipe.max_completion_length * text_config(recipe.model).vocab_size
    if how.sampler == "builtin" or _teacher(recipe) == "trust_region":
        passes["sampling"] = _sampling(recipe, how, machine)
    if passes:
        busiest = max(passes, key=passes.__getitem__)
        parts[busiest] = passes[busiest]
    objection = ""
    if how.sampler == "vllm":
        share, least = how.vllm_gpu_memory_utilization, vllm_share(recipe, machine, rows=0)
        parts["vLLM"] = share * machine.gib * GIB + _CONTEXT
        kept += _PROCESS
        passing = max(passing, _vllm_width(recipe, machine) * size.parameters)  # handed over
        if share < least:
            objection = f"vLLM cannot start in a share of {share:g}: it needs at least {least:g}."
        family = text_config(recipe.model).model_type
        if machine.kind == "cuda" and not machine.bfloat16 and family in vllm_engine.NO_FLOAT16:
            objection = f"This GPU has no bfloat16, and vLLM refuses float16 for {family} models."
    engine = _PROCESS * (how.sampler == "vllm")  # an earlier run's may be there while this loads
    return replace(
        Estimate.on(machine, parts, kept + passing, stored + engine), objection=objection
    )


def vllm_share(recipe: Recipe, machine: Machine, rows: int) -> float:
    """The part of the card in which vLLM can start, and then sample `rows` replies at once."""
    config, size, width = (
        text_config(recipe.model),
        size_of(recipe.model),
        _vllm_width(recipe, machine),
    )
    weights = width * (size.parameters + recipe.lora_rank * size.per_rank)
    tokens = min(rows, vllm_engine.MAX_SEQUENCES) * sum(_lengths(recipe))
    cache = hardware.cache_bytes(config, width) * max(tokens, recipe.vllm_max_model_length)
    # It tries its largest step as it starts, and sorts each sequence's logits.
    profile = vllm_engine.BATCHED_TOKENS * passing_bytes(config, width)
    profile += 32 * vllm_engine.MAX_SEQUENCES * config.vocab_size
    return math.ceil(100 * (weights + cache + profile + _GRAPHS) / (machine.gib * GIB)) / 100


def _vllm_width(recipe: Recipe, machine: Machine) -> int:
    """It runs in half precision under LoRA, and on a card with no bfloat16."""
    return 2 if recipe.lora_rank or not machine.bfloat16 else machine.width(recipe.dtype)


def _teacher(recipe: Recipe) -> str:
    return recipe.teacher_model_kind if recipe.settings.kind == "sdpo" else ""


def _count(recipe: Recipe) -> int:
    """Of the networks that are trained."""
    return 2 if recipe.settings.kind == "ppo" else 1


def _lengths(recipe: Recipe) -> tuple[int, int]:
    """A prompt's tokens, and those that follow it."""
    prompt, reply = recipe.max_prompt_length or TYPICAL_PROMPT, recipe.max_completion_length
    if recipe.tools or recipe.reward == "tools":  # an observation's limit is in characters
        return prompt, recipe.max_turns * (reply + recipe.max_observation // 4)
    return prompt, reply


def _networks(recipe: Recipe, width: int) -> dict[str, float]:
    size, lora, teacher = size_of(recipe.model), recipe.lora_rank, _teacher(recipe)
    trained = trained_parameters(size, lora)
    frozen = width * size.parameters if lora else 0
    references = int(bool(recipe.settings.beta) or "reference_logp" in recipe.settings.needs)
    references += teacher in ("frozen", "trust_region")
    references += recipe.hints in ("leave_one_out", "css") or (
        recipe.hints == "adakp" and recipe.proxy_model == "frozen"
    )
    copies = (0 if lora else references * size.parameters) + (teacher == "ema") * trained
    other = size_of(recipe.teacher_model).parameters if recipe.teacher_model else 0
    return {
        "weights and optimiser": _count(recipe) * (frozen + TRAINED * trained),
        "references and teacher": 4 * copies + width * other,
    }


def _backward_pass(recipe: Recipe, how: Resources, machine: Machine) -> float:
    config, width = text_config(recipe.model), machine.width(recipe.dtype)
    (prompt, reply), teacher = _lengths(recipe), _teacher(recipe)
    budget = how.micro_batch_tokens or hardware.micro_batch_tokens(config, machine.device)
    step = recipe.prompts_per_step * (prompt + recipe.num_generations * reply)
    tokens = min(max(budget, prompt + reply), step)
    layer, layers = activation_bytes(config, width, recipe.lora_rank), config.num_hidden_layers
    kept = layer + layers * 4 * config.hidden_size if how.gradient_checkpointing else layers * layer
    logits = tokens * config.vocab_size
    if not teacher or TEACHERS[teacher].chunks:
        logits = min(logits, chunk(machine.kind))
    head = (28 if teacher else 16) * logits  # with their softmax, gradients and any teacher's
    # Autocast keeps a bfloat16 copy of each trained weight during a pass.
    cast = 2 * trained_parameters(size_of(recipe.model), recipe.lora_rank) if width == 2 else 0
    return _count(recipe) * tokens * kept + head + cast


def _sampling(recipe: Recipe, how: Resources, machine: Machine) -> float:
    config, (prompt, reply), teacher = text_config(recipe.model), _lengths(recipe), _teacher(recipe)
    prompt += reply if teacher else 0  # its teacher's prompt holds another reply
    rows = how.generation_batch_size or hardware.sampling_rows(
        config, machine.device, prompt + reply
    )
    evaluated = (recipe.eval_problems or 1024) * recipe.eval_samples
    rows = min(rows, max(recipe.prompts_per_step * recipe.num_generations, evaluated))
    caches = 2 if teacher == "trust_region" else 1
    return caches * sampling_bytes(config, machine.width(recipe.dtype), rows, prompt, reply)
