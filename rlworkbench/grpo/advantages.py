"""From rewards to advantages: how much better than expected each sample did."""

from collections.abc import Callable

import torch
from jaxtyping import Float
from torch import Tensor

from rlworkbench.core.errors import UserError

Rewards = Float[Tensor, "*group sample"]


def group_centred(rewards: Rewards) -> Rewards:
    """Each reward minus its group's mean (Dr. GRPO, Liu et al. 2025)."""
    if rewards.shape[-1] < 2:
        raise UserError("A group of one has nothing to be compared with. Sample at least two.")
    # Seven rewards of 0.7 do not average to exactly 0.7, so flat groups are found directly.
    flat = rewards.amax(-1, keepdim=True) == rewards.amin(-1, keepdim=True)
    return torch.where(flat, 0.0, rewards - rewards.mean(-1, keepdim=True))


def group_normalised(rewards: Rewards, epsilon: float = 1e-4) -> Rewards:
    """Centred rewards over their group's standard deviation (GRPO, Shao et al. 2024)."""
    centred = group_centred(rewards)
    return torch.where(centred == 0, 0.0, centred / (rewards.std(-1, keepdim=True) + epsilon))


def leave_one_out(rewards: Rewards) -> Rewards:
    """Each reward minus the mean of the others in its group (RLOO, Ahmadian et al. 2024)."""
    size = rewards.shape[-1]
    return group_centred(rewards) * size / (size - 1)


def mean_normalised(rewards: Rewards) -> Rewards:
    """Centred rewards over their group's mean: a rare success counts most (MaxRL, 2026)."""
    if (rewards < 0).any():
        raise UserError("MaxRL divides by the mean reward, so no reward may be negative.")
    return group_centred(rewards) / (rewards.mean(-1, keepdim=True) + 1e-6)


def gae(
    rewards: Float[Tensor, "sample token"],
    values: Float[Tensor, "sample token"],
    mask: Float[Tensor, "sample token"],
    gamma: float = 1.0,
    lam: float = 0.95,
) -> Float[Tensor, "sample token"]:
    """Generalised advantage estimation (Schulman et al. 2016). Masked tokens are stepped over."""
    advantages = torch.zeros_like(rewards)
    next_value = running = rewards.new_zeros(len(rewards))
    for t in reversed(range(rewards.shape[1])):
        surprise = rewards[:, t] + gamma * next_value - values[:, t]
        acted = mask[:, t] > 0
        running = torch.where(acted, surprise + gamma * lam * running, running)
        next_value = torch.where(acted, values[:, t], next_value)
        advantages[:, t] = running * mask[:, t]
    return advantages


ESTIMATORS: dict[str, Callable[..., Tensor]] = {  # those that compare the samples of a group
    "normalised": group_normalised,
    "centred": group_centred,
    "leave_one_out": leave_one_out,
    "mean_normalised": mean_normalised,
}
DESCRIPTIONS = {
    "normalised": "(reward − group mean) / (group std + 1e-4)",
    "centred": "reward − group mean",
    "leave_one_out": "reward − mean of the group's other rewards",
    "mean_normalised": "(reward − group mean) / (group mean + 1e-6)",
    "gae": "GAE from a learned critic, whitened over the step",
    "success": "none: correct samples are imitated and the rest discarded",
    "imitation": "none: written solutions are imitated",
}
