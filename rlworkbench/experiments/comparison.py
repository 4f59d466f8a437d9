"""The results of several arms, each run with the same seeds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pandas as pd

from rlworkbench.errors import unknown
from rlworkbench.stats import Interval, mean_interval
from rlworkbench.training.run import Run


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
        return self.results[self.results["arm"] == arm].set_index("seed")[column or self.outcome]

    def interval(self, arm: str, column: str = "") -> Interval:
        return mean_interval(self.values(arm, column))

    def difference(self, arm: str, other: str, column: str = "") -> Interval:
        """`arm` minus `other`, seed by seed."""
        return mean_interval(self.values(arm, column) - self.values(other, column))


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
        return cls(pd.DataFrame(results), pd.concat(curves, ignore_index=True), runs)

    def __repr__(self) -> str:
        return "\n".join(filter(None, [self.table().to_string(index=False), self.recorded]))

    @property
    def replies(self) -> pd.DataFrame:
        """A few held-out responses of each arm's first seed, before and after training."""
        if self.stored_replies is not None:
            return self.stored_replies
        rows = []
        for arm, (run, *_) in self.runs.items():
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
        for arm in set(arms) - set(self.arms):
            raise unknown("arm", arm, self.arms)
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
                **{name: round(self.values(arm, name).mean()) for name in columns},
            }
            for arm in self.arms
        )


_TOTALS = ["samples", "tokens_sampled", "tokens_trained", "hint_tokens", "seconds"]
