"""Writing a run folder, so that a crash at any moment leaves one that opens and resumes."""

import itertools
import json
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import yaml
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from rlworkbench.core import store
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.records import Group
from rlworkbench.core.store import atomic, check_version
from rlworkbench.core.user_code import Code
from rlworkbench.grpo.objective import Batch
from rlworkbench.policy.model import Policy
from rlworkbench.training import layout
from rlworkbench.training.metrics import Evaluation, step_metrics
from rlworkbench.training.run import Run, load_run, read_metrics
from rlworkbench.training.setup import Setup


@contextmanager
def open_writer(folder: Path, resume: bool) -> Iterator["Writer"]:
    with store.claimed(folder, layout.INFO, resume):
        writer = Writer(folder)
        try:
            yield writer
        finally:
            if writer.board is not None:
                with suppress(OSError):  # it holds only a copy of the metrics
                    writer.board.close()


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info: dict[str, Any] = {}
        self.board: SummaryWriter | None = None

    def begin(self, setup: Setup, code: Mapping[str, Code], step: int) -> None:
        """Describe the run, and forget any steps after `step`: they are about to be taken again."""
        for name in self.info:
            if name.startswith("heldout_") and not name.endswith(("_before", "_prompt_only")):
                self.info[name] = None  # it was measured after the last step
        self.info |= {"validation_at_end": None, "may_be_mended": False}
        self.update(status="running", model_is_current=False)
        recipe = setup.recipe
        store.write_text(
            self.folder / "recipe.yaml", yaml.safe_dump(recipe.to_file(), sort_keys=False)
        )
        changes = len(self.info.get("code_changes", ()))
        for role, each in code.items():
            name = f"{role}-after-change-{changes}" if changes else role
            if not (path := self.folder / "code" / f"{name}.py").exists():
                store.write_text(path, each.source or "# Python kept no source of this.\n")
        splits = {name: getattr(setup.task, name) for name in ("train", "validation", "test")}
        replayed = load_run(recipe.rollouts_from).problems("train") if recipe.rollouts_from else []
        if earlier := setup.trained_on_earlier + replayed:
            splits["earlier"] = earlier
        for name, problems in splits.items():
            if not (path := layout.split_file(self.folder, name)).exists():
                store.write_rows(path, map(vars, problems))
        self._keep_metrics(step)
        for later in itertools.count(step + 1):
            if not (path := layout.step_file(self.folder, later)).exists():
                break
            path.unlink()
        layout.evaluation_file(self.folder, "after").unlink(missing_ok=True)
        self.board = SummaryWriter(str(self.folder / "tensorboard"), purge_step=step + 1)

    def _keep_metrics(self, steps: int) -> None:
        rows = {row["step"]: row for row in read_metrics(self.folder) if row["step"] <= steps}
        if lost := [step for step in range(1, steps + 1) if step not in rows]:
            message = "%s had lost %d lines. They are rebuilt from the samples, without the losses."
            logging.getLogger(__name__).warning(message, layout.METRICS, len(lost))
        for step in lost:
            rows[step] = {"step": step} | step_metrics(Run(self.folder, {}).step_groups(step))
        lines = [json.dumps(rows[step]) + "\n" for step in sorted(rows)]
        store.write_text(self.folder / layout.METRICS, "".join(lines))

    def update(self, **changes: Any) -> None:
        self.info |= changes | {"version": layout.VERSION}
        store.write_json(self.folder / layout.INFO, layout.VERSION, self.info)

    def step(
        self,
        metrics: dict[str, Any],
        groups: Sequence[Group],
        batch: Batch,
        tables: Mapping[str, Any],
    ) -> None:
        """`tables` are the rows that plugs want kept of this step, by name."""
        step = metrics["step"]
        for name, table in tables.items():
            if not name.isidentifier() or name.lower() in layout.FOLDERS:
                raise UserError(
                    f"A table cannot be called {name!r}. Give yours another one-word name."
                )
            if table:
                store.write_rows(layout.step_file(self.folder, step, name), table)
            else:
                layout.step_file(self.folder, step, name).unlink(missing_ok=True)
        by_token = zip(batch.advantages.tolist(), batch.mask.tolist(), strict=True)
        advantages = dict(zip(map(id, batch.rollouts), by_token, strict=True))
        rows = (layout.group_to_json(group, advantages) for group in groups)
        store.write_rows(layout.step_file(self.folder, step), rows)
        with (self.folder / layout.METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
            file.flush()
            os.fsync(file.fileno())
        assert self.board is not None
        for name, value in metrics.items():
            if name != "step" and value is not None:
                self.board.add_scalar(name, value, step)

    def evaluation(self, name: str, result: Evaluation) -> None:
        rows = (layout.group_to_json(group, {}) for group in result.groups)
        store.write_rows(layout.evaluation_file(self.folder, name), rows)
        self.update(**{f"heldout_{name}": result.accuracy})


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
