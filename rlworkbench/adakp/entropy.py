"""Entropy when only the L likeliest tokens are known, as a serving engine returns them."""

import math

import torch
from jaxtyping import Float
from torch import Tensor


def tail_mass(top: Float[Tensor, "*token top"]) -> Float[Tensor, "*token"]:
    """The probability of all the tokens that the top log-probabilities leave out."""
    return (1 - top.exp().sum(-1)).clamp(min=0)


def bucket_entropy(top: Float[Tensor, "*token top"]) -> Float[Tensor, "*token"]:
    """Entropy with the whole tail counted as one token. It is never above the exact entropy."""
    return torch.special.entr(top.exp()).sum(-1) + torch.special.entr(tail_mass(top))


def tail_bound(top: Float[Tensor, "*token top"], vocabulary: int) -> Float[Tensor, "*token"]:
    """The most that `bucket_entropy` can miss: the tail spread evenly over the other tokens."""
    return tail_mass(top) * math.log(max(1, vocabulary - top.shape[-1]))
