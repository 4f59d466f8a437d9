"""The one loop. Every method is a choice of its three plugs."""

from dataclasses import dataclass
from typing import Any, Protocol

import torch

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem
from rlworkbench.core.user_functions import optional
from rlworkbench.grpo.objective import Batch, PolicyGradient
from rlworkbench.policy.hardware import out_of_memory
from rlworkbench.training.metrics import together_with
from rlworkbench.training.process_group import Team


class Selector(Protocol):
    """Any plug may also have `metrics`, `state_dict` and `load_state_dict`; this one `observe`."""

    def select(self, count: int) -> list[Problem]: ...


class Collector(Protocol):
    def collect(self, selector: Selector) -> list[Group]: ...


@dataclass
class Loop:
    selector: Selector
    collector: Collector
    objective: PolicyGradient
    optimizer: torch.optim.Optimizer
    num_iterations: int = 1
    max_grad_norm: float = 1.0
    team: Team | None = None

    def step(self) -> tuple[list[Group], Batch, dict[str, float]]:
        groups = self.collector.collect(self.selector)  # choose problems, sample, verify, reward
        optional(self.selector, "observe", groups)
        batch = self.objective.prepare(groups)  # rewards become advantages
        updates = [self.update(batch) for _ in range(self.num_iterations)]
        return groups, self.objective.finish(batch), self._metrics(batch, updates)

    def update(self, batch: Batch) -> dict[str, float]:
        return self.backward(batch) | {"grad_norm": self.descend()}

    def backward(self, batch: Batch) -> dict[str, float]:
        """Accumulate the step's gradient, in this process or shared among several."""
        objective, tokens = self.objective, float(batch.mask.sum())
        useful = objective.worth_computing(batch)
        sums = self.team.backward(objective, useful) if self.team else objective.backward(useful)
        figures = {"loss": float(sums.pop("loss", 0)), "grad_norm": 0.0, "clipped": 0.0}
        figures |= {name: total / tokens for name, total in sums.items()}
        if batch.sampler_gap is not None and tokens:
            gap = batch.sampler_gap.abs()
            figures["sampler_gap"] = float(gap.sum()) / tokens
            figures["sampler_gap_max"] = float(gap.max())
        return figures | {"tokens_trained": float(useful.mask.sum())}

    def descend(self) -> float:
        """Clip the gradient, and step. With none, not even Adam's momentum moves a weight."""
        norms = [
            torch.nn.utils.clip_grad_norm_(network.trainable().values(), self.max_grad_norm)
            for network in self.objective.networks().values()
        ]
        try:
            if not all(norm.isfinite() for norm in norms):
                raise UserError("The gradient is not finite. Check the loss, or lower the rate.")
            if any(norms):
                self.objective.policy.version += 1  # first, so that half an update shows too
                with out_of_memory("updating", "lora_rank, or set it if it is 0"):
                    self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        return float(norms[0])

    def _metrics(self, batch: Batch, updates: list[dict[str, float]]) -> dict[str, float]:
        means = {name: sum(u[name] for u in updates) / len(updates) for name in updates[0]}
        plugs = (self.selector, self.collector, self.objective)
        return together_with(means, batch.metrics, *(optional(plug, "metrics") for plug in plugs))

    def state_dict(self) -> dict[str, Any]:
        moments = {str(index): s for index, s in self.optimizer.state_dict()["state"].items()}
        plugs = {name: optional(getattr(self, name), "state_dict") for name in _PLUGS}
        return {"optimizer": moments} | plugs

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _PLUGS:
            optional(getattr(self, name), "load_state_dict", state[name])
        moments = {int(index): moment for index, moment in state["optimizer"].items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})


_PLUGS = ("selector", "collector", "objective")
