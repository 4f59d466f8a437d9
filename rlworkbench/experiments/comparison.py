"""The results of several arms, each run with the same seeds."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.stats import Interval, mean_interval
from rlworkbench.core.store import fingerprint
from rlworkbench.recipe import Recipe
from rlworkbench.training import layout
from rlworkbench.training.accuracy import Evaluation
from rlworkbench.training.run import Run, load_run


class ByArm:
    """Statistics over seeds, of the `outcome` unless another column is named."""

    results: pd.DataFrame
    outcome = "heldout_after"

    @property
    def arms(self) -> list[str]:
        return list(self.results["arm"].unique())

    def values(self, arm: str, column: str = "") -> "pd.Series[float]":
        """One value for each seed."""
        if arm not in self.arms:
            raise unknown("arm", arm, self.arms)
        require_known("column", [column or self.outcome], list(self.results))
        return self.results[self.results["arm"] == arm].set_index("seed")[column or self.outcome]

    def interval(self, arm: str, column: str = "") -> Interval:
        return mean_interval(self.values(arm, column).dropna())

    def difference(self, arm: str, other: str, column: str = "") -> Interval:
        """`arm` minus `other`, seed by seed."""
        return mean_interval((self.values(arm, column) - self.values(other, column)).dropna())


@dataclass(frozen=True, repr=False)
class Comparison(ByArm):
    results: pd.DataFrame  # one row for each arm and seed
    curves: pd.DataFrame  # one row for each arm, seed and step
    runs: Mapping[str, Sequence[Run]] = field(default_factory=dict)  # none in a recorded study
    recorded: str = ""  # when and where, if it was not run just now
    stored_replies: pd.DataFrame | None = None

    @classmethod
    def of(cls, runs: Mapping[str, Sequence[Run]]) -> "Comparison":
        results, curves = [], []
        for arm, members in runs.items():
            for run in members:
                key, metrics = {"arm": arm, "seed": run.recipe["seed"]}, run.metrics
                totals = metrics.reindex(columns=_TOTALS).sum().to_dict()
                scores = {k: v for k, v in run.info.items() if k.startswith("heldout_")}
                trained = {"parameters_trained": run.info["parameters_trained"]}
                results.append(key | scores | totals | trained | {"steps": run.steps})
                curves.append(metrics.assign(**key))
        table = pd.DataFrame(results).astype({"heldout_before": float, "heldout_after": float})
        return cls(table, pd.concat(curves, ignore_index=True), runs)

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.table().to_string(index=False), self.recorded]))

    @property
    def settings(self) -> pd.DataFrame:
        """Those that differ between the arms. A user's function has a hash of its code."""
        found = differing_settings([runs[0] for runs in self.runs.values()])
        return pd.DataFrame(
            [(name, *values) for name, values in found.items()], columns=["setting", *self.runs]
        )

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
        runs, found = [run for members in self.runs.values() for run in members], []
        if len({run.info["splits"]["test"]["hash"] for run in runs}) > 1:
            found.append("These runs have different test sets, so their accuracies do not compare.")
        if "evaluator" in differing_settings(runs):
            found.append(
                "These runs have different evaluators, so their accuracies do not compare."
            )
        for arm, members in self.runs.items():
            if differing := differing_settings(members):
                found.append(f"The seeds of {arm!r} also differ in: {', '.join(differing)}.")
        for run in runs:
            unfinished = [] if run.status == "finished" else [f"It is {run.status}, not finished."]
            found += [f"{run.folder.name}: {warning}" for warning in unfinished + run.warnings]
        return found

    @property
    def replies(self) -> pd.DataFrame:
        """A few held-out responses of each arm's first seed, before and after training."""
        if self.stored_replies is not None:
            return self.stored_replies
        rows = []
        for arm, (run, *_) in self.runs.items():
            if run.heldout_after is None:
                continue
            ends = (run.evaluation(name).groups[:6] for name in ("before", "after"))
            for before, after in zip(*ends, strict=True):
                for old, new in zip(before.rollouts[:1], after.rollouts[:1], strict=True):
                    rows.append(
                        (arm, after.problem.prompt, after.problem.answer, old.text, new.text)
                    )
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
        results, curves = (
            pd.concat([table[table["arm"] == arm] for arm in arms])
            for table in (self.results, self.curves)
        )
        runs = {arm: self.runs[arm] for arm in arms if arm in self.runs}
        return Comparison(results, curves, runs, self.recorded, self.stored_replies)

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


_TOTALS = ["samples", "tokens_sampled", "tokens_trained", "hint_tokens", "seconds"]


def _rounded(value: float) -> float:
    """A large count is whole. Anything else keeps four figures."""
    return round(value) if abs(value) >= 1000 else float(f"{value:.4g}")


def differing_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each run's value of every setting that they do not share, besides the name and the seed."""
    rows = []
    hashes = [run.info["code"] for run in runs if run.info["code"]]
    for run in runs:
        row = run.recipe | {name: run.info[name] for name in ("verifier", "evaluator")}
        code = run.info["code"] or {}
        for role in row.keys() & code.keys():
            # A part that one run lacks is state, which changed as that run went on.
            alike = [other for other in hashes if other.get(role) == code[role]]
            parts = [p for p in code if p.partition(".")[0] == role and all(p in o for o in alike)]
            name = re.sub(r"^.*\.py:|[<>]", "", str(row[role]))
            row[role] = f"{name}@{fingerprint({path: code[path] for path in parts})}"
        rows.append(row)
    names = [name for name in Recipe.model_fields if name not in ("name", "seed")]
    return {n: [row[n] for row in rows] for n in names if any(row[n] != rows[0][n] for row in rows)}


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
