"""Which device and precision to use, and how much work to do at once on it."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import psutil
import torch

from rlworkbench.core.errors import UserError

GIB = 2**30
NO_FLOAT16 = ("gemma2", "gemma3", "gemma3_text", "glm4")  # model types that overflow in it


def available_devices() -> list[str]:
    """Best first."""
    gpus = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [*(name for name, present in gpus.items() if present), "cpu"]


def choose_device(name: str = "auto") -> torch.device:
    """The device of that name, or for "auto" the best one here."""
    present = available_devices()
    kind, _, index = name.partition(":")
    if name == "auto":
        return torch.device(present[0])
    if kind not in present or (index and not index.isdigit()):
        raise UserError(f"There is no {name!r} device here. Available: {', '.join(present)}.")
    return torch.device(name)


def half_precision(device: torch.device) -> str:
    """The type of two bytes that a device computes in by default, or "" if it has none."""
    if device.type != "cuda":
        return ""
    return "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"


def dtype_name(name: str, half: str, family: str) -> str:
    """What "auto" comes to on a device with that `half`, for a model of that type."""
    if name != "auto" and (name, half) != ("bfloat16", "float16"):  # a T4 only emulates it
        return name
    overflows = half == "float16" and family in NO_FLOAT16
    return half if half and not overflows else "float32"


def total_bytes(device: torch.device) -> int:
    """All the memory of a device, free or not."""
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    if device.type == "mps":  # the part of a Mac's memory that its GPU should keep to
        return int(torch.mps.recommended_max_memory())
    return int(psutil.virtual_memory().total)


@dataclass(frozen=True)
class Machine:
    """What the memory planner knows of a machine, which need not be this one."""

    kind: str  # "cuda", "mps" or "cpu"
    gib: float
    bfloat16: bool
    host_gib: float
    held: float = 0.0  # GiB of the GPU that this process's tensors take already

    @property
    def device(self) -> torch.device:
        return torch.device(self.kind)

    @property
    def half(self) -> str:
        if self.bfloat16:
            return "bfloat16"
        return "float16" if self.kind == "cuda" else ""

    def width(self, dtype: str, config: Any) -> int:
        """Bytes for a number."""
        return 4 if dtype_name(dtype, self.half, config.model_type) == "float32" else 2


def machine(name: str = "auto", count_held: bool = False) -> Machine:
    """This machine. With `count_held`, the tensors that are on its GPU now count against it."""
    device = choose_device(name)
    held = 0
    if count_held and device.type == "cuda":
        held = torch.cuda.memory_allocated(device)
    elif count_held and device.type == "mps":
        held = torch.mps.current_allocated_memory()
    bfloat16 = half_precision(device) == "bfloat16"
    host = psutil.virtual_memory().total
    return Machine(device.type, total_bytes(device) / GIB, bfloat16, host / GIB, held / GIB)


def _spare_bytes(device: torch.device) -> int:
    """What one pass may take, unless the recipe says otherwise."""
    return total_bytes(device) // 4 if device.type == "cuda" else 2**30


def sampling_rows(config: Any, device: torch.device, length: int) -> int:
    """How many sequences of this length to sample at once: their cache and logits should fit."""
    row_bytes = int(cache_bytes(config, 4) * length + 16 * config.vocab_size)  # in float32
    return max(1, min(4096, _spare_bytes(device) // row_bytes))


def cache_bytes(config: Any, width: int) -> int:
    """One token's keys and values, at `width` bytes a number."""
    heads = getattr(config, "num_attention_heads", 1)
    head_dim = getattr(config, "head_dim", None) or config.hidden_size // heads
    key_heads = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * width * config.num_hidden_layers * key_heads * head_dim)


def micro_batch_tokens(config: Any, device: torch.device) -> int:
    """How many tokens to backpropagate through at once: their activations should fit."""
    spare = _spare_bytes(device) // (2 if device.type == "cpu" else 1)
    per_token = 100 * config.num_hidden_layers * config.hidden_size + 12 * config.vocab_size
    return max(1, min(16384, spare // per_token))


@contextmanager
def out_of_memory(doing: str, settings: str) -> Iterator[None]:
    """Name the setting to lower. The CPU's and MPS's allocators raise a plain RuntimeError."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        full = re.search("out of memory|can't allocate memory", str(error), re.IGNORECASE)
        if not full and not isinstance(error, torch.OutOfMemoryError | MemoryError):
            raise
        traceback.clear_frames(error.__traceback__)  # or a notebook would keep their tensors
        raise UserError(
            f"Out of memory while {doing}. Lower {settings}. Any checkpoint is whole, so you can "
            "resume."
        ) from None


@contextmanager
def threads_for(model: Any) -> Iterator[None]:
    """A tiny model gets one thread, so a run is the same alone as beside other seeds."""
    before = torch.get_num_threads()
    if model.num_parameters() < 5_000_000:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)
