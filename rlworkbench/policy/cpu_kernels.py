"""Faster linear layers and attention for float32 on a CPU, with the same mathematics."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

_WIDE = 128  # narrower layers gain nothing
_MANY_TOKENS = 8  # fewer do not repay a copy of the weights
_COPY_BYTES = 2**30  # for such copies. Layers that do not fit are read as they are
_PLAIN_ATTENTION = ("llama", "qwen2", "qwen3")


def speed_up(model: Any) -> None:
    """Swap in these functions wherever they apply."""
    for module in model.modules():
        base = getattr(module, "base_layer", module)
        if type(base) is torch.nn.Linear and _for_onednn(base.weight):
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


def _product(x: Tensor, weight: Tensor) -> Tensor:
    """x·Wᵀ by oneDNN, which is quicker than MKL with few rows, and on AMD's processors."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], "")


def _laid_out(weight: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, 32)


@cache
def has_onednn() -> bool:
    """Both operators are private to torch. Unless they give the public result, neither is used."""
    x = torch.arange(6.0, device="cpu").view(2, 3)
    weight = torch.arange(12.0, device="cpu").view(4, 3)
    try:
        with torch.autocast("cpu", enabled=False):
            return all(
                torch.equal(_product(x, w), x @ weight.T) for w in (weight, _laid_out(weight))
            )
    except (AttributeError, RuntimeError, TypeError):
        return False


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return _product(x, weight)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = context.saved_tensors
        to_x, to_weight = context.needs_input_grad
        x_grad = _product(grad, weight.T) if to_x else None
        return x_grad, _product(grad.T, x.T) if to_weight else None


def _for_onednn(weight: Tensor) -> bool:
    wide = weight.ndim == 2 and min(weight.shape) >= _WIDE
    return wide and weight.is_cpu and weight.dtype == torch.float32 and has_onednn()


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """By oneDNN where that applies, and otherwise by torch's public function."""
    if not _for_onednn(weight) or rows.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return torch.nn.functional.linear(rows, weight, bias)
    product = _Product.apply if torch.is_grad_enabled() else _product
    y = product(rows, weight) if len(rows) else rows.new_zeros(0, len(weight))
    return y if bias is None else y + bias


def _linear(layer: Any, x: Tensor) -> Tensor:
    weight = vars(layer).get("laid_out", layer.weight)
    return linear(x.flatten(end_dim=-2), weight, layer.bias).unflatten(0, x.shape[:-1])


def _lora(layer: Any, x: Tensor) -> Tensor:
    """Adds B·A·x inside the matrix product, where PEFT makes three more passes over the output."""
    base = layer.base_layer
    if layer.disable_adapters or layer.merged or "laid_out" in vars(base):
        return _linear(base, x)
    rows = x.flatten(end_dim=-2)
    y = linear(rows, base.weight, base.bias)
    down, up = rows @ layer.lora_A.default.weight.T, layer.lora_B.default.weight.T
    return y.addmm_(down, up.to(y.dtype), alpha=layer.scaling["default"]).unflatten(0, x.shape[:-1])


def has_bfloat16() -> bool:
    """Without these instructions, a bfloat16 product takes four times as long as a float32 one."""
    known = hasattr(torch.cpu, "get_capabilities")  # older versions of torch cannot tell
    return known and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def widen_on_use(model: Any) -> None:
    """Compute in float32, while the large layers are still stored in half the memory."""
    for module in model.modules():
        plain = type(module) is torch.nn.Linear
        if plain and module is not model.get_output_embeddings():
            module.forward = partial(_widened, module)
        else:
            for weight in module.parameters(recurse=False):
                weight.data = weight.data.float()


def _widened(layer: Any, x: Tensor) -> Tensor:
    bias = None if layer.bias is None else layer.bias.float()
    return torch.nn.functional.linear(x, layer.weight.float(), bias)


@contextmanager
def for_decoding(model: Any, tokens: int) -> Iterator[None]:
    """Decoding reads each weight once a token. So copy them, LoRA merged, in oneDNN's layout."""
    tuned = [m for m in model.modules() if getattr(m.forward, "func", None) in (_linear, _lora)]
    spare = _COPY_BYTES if tokens >= _MANY_TOKENS else 0
    try:
        for layer in tuned:
            base = getattr(layer, "base_layer", layer)
            done = "laid_out" in vars(base)  # by its LoRA layer, which comes first
            if done or base.weight.nbytes > spare or not _for_onednn(base.weight):
                continue
            weight = base.weight.detach()
            spare -= weight.nbytes
            if base is not layer and not layer.disable_adapters and not layer.merged:
                up, down = layer.lora_B.default.weight, layer.lora_A.default.weight
                weight = weight.addmm(up.detach(), down.detach(), alpha=layer.scaling["default"])
            base.laid_out = _laid_out(weight)
        yield
    finally:
        for layer in tuned:
            vars(layer).pop("laid_out", None)
