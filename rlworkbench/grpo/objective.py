"""The objective plug: groups become a batch with per-token advantages, and a batch a loss."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Rollout
from rlworkbench.grpo.advantages import DESCRIPTIONS
from rlworkbench.grpo.losses import (
    PerToken,
    Reported,
    kl_estimate,
    token_weights,
    truncated_importance,
)
from rlworkbench.grpo.method import Method
from rlworkbench.policy.hardware import out_of_memory
from rlworkbench.policy.loss_scaling import scaled_backward
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.policy.scoring import Predictions, micro_batches, padded, token_logprobs
from rlworkbench.recipe import Recipe

SMALLER = "micro_batch_tokens, or set gradient_checkpointing=true"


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
    teacher_logprobs: PerToken | None = None
    entropy: PerToken | None = None
    more: Mapping[str, Any] = field(default_factory=dict)  # what a subclass offers the token loss
    metrics: Mapping[str, float] = field(default_factory=dict)  # the advantage function's own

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


def with_metrics(result: Any) -> tuple[Any, dict[str, Any]]:
    """A method's function returns a tensor, or a tensor and figures to log."""
    return result if isinstance(result, tuple) and len(result) == 2 else (result, {})


class PolicyGradient:
    """Any method that is an advantage and a token loss.

    GRPO's are `group_normalised` in advantages.py, and `grpo_loss` in losses.py.
    """

    advantage_name = ""  # set by a subclass that does not call the method's advantage
    keeps_token_loss = False  # set by a subclass whose loss is still the method's token loss
    own_metrics: tuple[str, ...] = ()  # those that a subclass's loss reports
    needed_to_learn = "an advantage other than 0"

    def __init__(
        self, policy: Policy, method: Method, recipe: Recipe, micro_batch_tokens: int
    ) -> None:
        self.policy, self.method, self.recipe = policy, method, recipe
        self.sampling, self.micro_batch_tokens = recipe.sampling, micro_batch_tokens
        self.reference = Reference(policy) if method.has_reference else None
        self.teacher_model: Policy | None = None  # set when the token loss asks for one
        self.importance_cap: float | None = None  # set when another engine samples

    def describe_advantage(self) -> str:
        """In words, for the run's record."""
        if "advantages" in self.method.needs:
            name = self.method.advantage_name
            return DESCRIPTIONS.get(name, f"{name}(), in code/method.py")
        return (
            "log teacher − log student" if self.teacher_model else "none: the loss reads no reward"
        )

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
                scores = self.score(batch, lambda rows: self.logprobs(frozen, rows))
            batch = replace(batch, reference_logprobs=scores)
        if teacher := self.teacher_model:
            scores = self.score(batch, lambda rows: self.logprobs(teacher, rows))
            batch = replace(batch, teacher_logprobs=scores)
        return self.with_advantages(batch, members) if rollouts else batch

    def corrected(self, batch: Batch, cap: float) -> Batch:
        """The ratio starts from the trainer's own probabilities, and a weight bridges the gap."""
        own = self.score(batch, lambda rows: self.logprobs(self.policy, rows))
        weights = batch.weights * truncated_importance(own, batch.old_logprobs, cap)
        gap = own - batch.old_logprobs
        return replace(batch, weights=weights, old_logprobs=own, sampler_gap=gap)

    def members(self, group: Group) -> list[Rollout]:
        """A rollout with no reward leaves the baseline and the loss."""
        return [rollout for rollout in group.rollouts if rollout.reward.value is not None]

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        """Every token of a response gets that response's advantage."""
        if "advantages" not in self.method.needs:
            return batch
        # The groups have one size, unless a sample is unpaid. Each size gets a call of its own.
        sizes = sorted({len(group) for group in members} - {0})
        takes_single_samples = sizes == [1] and not self.method.compares_samples
        if not takes_single_samples:
            sizes = [size for size in sizes if size > 1]  # one left alone has no baseline
        rows, metrics = [torch.zeros(len(group)) for group in members], dict[str, float]()
        for size in sizes:
            places = [place for place, group in enumerate(members) if len(group) == size]
            rewards = [[rollout.reward.value for rollout in members[place]] for place in places]
            by_group, metrics = self.advantages(torch.tensor(rewards, dtype=torch.float64))
            for place, row in zip(places, by_group, strict=True):
                rows[place] = row.float()
        advantages = torch.cat(rows).to(batch.mask)[:, None] * batch.mask
        return replace(batch, advantages=advantages, metrics=metrics)

    def advantages(self, rewards: Tensor) -> tuple[Tensor, dict[str, float]]:
        advantages, metrics = with_metrics(self.method.advantage(rewards))
        self._require_shape("advantage", advantages, rewards.shape, "[group, sample]")
        if not advantages.isfinite().all():
            raise UserError(
                f"The advantage of {self.method.name} is not finite. Does it divide by 0 when a "
                "group's rewards are equal?"
            )
        return advantages.detach(), {name: float(value) for name, value in metrics.items()}

    def backward(self, batch: Batch) -> Counter[str]:
        """Accumulate a gradient, one micro-batch at a time. Returns sums of figures to log."""
        return scaled_backward(self.networks().values(), partial(self._backward, batch))

    def _backward(self, batch: Batch, loss_scale: float) -> Counter[str]:
        sums = Counter[str]()
        for rows in micro_batches(self.policy, batch.rollouts, self.micro_batch_tokens):
            part = batch.rows(rows)
            with out_of_memory("training", SMALLER):
                loss, per_token = self.loss(part)
                (loss_scale * loss).backward()
            figures = {
                name: _masked(values, part).sum().item() for name, values in per_token.items()
            }
            sums.update({**figures, "loss": loss.item()})
        return sums

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """A micro-batch's share of the step's loss, and per-token figures to log."""
        predictions = Predictions.of(self.policy, batch.rollouts, self.sampling.temperature)
        if "entropy" in self.method.needs:
            batch = replace(batch, entropy=_masked(predictions.entropy(), batch))
        logprobs = _masked(predictions.logprobs(), batch)
        unmoved = all(rollout.policy_version == self.policy.version for rollout in batch.rollouts)
        if unmoved and self.method.epsilon < 0.01 and self.policy.rounds:
            # The ratio is 1, and rounding alone would pass limits as fine as GSPO's.
            batch = replace(batch, old_logprobs=logprobs.detach())
        return self.policy_loss(logprobs, batch)

    def policy_loss(self, logprobs: PerToken, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        losses, figures = self.token_losses(logprobs, batch)
        if batch.reference_logprobs is not None:
            kl = kl_estimate(logprobs, batch.reference_logprobs)
            figures = figures | {"kl": kl}
            if self.method.use_bias_correction_kl:
                kl = kl * (logprobs - batch.old_logprobs).exp()
            losses = losses + self.method.beta * kl
        return (losses * batch.weights).sum(), figures

    def token_losses(self, logprobs: PerToken, batch: Batch) -> Reported:
        method = self.method
        offered = {
            "logp": logprobs,
            "old_logp": batch.old_logprobs,
            "advantages": batch.advantages,
            "mask": batch.mask,
            "reference_logp": batch.reference_logprobs,
            "teacher_logp": batch.teacher_logprobs,
            "entropy": batch.entropy,
            "epsilon": method.epsilon,
            "epsilon_high": method.upper_epsilon,
            "entropy_coef": method.entropy_coef,
            **batch.more,
        }
        if "rewards" in method.needs:
            rewards = batch.mask.new_tensor([r.reward.value for r in batch.rollouts])
            offered["rewards"] = rewards[:, None] * batch.mask
        # Copies, so that `logp -= old_logp` changes nothing that is used afterwards.
        arguments = {name: offered[name] for name in method.needs}
        arguments = {
            name: v.clone() if isinstance(v, Tensor) else v for name, v in arguments.items()
        }
        losses, metrics = with_metrics(method.token_loss(**arguments))
        taken = {"loss", "grad_norm", "tokens_trained", "sampler_gap", "sampler_gap_max"}
        taken |= {"kl"} if batch.reference_logprobs is not None else set()
        if clashing := sorted(metrics.keys() & {*taken, *self.own_metrics}):
            raise UserError(f"There is a metric called {clashing[0]!r} already. Rename yours.")
        self._require_shape("token loss", losses, batch.mask.shape, "[sample, token]")
        if logprobs.requires_grad and not losses.requires_grad:
            raise UserError(f"The token loss of {method.name} has no gradient. Make it from logp.")
        return _masked(losses, batch), metrics

    def _require_shape(self, what: str, result: Any, shape: torch.Size, axes: str) -> None:
        if not isinstance(result, Tensor) or result.shape != shape:
            actual = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise UserError(
                f"The {what} of {self.method.name} should be a tensor shaped {axes}, like its "
                f"arguments: {list(shape)}, not {actual}."
            )

    def worth_computing(self, batch: Batch) -> Batch:
        """Without the rows that can have no gradient."""
        signal = batch.advantages if self.method.skips_flat_groups else batch.mask
        return batch.rows(signal.ne(0).any(-1).nonzero()[:, 0].tolist())

    def finish(self, batch: Batch) -> Batch:
        """Called after a step's last update. Returns the batch as it should be recorded."""
        if batch.teacher_logprobs is not None and "advantages" not in self.method.needs:
            return replace(batch, advantages=batch.teacher_logprobs - batch.old_logprobs)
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
            with out_of_memory("scoring", SMALLER):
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


def _masked(values: Any, batch: Batch) -> PerToken:
    """Not a product: whatever lies outside the mask may be infinite."""
    return torch.where(batch.mask > 0, values, 0.0)
