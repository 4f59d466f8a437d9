"""A checkpoint is one safetensors file, so it is replaced atomically and holds no pickle."""

import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlworkbench.core import store
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.store import atomic, check_version
from rlworkbench.policy.model import Policy
from rlworkbench.training import layout

VERSION = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Nested dictionaries of tensors and JSON values. The nesting goes in the file's header."""
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Any) -> dict[str, str]:
        if not isinstance(tensor, Tensor):
            raise UserError(f"A state_dict() holds JSON values and tensors, not {tensor!r:.60}.")
        tensors[key := str(len(tensors))] = tensor.detach().cpu().contiguous()
        return {"__tensor__": key}

    header = json.dumps({"version": VERSION, **state}, default=set_aside)
    with atomic(path) as scratch:
        save_file(tensors, scratch, {"state": header})


def load_checkpoint(path: Path, tensors: bool = True) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:

            def fetch(node: dict[str, Any]) -> Any:
                wanted = tensors and "__tensor__" in node
                return file.get_tensor(node["__tensor__"]).clone() if wanted else node

            state: dict[str, Any] = json.loads(file.metadata()["state"], object_hook=fetch)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"The checkpoint {path} is damaged ({one_line(error)}).") from error
    check_version(state.get("version"), VERSION, path)
    return {"drawn": 0, "best": {}} | state  # which the first checkpoints lack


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
