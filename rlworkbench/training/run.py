"""A run folder, read back. Reading imports no torch and runs no code that the run names."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from rlworkbench import pocket
from rlworkbench.core import store
from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Group, Problem, Reward, Status, transcript
from rlworkbench.rlvr.grader import find_rule
from rlworkbench.rlvr.rewards import RewardMapping
from rlworkbench.tasks.task import question_of
from rlworkbench.tasks.verifiers import find_verifier
from rlworkbench.training import layout
from rlworkbench.training.metrics import Evaluation, split_gain


@dataclass(frozen=True, repr=False)
class Run:
    """A run folder, read back: its settings, metrics, samples and scores. `load_run` opens one."""

    folder: Path
    info: dict[str, Any]  # run.json

    def __repr__(self) -> str:
        text = f"{self.folder.name}: {self.status}, {self.steps} steps"
        if self.heldout_before is not None and self.heldout_after is not None:
            text += (
                f", held-out accuracy from {self.heldout_before:.2f} to {self.heldout_after:.2f}"
            )
        return f"<Run {text}>"

    @property
    def status(self) -> str:
        """One of "finished", "interrupted", "failed" and "running" (also after a kill)."""
        return str(self.info["status"])

    @property
    def recipe(self) -> dict[str, Any]:
        return dict(self.info["recipe"])

    @property
    def heldout_before(self) -> float | None:
        return self.info["heldout_before"]

    @property
    def heldout_after(self) -> float | None:
        return self.info["heldout_after"]

    @property
    def steps(self) -> int:
        return int(self.metrics["step"].max()) if len(self.metrics) else 0

    @property
    def seconds(self) -> float:
        return float(self.info["seconds"])

    @property
    def model_dir(self) -> Path:
        """The last weights, as a folder that `from_pretrained` opens."""
        return self.folder / "model"

    @property
    def best_model_dir(self) -> Path:
        """The weights that scored best on validation. Without `eval_every`, the last ones."""
        best = self.folder / layout.BEST / "model"
        return best if best.exists() else self.model_dir

    @property
    def validation(self) -> dict[str, Any]:
        """The best and the last score on the validation split. Empty if there was none."""
        table = self.metrics.reindex(columns=["step", "validation_accuracy"]).dropna()
        scores = [(float(score), int(step)) for step, score in table.itertuples(index=False)]
        if (at_end := self.info["validation_at_end"]) is not None:
            scores.append((at_end, self.steps))
        if not scores:
            return {}
        best, step = max(scores)
        return {"validation_best": best, "validation_last": scores[-1][0], "best_step": step}

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """One row for each step."""
        return pd.DataFrame(read_metrics(self.folder))

    @cached_property
    def rollouts(self) -> pd.DataFrame:
        """One row for each training sample, with the data file's other columns."""
        return pd.DataFrame(
            _sample_row(step, number, group, rollout)
            for step, number, group in self._stored_groups()
            for rollout in group["rollouts"]
        )

    @cached_property
    def groups(self) -> pd.DataFrame:
        """One row for each group: its pass rate, length and kind, and whether it was used."""
        if self.rollouts.empty:
            return pd.DataFrame()
        earned = (self.rollouts["reward"].astype(float) + self.rollouts["overlong"]).round(12)
        samples = self.rollouts.assign(passed=self.rollouts["status"] == "correct", reward=earned)
        table = samples.groupby(["step", "group"], as_index=False).agg(
            prompt=("prompt", "first"),
            kind=("kind", "first"),
            pass_rate=("passed", "mean"),
            length=("tokens", "mean"),
            mixed=("reward", "nunique"),
            dropped=("dropped", "first"),
        )
        return table.assign(mixed=table["mixed"] > 1)

    @cached_property
    def hint_scores(self) -> pd.DataFrame:
        """One row for each hint in each of AdaKP's scoring passes, by the step that came next."""
        return self.table("hints") if (self.folder / "hints").exists() else pd.DataFrame()

    def table(self, name: str) -> pd.DataFrame:
        """The rows that a plug kept under this name, each with its step."""
        kept = [
            p.name for p in self.folder.iterdir() if p.is_dir() and p.name not in layout.FOLDERS
        ]
        require_known("table", [name], kept)
        paths = {
            step: layout.step_file(self.folder, step, name) for step in range(1, self.steps + 1)
        }
        return pd.DataFrame(
            {"step": step, **row}
            for step, path in paths.items()
            if path.exists()
            for row in store.read_rows(path)
        )

    def problems(self, split: str) -> list[Problem]:
        """The "train", "validation" or "test" split."""
        rows = store.read_rows(layout.split_file(self.folder, split))
        return [layout.problem_from_json(row) for row in rows]

    def trained_on(self) -> list[Problem]:
        """Its training split, and those of any runs whose weights or samples it started from."""
        has_earlier = layout.split_file(self.folder, "earlier").exists()
        return self.problems("train") + (self.problems("earlier") if has_earlier else [])

    def step_groups(self, step: int) -> list[Group]:
        rows = store.read_rows(layout.step_file(self.folder, step))
        return [layout.group_from_json(row) for row in rows]

    def token_advantages(self, step: int) -> list[list[list[float]]]:
        """By group, sample and token. A token that was not trained on has 0."""
        return [
            [
                r.get("advantages") or [(r["advantage"] or 0.0) * m for m in r["action_mask"]]
                for r in group["rollouts"]
            ]
            for group in store.read_rows(layout.step_file(self.folder, step))
        ]

    def evaluation(self, name: str) -> Evaluation:
        """The held-out samples: "before", "after", or "prompt_only" if the recipe has one."""
        if self.info.get(f"heldout_{name}") is None:
            raise UserError(f"{self.folder} ({self.status}) has no {name!r} evaluation.")
        rows = store.read_rows(layout.evaluation_file(self.folder, name))
        return Evaluation([layout.group_from_json(row) for row in rows])

    @cached_property
    def warnings(self) -> list[str]:
        """Reasons to doubt its figures."""
        warnings, metrics = [], self.metrics
        if self.steps and (broken := metrics["infra_error"].sum()):
            first = self.step_groups(int(metrics["step"][metrics["infra_error"] > 0].min()))
            reason = Evaluation(first).checker_errors[0]
            count = f"{broken:,} of {metrics['samples'].sum():,} training samples"
            warnings.append(f"{count} could not be graded ({reason}).")
        for name in ("before", "after"):
            if self.info[f"heldout_{name}"] is not None and (
                said := self.evaluation(name).ungraded
            ):
                warnings.append(f"In heldout_{name}, {said} They count as failures.")
        warnings += self.info["notices"]
        if self.info.get("stopped_early"):
            warnings.append(self.info["stopped_early"])
        for change in self.info["code_changes"]:
            warnings.append(
                f"Its code changed after step {change['step']}: {change['changed'][0]}."
            )
        return warnings

    def summary(self) -> dict[str, Any]:
        scores = {name: value for name, value in self.info.items() if name.startswith("heldout_")}
        if self.heldout_after is not None:
            scores |= split_gain(self.evaluation("before"), self.evaluation("after"))
        scores["test_problems"] = self.info["splits"]["test"]["problems"]
        rest = {"steps": self.steps, "seconds": self.seconds, "status": self.status}
        return (
            scores | self.validation | rest | {"warnings": self.warnings, "out": str(self.folder)}
        )

    def report(self) -> pd.DataFrame:
        """What this run kept, against the eight things that a run must keep."""
        return checklist(self)

    def replay(
        self,
        reward: str | RewardMapping | Mapping[str, Any] | Callable[..., Any] = "binary",
        verifier: str | Callable[..., Any] | None = None,
    ) -> pd.DataFrame:
        """`rollouts`, with what another reward, or another verifier too, would have paid.

        Nothing is sampled and nothing is written. DAPO's overlong penalty is not subtracted
        unless the new reward weighs that component.
        """
        rule, verify = find_rule(reward), find_verifier(verifier) if verifier else None
        rows = []
        for _, _, stored in self._stored_groups():
            group = layout.group_from_json(stored)
            judged = [
                replace(r, reward=Reward(None, {**r.reward.components, "answer": r.verdict.score}))
                for r in (verify.judge(group) if verify else group).rollouts
            ]
            paid = rule.pay(group.problem, judged)
            rows += [(r.verdict.status.value, r.reward.value, r.reward.mapping) for r in paid]
        new = pd.DataFrame(rows, columns=["new_status", "new_reward", "new_mapping"])
        return self.rollouts.join(new.astype({"new_reward": float}))

    def _stored_groups(self) -> Iterator[tuple[int, int, dict[str, Any]]]:
        for step in range(1, self.steps + 1):
            for number, group in enumerate(store.read_rows(layout.step_file(self.folder, step))):
                yield step, number, group


def _sample_row(
    step: int, number: int, group: dict[str, Any], rollout: dict[str, Any]
) -> dict[str, Any]:
    problem, verdict, reward = group["problem"], rollout["verdict"], rollout["reward"]
    teacher = rollout.get("teacher")
    feedback = transcript(layout.feedback_from_json(rollout.get("feedback", "")))
    hints = {"hints": "\n".join(problem["hints"])} if problem.get("hints") else {}
    row = {
        "step": step,
        "group": number,
        "prompt": problem["prompt"],
        **hints,
        "gold": problem["answer"],
        "kind": problem["kind"],
        "response": rollout["text"],
        "truncated": rollout["truncated"],
        "policy_version": rollout["policy_version"],
        "status": verdict["status"],
        "evidence": verdict["evidence"],
        **reward["components"],
        "mapping": reward["mapping"],
        "reward": reward["value"],
        "advantage": rollout["advantage"],
        "dropped": group["dropped"],
    } | ({"feedback": feedback, "reprompt": teacher["why"]} if teacher else {})
    taken = {*row, "hints", "feedback", "reprompt", "new_status", "new_reward", "new_mapping"}
    return row | {f"data_{k}" if k in taken else k: v for k, v in problem["extra"].items()}


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Every whole line, even one that lost its line break. A kill may have left half a line."""
    path = folder / layout.METRICS
    *lines, last = (path.read_text(encoding="utf-8") if path.exists() else "").split("\n")
    try:
        return [
            json.loads(line)
            for line in [*lines, last if last.endswith("}") else ""]
            if line.strip()
        ]
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}).") from error


def load_run(folder: str | PathLike[str]) -> Run:
    """Open a run folder of any format. No code that it names is run."""
    path = Path(folder).expanduser().absolute()
    if not (path / layout.INFO).is_file():
        raise UserError(f"{folder} is not a run folder: it has no {layout.INFO}.")
    return Run(path, layout.upgraded(store.read_json(path / layout.INFO, layout.VERSION)))


def run_of(model: str | PathLike[str]) -> Run | None:
    """The run whose weights a path names: its folder, `model/` or `best/model/`, by any link."""
    path = Path(model).expanduser().resolve()
    if model in pocket.FOLDERS or not path.is_dir():
        return None
    for name in ("model", layout.BEST):
        path = path.parent if path.name == name and not (path / layout.INFO).exists() else path
    return load_run(path) if (path / layout.INFO).exists() else None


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
