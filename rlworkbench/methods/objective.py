"""The objective plug: groups become a batch with per-token advantages, and a batch a loss."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from rlworkbench.methods.advantages import ESTIMATORS
from rlworkbench.methods.losses import (
    PerToken,
    clipped_loss,
    kl_estimate,
    token_weights,
    truncated_importance,
)
from rlworkbench.methods.settings import Method
from rlworkbench.policy.hardware import out_of_memory
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.policy.scoring import micro_batches, padded, token_logprobs
from rlworkbench.records import Group, Rollout, Sampling

_SMALLER = "micro_batch_tokens, or set gradient_checkpointing=true"


@dataclass(frozen=True)
class Batch:
    """Rollouts, and tensors shaped [sample, token] that are zero outside the mask."""

    rollouts: Sequence[Rollout]
    mask: PerToken
    weights: PerToken
    old_logprobs: PerToken
    advantages: PerToken
    reference_logprobs: PerToken | None = None
    returns: PerToken | None = None
    sampler_gap: PerToken | None = None  # the trainer's log-probability minus another engine's

    def rows(self, indices: Sequence[int]) -> "Batch":
        """Some rows. Their weights keep the whole step's denominator."""
        rollouts = [self.rollouts[index] for index in indices]
        width = max((len(rollout.response_ids) for rollout in rollouts), default=0)
        tensors: dict[str, Any] = {
            name: value[list(indices), :width]
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return replace(self, rollouts=rollouts, **tensors)

    def to(self, device: torch.device | str) -> "Batch":
        tensors: dict[str, Any] = {
            name: value.to(device)
            for name, value in vars(self).items()
            if isinstance(value, Tensor)
        }
        return replace(self, **tensors)


class PolicyGradient:
    """GRPO, Dr. GRPO, DAPO and RLOO. They differ only in `method`."""

    def __init__(self, policy: Policy, method: Method, sampling: Sampling, tokens: int) -> None:
        self.policy, self.method, self.sampling = policy, method, sampling
        self.micro_batch_tokens = tokens
        self.reference = Reference(policy) if method.beta else None
        self.importance_cap: float | None = None  # set when another engine samples

    def prepare(self, groups: Sequence[Group]) -> Batch:
        """Everything about a step that stays fixed while the weights move."""
        members = [self.members(group) for group in groups if not group.dropped]
        rollouts, device = [r for group in members for r in group], self.policy.device
        mask = padded([r.action_mask for r in rollouts], torch.float32, device)
        if self.method.mask_truncated_completions:
            mask[[index for index, r in enumerate(rollouts) if r.truncated]] = 0
        weights = token_weights(mask, self.method.loss_type, self.sampling.max_new_tokens)
        old_logprobs = padded([r.logprobs for r in rollouts], torch.float32, device) * mask
        batch = Batch(rollouts, mask, weights, old_logprobs, torch.zeros_like(mask))
        if self.importance_cap is not None and rollouts:
            batch = self.corrected(batch, self.importance_cap)
        if self.reference is not None:
            with self.reference.active() as frozen:
                scores = self.score(batch, lambda some: self.logprobs(frozen, some))
            batch = replace(batch, reference_logprobs=scores)
        return self.with_advantages(batch, members) if rollouts else batch

    def corrected(self, batch: Batch, cap: float) -> Batch:
        """The ratio starts from the trainer's own probabilities, and a weight bridges the gap."""
        own = self.score(batch, lambda some: self.logprobs(self.policy, some))
        weights = batch.weights * truncated_importance(own, batch.old_logprobs, cap)
        gap = own - batch.old_logprobs
        return replace(batch, weights=weights, old_logprobs=own, sampler_gap=gap)

    def members(self, group: Group) -> list[Rollout]:
        """A rollout with no reward leaves the baseline and the loss."""
        return [rollout for rollout in group.rollouts if rollout.reward.value is not None]

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        """Every token of a response gets that response's advantage."""
        estimator = ESTIMATORS[self.method.advantage]
        rewards = [torch.tensor([r.reward.value for r in g], dtype=torch.float64) for g in members]
        advantages = torch.cat([estimator(r) if len(r) > 1 else r * 0 for r in rewards])
        return replace(batch, advantages=advantages.float().to(batch.mask)[:, None] * batch.mask)

    def backward(self, batch: Batch) -> Counter[str]:
        """Accumulate a gradient, one micro-batch at a time. Returns sums of figures to log."""
        sums = Counter[str]()
        for rows in micro_batches(self.policy, batch.rollouts, self.micro_batch_tokens):
            part = batch.rows(rows)
            with out_of_memory("training", _SMALLER):
                loss, per_token = self.loss(part)
                loss.backward()
            figures = {k: (v.detach() * part.mask).sum().item() for k, v in per_token.items()}
            sums.update({"loss": loss.item(), **figures})
        return sums

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """A micro-batch's share of the step's loss, and per-token figures to log."""
        return self.policy_loss(self.logprobs(self.policy, batch.rollouts) * batch.mask, batch)

    def policy_loss(self, logprobs: PerToken, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        method, old = self.method, batch.old_logprobs
        losses = self.token_losses(logprobs, batch)
        ratio = (logprobs - old).exp()
        above = (ratio > 1 + method.upper_epsilon) & (batch.advantages > 0)
        below = (ratio < 1 - method.epsilon) & (batch.advantages < 0)
        figures = {"clipped": (above | below).float()}
        if batch.reference_logprobs is not None:
            figures["kl"] = kl = kl_estimate(logprobs, batch.reference_logprobs)
            losses = losses + method.beta * (kl * ratio if method.use_bias_correction_kl else kl)
        return (losses * batch.weights).sum(), figures

    def token_losses(self, logprobs: PerToken, batch: Batch) -> PerToken:
        limits = self.method.epsilon, self.method.upper_epsilon
        return clipped_loss(logprobs, batch.old_logprobs, batch.advantages, *limits)

    def worth_computing(self, batch: Batch) -> Batch:
        """Rows with zero advantage have no gradient, unless another term reads them."""
        other_terms = batch.reference_logprobs is not None or batch.returns is not None
        signal = batch.mask if other_terms else batch.advantages
        return batch.rows(signal.ne(0).any(-1).nonzero()[:, 0].tolist())

    def finish(self, batch: Batch) -> Batch:
        """Called after a step's last update. Returns the batch as it should be recorded."""
        return batch

    def take_notes(self, rollouts: Sequence[Rollout]) -> list[Any]:
        """What `loss` noted of these rollouts for `finish`, which may run in another process."""
        return []

    def keep_notes(self, rollouts: Sequence[Rollout], notes: Sequence[Any]) -> None:
        """The other half of `take_notes`."""

    def logprobs(self, policy: Policy, rollouts: Sequence[Rollout]) -> PerToken:
        return token_logprobs(policy, rollouts, self.sampling.temperature)

    @torch.no_grad()
    def score(self, batch: Batch, function: Callable[[Sequence[Rollout]], Tensor]) -> PerToken:
        """A per-token function of the whole batch, one micro-batch at a time."""
        scores = torch.zeros_like(batch.mask)
        for rows in micro_batches(self.policy, batch.rollouts, self.micro_batch_tokens):
            with out_of_memory("scoring", _SMALLER):
                part = function(batch.rollouts[rows.start : rows.stop])
            scores[rows.start : rows.stop, : part.shape[1]] = part
        return scores * batch.mask

    def networks(self) -> dict[str, Policy]:
        """The networks that this objective trains."""
        return {"policy": self.policy}

    def state_dict(self) -> dict[str, Any]:
        """The reference is not here: it is the initial model, which a resumed run loads again."""
        weights = {name: network.trainable() for name, network in self.networks().items()}
        return {"version": self.policy.version, **weights}

    @torch.no_grad()
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.policy.version = state["version"]
        for name, network in self.networks().items():
            for key, weight in network.trainable().items():
                weight.copy_(state[name][key])
