"""Separate credit for a planner and an executor that share one set of weights."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from rlworkbench.core.records import Rollout
from rlworkbench.grpo.advantages import ESTIMATORS
from rlworkbench.grpo.objective import Batch, PolicyGradient, with_metrics


def executor_advantages(group: Sequence[Rollout], advantage: Any) -> dict[tuple[int, int], float]:
    """By (sample, turn): a turn's own reward, against siblings' with that goal at that point.

    So the executor is neither paid nor blamed for the goal that it was given.
    """
    estimator = ESTIMATORS[advantage] if isinstance(advantage, str) else advantage
    peers = defaultdict(list)
    for sample, rollout in enumerate(group):
        for place, turn in enumerate(rollout.turns):
            if turn.role == "executor":
                peers[place, turn.goal].append((sample, place))
    found: dict[tuple[int, int], float] = {}
    for turns in peers.values():
        rewards = torch.tensor([group[s].turns[t].reward for s, t in turns], dtype=torch.float64)
        values = with_metrics(estimator(rewards[None]))[0][0].tolist() if len(turns) > 1 else [0.0]
        found |= dict(zip(turns, values, strict=True))
    return found


class SeparateCredit(PolicyGradient):
    """The planner's tokens keep the whole episode's advantage. The executor's get their own."""

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        batch = super().with_advantages(batch, members)
        advantages, first = batch.advantages, 0
        for group in members:
            for (sample, place), value in executor_advantages(group, self.method.advantage).items():
                turn = group[sample].turns[place]
                advantages[first + sample, turn.start : turn.end] = value
            first += len(group)
        return replace(batch, advantages=advantages * batch.mask)
