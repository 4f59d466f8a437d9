"""AdaKP itself: a pool of hints for each problem, scored again as training goes on."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlworkbench.adakp.hints import distinct_hints, identity
from rlworkbench.adakp.mechanisms import schedule, smooth, to_retire, to_revive, top_share
from rlworkbench.adakp.proxy import Scored
from rlworkbench.adakp.selector import Chooser
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed
from rlworkbench.recipe import Recipe


@dataclass
class Pool:
    """One problem's hints. Those in `scores` are active."""

    scores: dict[str, float] = field(default_factory=dict)  # smoothed
    weak_runs: dict[str, int] = field(default_factory=dict)
    retired: list[str] = field(default_factory=list)

    def update(self, new: Mapping[str, float], recipe: Recipe) -> dict[str, float]:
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
    def __init__(
        self,
        problems: Sequence[Problem],
        score: Callable[[Sequence[Problem], int], Iterable[Scored]],
        recipe: Recipe,
    ) -> None:
        self.problems = {identity(problem): problem for problem in problems}
        self.score, self.recipe, self.seed = score, recipe, recipe.seed
        self.horizon = recipe.rescore_horizon or recipe.steps
        self.share = recipe.hint_share
        self.pools = {key: Pool() for key in self.problems}

    def begin_step(self, done: int) -> list[dict[str, Any]]:
        due = schedule(self.horizon, self.recipe.rescorings, self.recipe.rescore_power)
        return self._rescore(due.index(done) + 1) if done in due else []

    def scores(self, problems: Sequence[Problem], seed: int) -> list[dict[str, float]]:
        return [self.pools[identity(problem)].scores for problem in problems]

    def _rescore(self, number: int) -> list[dict[str, Any]]:
        rng, recipe = random.Random(derive_seed(self.seed, "revival", number)), self.recipe
        active, revived, rows = [], {}, []
        for key, problem in self.problems.items():
            retired = self.pools[key].retired
            if hint := to_revive(retired, number, recipe.revive_every, rng):
                retired.remove(hint)
                revived[key] = hint
            hints = tuple(hint for hint in distinct_hints(problem) if hint not in retired)
            active.append(replace(problem, knowledge_points=hints))
        passed = self.score(active, derive_seed(self.seed, "proxy", number))
        for index, (scored, (key, pool)) in enumerate(zip(passed, self.pools.items(), strict=True)):
            self.tokens += scored.tokens
            smoothed = pool.update({hint: s.score for hint, s in scored.scores.items()}, recipe)
            selected = top_share(pool.scores, recipe.hint_share)
            rows += [
                {"problem": index, "prompt": scored.problem.prompt, "hint": hint, **vars(found)}
                | {"smoothed": smoothed[hint], "selected": hint in selected}
                | {"retired": hint in pool.retired, "revived": hint == revived.get(key)}
                for hint, found in scored.scores.items()
            ]
        return rows

    def state_dict(self) -> dict[str, Any]:
        """The horizon too, so that asking a resumed run for more steps moves no pass."""
        return {"horizon": self.horizon, "pools": [vars(pool) for pool in self.pools.values()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.horizon = state["horizon"]
        self.pools = {key: Pool(**p) for key, p in zip(self.problems, state["pools"], strict=True)}
