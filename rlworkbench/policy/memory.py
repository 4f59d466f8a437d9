"""Parameters and their memory, counted on a model that has shapes and no weights."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, Qwen2Config

from rlworkbench import pocket
from rlworkbench.errors import UserError, one_line

_FIELDS = (
    "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads",
    "num_key_value_heads", "vocab_size", "tie_word_embeddings",
)  # fmt: skip
# From these models' published configurations, so that the calculator needs no download.
SHAPES: dict[str, tuple[Any, ...]] = {
    "SmolLM2-135M": (LlamaConfig, 576, 1536, 30, 9, 3, 49152, True),
    "Qwen2.5-1.5B": (Qwen2Config, 1536, 8960, 28, 12, 2, 151936, True),
    "Qwen2.5-7B": (Qwen2Config, 3584, 18944, 28, 28, 4, 152064, False),
}
TRAINED = 16  # bytes for a trained number: itself, its gradient and Adam's two moments, in float32


@dataclass(frozen=True)
class Size:
    parameters: int
    per_rank: int  # what each unit of LoRA's rank trains: d + k for every d × k layer


@cache
def size_of(model: str) -> Size:
    """`model` is a name in SHAPES, "pocket", a folder or a hub id. No weights are read."""
    try:
        if model in SHAPES:
            kind, *values = SHAPES[model]
            config = kind(**dict(zip(_FIELDS, values, strict=True)))
        else:
            source = pocket.FOLDERS.get(model, model)
            config = AutoConfig.from_pretrained(source, trust_remote_code=False)
        with torch.device("meta"):
            network = AutoModelForCausalLM.from_config(config, trust_remote_code=False)
    except Exception as error:  # the hub client and each architecture have their own
        raise UserError(f"Cannot read the shape of {model!r} ({one_line(error)}).") from error
    layers = [
        layer.weight.shape
        for layer in network.modules()
        if type(layer).__name__ in ("Linear", "Conv1D")
        and layer is not network.get_output_embeddings()
    ]
    return Size(sum(p.numel() for p in network.parameters()), sum(map(sum, layers)))


def trained_parameters(size: Size, lora_rank: int) -> int:
    return lora_rank * size.per_rank if lora_rank else size.parameters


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
