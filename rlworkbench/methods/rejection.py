"""Rejection sampling: supervised learning on the samples that passed."""

from collections.abc import Sequence
from dataclasses import replace

from rlworkbench.methods.losses import PerToken
from rlworkbench.methods.objective import Batch, PolicyGradient
from rlworkbench.records import Group, Rollout


class RejectionSampling(PolicyGradient):
    """No baseline, no ratio, and nothing learned from a failure."""

    def members(self, group: Group) -> list[Rollout]:
        return [rollout for rollout in group.rollouts if rollout.correct]

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        return replace(batch, advantages=batch.mask)

    def token_losses(self, logprobs: PerToken, batch: Batch) -> PerToken:
        return -logprobs
