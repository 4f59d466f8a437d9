"""Stored run folders, side by side."""

import logging
import re
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path

from rlworkbench.core.errors import UserError
from rlworkbench.experiments.comparison import Comparison, differing_settings
from rlworkbench.training import layout
from rlworkbench.training.run import Run, load_run

Stored = str | PathLike[str] | Run


def compare_runs(
    *runs: Stored | Iterable[Stored] | Mapping[str, Stored | Iterable[Stored]],
) -> Comparison:
    """Runs, their folders, or folders of them such as `compare` writes. Nothing is trained.

    Runs that differ only in their seed make one arm. A dictionary names the arms itself.
    """
    arms: dict[str, list[Run]] = {}
    for given in runs:
        if isinstance(given, Mapping):
            for name, members in given.items():
                if str(name) in arms:
                    raise UserError(f"Two arms are called {name!r}. Rename one, or join them.")
                arms[str(name)] = _opened(members)
        else:
            for run in _opened(given):
                arms.setdefault(_arm_for(run, arms), []).append(run)
    if not arms or not all(arms.values()):
        raise UserError("Name some run folders to compare.")
    for name, members in arms.items():
        if len({run.recipe["seed"] for run in members}) < len(members):
            raise UserError(f"The arm {name!r} has one seed twice. Make those runs two arms.")
    found = Comparison.of(arms)
    for warning in found.warnings:
        logging.getLogger(__name__).warning("%s", warning)
    return found


def _opened(given: Stored | Iterable[Stored]) -> list[Run]:
    if isinstance(given, Run):
        return [given]
    if not isinstance(given, str | PathLike):
        return [run for each in given for run in _opened(each)]
    folder = Path(given).expanduser()
    inside = sorted(folder.glob(f"*/{layout.INFO}"), key=_by_number)
    if (folder / layout.INFO).exists() or not inside:
        return [load_run(folder)]
    return [load_run(info.parent) for info in inside]


def _by_number(path: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), path.parent.name)


def _arm_for(run: Run, arms: Mapping[str, list[Run]]) -> str:
    """Its arm in `compare`, or its folder's name without the seed. No other run's is taken."""
    short = run.info.get("arm") or re.sub(r"^\d+-(?=.*-seed\d+$)|[-_]?seed\d+", "", run.folder.name)
    for name in (short or run.folder.name, run.folder.name, str(run.folder)):
        if name not in arms:
            return name
        first = arms[name][0]
        seed_is_new = all(other.recipe["seed"] != run.recipe["seed"] for other in arms[name])
        swept_together = "arm" in run.info and first.folder.parent == run.folder.parent
        if seed_is_new and (swept_together or not differing_settings([first, run])):
            return name
    raise UserError(f"{run.folder} is named more than once.")
