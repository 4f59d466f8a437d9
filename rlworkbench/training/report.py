"""A run's own account of the eight things that a run must keep."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Status
from rlworkbench.tasks.task import question_of

if TYPE_CHECKING:
    from rlworkbench.training.run import Run


def checklist(run: Run) -> pd.DataFrame:
    """`kept` is worked out from the folder's contents, so a gap in them shows."""
    if not run.steps:
        raise UserError(f"{run.folder} has no steps to report on.")
    info, recipe, metrics, samples = run.info, run.recipe, run.metrics, run.rollouts
    sizes = ", ".join(f"{split['problems']:,} {name}" for name, split in info["splits"].items())
    statuses = samples["status"].value_counts()
    failures = [status.value for status in Status if status is not Status.correct]
    dropped = run.groups["dropped"].value_counts().drop("", errors="ignore").to_dict()
    sampled, trained = int(metrics["tokens_sampled"].sum()), int(metrics["tokens_trained"].sum())
    leaked = set(map(question_of, run.problems("test"))) & set(map(question_of, run.trained_on()))
    measured = run.heldout_after is not None
    independent = info["evaluator"] != info["verifier"]
    items = [
        (
            "Split, policy version, sampling settings, exact outputs",
            len(samples) == metrics["samples"].sum(),
            f"{sizes}; {len(samples):,} outputs from policy versions "
            f"{samples['policy_version'].min()} to {samples['policy_version'].max()}; "
            f"temperature {recipe['temperature']:g}, at most "
            f"{recipe['max_completion_length']} tokens",
        ),
        (
            "Raw status, evidence, mapping version, combined score",
            (samples["evidence"] != "").all() and (samples["mapping"] != "").all(),
            f"verifier {info['verifier']!r}, mapping {info['reward']['label']}",
        ),
        (
            "How reward became advantage; the denominator",
            samples["advantage"].notna().any(),
            f"{info['advantage']}; divided by {info['denominator']}",
        ),
        (
            "The four kinds of failure, apart",
            all(statuses.get(name, 0) == metrics[name].sum() for name in failures),
            ", ".join(f"{statuses.get(name, 0):,} {name}" for name in failures),
        ),
        (
            "Mixed and filtered groups; tokens sampled and trained on",
            sum(dropped.values()) <= metrics["dropped_groups"].sum(),
            f"{run.groups['mixed'].sum():,} of {len(run.groups):,} groups mixed; "
            f"dropped: {dropped or 'none'}; trained on {trained:,} of {sampled:,} tokens",
        ),
        (
            "The sampling budget, for equal comparisons",
            samples["tokens"].sum() == sampled,
            f"{len(samples):,} samples, {sampled:,} tokens"
            + (", read from another run" if recipe["rollouts_from"] else ""),
        ),
        (
            "Improvement measured by sampling again",
            measured,
            f"held-out {run.heldout_before:.2f} to {run.heldout_after:.2f}"
            if measured
            else "the run has not finished",
        ),
        (
            "Isolated test data, an independent verifier",
            measured and independent and not leaked,
            f"{len(leaked)} test prompts were trained on; evaluator {info['evaluator']!r}"
            + ("" if independent else " is also the training verifier: set `evaluator`"),
        ),
    ]
    table = pd.DataFrame(items, columns=["item", "kept", "finding"], index=range(1, 9))
    return table.astype({"kept": bool})
