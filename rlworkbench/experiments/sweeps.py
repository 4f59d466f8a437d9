"""Every arm with every seed, in parallel: for training runs and for policy searches."""

import contextlib
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from joblib import Parallel, delayed
from tqdm.auto import tqdm

from rlworkbench.core.errors import UserError

Job = Callable[[Path], Any]  # it gets its folder


def jobs_for(
    arms: Iterable[str], seeds: Iterable[int], make: Callable[[str, int], Job]
) -> dict[tuple[str, int], Job]:
    arms, seeds = list(arms), list(seeds)
    if not arms or not seeds or len(set(seeds)) < len(seeds):
        raise UserError(f"Name at least one arm and one seed, and no seed twice (got {seeds}).")
    return {(arm, seed): make(arm, seed) for arm in arms for seed in seeds}


def sweep(
    jobs: dict[tuple[str, int], Job], root: Path, workers: int, progress: bool
) -> dict[tuple[str, int], Any]:
    """Each job's result. Its folder is named after its arm and seed."""
    arms, tasks = list(dict.fromkeys(arm for arm, _ in jobs)), []
    for (arm, seed), job in jobs.items():
        name = re.sub(r"[^A-Za-z0-9]+", "-", arm).strip("-")[:40]
        folder = root.absolute() / f"{arms.index(arm) + 1}-{name}-seed{seed}"
        tasks.append(delayed(_work)(job, folder, Path.cwd()))
    done = Parallel(min(workers, len(jobs)), return_as="generator", batch_size=1)(tasks)
    return dict(zip(jobs, tqdm(done, "runs", len(jobs), disable=not progress), strict=True))


def _work(job: Job, folder: Path, directory: Path) -> Any:
    with contextlib.chdir(directory):  # a reused worker may have started somewhere else
        return job(folder)
