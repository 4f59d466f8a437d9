"""What one step's rollouts say, as numbers to log."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group
from rlworkbench.rlvr.components import conduct
from rlworkbench.training.accuracy import Evaluation, count_statuses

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
