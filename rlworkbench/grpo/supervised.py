"""Supervised fine-tuning: the next-token loss, on the assistant's tokens only."""

from collections.abc import Sequence
from dataclasses import replace

from rlworkbench.core.records import Group, Rollout
from rlworkbench.grpo.losses import PerToken, Reported
from rlworkbench.grpo.objective import Batch, PolicyGradient


class Supervised(PolicyGradient):
    """No baseline and no ratio: every token of a demonstration has advantage 1."""

    advantage_name = "imitation"

    def members(self, group: Group) -> list[Rollout]:
        return list(group.rollouts)

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        return replace(batch, advantages=batch.mask)

    def token_losses(self, logprobs: PerToken, batch: Batch) -> Reported:
        return -logprobs, {}


class RejectionSampling(Supervised):
    """Supervised learning on the samples that passed. Nothing is learned from a failure."""

    advantage_name = "success"

    def members(self, group: Group) -> list[Rollout]:
        return [rollout for rollout in group.rollouts if rollout.correct]
