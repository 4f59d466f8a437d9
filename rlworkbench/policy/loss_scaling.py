"""Loss scaling, which keeps small gradients from rounding to 0 in float16."""

from collections.abc import Callable, Collection
from typing import TypeVar

import torch

from rlworkbench.policy.model import Policy

Result = TypeVar("Result")


def scaled_backward(networks: Collection[Policy], backward: Callable[[float], Result]) -> Result:
    """`backward(scale)` backpropagates the loss times `scale`, and this divides that out again.

    After an overflow, torch's GradScaler would skip the step. A batch of samples is too dear for
    that, so the pass is repeated at a lower scale, which later steps keep.
    """
    policy = next(iter(networks))
    if policy.compute_dtype != torch.float16:
        return backward(1.0)
    weights = [weight for network in networks for weight in network.trainable().values()]
    while True:
        result = backward(policy.loss_scale)
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        if policy.loss_scale <= 1 or torch.nn.utils.get_total_norm(gradients).isfinite():
            break
        policy.loss_scale /= 4
        for weight in weights:
            weight.grad = None
    for gradient in gradients:
        gradient /= policy.loss_scale
    return result
