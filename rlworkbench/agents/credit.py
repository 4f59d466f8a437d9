"""Separate credit for a planner and an executor that share one set of weights."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import torch

from rlworkbench.methods.advantages import ESTIMATORS
from rlworkbench.methods.objective import Batch, PolicyGradient
from rlworkbench.records import Rollout


def executor_advantages(group: Sequence[Rollout], advantage: str) -> dict[tuple[int, int], float]:
    """By (sample, turn): a turn's own reward, against siblings' with that goal at that point.

    So the executor is neither paid nor blamed for the goal that it was given.
    """
    peers = defaultdict(list)
    for sample, rollout in enumerate(group):
        for place, turn in enumerate(rollout.turns):
            if turn.role == "executor":
                peers[place, turn.goal].append((sample, place))
    found: dict[tuple[int, int], float] = {}
    for turns in peers.values():
        rewards = torch.tensor([group[s].turns[t].reward for s, t in turns], dtype=torch.float64)
        values = ESTIMATORS[advantage](rewards).tolist() if len(turns) > 1 else [0.0]
        found |= dict(zip(turns, values, strict=True))
    return found


class SeparateCredit(PolicyGradient):
    """The planner's tokens keep the whole episode's advantage. The executor's get their own."""

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        advantages, first = super().with_advantages(batch, members).advantages, 0
        for group in members:
            for (sample, place), value in executor_advantages(group, self.method.advantage).items():
                turn = group[sample].turns[place]
                advantages[first + sample, turn.start : turn.end] = value
            first += len(group)
        return replace(batch, advantages=advantages * batch.mask)
