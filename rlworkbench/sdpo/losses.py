"""SDPO's formulas. The student is p, the teacher is q, and q carries no gradient."""

import math
from collections.abc import Mapping

import torch
from jaxtyping import Float
from torch import Tensor

from rlworkbench.grpo.losses import PerToken, Reported, grpo_loss, truncated_importance

Distributions = Float[Tensor, "*token choice"]  # log-probabilities
LOGIT_LEVEL = ("topk_logits", "full_logits")


def kl(a: Distributions, b: Distributions) -> Float[Tensor, "*token"]:
    """KL(a ‖ b). A choice that `a` rules out adds nothing."""
    a, b = a.clamp(min=-1e4), b.clamp(min=-1e4)  # 0 × ∞ would be NaN
    return (a.exp() * (a - b)).sum(-1)


def divergence(p: Distributions, q: Distributions, alpha: float = 0.5) -> Float[Tensor, "*token"]:
    """Logit level: KL(q ‖ p) at α = 0, KL(p ‖ q) at α = 1, and Jensen-Shannon between."""
    if alpha in (0, 1):
        return kl(p, q) if alpha else kl(q, p)
    p, q = p.clamp(min=-1e4), q.clamp(min=-1e4)
    mixture = torch.logaddexp(p + math.log(1 - alpha), q + math.log(alpha))
    return (1 - alpha) * kl(p, mixture) + alpha * kl(q, mixture)


def top_k(
    p: Distributions, q: Distributions, k: int = 100, tail: bool = True
) -> tuple[Distributions, Distributions]:
    """Both sides on the student's k likeliest tokens, plus a bucket for the rest or rescaled."""
    if k >= p.shape[-1]:
        return p, q
    p, ids = p.topk(k, sorted=False)
    q = q.gather(-1, ids)
    return (with_tail(p), with_tail(q)) if tail else (p.log_softmax(-1), q.log_softmax(-1))


def with_tail(kept: Distributions) -> Distributions:
    """One more choice, which has all the probability that the kept ones leave."""
    total = kept.logsumexp(-1, keepdim=True).clamp(max=-1e-7)  # rounding may take it past log 1
    return torch.cat([kept, (-total.expm1()).log()], dim=-1)


def credit(logprobs: PerToken, teacher_logprobs: PerToken) -> PerToken:
    """A token's advantage: log q − log p. It is negative where the teacher disagrees."""
    return (teacher_logprobs - logprobs).detach()


def token_level(logprobs: PerToken, teacher_logprobs: PerToken) -> PerToken:
    """The policy gradient, with each token's own credit."""
    return -credit(logprobs, teacher_logprobs) * logprobs


def sequence_level(logprobs: PerToken, teacher_logprobs: PerToken, mask: PerToken) -> PerToken:
    """The policy gradient, with a response's mean credit on all of its tokens."""
    total = (credit(logprobs, teacher_logprobs) * mask).sum(-1, keepdim=True)
    return -total / mask.sum(-1, keepdim=True).clamp(min=1) * logprobs


def sdpo_loss(
    logp: PerToken,
    old_logp: PerToken,
    advantages: PerToken,
    teacher_logp: PerToken,
    has_teacher: PerToken,
    divergence: PerToken,
    distillation_mode: str,
    distillation_is_clip: float | None,
    distillation_weight: float,
    epsilon: float,
    epsilon_high: float,
) -> Reported:
    """weight × the distillation loss + (1 − weight) × GRPO's, over the same tokens."""
    if distillation_mode in LOGIT_LEVEL:
        distilled = divergence
    elif distillation_mode == "sampled_token":
        distilled = token_level(logp, teacher_logp)
    else:
        distilled = sequence_level(logp, teacher_logp, has_teacher)
    if distillation_is_clip is not None:
        distilled = distilled * truncated_importance(logp, old_logp, distillation_is_clip)
    advantages = (1 - distillation_weight) * advantages
    rewarded, figures = grpo_loss(logp, old_logp, advantages, epsilon, epsilon_high)
    return distillation_weight * distilled * has_teacher + rewarded, figures


def ema_update(teacher: Mapping[str, Tensor], student: Mapping[str, Tensor], rate: float) -> None:
    """θ′ ← (1 − τ)·θ′ + τ·θ. The teacher is float32: in bfloat16 a small step rounds away."""
    for name, weight in teacher.items():
        weight.lerp_(student[name].detach().float(), rate)
