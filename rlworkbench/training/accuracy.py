"""Held-out accuracy, pass@k, and how much of a gain is only format."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from rlworkbench.core.records import TOO_LONG, Group, Rollout, Status
from rlworkbench.core.stats import Interval, pass_at_k, share_interval


@dataclass(frozen=True)
class Evaluation:
    """One group for each problem. An over-long prompt has no rollouts, and counts as failed."""

    groups: Sequence[Group]

    @property
    def rollouts(self) -> list[Rollout]:
        return [rollout for group in self.groups for rollout in group.rollouts]

    @property
    def accuracy(self) -> float:
        return self.pass_at(1)

    @property
    def interval(self) -> Interval:
        """Over problems: samples of one problem are not independent trials."""
        return share_interval(self.accuracy, len(self.groups))

    @property
    def answered(self) -> float:
        """The share of responses with one readable answer, right or wrong."""
        readable = (Status.correct, Status.wrong)
        return fmean(
            sum(r.verdict.status in readable for r in group.rollouts) / max(1, len(group.rollouts))
            for group in self.groups
        )

    @property
    def statuses(self) -> dict[str, int]:
        return count_statuses(self.rollouts)

    @property
    def checker_errors(self) -> list[str]:
        """The evidence of each sample on which the checker broke."""
        return [r.verdict.evidence for r in self.rollouts if r.verdict.status is Status.infra_error]

    @property
    def ungraded(self) -> str:
        """What to say if there are any."""
        if not (errors := self.checker_errors):
            return ""
        return (
            f"{len(errors):,} of {len(self.rollouts):,} samples could not be graded ({errors[0]})."
        )

    @property
    def too_long(self) -> int:
        return sum(group.dropped == TOO_LONG for group in self.groups)

    @property
    def tokens(self) -> int:
        return sum(len(rollout.response_ids) for rollout in self.rollouts)

    def pass_at(self, k: int) -> float:
        return fmean(
            pass_at_k(len(g.rollouts), sum(r.correct for r in g.rollouts), k) if g.rollouts else 0.0
            for g in self.groups
        )


def count_statuses(rollouts: Iterable[Rollout]) -> dict[str, int]:
    counts = Counter(rollout.verdict.status for rollout in rollouts)
    return {status.value: counts[status] for status in Status}


def split_gain(before: Evaluation, after: Evaluation) -> dict[str, float]:
    """Accuracy = answered × right when answered. Format is the first factor's gain alone."""
    right_when_answered = before.accuracy / before.answered if before.answered else 0.0
    from_format = (after.answered - before.answered) * right_when_answered
    return {
        "gain_from_format": from_format,
        "gain_from_correctness": after.accuracy - before.accuracy - from_format,
    }
