"""The per-token losses of GRPO and its relatives, and the weights that average them."""

import torch
from jaxtyping import Float
from torch import Tensor

from rlworkbench.errors import unknown

PerToken = Float[Tensor, "sample token"]


def clipped_loss(
    logprobs: PerToken,
    old_logprobs: PerToken,
    advantages: PerToken,
    epsilon: float = 0.2,
    epsilon_high: float = 0.2,
) -> PerToken:
    """PPO's clipped surrogate (Schulman et al. 2017), with DAPO's separate upper limit."""
    ratio = (logprobs - old_logprobs).exp()
    clipped = ratio.clamp(1 - epsilon, 1 + epsilon_high)
    return -torch.minimum(ratio * advantages, clipped * advantages)


def truncated_importance(
    logprobs: PerToken, sampler_logprobs: PerToken, cap: float = 2.0
) -> PerToken:
    """min(π / π_sampler, cap): a token's weight when an older policy or another engine drew it."""
    return (logprobs - sampler_logprobs).detach().exp().clamp(max=cap)


def kl_estimate(logprobs: PerToken, reference_logprobs: PerToken) -> PerToken:
    """An estimate of KL(policy ‖ reference) that is never negative (Schulman's k3)."""
    d = reference_logprobs - logprobs
    return d.exp() - d - 1


def token_weights(mask: PerToken, loss_type: str, max_length: int) -> PerToken:
    """Each token's weight in the loss. Pass the whole step: it is divided once, here."""
    sequences = max(1, len(mask))
    match loss_type:
        case "grpo":  # every sequence counts the same, however long
            return mask / mask.sum(-1, keepdim=True).clamp(min=1) / sequences
        case "dapo":  # every token counts the same
            return mask / mask.sum().clamp(min=1)
        case "dr_grpo":  # as dapo, over a constant
            return mask / (sequences * max_length)
        case "sum":  # REINFORCE: a sequence's log-probability is the sum of its tokens'
            return mask / sequences
    raise unknown("loss_type", loss_type, ["grpo", "dapo", "dr_grpo", "sum"])
