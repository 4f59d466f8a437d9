"""A stored search: its records, and writing and reading them. docs/r2po.md has the format."""

import math
import os
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import ConfigDict, TypeAdapter, ValidationError

from rlworkbench.core import store
from rlworkbench.core.errors import UserError
from rlworkbench.r2po.baselines import label_of
from rlworkbench.r2po.episodes import Trial
from rlworkbench.r2po.prompts import Answer
from rlworkbench.r2po.settings import SearchSettings

VERSION = 2  # what is newer than a stored search takes its default, so format 1 needs no upgrade
INFO = "search.json"


@dataclass(frozen=True)
class Call:
    """One call, and the episodes of the policy that it gave."""

    role: str  # "warm-up", "search", "again" or "critic"
    answer: Answer
    trial: Trial | None  # None if the call was skipped
    kept: bool = False
    threshold: float | None = None  # the τ_c in its prompt


@dataclass(frozen=True, repr=False)
class Search:
    """A stored policy search, finished or not."""

    folder: Path
    settings: SearchSettings
    answered_by: str
    result: dict[str, Any]  # empty until it has finished

    def __repr__(self) -> str:
        state = f"return {self.best_return:.4g} on fresh episodes" if self.result else "unfinished"
        return f"{self.settings.variant} on {self.settings.environment}: {state}. {self.label}"

    @property
    def label(self) -> str:
        return label_of(self.answered_by)

    @property
    def best_return(self) -> float:
        """The best policy's mean on fresh episodes."""
        return float(self._finished["best_return"])

    @property
    def best_params(self) -> tuple[float, ...]:
        return tuple(self._finished["best_params"])

    @property
    def _finished(self) -> dict[str, Any]:
        if not self.result:
            raise UserError(f"The search in {self.folder} has not finished. Resume it.")
        return self.result

    def iteration(self, number: int) -> list[Call]:
        """Its calls, with every prompt, reply and episode. Iteration 0 is the warm-up."""
        path = iteration_file(self.folder, number)
        calls: list[Call] = _validated(_ITERATION, store.read_rows(path), path)
        if not calls:
            raise UserError(f"{path} is empty.")
        return calls

    def iterations(self) -> Iterator[list[Call]]:
        """A missing one is an error, unless it is where an unfinished search stopped."""
        stored = len(list(self.folder.glob("iterations/[0-9]*.jsonl.gz")))
        return map(self.iteration, range(self.settings.iterations + 1 if self.result else stored))

    @cached_property
    def calls(self) -> pd.DataFrame:
        """A row for each call. `episodes` counts all that were played so far."""
        rows = []
        played = 0
        for number, calls in enumerate(self.iterations()):
            for call in calls:
                played += len(call.trial.episodes) if call.trial else 0
                mean = call.trial.mean if call.trial else math.nan
                costs = played, len(call.answer.attempts), call.answer.simulated_episodes
                rows.append((number, call.role, mean, call.kept, call.threshold, *costs))
        columns = ["iteration", "role", "mean", "kept", "threshold"]
        return pd.DataFrame(rows, columns=[*columns, "episodes", "attempts", "simulated_episodes"])

    def summary(self) -> dict[str, Any]:
        """What `rlwb r2po --json` prints."""
        calls = self.calls.query("iteration > 0")
        kept = calls.loc[calls["kept"], "mean"]
        return {
            **self.result,
            "mean_return": float(kept.mean()) if len(kept) else None,
            "episodes": int(self.calls["episodes"].max()) if len(self.calls) else 0,
            "simulated_episodes": int(calls["simulated_episodes"].sum()),
            "iterations": calls["iteration"].nunique(),
            "attempts": int(calls["attempts"].sum()),
            "skipped": int(calls["mean"].isna().sum()),
            "answered_by": self.answered_by,
            "out": str(self.folder),
        }

    def write_info(self) -> None:
        """Store the settings, who answered, and any result."""
        info = {"settings": self.settings.model_dump(), "answered_by": self.answered_by}
        store.write_json(self.folder / INFO, VERSION, info | {"result": self.result})

    def write_iteration(self, number: int, calls: list[Call]) -> None:
        """Store a finished iteration."""
        store.write_rows(iteration_file(self.folder, number), map(asdict, calls))


_ITERATION = TypeAdapter(list[Call], config=ConfigDict(extra="forbid"))
_SEARCH = TypeAdapter(Search)


def iteration_file(folder: Path, number: int) -> Path:
    """Where a search keeps one iteration's calls."""
    return folder / "iterations" / f"{number:06d}.jsonl.gz"


def load_search(folder: str | os.PathLike[str]) -> Search:
    """Open a stored search. Nothing is loaded or contacted."""
    path = Path(folder) / INFO
    if not path.is_file():
        raise UserError(f"{folder} holds no policy search: there is no {INFO}.")
    info = store.read_json(path, VERSION) | {"folder": path.parent}
    return _validated(_SEARCH, info, path)


def _validated(adapter: TypeAdapter[Any], content: object, path: Path) -> Any:
    try:
        return adapter.validate_python(content)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"{path} is damaged ({place}: {first['msg']}).") from error
