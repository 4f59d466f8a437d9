"""Comparisons: every arm with every seed, run in parallel or read from stored runs."""

import contextlib
import logging
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, cpu_count, delayed
from tqdm.auto import tqdm

from rlworkbench import pocket
from rlworkbench.core import store
from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.stats import Paired, mean_interval
from rlworkbench.core.store import default_folder, fingerprint
from rlworkbench.core.user_code import SENT, Code
from rlworkbench.recipe import Recipe
from rlworkbench.training import layout
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.run import Run, load_run

Stored = str | PathLike[str] | Run
_TOTALS = ["samples", "tokens_sampled", "tokens_trained", "hint_tokens", "seconds"]
log = logging.getLogger(__name__)


class ByArm(Paired):
    """Results with one row for each arm and seed. A measure is one of their columns."""

    results: pd.DataFrame
    measure = "heldout_after"

    @property
    def arms(self) -> list[str]:
        """Their names, in order."""
        return list(self.results["arm"].unique())

    def values(self, arm: str, measure: str | None = None) -> "pd.Series[float]":
        """One value for each seed."""
        measure = measure or self.measure
        require_known("arm", [arm], self.arms)
        require_known("column", [measure], list(self.results))
        return self.results[self.results["arm"] == arm].set_index("seed")[measure]


@dataclass(frozen=True, repr=False)
class Comparison(ByArm):
    """Training runs, by arm and seed, as `compare` and `compare_runs` return them."""

    results: pd.DataFrame  # one row for each arm and seed
    curves: pd.DataFrame  # one row for each arm, seed and step
    runs: Mapping[str, Sequence[Run]] = field(default_factory=dict)  # none in a recorded study
    recorded: str = ""  # when and where, if it was not run just now
    stored_replies: pd.DataFrame | None = None

    @classmethod
    def of(cls, runs: Mapping[str, Sequence[Run]]) -> "Comparison":
        """From each arm's runs."""
        results, curves = [], []
        for arm, members in runs.items():
            for run in members:
                key = {"arm": arm, "seed": run.recipe["seed"]}
                scores = {k: v for k, v in run.info.items() if k.startswith("heldout_")}
                totals = run.metrics.reindex(columns=_TOTALS).sum().to_dict()
                sizes = {"parameters_trained": run.info["parameters_trained"], "steps": run.steps}
                results.append(key | scores | totals | sizes)
                curves.append(run.metrics.assign(**key))
        table = pd.DataFrame(results).astype({"heldout_before": float, "heldout_after": float})
        return cls(table, pd.concat(curves, ignore_index=True), runs)

    def __repr__(self) -> str:
        return f"{self.table().to_string(index=False)}\n{self.recorded}".rstrip("\n")

    @property
    def settings(self) -> pd.DataFrame:
        """Those that differ between the arms. A user's function has a hash of its code."""
        differing = differing_settings([runs[0] for runs in self.runs.values()])
        rows = [(name, *values) for name, values in differing.items()]
        return pd.DataFrame(rows, columns=["setting", *self.runs])

    @property
    def differences(self) -> pd.DataFrame:
        """Each arm's held-out accuracy minus the first arm's, with 95% intervals.

        Paired by seed, it says whether the method is better. Paired by test problem, it says only
        whether these trained models are.
        """
        first, *others = self.arms
        rows = []
        for arm in others:
            gaps = self._by_problem(arm) - self._by_problem(first)
            by_problem = mean_interval([] if gaps.isna().any() else gaps)
            rows.append((arm, str(self.difference(arm, first)), str(by_problem)))
        return pd.DataFrame(rows, columns=[f"minus {first}", "paired by seed", "paired by problem"])

    def _by_problem(self, arm: str) -> "pd.Series[float]":
        rows = [
            (run.info["splits"]["test"]["hash"], number, Evaluation([group]).accuracy)
            for run in self.runs.get(arm, ())
            if run.heldout_after is not None
            for number, group in enumerate(run.evaluation("after").groups)
        ]
        table = pd.DataFrame(rows, columns=["test", "problem", "accuracy"])
        return table.groupby(["test", "problem"])["accuracy"].mean()

    @property
    def warnings(self) -> list[str]:
        """Reasons why these runs' figures may not be comparable."""
        runs = [run for members in self.runs.values() for run in members]
        reasons = []
        unlike = "These runs have different {}, so their accuracies do not compare."
        if len({run.info["splits"]["test"]["hash"] for run in runs}) > 1:
            reasons.append(unlike.format("test sets"))
        if "evaluator" in differing_settings(runs):
            reasons.append(unlike.format("evaluators"))
        for arm, members in self.runs.items():
            if differing := differing_settings(members):
                reasons.append(f"The seeds of {arm!r} also differ in: {', '.join(differing)}.")
        for run in runs:
            if run.status != "finished":
                reasons.append(f"{run.folder.name}: It is {run.status}, not finished.")
            reasons += [f"{run.folder.name}: {warning}" for warning in run.warnings]
        return reasons

    @property
    def replies(self) -> pd.DataFrame:
        """A few held-out responses of each arm's first seed, before and after training."""
        if self.stored_replies is not None:
            return self.stored_replies
        rows = []
        for arm, (run, *_) in self.runs.items():
            if run.heldout_after is None:
                continue
            before, after = run.evaluation("before").groups, run.evaluation("after").groups
            for old, new in zip(before[:6], after[:6], strict=True):
                if new.rollouts:  # a prompt that is too long has none
                    texts = old.rollouts[0].text, new.rollouts[0].text
                    rows.append((arm, new.problem.prompt, new.problem.answer, *texts))
        return pd.DataFrame(rows, columns=["arm", "prompt", "gold", "before", "after"])

    def samples_to_reach(self, arm: str, level: float) -> "pd.Series[float]":
        """For each seed, samples used until validation accuracy reached `level`, or infinity."""
        rows = self.only(arm).curves
        so_far = rows.groupby("seed")["samples"].cumsum()
        reached = so_far.where(rows["validation_accuracy"] >= level, float("inf"))
        return reached.groupby(rows["seed"]).min()

    def only(self, *arms: str) -> "Comparison":
        """Some of the arms, in this order."""
        require_known("arm", arms, self.arms)
        results = pd.concat(self.results[self.results["arm"] == arm] for arm in arms)
        curves = pd.concat(self.curves[self.curves["arm"] == arm] for arm in arms)
        runs = {arm: self.runs[arm] for arm in arms if arm in self.runs}
        return replace(self, results=results, curves=curves, runs=runs)

    def table(self, *columns: str) -> pd.DataFrame:
        """Held-out accuracy with its 95% interval over seeds, and the means of any more columns."""
        return pd.DataFrame(
            {
                "arm": arm,
                "seeds": len(self.values(arm)),
                "held-out before": round(self.values(arm, "heldout_before").mean(), 2),
                "held-out after [95% interval]": str(self.interval(arm)),
                **{name: _rounded(self.values(arm, name).mean()) for name in columns},
            }
            for arm in self.arms
        )


def _rounded(value: float) -> float:
    """A large count is whole. Anything else keeps four figures."""
    return round(value) if abs(value) >= 1000 else float(f"{value:.4g}")


def differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each run's value of every setting that they do not share, besides the name and the seed."""
    hashes = [run.info["code"] for run in runs if run.info["code"]]
    rows = [_settings_of(run, hashes) for run in runs]
    names = [name for name in Recipe.model_fields if name not in ("name", "seed")]
    columns = {name: [row[name] for row in rows] for name in names}
    return {name: values for name, values in columns.items() if any(v != values[0] for v in values)}


def _settings_of(run: Run, hashes: Sequence[Mapping[str, str]]) -> dict[str, Any]:
    """Its recipe, with each user's function as `name@hash`. `hashes` are those of all the runs."""
    settings = run.recipe | {name: run.info[name] for name in ("verifier", "evaluator")}
    code = run.info["code"] or {}
    for role in settings.keys() & code.keys():
        same_function = [other for other in hashes if other.get(role) == code[role]]
        # A value that one such run lacks is state, which changed as that run went on.
        shared = {
            path: value
            for path, value in code.items()
            if path.partition(".")[0] == role and all(path in other for other in same_function)
        }
        name = re.sub(r"^.*\.py:|[<>]", "", str(settings[role]))
        settings[role] = f"{name}@{fingerprint(shared)}"
    return settings


def compare_runs(
    *runs: Stored | Iterable[Stored] | Mapping[str, Stored | Iterable[Stored]],
) -> Comparison:
    """Runs, their folders, or folders of them such as `compare` writes. Nothing is trained.

    Runs that differ only in their seed make one arm. A dictionary names the arms itself.
    """
    arms: dict[str, list[Run]] = {}
    for source in runs:
        if isinstance(source, Mapping):
            for name, members in source.items():
                if str(name) in arms:
                    raise UserError(f"Two arms are called {name!r}. Rename one, or join them.")
                arms[str(name)] = _runs_in(members)
        else:
            for run in _runs_in(source):
                arms.setdefault(_arm_for(run, arms), []).append(run)
    if not arms or not all(arms.values()):
        raise UserError("Name some run folders to compare.")
    for name, members in arms.items():
        if len({run.recipe["seed"] for run in members}) < len(members):
            raise UserError(f"The arm {name!r} has one seed twice. Make those runs two arms.")
    comparison = Comparison.of(arms)
    for warning in comparison.warnings:
        log.warning("%s", warning)
    return comparison


def _runs_in(source: Stored | Iterable[Stored]) -> list[Run]:
    if isinstance(source, Run):
        return [source]
    if not isinstance(source, str | PathLike):
        return [run for member in source for run in _runs_in(member)]
    folder = Path(source).expanduser()
    inside = [info.parent for info in folder.glob(f"*/{layout.INFO}")]
    if (folder / layout.INFO).exists() or not inside:
        return [load_run(folder)]
    return [load_run(path) for path in sorted(inside, key=_in_numeric_order)]


def _in_numeric_order(folder: Path) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), folder.name)


def _arm_for(run: Run, arms: Mapping[str, list[Run]]) -> str:
    """Its arm in `compare`, or its folder's name without the seed. No other run's is taken."""
    without_seed = re.sub(r"^\d+-(?=.*-seed\d+$)|[-_]?seed\d+", "", run.folder.name)
    preferred = run.info.get("arm") or without_seed or run.folder.name
    for name in (preferred, run.folder.name, str(run.folder)):
        if name not in arms:
            return name
        first = arms[name][0]
        seed_is_new = all(other.recipe["seed"] != run.recipe["seed"] for other in arms[name])
        swept_together = "arm" in run.info and first.folder.parent == run.folder.parent
        if seed_is_new and (swept_together or not differing_settings([first, run])):
            return name
    raise UserError(f"{run.folder} is named more than once.")


Job = Callable[[Path], Any]  # it gets its folder
Arm = Mapping[str, Any] | Callable[[int], Mapping[str, Any]]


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
