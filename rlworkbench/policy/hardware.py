"""Which device and precision to use, and how much work to do at once on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from rlworkbench.errors import UserError


def available_devices() -> list[str]:
    """Best first."""
    found = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    return [*(name for name, present in found.items() if present), "cpu"]


def choose_device(name: str = "auto") -> torch.device:
    present = available_devices()
    kind, _, index = name.partition(":")
    if name == "auto":
        return torch.device(present[0])
    if kind not in present or (index and not index.isdigit()):
        raise UserError(f"There is no {name!r} device here. Available: {', '.join(present)}.")
    return torch.device(name)


def choose_dtype(name: str, device: torch.device) -> torch.dtype:
    if name == "auto":
        native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float32
    return {"float32": torch.float32, "bfloat16": torch.bfloat16}[name]


def _spare_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory) // 4
    return 2**30


def sampling_rows(config: Any, device: torch.device, length: int) -> int:
    """How many sequences of this length to sample at once: their cache and logits should fit."""
    heads = getattr(config, "num_attention_heads", 1)
    width = config.hidden_size * (getattr(config, "num_key_value_heads", None) or heads) // heads
    per_row = 8 * config.num_hidden_layers * width * length + 16 * config.vocab_size
    return max(1, min(4096, _spare_bytes(device) // per_row))


def micro_batch_tokens(config: Any, device: torch.device) -> int:
    """How many tokens to backpropagate through at once: their activations should fit."""
    per_token = 100 * config.num_hidden_layers * config.hidden_size + 12 * config.vocab_size
    return max(1, min(16384, _spare_bytes(device) // per_token))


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
