"""Faster linear layers on a CPU, and faster attention for decoding, with the same mathematics."""

from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface

_WIDE = 128  # narrower layers gain nothing
_PLAIN_ATTENTION = ("llama", "qwen2", "qwen3")


def speed_up(model: Any, in_bfloat16: bool = False) -> None:
    """Swap in these linear layers wherever they apply, in a model that computes in float32.

    With `in_bfloat16`, the frozen weights under an adapter are stored and multiplied in that.
    All else stays in float32: the residual stream, attention, the adapter and the logits.
    """
    for module in model.modules():
        base = getattr(module, "base_layer", module)
        is_plain = type(base) is torch.nn.Linear and "forward" not in vars(module)
        if is_plain and _for_onednn(base.weight):
            module.forward = partial(_linear if module is base else _lora, module)
            if in_bfloat16 and module is not base:
                base.weight.data = base.weight.data.bfloat16()


def is_wide(config: Any) -> bool:
    """Whether the model's layers are wide enough for these kernels."""
    return config.hidden_size >= _WIDE and has_onednn()


def is_tuned(layer: Any) -> bool:
    return getattr(layer.forward, "func", None) in (_linear, _lora)


def group_attention(model: Any) -> None:
    """On any device, for a model whose query heads share their keys."""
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


def _times(x: Tensor, weight: Tensor) -> Tensor:
    """x·Wᵀ from float32 to float32, computed in the weight's precision."""
    if weight.dtype == torch.float32:
        return _product(x, weight)
    if has_bfloat16():
        return _product(x.bfloat16(), weight).float()
    return _product(x.bfloat16().float(), weight.float()).bfloat16().float()  # the same, emulated


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return _times(x, weight)

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        x, weight = context.saved_tensors
        to_x, to_weight = context.needs_input_grad
        x_grad = _times(grad, weight.T) if to_x else None
        return x_grad, _product(grad.T, x.T) if to_weight else None


def _for_onednn(weight: Tensor) -> bool:
    wide = weight.ndim == 2 and min(weight.shape) >= _WIDE
    known = weight.dtype in (torch.float32, torch.bfloat16)
    return wide and known and weight.is_cpu and has_onednn()


def laid_out(weight: Tensor) -> Tensor:
    """A copy in oneDNN's own layout, for a weight that will be read many times."""
    is_native = weight.dtype == torch.float32 or has_bfloat16()
    return _laid_out(weight) if is_native and _for_onednn(weight) else weight


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """By oneDNN where that applies, and otherwise by torch's public function."""
    if not _for_onednn(weight) or rows.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
        return torch.nn.functional.linear(rows, weight, bias)
    product = _Product.apply if torch.is_grad_enabled() else _times
    y = product(rows, weight) if len(rows) else rows.new_zeros(0, len(weight))
    return y if bias is None else y + bias


def _linear(layer: Any, x: Tensor) -> Tensor:
    return linear(x.flatten(end_dim=-2), layer.weight, layer.bias).unflatten(0, x.shape[:-1])


def _lora(layer: Any, x: Tensor) -> Tensor:
    """Adds B·A·x inside the matrix product, where PEFT makes three more passes over the output."""
    base = layer.base_layer
    if layer.disable_adapters or layer.merged:
        return base(x)
    rows = x.flatten(end_dim=-2)
    y = linear(rows, base.weight, base.bias)
    down, up = rows @ layer.lora_A.default.weight.T, layer.lora_B.default.weight.T
    return y.addmm_(down, up.to(y.dtype), alpha=layer.scaling["default"]).unflatten(0, x.shape[:-1])


@cache
def has_bfloat16() -> bool:
    """Without these instructions, a bfloat16 product takes four times as long as a float32 one."""
    known = hasattr(torch.cpu, "get_capabilities")  # older versions of torch cannot tell
    return known and any(map(torch.cpu.get_capabilities().get, ("avx512_bf16", "amx_bf16")))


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
