"""Rejection sampling: supervised learning on the samples that passed."""

from rlworkbench.methods.supervised import Supervised
from rlworkbench.records import Group, Rollout


class RejectionSampling(Supervised):
    """Nothing is learned from a failure."""

    def members(self, group: Group) -> list[Rollout]:
        return [rollout for rollout in group.rollouts if rollout.correct]
