"""What one step's rollouts say, as numbers to log."""

from collections.abc import Sequence
from statistics import fmean

from rlworkbench.evaluation.accuracy import count_statuses
from rlworkbench.records import Group


def step_metrics(groups: Sequence[Group]) -> dict[str, float | None]:
    """Over everything sampled, dropped groups included, so that filtering cannot flatter them."""
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    surprise = [-p for r in rollouts for p, m in zip(r.logprobs, r.action_mask, strict=True) if m]
    shares = {
        "reward": [reward for group in groups for reward in group.rewards],
        "accuracy": [rollout.correct for rollout in rollouts],
        "flat_groups": [not group.mixed for group in groups],
        "length": [sum(rollout.action_mask) for rollout in rollouts],
        "truncated": [rollout.truncated for rollout in rollouts],
        "entropy": surprise,  # the mean of −log p over sampled tokens estimates it
    }
    return {
        **{name: fmean(values) if values else None for name, values in shares.items()},  # type: ignore[arg-type]
        **count_statuses(rollouts),
        "dropped_groups": sum(bool(group.dropped) for group in groups),
        "samples": len(rollouts),
        "tokens_sampled": len(surprise),
    }
