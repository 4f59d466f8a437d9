"""The weights that scored best on validation, since a run can collapse late."""

import logging
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from rlworkbench.core import store
from rlworkbench.policy.model import Policy
from rlworkbench.training import layout

COLLAPSE = 0.1  # a fall in validation accuracy that is worth a warning


@dataclass
class Best:
    """It travels in the checkpoint, so that it always belongs to the steps that were kept."""

    step: int = 0
    accuracy: float = 0.0
    last: float = 0.0
    weights: dict[str, Tensor] = field(default_factory=dict)

    def observe(self, step: int, accuracy: float, policy: Policy) -> None:
        self.last = accuracy
        if accuracy >= self.accuracy:
            self.step, self.accuracy = step, accuracy
            self.weights = {
                k: p.detach().to("cpu", copy=True) for k, p in policy.trainable().items()
            }

    @torch.no_grad()
    def export(self, run: Path, policy: Policy, last_step: int) -> None:
        """Write `best/`, unless the last weights are the best."""
        folder = run / layout.BEST
        if not self.weights or self.step == last_step:
            store.remove(folder)
            return
        self._swap(policy)
        try:
            policy.export(folder)
        finally:
            self._swap(policy)
        if self.accuracy - self.last > COLLAPSE:
            logging.getLogger(__name__).warning(
                "Validation accuracy fell: best %.2f at step %d, last %.2f. The best model is %s.",
                *(self.accuracy, self.step, self.last, folder / "model"),
            )

    def _swap(self, policy: Policy) -> None:
        """These weights and the policy's trade places, a tensor at a time, with no whole copy."""
        for name, weight in policy.trainable().items():
            other = weight.to("cpu", copy=True)
            weight.copy_(self.weights[name])
            self.weights[name] = other
