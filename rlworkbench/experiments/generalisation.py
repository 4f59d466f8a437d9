"""The generalisation report: varied problems, near-duplicates, calibration and regressions."""

import math
import random
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from statistics import fmean, median
from typing import Any, NamedTuple

import pandas as pd

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Rollout
from rlworkbench.core.stats import share_interval
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.components import has_marked_answer
from rlworkbench.rlvr.verifiers.answer import stated_number
from rlworkbench.rlvr.verifiers.extraction import NoAnswer, final_answer
from rlworkbench.tasks.problems import load_problems, load_split
from rlworkbench.tasks.task import Task, is_built_in, load_task
from rlworkbench.tasks.variations import VARIATIONS
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.recipe_files import load_recipe
from rlworkbench.training.run import run_of
from rlworkbench.training.scoring import what_to_score
from rlworkbench.training.setup import Setup, some_of

Source = str | PathLike[str]
Row = tuple[str, float | None, int]  # a measure, its value, and the problems that it rests on
Shingles = frozenset[tuple[str, str]]
NEAR_DUPLICATE = 0.8  # the similarity from which a test problem counts as seen
SURE = 0.75  # the model abstains when fewer of its samples than this agree
_NOT_SHARES = ("near-duplicates removed", "calibration error", "numeric error", "length")


@dataclass(frozen=True, repr=False)
class Generalisation:
    """What `generalisation` measured."""

    results: pd.DataFrame  # model ("baseline" or "model"), measure, value and problems

    def value(self, name: str, model: str = "model") -> float:
        """One measure, of the "model" or of the "baseline"."""
        return float(self.results.set_index(["model", "measure"])["value"][model, name])

    def table(self) -> pd.DataFrame:
        """One row for each measure. Shares come with a 95% interval over problems."""
        rows: dict[str, dict[str, Any]] = {}
        for model, name, value, count in self.results.itertuples(index=False):
            if pd.isna(value):
                shown = "–"
            elif name in _NOT_SHARES:
                shown = f"{round(value, 2):g}"
            else:
                shown = str(share_interval(value, count))
            rows.setdefault(name, {"measure": name}).update({model: shown, "problems": count})
        return pd.DataFrame(rows.values())[["measure", *self.results["model"].unique(), "problems"]]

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
    every_problem = {"eval_samples": samples, "eval_problems": None}
    recipe, task = what_to_score(model, data, **settings | every_problem)
    recipe = load_recipe(recipe, eval_problems=settings.get("eval_problems"))

    seen = [problem.prompt for problem in _training_problems(recipe, trained_on)]
    duplicates = near_duplicates([problem.prompt for problem in task.test], seen)
    unseen = [problem for place, problem in enumerate(task.test) if place not in duplicates]
    if not unseen:
        raise UserError(f"Every problem of {data} is a near-duplicate of a training problem.")
    count = len(duplicates) + task.overlap if seen else None
    removed = ("near-duplicates removed", count, len(task.test) + task.overlap)
    task = replace(task, test=some_of(unseen, recipe.eval_problems, recipe.split_seed))

    if isinstance(other_tasks, str | PathLike):
        other_tasks = [other_tasks]
    others = {str(other): _other_task(recipe, str(other)) for other in other_tasks}
    models = {"baseline": baseline, "model": model} if baseline else {"model": model}
    rows = []
    for name, source in models.items():
        measures = _measures(recipe.changed(model=str(source)), task, others, progress)
        rows += [(name, *row) for row in (removed, *measures)]
    return Generalisation(pd.DataFrame(rows, columns=["model", "measure", "value", "problems"]))


def _training_problems(recipe: Recipe, trained_on: Source | None) -> Sequence[Problem]:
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


def _other_task(recipe: Recipe, data: str) -> Task:
    kept = {name: getattr(recipe, name) for name in ("columns", "encoding", "split_seed", "tools")}
    _, task = what_to_score(recipe.model, data, evaluator=None, eval_problems=None, **kept)
    return task


def _measures(recipe: Recipe, task: Task, others: dict[str, Task], progress: bool) -> Iterator[Row]:
    setup = Setup(recipe, task, use="inference")
    plain = setup.measure(task.test, "accuracy" if progress else "")
    yield "accuracy", plain.accuracy, len(task.test)
    for name, vary in VARIATIONS.items():
        rng = random.Random(recipe.seed)
        varied = [new for problem in task.test if (new := vary(problem, rng))]
        if varied:
            yield name, setup.measure(varied, name if progress else "").accuracy, len(varied)
        else:
            yield name, None, 0
    for name, other in others.items():
        problems = some_of(other.test, recipe.eval_problems, recipe.split_seed)
        judged_its_own_way = Setup(recipe.changed(evaluator=None), other, setup.policy)
        scored = judged_its_own_way.measure(problems, name if progress else "")
        yield f"other task: {Path(name).name}", scored.accuracy, len(problems)
    yield from _details(plain, task, recipe.eval_samples)


def _details(evaluation: Evaluation, task: Task, samples: int) -> Iterator[Row]:
    count, rollouts = len(evaluation.groups), evaluation.rollouts
    replies = [(group.problem, r) for group in evaluation.groups for r in group.rollouts]
    steps = [task.process(r.text, problem)["partial"] for problem, r in replies if problem.steps]
    yield "step accuracy", _mean(steps), len(steps) // samples
    yield f"accuracy@{samples}", evaluation.pass_at(samples), count

    votes = [vote(group) for group in evaluation.groups]
    answered, accuracy = abstaining(votes, SURE)
    yield "calibration error", calibration_error(votes), count
    yield "answered, if unsure abstains", answered, count
    yield "accuracy when it answers", accuracy, round(answered * count)

    misses = [miss for problem, r in replies if (miss := _relative_miss(r, problem)) is not None]
    yield "numeric error", median(misses) if misses else None, count
    yield "length", _mean([sum(r.action_mask) for r in rollouts]), count
    yield "format", _mean([has_marked_answer(r.text) for r in rollouts]), count


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None


def _relative_miss(rollout: Rollout, problem: Problem) -> float | None:
    """None unless the reply states a wrong number."""
    said, gold = stated_number(_stated_answer(rollout) or ""), stated_number(problem.answer)
    if not said or not gold or said.value == gold.value:
        return None
    miss = abs(said.value - gold.value) / (abs(gold.value) or 1)
    return float(miss) if miss < 10**9 else 1e9  # a larger one may not fit a float


def _stated_answer(rollout: Rollout) -> str | None:
    try:
        return rollout.verdict.answer or final_answer(rollout.text).text
    except NoAnswer:
        return None


class Vote(NamedTuple):
    """The commonest answer among a problem's samples."""

    confidence: float  # its share of the samples
    accuracy: float  # whether it is right


def vote(group: Group) -> Vote:
    """Self-consistency (Wang et al. 2023). A sample with no answer votes for nothing."""
    voters = defaultdict(list)
    for rollout in group.rollouts:
        is_code = "```" in rollout.text
        answer = rollout.text if is_code else _stated_answer(rollout)
        if answer:
            voters[answer].append(rollout.correct)
    if not voters:
        return Vote(0.0, 0.0)
    majority = max(voters.values(), key=len)
    return Vote(len(majority) / len(group.rollouts), fmean(majority))


def calibration_error(votes: Sequence[Vote]) -> float:
    """The mean gap between confidence and accuracy, over five bands (ECE, Naeini et al. 2015)."""
    gaps = [0.0] * 5
    for confidence, accuracy in votes:
        gaps[min(4, int(confidence * 5))] += confidence - accuracy
    return sum(map(abs, gaps)) / len(votes)


def abstaining(votes: Sequence[Vote], below: float) -> tuple[float, float | None]:
    """The share of problems answered, and the accuracy on them, if the unsure ones are declined."""
    kept = [accuracy for confidence, accuracy in votes if confidence >= below]
    return len(kept) / len(votes), _mean(kept)


def shingles(text: str) -> Shingles:
    """Pairs of neighbouring words, whatever their case and the punctuation between them."""
    words = re.findall(r"\w+|[-+*/^=<>]", unicodedata.normalize("NFKC", text).casefold())
    return frozenset(pairwise(["", *words, ""]))


def similarity(a: Shingles, b: Shingles) -> float:
    """Jaccard's index: what both have, over what either has."""
    return len(a & b) / len(a | b)


def near_duplicates(
    tests: Sequence[str], seen: Sequence[str], threshold: float = NEAR_DUPLICATE
) -> set[int]:
    """The places of the test texts that are at least this similar to a text in `seen`.

    Two such texts must share one of their rarest few pairs, so only those are indexed (prefix
    filtering, Chaudhuri et al. 2006). The result is that of comparing all pairs.
    """
    test_pairs = [shingles(text) for text in tests]
    counts = Counter(pair for pairs in test_pairs for pair in pairs)

    def rarest(pairs: Shingles) -> list[tuple[str, str]]:
        count = len(pairs) - math.ceil(threshold * len(pairs) - 1e-9) + 1
        return sorted(pairs, key=lambda pair: (counts[pair], pair))[:count]

    index = defaultdict(list)
    for place, pairs in enumerate(test_pairs):
        for pair in rarest(pairs):
            index[pair].append(place)
    duplicates: set[int] = set()
    for pairs in map(shingles, seen):
        candidates = {place for pair in rarest(pairs) for place in index.get(pair, ())}
        for place in candidates - duplicates:
            if similarity(test_pairs[place], pairs) >= threshold:
                duplicates.add(place)
    return duplicates
