"""Does a model know when it is wrong? Its confidence here is how far its own samples agree."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from rlworkbench.core.records import Group, Rollout
from rlworkbench.rlvr.verifiers.extraction import NoAnswer, final_answer

Vote = tuple[float, float]  # the commonest answer's share of the samples, and whether it is right


def stated_answer(rollout: Rollout) -> str | None:
    try:
        return rollout.verdict.answer or final_answer(rollout.text).text
    except NoAnswer:
        return None


def vote(group: Group) -> Vote:
    """Self-consistency (Wang et al. 2023). A sample with no answer votes for nothing."""
    voters = defaultdict(list)
    for rollout in group.rollouts:
        is_code = "```" in rollout.text
        if answer := rollout.text if is_code else stated_answer(rollout):
            voters[answer].append(rollout.correct)
    most = max(voters.values(), key=len, default=[])
    return (len(most) / len(group.rollouts), fmean(most)) if most else (0.0, 0.0)


def reliability(votes: Sequence[Vote], bins: int = 5) -> list[tuple[float, float, int]]:
    """For each band of confidence that is used: its mean, its accuracy and its size."""
    bands = defaultdict(list)
    for confidence, right in votes:
        bands[min(bins - 1, int(confidence * bins))].append((confidence, right))
    return [
        (fmean(c for c, _ in band), fmean(r for _, r in band), len(band))
        for _, band in sorted(bands.items())
    ]


def calibration_error(votes: Sequence[Vote]) -> float:
    """The mean gap between confidence and accuracy over the bands (ECE, Naeini et al. 2015)."""
    return sum(abs(sure - right) * size for sure, right, size in reliability(votes)) / len(votes)


def abstaining(votes: Sequence[Vote], below: float) -> tuple[float, float | None]:
    """The share of problems answered, and the accuracy on them, if the unsure ones are declined."""
    kept = [right for confidence, right in votes if confidence >= below]
    return len(kept) / len(votes), fmean(kept) if kept else None
