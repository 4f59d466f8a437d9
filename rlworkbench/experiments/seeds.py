"""Run a recipe over several seeds and variations, in parallel."""

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from joblib import Parallel, cpu_count, delayed
from tqdm.auto import tqdm

from rlworkbench import pocket
from rlworkbench.errors import UserError
from rlworkbench.experiments.comparison import Comparison
from rlworkbench.folders import default_folder
from rlworkbench.training.recipe import Recipe, RecipeLike, load_recipe
from rlworkbench.training.run import load_run

Arm = Mapping[str, Any] | Callable[[int], Mapping[str, Any]]


def compare(
    recipe: RecipeLike,
    arms: Mapping[str, Arm] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    *,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    progress: bool = True,
    **overrides: Any,
) -> Comparison:
    """Train every arm with every seed. An arm is some settings, or a function of the seed.

    The pocket model takes one process for each core. Other models run one at a time, since each
    process holds its own copy, unless `workers` says otherwise.
    """
    base, seeds = load_recipe(recipe, **overrides), list(seeds)
    if not seeds or len(set(seeds)) < len(seeds):
        raise UserError(f"Name at least one seed, and none twice (got {seeds}).")
    arms = arms or {base.name: {}}
    root = (Path(out) if out else default_folder(f"{base.name}-comparison")).absolute()
    jobs = {
        (name, seed): (
            load_recipe(base, **{**(arm(seed) if callable(arm) else arm), "seed": seed}),
            root / f"{number}-{re.sub(r'[^A-Za-z0-9]+', '-', name).strip('-')[:40]}-seed{seed}",
        )
        for number, (name, arm) in enumerate(arms.items(), 1)
        for seed in seeds
    }
    small = all(settings.model in pocket.FOLDERS for settings, _ in jobs.values())
    count = min(workers or (cpu_count() if small else 1), len(jobs))
    pool = Parallel(count, return_as="generator_unordered", batch_size=1)
    finished = pool(delayed(_train)(*job, Path.cwd()) for job in jobs.values())
    for _ in tqdm(finished, desc="runs", total=len(jobs), disable=not progress):
        pass
    return Comparison.of({name: [load_run(jobs[name, s][1]) for s in seeds] for name in arms})


def _train(recipe: Recipe, folder: Path, directory: Path) -> None:
    from rlworkbench.training.session import train

    with contextlib.chdir(directory):  # a reused worker may have started somewhere else
        if train(recipe, out=folder, progress=False).status != "finished":
            raise KeyboardInterrupt
