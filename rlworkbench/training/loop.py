"""The one loop. Every method is a choice of selector, collector and objective."""

from dataclasses import dataclass
from typing import Any

import torch

from rlworkbench.errors import UserError
from rlworkbench.methods.objective import Batch, PolicyGradient
from rlworkbench.policy.hardware import out_of_memory
from rlworkbench.records import Group
from rlworkbench.training.plugs import Collector, Selector, Stateful
from rlworkbench.training.team import Team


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
        groups = self.collector.collect(self.selector)  # sample, verify, reward
        self.selector.observe(groups)
        batch = self.objective.prepare(groups)  # rewards become advantages
        updates = [self.update(batch) for _ in range(self.num_iterations)]
        figures = {name: sum(u[name] for u in updates) / len(updates) for name in updates[0]}
        return groups, self.objective.finish(batch), figures

    def update(self, batch: Batch) -> dict[str, float]:
        """One optimiser step. With nothing to learn, not even Adam's momentum moves a weight."""
        figures = self.backward(batch)
        if not figures["tokens_trained"]:
            return figures
        norms = [
            torch.nn.utils.clip_grad_norm_(network.trainable().values(), self.max_grad_norm)
            for network in self.objective.networks().values()
        ]
        if not all(norm.isfinite() for norm in norms):
            raise UserError("The gradient is not finite. Lower the learning rate.")
        with out_of_memory("updating", "lora_rank, or set it if it is 0"):
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.objective.policy.version += 1
        return figures | {"grad_norm": float(norms[0])}

    def backward(self, batch: Batch) -> dict[str, float]:
        """Accumulate the step's gradient, in this process or shared among several."""
        objective, tokens = self.objective, float(batch.mask.sum())
        useful = objective.worth_computing(batch)
        sums = self.team.backward(objective, useful) if self.team else objective.backward(useful)
        figures = {
            name: value if name == "loss" else value / tokens for name, value in sums.items()
        }
        if batch.sampler_gap is not None and tokens:
            gap = batch.sampler_gap.abs()
            figures |= {
                "sampler_gap": float(gap.sum()) / tokens,
                "sampler_gap_max": float(gap.max()),
            }
        zeros = dict.fromkeys(("loss", "grad_norm", "clipped"), 0.0)
        return {**zeros, **figures, "tokens_trained": float(useful.mask.sum())}

    def _parts(self) -> dict[str, Stateful]:
        return {"selector": self.selector, "collector": self.collector, "objective": self.objective}

    def state_dict(self) -> dict[str, Any]:
        moments = {str(index): s for index, s in self.optimizer.state_dict()["state"].items()}
        return {"optimizer": moments} | {k: part.state_dict() for k, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(state[name])
        moments = {int(index): moment for index, moment in state["optimizer"].items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
