"""Logits in chunks, made again in the backward pass, since all would be too large to keep."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CHUNK = 2**26  # logits that may exist at once: 256 MB in float32


def chunk(device: str) -> int:
    """A CPU is quicker with chunks so small that its allocator reuses their memory."""
    return min(CHUNK, 2**22) if device == "cpu" else CHUNK


def in_chunks(function: Callable[..., Tensor], size: int | None, *tensors: Tensor) -> Tensor:
    """`function` of `size` rows at a time, keeping nothing but its inputs. None is all at once."""
    if size is None:
        return function(*tensors)
    pieces = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    return torch.cat([checkpoint(function, *piece, use_reentrant=False) for piece in pieces])
