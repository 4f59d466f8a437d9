"""What a held-out score hides: a report on any model and problem set."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from statistics import fmean, median
from typing import Any

import pandas as pd

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.core.stats import share_interval
from rlworkbench.evaluation import confidence
from rlworkbench.evaluation.accuracy import Evaluation
from rlworkbench.evaluation.duplicates import near_duplicates
from rlworkbench.rlvr.components import has_marked_answer
from rlworkbench.rlvr.verifiers.answer import stated_number
from rlworkbench.tasks.problems import load_problems, load_split
from rlworkbench.tasks.task import Task, is_built_in, load_task
from rlworkbench.tasks.variations import VARIATIONS
from rlworkbench.training.parts import Parts, some_of
from rlworkbench.training.recipe import Recipe, load_recipe
from rlworkbench.training.run import run_of
from rlworkbench.training.scoring import what_to_score

Source = str | PathLike[str]
Row = tuple[str, float | None, int]  # a measure, its value, and the problems that it rests on
SURE = 0.75  # the model abstains when fewer of its samples than this agree
_NOT_SHARES = ("near-duplicates removed", "calibration error", "numeric error", "length")


@dataclass(frozen=True, repr=False)
class Generalisation:
    results: pd.DataFrame  # model ("baseline" or "model"), measure, value and problems
    votes: dict[str, list[confidence.Vote]]  # by model

    def value(self, name: str, model: str = "model") -> float:
        return float(self.results.set_index(["model", "measure"])["value"][model, name])

    def table(self) -> pd.DataFrame:
        """Shares come with a 95% interval over problems."""
        rows: dict[str, dict[str, Any]] = {}
        for model, name, value, count in self.results.itertuples(index=False):
            shown = "–" if pd.isna(value) else f"{round(value, 2):g}"
            if not pd.isna(value) and name not in _NOT_SHARES:
                shown = str(share_interval(value, count))
            rows.setdefault(name, {"measure": name}).update({model: shown, "problems": count})
        return pd.DataFrame(rows.values())[["measure", *self.votes, "problems"]]

    def __repr__(self) -> str:
        return str(self.table().to_string(index=False))


def generalisation(
    model: Source,
    data: Source,
    *,
    baseline: Source | None = None,
    trained_on: Source | None = None,
    other_tasks: Sequence[Source] = (),
    samples: int = 8,
    progress: bool = False,
    **settings: Any,
) -> Generalisation:
    """Report on a model or a run, beside a `baseline` model if one is named.

    Test problems close to those `trained_on` are left out. By default that is a run's own training
    split, or else that of `data`. `other_tasks` show what training has cost elsewhere.
    """
    if samples < 2:
        raise UserError("Confidence is agreement between samples, so samples must be 2 or more.")
    whole = {"eval_samples": samples, "eval_problems": None}
    recipe, task = what_to_score(model, data, **settings | whole)
    recipe = load_recipe(recipe, eval_problems=settings.get("eval_problems"))
    seen = [problem.prompt for problem in _seen(recipe, trained_on)]
    close = near_duplicates([problem.prompt for problem in task.test], seen)
    if not (fresh := [p for place, p in enumerate(task.test) if place not in close]):
        raise UserError(f"Every problem of {data} is a near-duplicate of a training problem.")
    count = len(close) + task.overlap if seen else None
    removed = ("near-duplicates removed", count, len(task.test) + task.overlap)
    task = replace(task, test=some_of(fresh, recipe.eval_problems, recipe.split_seed))
    one = [other_tasks] if isinstance(other_tasks, str | PathLike) else other_tasks
    others = {str(other): _other_task(recipe, str(other)) for other in one}
    rows, votes = [], {}
    for name, source in (({"baseline": baseline} if baseline else {}) | {"model": model}).items():
        found, votes[name] = _report(source, recipe, task, others, progress)
        rows += [(name, *row) for row in [removed, *found]]
    return Generalisation(
        pd.DataFrame(rows, columns=["model", "measure", "value", "problems"]), votes
    )


def _other_task(recipe: Recipe, data: str) -> Task:
    reading = {
        name: getattr(recipe, name) for name in ("columns", "encoding", "split_seed", "tools")
    }
    return what_to_score(recipe.model, data, evaluator=None, eval_problems=None, **reading)[1]


def _seen(recipe: Recipe, trained_on: Source | None) -> Sequence[Problem]:
    if not trained_on and (run := run_of(recipe.model)):
        return run.trained_on()
    source = str(trained_on or recipe.data)
    if is_built_in(source):
        return load_task(source, seed=recipe.split_seed).train
    if trained_on:
        return load_problems(source, columns=recipe.columns, encoding=recipe.encoding)
    if not load_split(source, "test", recipe.columns, recipe.encoding):  # all of it is scored
        return ()
    return load_split(source, "train", recipe.columns, recipe.encoding) or ()


def _report(
    model: Source, recipe: Recipe, task: Task, others: dict[str, Task], progress: bool
) -> tuple[list[Row], list[confidence.Vote]]:
    parts = Parts(recipe.model_copy(update={"model": str(model)}), task, use="inference")

    def score(label: str, problems: Sequence[Problem], by: Parts = parts) -> Evaluation:
        return by.measure(problems, label if progress else "")

    plain = score("accuracy", task.test)
    rows: list[Row] = [("accuracy", plain.accuracy, len(task.test))]
    rows += _varied(task.test, score, recipe.seed)
    for name, other in others.items():
        its_own = Parts(recipe.model_copy(update={"evaluator": None}), other, parts.policy)
        found = score(name, some_of(other.test, recipe.eval_problems, recipe.split_seed), its_own)
        rows.append((f"other task: {Path(name).name}", found.accuracy, len(found.groups)))
    votes = [*map(confidence.vote, plain.groups)]
    return [*rows, *_details(plain, task, votes, recipe.eval_samples)], votes


def _varied(
    problems: Sequence[Problem], score: Callable[..., Evaluation], seed: int
) -> Iterator[Row]:
    for name, vary in VARIATIONS.items():
        rng = random.Random(seed)
        varied = [new for problem in problems if (new := vary(problem, rng))]
        yield name, score(name, varied).accuracy if varied else None, len(varied)


def _details(found: Evaluation, task: Task, votes: list[confidence.Vote], k: int) -> Iterator[Row]:
    count, replies = len(found.groups), [(g.problem, r) for g in found.groups for r in g.rollouts]
    steps = [task.process(r.text, problem)["partial"] for problem, r in replies if problem.steps]
    misses = []
    for problem, rollout in replies:
        said, gold = (
            stated_number(t or "") for t in (confidence.stated_answer(rollout), problem.answer)
        )
        if said and gold and said.value != gold.value:
            miss = abs(said.value - gold.value) / (abs(gold.value) or 1)
            misses.append(float(miss) if miss < 10**9 else 1e9)
    answered, right = confidence.abstaining(votes, SURE)
    yield "step accuracy", fmean(steps) if steps else None, len(steps) // k
    yield f"accuracy@{k}", found.pass_at(k), count
    yield "calibration error", confidence.calibration_error(votes), count
    yield "answered, if unsure abstains", answered, count
    yield "accuracy when it answers", right, round(answered * count)
    yield "numeric error", median(misses) if misses else None, count
    yield "length", fmean(sum(r.action_mask) for _, r in replies) if replies else None, count
    yield "format", fmean(has_marked_answer(r.text) for _, r in replies) if replies else None, count
