"""Two ways to compute again in the backward pass what would be too large to keep."""

from collections.abc import Callable
from functools import cache, partial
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
        kind: type = type(layer)
        layer.__class__ = _checkpointed(kind)


@cache
def _checkpointed(kind: Any) -> type:
    """A subclass, since a function kept on the layer would refer to it, and so keep it alive."""

    def forward(layer: Any, *inputs: Any, **options: Any) -> Any:
        plain = partial(kind.forward, layer, **options)
        if not torch.is_grad_enabled():
            return plain(*inputs)
        return checkpoint(plain, *inputs, use_reentrant=False)

    return type(kind.__name__, (kind,), {"forward": forward})


def in_chunks(function: Callable[..., Tensor], size: int | None, *tensors: Tensor) -> Tensor:
    """`function` of `size` rows at a time, keeping nothing but its inputs. None is all at once."""
    if size is None:
        return function(*tensors)
    pieces = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    return torch.cat([checkpoint(function, *piece, use_reentrant=False) for piece in pieces])
