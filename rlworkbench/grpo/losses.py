"""The per-token losses of GRPO and its relatives, and the weights that average them."""

import torch
from jaxtyping import Float
from torch import Tensor

from rlworkbench.core.errors import unknown

PerToken = Float[Tensor, "sample token"]
Reported = tuple[PerToken, dict[str, Tensor]]  # losses, and figures whose means are logged
DENOMINATORS = {
    "grpo": "each sequence's length, then the number of sequences",
    "dapo": "all trained tokens of the step",
    "dr_grpo": "sequences × max_completion_length",
    "sum": "the number of sequences",
}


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


def grpo_loss(
    logp: PerToken, old_logp: PerToken, advantages: PerToken, epsilon: float, epsilon_high: float
) -> Reported:
    """The clipped surrogate, and which tokens it leaves with no gradient."""
    ratio = (logp - old_logp).exp()
    clipped = torch.where(advantages > 0, ratio > 1 + epsilon_high, ratio < 1 - epsilon)
    losses = clipped_loss(logp, old_logp, advantages, epsilon, epsilon_high)
    return losses, {"clipped": clipped & (advantages != 0)}


def gspo_loss(
    logp: PerToken,
    old_logp: PerToken,
    advantages: PerToken,
    mask: PerToken,
    epsilon: float,
    epsilon_high: float,
) -> Reported:
    """One ratio for a response, the geometric mean of its tokens' (GSPO, Zheng et al. 2025)."""
    length = mask.sum(-1, keepdim=True).clamp(min=1)
    mean = (logp * mask).sum(-1, keepdim=True) / length
    old_mean = (old_logp * mask).sum(-1, keepdim=True) / length
    return grpo_loss(mean, old_mean, advantages, epsilon, epsilon_high)


def cispo_loss(
    logp: PerToken, old_logp: PerToken, advantages: PerToken, epsilon_high: float
) -> Reported:
    """The ratio is only a capped weight, so every token keeps a gradient (CISPO, MiniMax 2025)."""
    weight = truncated_importance(logp, old_logp, cap=epsilon_high)
    return -weight * advantages * logp, {"clipped": (weight == epsilon_high) & (advantages != 0)}


def truncated_importance(
    logprobs: PerToken, sampler_logprobs: PerToken, cap: float = 2.0
) -> PerToken:
    """min(π / π_sampler, cap): a token's weight when an older policy or another engine drew it."""
    return (logprobs - sampler_logprobs).detach().exp().clamp(max=cap)


def kl_estimate(logprobs: PerToken, reference_logprobs: PerToken) -> PerToken:
    """An estimate of KL(policy ‖ reference) that is never negative (Schulman's k3)."""
    d = reference_logprobs - logprobs
    return d.exp() - d - 1


PROPORTIONAL = (grpo_loss, gspo_loss, cispo_loss)  # to the advantage: where it is 0, so are they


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
    raise unknown("loss_type", loss_type, DENOMINATORS)
