"""Policy searches over several seeds and variants, in parallel."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import cpu_count

from rlworkbench.core.store import default_folder
from rlworkbench.experiments.comparison import ByArm, jobs_for, sweep
from rlworkbench.r2po.baselines import ALGORITHMS, SIMULATION, label_of, stable_baseline
from rlworkbench.r2po.episodes import play, seeds_for
from rlworkbench.r2po.folder import Search, load_search
from rlworkbench.r2po.search import search_policy
from rlworkbench.r2po.settings import BASELINES

_COLUMNS = [
    "best_return",
    "mean_return",
    "episodes",
    "simulated_episodes",
    "skipped",
    "answered_by",
]


@dataclass(frozen=True, repr=False)
class Searches(ByArm):
    """`best_return`, and `mean_return` over the policies kept, are both from fresh episodes."""

    results: pd.DataFrame  # one row for each arm and seed
    curves: pd.DataFrame  # one row for each arm, seed and iteration: `kept` and `threshold`
    runs: Mapping[str, list[Search]] = field(default_factory=dict)
    recorded: str = ""
    measure = "best_return"

    def __repr__(self) -> str:
        return f"{self.table().to_string(index=False)}\n{self.label}"

    @property
    def label(self) -> str:
        controls = {*BASELINES, *ALGORITHMS, "chance"}
        names = set(self.results["answered_by"]) - controls
        return " ".join([*map(label_of, sorted(names)), self.recorded]).strip()

    def table(self) -> pd.DataFrame:
        """Each arm's returns and costs."""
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
    out: str | os.PathLike[str] | None = None,
    progress: bool = True,
    **shared: Any,
) -> Searches:
    """Run every arm with every seed.

    An arm is a variant's name, or a name with arguments of `search_policy`. `shared` are arguments
    for them all. The searches' folders go in `out`, and without `keep` they are deleted.
    """
    named = arms if isinstance(arms, Mapping) else {name: {"variant": name} for name in arms}
    arguments = {name: {**shared, **arm} for name, arm in named.items()}
    jobs = jobs_for(named, seeds, lambda arm, seed: partial(_run, arguments[arm] | {"seed": seed}))
    offline = all(arm.get("llm", SIMULATION) == SIMULATION for arm in arguments.values())
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(out or default_folder("searches")) if keep else Path(scratch)
        finished = sweep(jobs, root, cpu_count() if offline else 1, progress)
    results, curves = [], []
    runs: dict[str, list[Search]] = {}
    for (arm, seed), (summary, curve) in finished.items():
        results.append(
            {"arm": arm, "seed": seed} | {name: summary.get(name, 0) for name in _COLUMNS}
        )
        curves.append(curve.assign(arm=arm, seed=seed))
        if keep and "out" in summary:
            runs.setdefault(arm, []).append(load_search(summary["out"]))
    return Searches(pd.DataFrame(results), pd.concat(curves, ignore_index=True), runs)


def _run(arguments: dict[str, Any], folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    if arguments.get("variant") in ALGORITHMS:
        return stable_baseline(**arguments), pd.DataFrame()
    search = search_policy(**arguments, out=folder, progress=False)
    settings = search.settings
    # A kept policy's own mean may have won a contest, which would favour keep-best. So play again.
    kept = [
        call.trial.params
        for iteration in search.iterations()
        for call in iteration
        if call.kept and call.trial and call.role != "warm-up"
    ]
    seeds = seeds_for(settings.episodes, settings.seed, "kept")
    again = play(settings.get_environment(), kept, seeds)
    calls = search.calls.query("iteration > 0")
    means = pd.Series([trial.mean for trial in again], calls["iteration"][calls["kept"]], float)
    thresholds = calls.groupby("iteration")["threshold"].last().astype(float)
    curve = pd.DataFrame({"kept": means.groupby("iteration").mean(), "threshold": thresholds})
    return search.summary() | {"mean_return": means.mean()}, curve.reset_index()
