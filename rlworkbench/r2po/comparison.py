"""Policy searches over several seeds and variants, in parallel."""

import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import cpu_count

from rlworkbench.core.folders import default_folder
from rlworkbench.experiments.comparison import ByArm
from rlworkbench.experiments.seeds import jobs_for, sweep
from rlworkbench.r2po.baselines import ALGORITHMS, stable_baseline
from rlworkbench.r2po.episodes import play, seeds_for
from rlworkbench.r2po.folder import Search, load_search
from rlworkbench.r2po.search import search_policy
from rlworkbench.r2po.settings import BASELINES
from rlworkbench.r2po.simulation import label_of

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
    named = arms if isinstance(arms, Mapping) else {name: {"variant": name} for name in arms}
    jobs = jobs_for(named, seeds, lambda arm, n: partial(_run, {**shared, **named[arm], "seed": n}))
    offline = all(
        {**shared, **arm}.get("llm", "simulation") == "simulation" for arm in named.values()
    )
    with tempfile.TemporaryDirectory() as scratch:
        root = default_folder("searches") if keep else Path(scratch)
        done = sweep(jobs, root, cpu_count() if offline else 1, progress)
    results, curves, runs = [], [], dict[str, list[Search]]()
    for (arm, seed), (summary, curve) in done.items():
        results.append({"arm": arm, "seed": seed} | {name: summary.get(name, 0) for name in _KEPT})
        curves.append(curve.assign(arm=arm, seed=seed))
        if keep and "out" in summary:
            runs.setdefault(arm, []).append(load_search(summary["out"]))
    return Searches(pd.DataFrame(results), pd.concat(curves, ignore_index=True), runs)


def _run(given: dict[str, Any], folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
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
