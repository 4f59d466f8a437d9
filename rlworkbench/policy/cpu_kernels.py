"""Faster linear layers and attention for float32 on a CPU, with the same mathematics."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

# With this few rows, as in decoding, MKL computes W·xᵀ up to twice as fast as x·Wᵀ.
_FEW_ROWS = 48
_WIDE = 128  # narrower layers gain nothing
_PLAIN_ATTENTION = ("llama", "qwen2", "qwen3")


def speed_up(model: Any) -> None:
    """Swap in these functions wherever they apply."""
    for module in model.modules():
        base = getattr(module, "base_layer", module)
        if type(base) is torch.nn.Linear and min(base.weight.shape) >= _WIDE:
            module.forward = partial(_linear if module is base else _lora, module)
    config = model.config
    if (
        config.model_type in _PLAIN_ATTENTION
        and config.num_key_value_heads < config.num_attention_heads
    ):
        AttentionInterface.register("grouped_sdpa", _attention)
        AttentionMaskInterface.register("grouped_sdpa", AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation("grouped_sdpa")


def _attention(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> Any:
    """When decoding, query heads that share a key head go in as its rows: no cache is copied."""
    rows, heads, length, width = query.shape
    if length > 1:
        return AttentionInterface()["sdpa"](module, query, key, value, attention_mask, **options)
    grouped = query.reshape(rows, key.shape[1], -1, width)
    output = torch.nn.functional.scaled_dot_product_attention(
        grouped, key, value, attention_mask, scale=options.get("scaling")
    )
    return output.reshape(rows, 1, heads, width), None


def _linear(layer: Any, x: Tensor) -> Tensor:
    if x.numel() > _FEW_ROWS * x.shape[-1] or not torch.backends.mkl.is_available():
        return torch.nn.functional.linear(x, layer.weight, layer.bias)
    y = (layer.weight @ x.flatten(end_dim=-2).T).T.contiguous().view(*x.shape[:-1], -1)
    return y if layer.bias is None else y + layer.bias


def _lora(layer: Any, x: Tensor) -> Tensor:
    """Adds B·A·x inside the matrix product, where PEFT makes three more passes over the output."""
    y = _linear(layer.base_layer, x)
    if layer.disable_adapters or layer.merged:
        return y
    down = x.flatten(end_dim=-2) @ layer.lora_A.default.weight.T
    up, scale = layer.lora_B.default.weight.T, layer.scaling["default"]
    return torch.addmm(y.flatten(end_dim=-2), down, up, alpha=scale).view_as(y)
