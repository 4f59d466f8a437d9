"""Policy searches over several seeds and variants, in parallel."""

import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from rlworkbench.errors import UserError
from rlworkbench.experiments.comparison import ByArm
from rlworkbench.folders import default_folder
from rlworkbench.r2po.answerers.simulation import label_of
from rlworkbench.r2po.folder import Search, load_search
from rlworkbench.r2po.gradient import ALGORITHMS, stable_baseline
from rlworkbench.r2po.search import search_policy
from rlworkbench.r2po.settings import BASELINES
from rlworkbench.r2po.worlds.episodes import play, seeds_for

_KEPT = ["best_return", "mean_return", "episodes", "simulated_episodes", "skipped", "answered_by"]


@dataclass(frozen=True, repr=False)
class Searches(ByArm):
    """`best_return`, and `mean_return` over the policies kept, are both from fresh episodes."""

    results: pd.DataFrame  # one row for each arm and seed
    curves: pd.DataFrame  # one row for each arm, seed and iteration: `kept` and `threshold`
    runs: Mapping[str, list[Search]] = field(default_factory=dict)  # none in a recorded study
    recorded: str = ""
    outcome = "best_return"

    def __repr__(self) -> str:
        return f"{self.table().to_string(index=False)}\n{self.label}"

    @property
    def label(self) -> str:
        names = set(self.results["answered_by"]) - {*BASELINES, *ALGORITHMS}
        return " ".join([*map(label_of, sorted(names)), self.recorded]).strip()

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "arm": arm,
                "mean over the search [95% interval]": str(self.interval(arm, "mean_return")),
                "best, on fresh episodes": str(self.interval(arm)),
                "episodes": round(self.values(arm, "episodes").mean()),
                "simulated by the critic": round(self.values(arm, "simulated_episodes").mean()),
                "skipped calls": self.values(arm, "skipped").sum(),
            }
            for arm in self.arms
        )


def compare_searches(
    arms: Mapping[str, Mapping[str, Any]] | Iterable[str],
    seeds: Iterable[int] = (0, 1, 2),
    *,
    keep: bool = True,
    progress: bool = True,
    **shared: Any,
) -> Searches:
    """An arm is a variant's name, or a name with arguments of `search_policy`."""
    if not keep:
        with tempfile.TemporaryDirectory() as folder:
            return replace(_compare(arms, [*seeds], Path(folder), progress, shared), runs={})
    return _compare(arms, [*seeds], default_folder("searches").absolute(), progress, shared)


def _compare(arms: Any, seeds: list[int], root: Path, progress: bool, shared: Any) -> Searches:
    named = arms if isinstance(arms, Mapping) else {name: {"variant": name} for name in arms}
    if not named or not seeds or len(set(seeds)) < len(seeds):
        raise UserError(f"Name at least one arm and one seed, and no seed twice (got {seeds}).")
    jobs = {
        (arm, seed): (root / f"{n}-{re.sub(r'[^A-Za-z0-9]+', '-', arm)[:40]}-seed{seed}", given)
        for n, (arm, settings) in enumerate(named.items(), 1)
        for seed in seeds
        for given in [{**shared, **settings, "seed": seed}]
    }
    offline = all(given.get("llm", "simulation") == "simulation" for _, given in jobs.values())
    pool = Parallel(-1 if offline else 1, return_as="generator", batch_size=1)
    done = tqdm(
        pool(delayed(_run)(*j) for j in jobs.values()), total=len(jobs), disable=not progress
    )
    results, curves, runs = [], [], dict[str, list[Search]]()
    for ((arm, seed), (folder, _)), (summary, curve) in zip(jobs.items(), done, strict=True):
        results.append({"arm": arm, "seed": seed} | {name: summary.get(name, 0) for name in _KEPT})
        curves.append(curve.assign(arm=arm, seed=seed))
        if folder.exists():
            runs.setdefault(arm, []).append(load_search(folder))
    return Searches(pd.DataFrame(results), pd.concat(curves, ignore_index=True), runs)


def _run(folder: Path, given: dict[str, Any]) -> tuple[dict[str, Any], pd.DataFrame]:
    if given.get("variant") in ALGORITHMS:
        return stable_baseline(**given), pd.DataFrame()
    search = search_policy(**given, out=folder, progress=False)
    how, calls = search.settings, search.calls.query("iteration > 0")
    # A kept policy's own mean may have won a contest, which would favour keep-best. So play again.
    kept = [
        c.trial.params
        for each in search.iterations()
        for c in each
        if c.kept and c.trial and c.role != "warm-up"
    ]
    again = play(how.world(), kept, seeds_for(how.episodes, how.seed, "kept"))
    means = pd.Series([trial.mean for trial in again], calls["iteration"][calls["kept"]], float)
    thresholds = calls.groupby("iteration")["threshold"].last().astype(float)
    curve = pd.DataFrame({"kept": means.groupby("iteration").mean(), "threshold": thresholds})
    return search.summary() | {"mean_return": means.mean()}, curve.reset_index()
