"""Supervised fine-tuning: the next-token loss, on the assistant's tokens only."""

from collections.abc import Sequence
from dataclasses import replace

from rlworkbench.methods.losses import PerToken
from rlworkbench.methods.objective import Batch, PolicyGradient
from rlworkbench.records import Group, Rollout


class Supervised(PolicyGradient):
    """No baseline and no ratio: every token of a demonstration has advantage 1."""

    def members(self, group: Group) -> list[Rollout]:
        return list(group.rollouts)

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        return replace(batch, advantages=batch.mask)

    def token_losses(self, logprobs: PerToken, batch: Batch) -> PerToken:
        return -logprobs
