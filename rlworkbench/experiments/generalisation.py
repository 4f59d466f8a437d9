"""Does a model know when it is wrong? Its confidence here is how far its own samples agree."""

import math
import random
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from os import PathLike
from pathlib import Path
from statistics import fmean, median
from typing import Any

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
from rlworkbench.training.accuracy import Evaluation
from rlworkbench.training.recipe_files import load_recipe
from rlworkbench.training.run import run_of
from rlworkbench.training.scoring import what_to_score
from rlworkbench.training.setup import Setup, some_of

Vote = tuple[float, float]  # the commonest answer's share of the samples, and whether it is right


def stated_answer(rollout: Rollout) -> str | None:
    try:
        return rollout.verdict.answer or final_answer(rollout.text).text
    except NoAnswer:
        return None


def vote(group: Group) -> Vote:
    """Self-consistency (Wang et al. 2023). A sample with no answer votes for nothing."""
    voters = defaultdict(list)
    for rollout in group.rollouts:
        is_code = "```" in rollout.text
        if answer := rollout.text if is_code else stated_answer(rollout):
            voters[answer].append(rollout.correct)
    most = max(voters.values(), key=len, default=[])
    return (len(most) / len(group.rollouts), fmean(most)) if most else (0.0, 0.0)


def reliability(votes: Sequence[Vote], bins: int = 5) -> list[tuple[float, float, int]]:
    """For each band of confidence that is used: its mean, its accuracy and its size."""
    bands = defaultdict(list)
    for confidence, right in votes:
        bands[min(bins - 1, int(confidence * bins))].append((confidence, right))
    return [
        (fmean(c for c, _ in band), fmean(r for _, r in band), len(band))
        for _, band in sorted(bands.items())
    ]


def calibration_error(votes: Sequence[Vote]) -> float:
    """The mean gap between confidence and accuracy over the bands (ECE, Naeini et al. 2015)."""
    return sum(abs(sure - right) * size for sure, right, size in reliability(votes)) / len(votes)


def abstaining(votes: Sequence[Vote], below: float) -> tuple[float, float | None]:
    """The share of problems answered, and the accuracy on them, if the unsure ones are declined."""
    kept = [right for confidence, right in votes if confidence >= below]
    return len(kept) / len(votes), fmean(kept) if kept else None


Shingles = frozenset[tuple[str, str]]
THRESHOLD = 0.8


def shingles(text: str) -> Shingles:
    """Pairs of neighbouring words, whatever their case and the punctuation between them."""
    words = re.findall(r"\w+|[-+*/^=<>]", unicodedata.normalize("NFKC", text).casefold())
    return frozenset(pairwise(["", *words, ""]))


def similarity(a: Shingles, b: Shingles) -> float:
    """Jaccard's index: what both have, over what either has."""
    return len(a & b) / len(a | b)


def near_duplicates(
    tests: Sequence[str], seen: Sequence[str], threshold: float = THRESHOLD
) -> dict[int, int]:
    """For each test text that has one, the place of a text in `seen` that is as similar as this.

    Two such texts must share one of their rarest few pairs, so only those are indexed (prefix
    filtering, Chaudhuri et al. 2006). The result is that of comparing all pairs.
    """
    asked = [*map(shingles, tests)]
    counts = Counter(pair for pairs in asked for pair in pairs)

    def rarest(pairs: Shingles) -> list[tuple[str, str]]:
        count = len(pairs) - math.ceil(threshold * len(pairs) - 1e-9) + 1
        return sorted(pairs, key=lambda pair: (counts[pair], pair))[:count]

    index, found = defaultdict(list), dict[int, int]()
    for place, pairs in enumerate(asked):
        for pair in rarest(pairs):
            index[pair].append(place)
    for other, pairs in enumerate(map(shingles, seen)):
        for place in {place for pair in rarest(pairs) for place in index.get(pair, ())}:
            if place not in found and similarity(asked[place], pairs) >= threshold:
                found[place] = other
    return found


Source = str | PathLike[str]
Row = tuple[str, float | None, int]  # a measure, its value, and the problems that it rests on
SURE = 0.75  # the model abstains when fewer of its samples than this agree
_NOT_SHARES = ("near-duplicates removed", "calibration error", "numeric error", "length")


@dataclass(frozen=True, repr=False)
class Generalisation:
    results: pd.DataFrame  # model ("baseline" or "model"), measure, value and problems
    votes: dict[str, list[Vote]]  # by model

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
) -> tuple[list[Row], list[Vote]]:
    setup = Setup(recipe.model_copy(update={"model": str(model)}), task, use="inference")

    def score(label: str, problems: Sequence[Problem], by: Setup = setup) -> Evaluation:
        return by.measure(problems, label if progress else "")

    plain = score("accuracy", task.test)
    rows: list[Row] = [("accuracy", plain.accuracy, len(task.test))]
    rows += _varied(task.test, score, recipe.seed)
    for name, other in others.items():
        its_own = Setup(recipe.model_copy(update={"evaluator": None}), other, setup.policy)
        found = score(name, some_of(other.test, recipe.eval_problems, recipe.split_seed), its_own)
        rows.append((f"other task: {Path(name).name}", found.accuracy, len(found.groups)))
    votes = [*map(vote, plain.groups)]
    return [*rows, *_details(plain, task, votes, recipe.eval_samples)], votes


def _varied(
    problems: Sequence[Problem], score: Callable[..., Evaluation], seed: int
) -> Iterator[Row]:
    for name, vary in VARIATIONS.items():
        rng = random.Random(seed)
        varied = [new for problem in problems if (new := vary(problem, rng))]
        yield name, score(name, varied).accuracy if varied else None, len(varied)


def _details(found: Evaluation, task: Task, votes: list[Vote], k: int) -> Iterator[Row]:
    count, replies = len(found.groups), [(g.problem, r) for g in found.groups for r in g.rollouts]
    steps = [task.process(r.text, problem)["partial"] for problem, r in replies if problem.steps]
    misses = []
    for problem, rollout in replies:
        said, gold = (stated_number(t or "") for t in (stated_answer(rollout), problem.answer))
        if said and gold and said.value != gold.value:
            miss = abs(said.value - gold.value) / (abs(gold.value) or 1)
            misses.append(float(miss) if miss < 10**9 else 1e9)
    answered, right = abstaining(votes, SURE)
    yield "step accuracy", fmean(steps) if steps else None, len(steps) // k
    yield f"accuracy@{k}", found.pass_at(k), count
    yield "calibration error", calibration_error(votes), count
    yield "answered, if unsure abstains", answered, count
    yield "accuracy when it answers", right, round(answered * count)
    yield "numeric error", median(misses) if misses else None, count
    yield "length", fmean(sum(r.action_mask) for _, r in replies) if replies else None, count
    yield "format", fmean(has_marked_answer(r.text) for _, r in replies) if replies else None, count
