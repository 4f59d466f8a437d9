"""`report_to`: a copy of a run's settings and metrics, sent through a tracker's own client.

Each client reads its own environment variables, for its server, its key and its project.
"""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.training.writer import Writer

PROJECT = "rlworkbench"


class WeightsAndBiases:
    def __init__(self, folder: Path, recipe: Mapping[str, Any], earlier: str | None) -> None:
        import wandb

        self.run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            name=folder.name,
            dir=folder,
            config=dict(recipe),
            id=earlier,
            resume="allow",
            reinit="create_new",
        )
        self.run.define_metric("*", step_metric="step")  # a resumed run may take a step again
        self.id = self.run.id

    def log(self, metrics: dict[str, float], step: int) -> None:
        self.run.log(metrics | {"step": step})

    def finish(self, scores: dict[str, float], status: str) -> None:
        self.run.summary.update(scores)
        self.run.finish(exit_code=int(status == "failed"))


class MLflow:
    def __init__(self, folder: Path, recipe: Mapping[str, Any], earlier: str | None) -> None:
        import mlflow

        self.mlflow = mlflow
        if not earlier and not os.environ.get("MLFLOW_EXPERIMENT_ID"):
            mlflow.set_experiment(os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT))
        self.id = mlflow.start_run(earlier, run_name=folder.name, nested=True).info.run_id
        if not earlier:  # MLflow lets no parameter change
            mlflow.log_params(dict(recipe))

    def log(self, metrics: dict[str, float], step: int) -> None:
        self.mlflow.log_metrics(metrics, step)

    def finish(self, scores: dict[str, float], status: str) -> None:
        self.mlflow.log_metrics(scores)
        self.mlflow.end_run({"finished": "FINISHED", "failed": "FAILED"}.get(status, "KILLED"))


KINDS: dict[str, type[WeightsAndBiases | MLflow]] = {"wandb": WeightsAndBiases, "mlflow": MLflow}


class Trackers:
    """One that cannot start stops the run. One that fails later is dropped, and the run goes on."""

    def __init__(self, names: Sequence[str]) -> None:
        for name in names:
            if not find_spec(name):
                raise UserError(f"report_to={name} needs its client: pip install {name}")
        self.names = names
        self.started: dict[str, Any] = {}

    def start(self, writer: Writer) -> None:
        """A resumed run goes on under the id that its tracker gave it."""
        self.writer = writer
        for name in self.names:
            ids = writer.info.get("trackers", {})
            try:
                tracker = KINDS[name](writer.folder, writer.info["recipe"], ids.get(name))
            except Exception as error:  # each client has errors of its own
                raise UserError(f"report_to={name} could not start ({one_line(error)})") from error
            self.started[name] = tracker
            writer.update(trackers=ids | {name: tracker.id})

    def log(self, metrics: Mapping[str, Any]) -> None:
        numbers = _numbers(metrics)
        step = int(numbers.pop("step"))
        for name, tracker in list(self.started.items()):
            with self._dropping_if_it_fails(name):
                tracker.log(numbers, step)

    def close(self) -> None:
        for name, tracker in list(self.started.items()):
            info = self.writer.info
            scores = {key: value for key, value in info.items() if key.startswith("heldout_")}
            with self._dropping_if_it_fails(name):
                tracker.finish(_numbers(scores), info["status"])

    @contextmanager
    def _dropping_if_it_fails(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            del self.started[name]
            message = "%s failed (%s), and gets no more. The run's folder has every metric."
            logging.getLogger(__name__).warning(message, name, one_line(error))


def _numbers(values: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in values.items() if isinstance(value, int | float)}
