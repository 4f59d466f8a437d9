"""A search's folder: its format, and reading it back. docs/r2po.md describes it."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from rlworkbench.core import store
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.r2po.episodes import Episode, Trial
from rlworkbench.r2po.loop import Call
from rlworkbench.r2po.prompts import Answer, Attempt, Reply
from rlworkbench.r2po.settings import SearchSettings
from rlworkbench.r2po.simulation import label_of

VERSION = 1
INFO = "search.json"


def iteration_file(folder: Path, number: int) -> Path:
    return folder / "iterations" / f"{number:06d}.jsonl.gz"


def write_iteration(folder: Path, number: int, calls: list[Call]) -> None:
    store.write_rows(iteration_file(folder, number), map(asdict, calls))


def _call(row: Mapping[str, Any]) -> Call:
    attempts = (a | {"reply": Reply(**a["reply"])} for a in row["answer"]["attempts"])
    params = row["answer"]["params"] and tuple(row["answer"]["params"])
    answer = Answer(tuple(Attempt(**attempt) for attempt in attempts), params)
    trial = row["trial"] and Trial(params, tuple(Episode(**e) for e in row["trial"]["episodes"]))
    return Call(row["role"], answer, trial, row["kept"], row["threshold"])


@dataclass(frozen=True, repr=False)
class Search:
    """A stored policy search, finished or not."""

    folder: Path
    settings: SearchSettings
    answered_by: str
    result: Mapping[str, Any]  # empty until it has finished

    def __repr__(self) -> str:
        how = self.settings
        found = f"return {self.best_return:.4g} on fresh episodes" if self.result else "unfinished"
        return f"{how.variant} on {how.environment}: {found}. {self.label}"

    @property
    def label(self) -> str:
        return label_of(self.answered_by)

    @property
    def best_return(self) -> float:
        return float(self._finished["best_return"])

    @property
    def best_params(self) -> tuple[float, ...]:
        return tuple(self._finished["best_params"])

    @property
    def _finished(self) -> Mapping[str, Any]:
        if not self.result:
            raise UserError(f"The search in {self.folder} has not finished. Resume it.")
        return self.result

    def iteration(self, number: int) -> list[Call]:
        """Its calls, with every prompt, reply and episode. Iteration 0 is the warm-up."""
        path = iteration_file(self.folder, number)
        try:
            calls = [*map(_call, store.read_rows(path))]
        except (KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged ({one_line(error)}).") from error
        if not calls:
            raise UserError(f"{path} is empty.")
        return calls

    def iterations(self) -> Iterator[list[Call]]:
        """A missing one is an error, unless it is where an unfinished search stopped."""
        stored = len([*self.folder.glob("iterations/[0-9]*.jsonl.gz")])
        return map(self.iteration, range(self.settings.iterations + 1 if self.result else stored))

    @cached_property
    def calls(self) -> pd.DataFrame:
        """A row for each call. `episodes` counts all that were played so far."""
        rows, played = [], 0
        for number, calls in enumerate(self.iterations()):
            for call in calls:
                played += len(call.trial.episodes) if call.trial else 0
                mean = call.trial.mean if call.trial else float("nan")
                costs = played, len(call.answer.attempts), call.answer.simulated_episodes
                rows.append((number, call.role, mean, call.kept, call.threshold, *costs))
        columns = ["iteration", "role", "mean", "kept", "threshold"]
        return pd.DataFrame(rows, columns=[*columns, "episodes", "attempts", "simulated_episodes"])

    def summary(self) -> dict[str, Any]:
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


def write_info(search: Search) -> None:
    content = {"settings": search.settings.model_dump(), "answered_by": search.answered_by}
    store.write_json(search.folder / INFO, VERSION, content | {"result": search.result})


def load_search(folder: str | os.PathLike[str]) -> Search:
    """Open a stored search. Nothing is loaded or contacted."""
    path = Path(folder) / INFO
    if not path.is_file():
        raise UserError(f"{folder} holds no policy search: there is no {INFO}.")
    info = store.read_json(path, VERSION)
    try:
        settings = SearchSettings.checked(**info["settings"])
        return Search(Path(folder), settings, info["answered_by"], dict(info["result"]))
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is damaged ({one_line(error)}).") from error
