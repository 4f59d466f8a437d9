"""What rollouts say, as numbers: held-out accuracy and pass@k, and the metrics of a step."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import TOO_LONG, Group, Rollout, Status
from rlworkbench.core.stats import Interval, pass_at_k, share_interval
from rlworkbench.rlvr.components import conduct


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


STALE = 0.2  # nats a token between sampler and trainer: far more than rounding explains


def step_metrics(groups: Sequence[Group], written: bool = False) -> dict[str, float | None]:
    """Over everything sampled, dropped groups included, so that filtering cannot flatter them.

    `written` rollouts are demonstrations, which say nothing of how the model behaves.
    """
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
    if written:
        shares |= {name: [] for name in ("reward", "accuracy", "flat_groups", "entropy")}
    played = not written and any(rollout.is_episode for rollout in rollouts)
    return {
        **(conduct(groups) if played else {}),
        **{name: fmean(values) if values else None for name, values in shares.items()},  # type: ignore[arg-type]
        **count_statuses(rollouts),
        "dropped_groups": sum(bool(group.dropped) for group in groups),
        "samples": len(rollouts),
        "tokens_sampled": len(surprise),
    }


def together_with(metrics: dict[str, Any], *reported: Mapping[str, Any]) -> dict[str, Any]:
    """What plugs report goes under their own names, so none may take another's."""
    for figures in reported:
        if taken := sorted(metrics.keys() & figures.keys()):
            raise UserError(f"There is a metric called {taken[0]!r} already. Rename yours.")
        metrics = metrics | {k: v.item() if hasattr(v, "item") else v for k, v in figures.items()}
    return metrics


def step_warnings(metrics: Mapping[str, Any], groups: Sequence[Group]) -> dict[str, str]:
    """By kind, so that a run says each once."""
    warnings = {}
    if metrics.get("sampler_gap", 0) > STALE:
        warnings["gap"] = "vLLM disagrees with the trainer (see sampler_gap). Try sampler=builtin."
    if reason := Evaluation(groups).ungraded:
        warnings["ungraded"] = f"At step {metrics['step']}, {reason}"
    return warnings


def nothing_to_learn(steps: Sequence[Mapping[str, Any]]) -> str:
    """Why a run was stopped, from the metrics of its last steps, in which it learned nothing."""
    accuracy = fmean(step["accuracy"] or 0 for step in steps)
    if accuracy > 0.9:
        advice = "The model solves these problems already. Try harder ones, or a smaller model."
    elif fmean(step["truncated"] or 0 for step in steps) > 0.5:
        advice = "Most replies were cut off. Raise max_completion_length."
    elif accuracy < 0.1:
        advice = (
            "Almost nothing passed. Read run.rollouts to check the verifier, and then try easier "
            "problems, a larger model, or sft_steps."
        )
    else:
        advice = "The samples of each problem all scored alike. Raise the temperature."
    return (
        f"Stopped at step {steps[-1]['step']}: the last {len(steps)} steps had nothing to learn "
        f"from, at a training accuracy of {accuracy:.2f}. {advice} To go on anyway, resume with "
        "patience=null."
    )
