"""Every arm with every seed, in parallel: for training runs and for policy searches."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed
from tqdm.auto import tqdm

from rlworkbench import pocket
from rlworkbench.core import store
from rlworkbench.core.errors import UserError
from rlworkbench.core.store import default_folder
from rlworkbench.core.user_code import SENT, Code
from rlworkbench.experiments.comparison import Comparison
from rlworkbench.recipe import Recipe
from rlworkbench.training import layout
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.run import Run, load_run

Job = Callable[[Path], Any]  # it gets its folder
Arm = Mapping[str, Any] | Callable[[int], Mapping[str, Any]]
log = logging.getLogger(__name__)


def jobs_for(
    arms: Iterable[str], seeds: Iterable[int], make: Callable[[str, int], Job]
) -> dict[tuple[str, int], Job]:
    """The job that `make` gives for each arm and seed."""
    arms, seeds = list(arms), list(seeds)
    if not arms or not seeds or len(set(seeds)) < len(seeds):
        raise UserError(f"Name at least one arm and one seed, and no seed twice (got {seeds}).")
    return {(arm, seed): make(arm, seed) for arm in arms for seed in seeds}


def sweep(
    jobs: dict[tuple[str, int], Job], root: Path, workers: int, progress: bool
) -> dict[tuple[str, int], Any]:
    """Each job's result. Its folder is named after its arm and seed."""
    arms = list(dict.fromkeys(arm for arm, _ in jobs))
    tasks = []
    for (arm, seed), job in jobs.items():
        name = re.sub(r"[^A-Za-z0-9]+", "-", arm).strip("-")[:40]
        folder = root.absolute() / f"{arms.index(arm) + 1}-{name}-seed{seed}"
        tasks.append(delayed(_work)(job, folder, Path.cwd()))
    done = Parallel(min(workers, len(jobs)), return_as="generator", batch_size=1)(tasks)
    return dict(zip(jobs, tqdm(done, "runs", len(jobs), disable=not progress), strict=True))


def _work(job: Job, folder: Path, directory: Path) -> Any:
    with contextlib.chdir(directory):  # a reused worker may have started somewhere else
        return job(folder)


def compare(
    recipe: RecipeLike,
    arms: Mapping[str, Arm] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    workers: int | None = None,
    progress: bool = True,
    **overrides: Any,
) -> Comparison:
    """Train every arm with every seed. An arm is some settings, or a function of the seed.

    The pocket model takes one process for each core. Other models run one at a time, since each
    process holds its own copy, unless `workers` says otherwise.
    """
    base = load_recipe(recipe, **overrides)
    named = arms or {base.name: {}}
    fixed = {name: load_recipe(base, **arm) for name, arm in named.items() if not callable(arm)}
    models = set()

    def job(name: str, seed: int) -> Job:
        arm = named[name]
        unseeded = load_recipe(base, **arm(seed)) if callable(arm) else fixed[name]
        settings = load_recipe(unseeded, seed=seed)
        models.add(settings.model)
        return partial(_train, settings, Code("recipe", dict(settings)).sources, name, resume)

    jobs = jobs_for(named, seeds, job)
    root = Path(out) if out else default_folder(f"{base.name}-comparison", latest=resume)
    workers = workers or (cpu_count() if models <= pocket.FOLDERS.keys() else 1)
    try:
        runs = sweep(jobs, root, workers, progress)
    except KeyboardInterrupt:
        log.warning("Interrupted. To go on, repeat this with --resume and %s as --out.", root)
        raise
    by_arm: dict[str, list[Run]] = {name: [] for name in named}
    for (name, _), run in runs.items():
        by_arm[name].append(run)
        if workers > 1:  # a worker's own warnings are not shown
            for warning in run.warnings:
                log.warning("%s: %s", run.folder.name, warning)
    return Comparison.of(by_arm)


def _train(recipe: Recipe, sources: dict[str, str], arm: str, resume: bool, folder: Path) -> Run:
    from rlworkbench.training.session import train  # a policy search needs no torch

    SENT.update(sources)
    run = train(recipe, out=folder, resume=resume and folder.exists(), progress=False)
    if run.status != "finished":
        raise KeyboardInterrupt
    store.write_json(folder / layout.INFO, layout.VERSION, run.info | {"arm": arm})
    return load_run(folder)
