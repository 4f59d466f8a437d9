"""What a critic is shown of a policy's episodes, and its wording."""

from collections import Counter
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np

from rlworkbench.r2po.environments import ENDINGS, Environment, Params
from rlworkbench.r2po.episodes import Episode, Trial, trajectory

THREE = ("worst", "median", "best")
UNCHOSEN = ("first", "second", "third")  # as played, and so a random sample


@dataclass(frozen=True)
class EvidenceSpec:
    """Which episodes to show, and whether to add the statistics and the revision rule."""

    episodes: tuple[str, ...] = ("median",)  # of THREE and UNCHOSEN, or "typical"
    statistics: bool = False
    rule: bool = False


@dataclass(frozen=True)
class Evidence:
    """The evidence pack for one policy."""

    params: Params
    shown: dict[str, Episode]  # in the order shown
    summarised: Trial | None  # the episodes behind the statistics, if those are shown
    threshold: float | None  # the revision rule's τ_c, if there is a rule


def pick(trial: Trial, which: str) -> Episode:
    """The episode whose return is nearest the lowest, the median, the highest or the mean."""
    if which in UNCHOSEN:
        return trial.episodes[UNCHOSEN.index(which) % len(trial.episodes)]
    returns = trial.returns
    targets = {"worst": min(returns), "median": median(returns), "best": max(returns)}
    target = trial.mean if which == "typical" else targets[which]
    taken = None if which == "median" else pick(trial, "median")  # ties go to another episode
    return min(trial.episodes, key=lambda episode: (abs(episode.total - target), episode is taken))


def evidence_pack(trial: Trial, spec: EvidenceSpec, threshold: float | None) -> Evidence:
    """What `spec` shows of a policy's episodes."""
    return Evidence(
        trial.params,
        shown={which: pick(trial, which) for which in spec.episodes},
        summarised=trial if spec.statistics else None,
        threshold=threshold if spec.rule else None,
    )


def has_an_outlier(trial: Trial) -> bool:
    """The paper's condition for salience: the worst return is below the median."""
    return min(trial.returns) < median(trial.returns)


def evidence_text(environment: Environment, evidence: Evidence, steps: int) -> list[str]:
    """The paragraphs that a critic reads, with `steps` steps of each episode."""
    paragraphs = [
        episode_text(environment, evidence.params, f"Its {which} episode", episode, steps)
        for which, episode in evidence.shown.items()
    ]
    if evidence.summarised:
        paragraphs.append(statistics_text(evidence.summarised))
    if evidence.threshold is not None:
        paragraphs.append(
            f"Rule: if the mean return is {number_text(evidence.threshold)} or more and most "
            "episodes do not fail, change nothing or very little."
        )
    return paragraphs


def episode_text(
    environment: Environment, params: Params, heading: str, episode: Episode, steps: int
) -> str:
    """How it ended, and evenly spaced steps from its first to its last."""
    total = number_text(episode.total)
    lines = [f"{heading}: return {total}, {episode.length} steps, {episode.ending}."]
    played = trajectory(environment, params, episode.seed)
    for index in np.linspace(0, len(played) - 1, min(steps, len(played))).round().astype(int):
        step = played[index]
        observation, action = _values_text(step.observation), _values_text(step.action)
        lines.append(f"step {index + 1}: s = {observation}, action {action}")
    return "\n".join(lines)


def statistics_text(trial: Trial) -> str:
    """The returns, lengths and endings of all the episodes."""
    lengths = [episode.length for episode in trial.episodes]
    counts = Counter(episode.ending for episode in trial.episodes)
    endings = ", ".join(f"{ending} {counts[ending]}" for ending in ENDINGS)
    return (
        f"All {len(trial.episodes)} episodes. Return: {_spread_text(trial.returns)}. "
        f"Steps: {_spread_text(lengths)}. Endings: {endings}."
    )


def number_text(value: float) -> str:
    """A return, with no more digits than a critic can use."""
    return f"{round(value, 1 if abs(value) >= 10 else 3):zg}"


def _spread_text(values: list[Any]) -> str:
    mean, lowest, highest = map(number_text, (fmean(values), min(values), max(values)))
    return f"mean {mean}, from {lowest} to {highest}"


def _values_text(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    # Two decimals, unless they would hide a small velocity.
    return f"({', '.join(f'{round(v, 3 if abs(v) < 0.01 else 2):zg}' for v in value)})"
