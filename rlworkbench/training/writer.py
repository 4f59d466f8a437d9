"""Writing a run folder, so that a crash at any moment leaves one that opens and resumes."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml
from torch.utils.tensorboard import SummaryWriter

from rlworkbench import folders, store
from rlworkbench.errors import UserError
from rlworkbench.evaluation.accuracy import Evaluation
from rlworkbench.methods.objective import Batch
from rlworkbench.records import Group
from rlworkbench.tasks.task import Task
from rlworkbench.training import layout
from rlworkbench.training.recipe import Recipe, is_unchanged
from rlworkbench.training.resources import Resources
from rlworkbench.training.run import load_run, read_metrics

# These may change on resuming, because they do not change what the steps so far did.
_MAY_CHANGE = {"name", "steps", "max_samples", "checkpoint_every", "eval_every", "device"}
_MAY_CHANGE |= {"teacher_eval_every", "score_cache", "gate"}
_MAY_CHANGE |= {field.name for field in fields(Resources)} | {"preset", "sampler"}
_MAY_CHANGE |= {"vllm_max_model_length"}
_FINGERPRINTED = {"model", "data", "eval_data"}  # compared by content, so they may move
AGENT_RESULTS = ("heldout_tools_off", "heldout_invalid_calls", "heldout_needless_calls")


@contextmanager
def open_writer(folder: Path, resume: bool) -> Iterator["Writer"]:
    with folders.claimed(folder, layout.INFO, resume):
        writer = Writer(folder)
        try:
            yield writer
        finally:
            if writer.board is not None:
                writer.board.close()


class Writer:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.info: dict[str, Any] = {}
        self.board: SummaryWriter | None = None

    def begin(self, recipe: Recipe, task: Task, info: dict[str, Any]) -> None:
        """Describe a new run, or check that an old one is this same run."""
        if (self.folder / layout.INFO).exists():
            old = load_run(self.folder)
            _require_same(old.info, info, self.folder)
            if recipe.steps < old.steps:
                raise UserError(f"{self.folder} already has {old.steps} steps. Ask for more.")
            info = old.info | {"recipe": info["recipe"]}
        self.update(**info)
        with store.atomic(self.folder / "recipe.yaml") as scratch:
            scratch.write_text(yaml.safe_dump(recipe.to_file(), sort_keys=False), encoding="utf-8")
        for name in ("train", "validation", "test"):
            if not (path := layout.split_file(self.folder, name)).exists():
                store.write_rows(path, map(vars, getattr(task, name)))

    def rewind(self, step: int) -> None:
        """Forget the steps after the checkpoint: they are about to be taken again."""
        kept = [json.dumps(row) + "\n" for row in read_metrics(self.folder)[:step]]
        with store.atomic(self.folder / layout.METRICS) as scratch:
            scratch.write_text("".join(kept), encoding="utf-8")
        for later in itertools.count(step + 1):
            if not (path := layout.step_file(self.folder, later)).exists():
                break
            path.unlink()
        self.update(status="running", heldout_after=None, validation_at_end=None)
        self.update(**{name: None for name in AGENT_RESULTS if name in self.info})
        layout.evaluation_file(self.folder, "after").unlink(missing_ok=True)
        self.board = SummaryWriter(str(self.folder / "tensorboard"), purge_step=step + 1)

    def update(self, **changes: Any) -> None:
        self.info |= changes
        store.write_json(self.folder / layout.INFO, layout.VERSION, self.info)

    def step(self, metrics: dict[str, Any], groups: Sequence[Group], batch: Batch) -> None:
        means = (batch.advantages.sum(-1) / batch.mask.sum(-1).clamp(min=1)).tolist()
        advantages = dict(zip(map(id, batch.rollouts), means, strict=True))
        rows = (layout.group_to_json(group, advantages) for group in groups)
        store.write_rows(layout.step_file(self.folder, metrics["step"]), rows)
        with (self.folder / layout.METRICS).open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics) + "\n")
            file.flush()
            os.fsync(file.fileno())
        assert self.board is not None
        for name, value in metrics.items():
            if name != "step" and value is not None:
                self.board.add_scalar(name, value, metrics["step"])

    def hint_scores(self, step: int, rows: Sequence[dict[str, Any]]) -> None:
        """The scoring pass that came before this step, if one did."""
        if rows:
            store.write_rows(layout.scores_file(self.folder, step), rows)
        else:
            layout.scores_file(self.folder, step).unlink(missing_ok=True)

    def evaluation(self, name: str, result: Evaluation) -> None:
        rows = (layout.group_to_json(group, {}) for group in result.groups)
        store.write_rows(layout.evaluation_file(self.folder, name), rows)
        self.update(**{f"heldout_{name}": result.accuracy})


def _require_same(old: dict[str, Any], new: dict[str, Any], folder: Path) -> None:
    new = json.loads(json.dumps(new, default=str))
    # A setting that did not exist when the run began was at its default.
    for name, value in (Recipe().to_dict() | old["recipe"]).items():
        same = is_unchanged(name, value, new["recipe"][name])
        if name not in _MAY_CHANGE | _FINGERPRINTED and not same:
            raise UserError(
                f"Cannot resume {folder}: it has {name}={value!r}, not {new['recipe'][name]!r}. "
                f"Its own settings are in {folder / 'recipe.yaml'}, which you can train instead."
            )
    compared = {"initial_weights": "model", "splits": "data", "reward": "reward function"}
    for key, what in (compared | {"hint_lists": "list of hints"}).items():
        if old.get(key) != new.get(key):
            raise UserError(f"Cannot resume {folder}: its {what} is not the one it started with.")
