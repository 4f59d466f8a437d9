"""Memory: estimating it from a model's shapes alone, refusing what cannot fit, and freeing it."""

import gc
import logging
import math
import os
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import WeakSet

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, Qwen2Config, Qwen3Config, SmolLM3Config

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.policy.decoding import LOOK_EVERY
from rlworkbench.policy.hardware import GIB, Machine, cache_bytes
from rlworkbench.policy.model import Policy, read_config

_FIELDS = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
    "num_key_value_heads", "vocab_size", "tie_word_embeddings",
)  # fmt: skip
# From these models' published configurations, so that the calculator needs no download.
SHAPES: dict[str, tuple[Any, ...]] = {
    "SmolLM2-135M": (LlamaConfig, 576, 1536, 30, 9, 3, 49152, True),
    "Qwen2.5-0.5B": (Qwen2Config, 896, 4864, 24, 14, 2, 151936, True),
    "Qwen3-0.6B": (Qwen3Config, 1024, 3072, 28, 16, 8, 151936, True),
    "Qwen2.5-1.5B": (Qwen2Config, 1536, 8960, 28, 12, 2, 151936, True),
    "Qwen3-1.7B": (Qwen3Config, 2048, 6144, 28, 16, 8, 151936, True),
    "SmolLM3-3B": (SmolLM3Config, 2048, 11008, 36, 16, 4, 128256, True),
    "Qwen3-4B": (Qwen3Config, 2560, 9728, 36, 32, 8, 151936, True),
    "Qwen2.5-7B": (Qwen2Config, 3584, 18944, 28, 28, 4, 152064, False),
}
_ON_THE_HUB = {"HuggingFaceTB/SmolLM2-135M-Instruct": "SmolLM2-135M"}
_ON_THE_HUB |= {"HuggingFaceTB/SmolLM3-3B": "SmolLM3-3B"}
_ON_THE_HUB |= {f"Qwen/{name}": name for name in SHAPES if name.startswith("Qwen3")}
_ON_THE_HUB |= {f"Qwen/{name}-Instruct": name for name in SHAPES if name.startswith("Qwen2")}
TRAINED = 16  # bytes for a trained number: itself, its gradient and Adam's two moments, in float32
# By the width of a number and by LoRA: the bytes kept for each hidden unit, and each of the MLP's.
_KEPT = {(4, False): (44, 16), (4, True): (32, 16), (2, False): (36, 8), (2, True): (28, 8)}


@dataclass(frozen=True)
class Size:
    """How many parameters a model has."""

    parameters: int
    per_rank: int  # what each unit of LoRA's rank trains: d + k for every d × k layer


def config_of(model: str) -> Any:
    """`model` is a name in SHAPES, or any that a recipe takes."""
    if shape := SHAPES.get(_ON_THE_HUB.get(model, model.removeprefix("Qwen/"))):
        config_class, *values = shape
        return config_class(**dict(zip(_FIELDS, values, strict=True)))
    return read_config(model)


@cache
def text_config(model: str) -> Any:
    """The configuration of the language model, in a checkpoint that may also read images."""
    return config_of(model).get_text_config()


def outline(model: str) -> Any:
    """The network, with shapes in place of weights."""
    config = config_of(model)
    try:
        with torch.device("meta"):
            return AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except ValueError as error:
        raise UserError(f"Cannot count the weights of {model!r} ({one_line(error)}).") from error


@cache
def size_of(model: str) -> Size:
    """No weights are read."""
    network = outline(model)
    layers = [
        layer.weight.shape
        for layer in network.modules()
        if type(layer).__name__ in ("Linear", "Conv1D")
        and layer is not network.get_output_embeddings()
    ]
    return Size(sum(p.numel() for p in network.parameters()), sum(map(sum, layers)))


def smaller_models(model: str) -> list[str]:
    """Hub ids, largest first. A model's own family is preferred, as it is prompted alike."""
    smaller = [name for name in _ON_THE_HUB if size_of(name).parameters < size_of(model).parameters]
    family = text_config(model).model_type
    return sorted(
        smaller, key=lambda m: (text_config(m).model_type != family, -size_of(m).parameters)
    )


def trained_parameters(size: Size, lora_rank: int) -> int:
    """The adapter's under LoRA, and otherwise all of them."""
    return lora_rank * size.per_rank if lora_rank else size.parameters


def activation_bytes(config: Any, width: int, lora_rank: int) -> int:
    """What one layer keeps of one token for the backward pass, at `width` bytes a number.

    The counts are those of a Llama-like layer: vectors as wide as the model, and as its MLP.
    """
    narrow, wide = _KEPT[width, bool(lora_rank)]
    hidden, inner = _widths(config)
    return narrow * hidden + wide * inner


def passing_bytes(config: Any, width: int) -> int:
    """What one token takes while it passes through a layer, when nothing is kept."""
    hidden, inner = _widths(config)
    return width * (4 * hidden + 3 * inner)


def _widths(config: Any) -> tuple[int, int]:
    """Of a layer's attention, which may be wider than the model, and of its MLP."""
    heads = getattr(config, "num_attention_heads", 1) * (getattr(config, "head_dim", None) or 0)
    inner = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
    return max(config.hidden_size, heads), inner


def sampling_bytes(config: Any, width: int, rows: int, prompt: int, reply: int) -> int:
    """The built-in sampler's peak: as it reads the prompts, or as it ends the replies."""
    cache = cache_bytes(config, width)
    reading = prompt * (cache + passing_bytes(config, width))
    copied = cache // config.num_hidden_layers  # a layer's cache is copied as it grows
    longest = prompt + LOOK_EVERY * math.ceil((reply - 1) / LOOK_EVERY)
    return int(rows * max(reading, longest * (cache + copied) + 16 * config.vocab_size))


def memory(
    size: Size, method: str, lora_rank: int = 0, kl: bool = True, reward_model: bool = False
) -> dict[str, int]:
    """Bytes for each network that a method holds, on a GPU with bfloat16. Activations come on top.

    Under LoRA the frozen weights take 2 bytes, and the reference is the adapter switched off.
    """
    frozen = 2 * size.parameters if lora_rank else 0
    policy = frozen + TRAINED * trained_parameters(size, lora_rank)
    return {
        "policy": policy,
        "reference": 4 * size.parameters if kl and method != "sft" and not lora_rank else 0,
        "value model": policy if method == "ppo" else 0,
        "reward model": 2 * size.parameters if reward_model and method != "sft" else 0,
    }


# Allowances in GiB. docs/measurements.md has the totals beside an H100's peaks.
RUNTIME = 0.75  # on the GPU: its context and kernels, and the allocator's slack
PYTHON = 1.0  # on the host: a process that has imported torch
CUDA = 1.5  # likewise, CUDA's libraries
UNCHECKED = "RLWB_IGNORE_MEMORY"


@dataclass(frozen=True, repr=False)
class Estimate:
    """GiB at the peak."""

    parts: dict[str, float]
    available: float
    host: float = 0.0
    host_available: float = 0.0
    objection: str = ""  # why it cannot start, however much is free

    @classmethod
    def on(
        cls, machine: Machine, parts: Mapping[str, float], host: float, loading: float
    ) -> "Estimate":
        """From bytes. `host` is all that the host holds, and `loading` what passes through it."""
        sizes = {name: size / GIB for name, size in parts.items()}
        sizes["runtime"] = RUNTIME
        if machine.held:
            sizes["other models"] = machine.held
        if machine.kind == "cuda":
            on_host = CUDA + max(host, loading) / GIB
        else:  # one memory serves both
            on_host = host / GIB + sum(sizes.values())
        return cls(sizes, machine.gib, PYTHON + on_host, machine.host_gib)

    @property
    def total(self) -> float:
        return sum(self.parts.values())

    @property
    def fits(self) -> bool:
        within_limits = self.total <= self.available and self.host <= self.host_available
        return within_limits and not self.objection

    def __repr__(self) -> str:
        parts = ", ".join(f"{name} {size:.1f}" for name, size in self.parts.items() if size)
        text = (
            f"Memory estimate: {self.total:.1f} of {self.available:.1f} GiB ({parts}), and "
            f"{self.host:.1f} of {self.host_available:.1f} GiB of host RAM."
        )
        return text if self.fits else f"{text} {self.objection or 'It does not fit.'}"


def advice(changes: Mapping[str, Any] | None) -> str:
    """Settings that would fit, in words. A value of None is a setting to leave out."""
    if changes is None:
        return "No smaller setting was found that fits."
    dropped = ", ".join(name for name, value in changes.items() if value is None)
    named = ", ".join(f"{name}={value}" for name, value in changes.items() if value is not None)
    ways = [f"{verb} {names}" for verb, names in (("leave out", dropped), ("set", named)) if names]
    return f"It should fit if you {' and '.join(ways)}."


def refuse(estimate: Estimate, changes: Mapping[str, Any] | None, anyway: str) -> None:
    """An estimate can be wrong, so the error says how to go on `anyway`."""
    message = f"{estimate} {advice(changes)}"
    if not os.environ.get(UNCHECKED):
        raise UserError(f"{message} To try as it is, set {anyway}.")
    logging.getLogger(__name__).warning("%s", message)


class UnloadableModel:
    """A model that is only read. It is unloaded when a run needs the GPU, and reloaded on use."""

    def __init__(self, load: Callable[[], Policy]) -> None:
        self._load = load
        self.lock = threading.RLock()  # held by whoever runs the model
        self._policy = load()
        _unloadable.add(self)

    @property
    def policy(self) -> Policy:
        if self._policy.model is None:
            with self.lock:
                self._policy.model = self._policy.model or self._load().model
        return self._policy

    def unload(self) -> None:
        """Drop the weights. The tokenizer stays."""
        policy = self._policy
        if policy.model is not None:
            with self.lock:
                _ = policy.context_length, policy.stop_ids  # cached, for writing prompts meanwhile
                policy.model = None


_unloadable = WeakSet[UnloadableModel]()


def unload_models() -> None:
    """Unload every `UnloadableModel`, and give its memory back."""
    for model in list(_unloadable):
        model.unload()
    free_memory()


def free_memory() -> None:
    """Python frees objects that refer to each other only now and then, however large they are."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()
