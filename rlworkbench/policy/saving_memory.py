"""Two ways to compute again in the backward pass what would be too large to keep."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from rlworkbench.core.errors import UserError

CHUNK = 2**26  # logits that may exist at once: 256 MB in float32


def chunk(device: str) -> int:
    """A CPU is quicker with chunks so small that its allocator reuses their memory."""
    return min(CHUNK, 2**22) if device == "cpu" else CHUNK


def checkpoint_layers(model: Any) -> None:
    """Keep only each layer's input. Transformers' own switch would also turn dropout on."""
    layers = [m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)]
    if not layers:
        raise UserError("This architecture has no gradient checkpointing. Set that to false.")
    for layer in layers:
        layer.forward = partial(_checkpointed, layer)


def _checkpointed(layer: Any, *inputs: Any, **options: Any) -> Any:
    forward = partial(type(layer).forward, layer, **options)
    if not torch.is_grad_enabled():
        return forward(*inputs)
    return checkpoint(forward, *inputs, use_reentrant=False)


def in_chunks(function: Callable[..., Tensor], size: int | None, *tensors: Tensor) -> Tensor:
    """`function` of `size` rows at a time, keeping nothing but its inputs. None is all at once."""
    if size is None:
        return function(*tensors)
    pieces = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    return torch.cat([checkpoint(function, *piece, use_reentrant=False) for piece in pieces])
