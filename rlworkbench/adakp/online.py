"""AdaKP itself: a pool of hints for each problem, scored again as training goes on.

Each mechanism is one function. They are the paper's, but their rules and values here are ours.
"""

import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlworkbench.adakp.hints import Chooser, Scores, distinct_hints, problem_key
from rlworkbench.adakp.proxy import Scored
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed
from rlworkbench.recipe import Recipe


def smooth(old: float | None, new: float, weight: float) -> float:
    """An exponential moving average that starts from the first score. Weight 0 is no smoothing."""
    return new if old is None else weight * old + (1 - weight) * new


def top_share(
    scores: Mapping[str, float], share: float, withdrawn: Sequence[str] = ()
) -> list[str]:
    """The best ⌊share · pool⌋ hints, and at least one. The best comes first."""
    count = max(1, math.floor(share * len(scores) + 1e-9))  # 0.58 · 50 is 28.999… in floats
    return sorted((h for h in scores if h not in withdrawn), key=lambda h: -scores[h])[:count]


def schedule(steps: int, rescorings: int, power: float) -> list[int]:
    """How many steps are done at each scoring pass. Power 1 spaces them evenly."""
    return sorted({math.floor(steps * (i / rescorings) ** power + 1e-9) for i in range(rescorings)})


def to_retire(
    scores: Mapping[str, float], weak_runs: Mapping[str, int], after: int, min_pool: int
) -> str | None:
    """The lowest of the hints that were weak `after` passes running, if the pool can spare it."""
    weak = [hint for hint in scores if after and weak_runs[hint] >= after]
    return min(weak, key=scores.__getitem__) if weak and len(scores) > min_pool else None


def to_revive(retired: Sequence[str], number: int, every: int, rng: random.Random) -> str | None:
    """One retired hint at random, in every `every`-th pass. Passes are counted from 1."""
    return rng.choice(retired) if retired and every and number % every == 0 else None


def withdraw(
    withdrawn: Sequence[str], shown: Sequence[str], pass_rate: float, threshold: float
) -> list[str]:
    """Not in the paper. Passing costs a problem its best hint; no success wins the oldest back."""
    if pass_rate >= threshold:
        return [*withdrawn, *(hint for hint in shown[:1] if hint not in withdrawn)]
    return list(withdrawn[1:] if pass_rate == 0 else withdrawn)


@dataclass
class Pool:
    """One problem's hints. Those in `scores` are active."""

    scores: Scores = field(default_factory=dict)  # smoothed
    weak_runs: dict[str, int] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)

    def update(self, new: Scores, recipe: Recipe) -> Scores:
        """Smooth in one pass's scores, and retire at most one hint. Returns the smoothed scores."""
        for hint, score in new.items():
            self.scores[hint] = smooth(self.scores.get(hint), score, recipe.score_smoothing)
            weak = self.scores[hint] <= recipe.retire_below
            self.weak_runs[hint] = self.weak_runs.get(hint, 0) + 1 if weak else 0
        smoothed = dict(self.scores)
        if weakest := to_retire(smoothed, self.weak_runs, recipe.retire_after, recipe.min_pool):
            self.retired.append(weakest)
            del self.scores[weakest], self.weak_runs[weakest]  # a revived hint starts afresh
        return smoothed


class AdaKP(Chooser):
    """Keeps a pool for each problem, and has `score` score them all at each scheduled pass."""

    def __init__(
        self,
        problems: Sequence[Problem],
        score: Callable[[Sequence[Problem], int], Iterable[Scored]],
        recipe: Recipe,
    ) -> None:
        self.score, self.recipe = score, recipe
        self.problems = {problem_key(problem): problem for problem in problems}
        self.pools = {key: Pool() for key in self.problems}
        self.horizon = recipe.rescore_horizon or recipe.steps
        self.share = recipe.hint_share

    def begin_step(self, done: int) -> list[dict[str, Any]]:
        due = schedule(self.horizon, self.recipe.rescorings, self.recipe.rescore_power)
        return self._scoring_pass(due.index(done) + 1) if done in due else []

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        return [self.pools[problem_key(problem)].scores for problem in problems]

    def _scoring_pass(self, number: int) -> list[dict[str, Any]]:
        """Revive, score the active hints, smooth and retire. Returns `run.hint_scores`' rows."""
        recipe = self.recipe
        rng = random.Random(derive_seed(recipe.seed, "revival", number))
        active, revived = [], {}
        for key, problem in self.problems.items():
            retired = self.pools[key].retired
            if hint := to_revive(retired, number, recipe.revive_every, rng):
                retired.remove(hint)
                revived[key] = hint
            hints = tuple(hint for hint in distinct_hints(problem) if hint not in retired)
            active.append(replace(problem, knowledge_points=hints))

        rows = []
        results = self.score(active, derive_seed(recipe.seed, "proxy", number))
        for index, (scored, key) in enumerate(zip(results, self.pools, strict=True)):
            self.tokens += scored.tokens
            pool = self.pools[key]
            smoothed = pool.update(scored.values, recipe)
            selected = top_share(pool.scores, recipe.hint_share)
            rows += [
                {"problem": index, "prompt": scored.problem.prompt, "hint": hint, **vars(score)}
                | {"smoothed": smoothed[hint], "selected": hint in selected}
                | {"retired": hint in pool.retired, "revived": hint == revived.get(key)}
                for hint, score in scored.scores.items()
            ]
        return rows

    def state_dict(self) -> dict[str, Any]:
        """The horizon too, so that asking a resumed run for more steps moves no pass."""
        return {"horizon": self.horizon, "pools": [vars(pool) for pool in self.pools.values()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.horizon = state["horizon"]
        self.pools = {key: Pool(**p) for key, p in zip(self.problems, state["pools"], strict=True)}
