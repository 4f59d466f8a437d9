"""The other ways to choose hints: by rule, or once for each problem by rollouts."""

import random
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from operator import or_
from typing import Any

from rlworkbench.adakp.chooser import Chooser
from rlworkbench.adakp.subsets import Trials, css_candidates, leave_one_out, removals
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed
from rlworkbench.tasks.hints import distinct_hints, identity

Scores = dict[str, float]
Search = Callable[[Trials, Sequence[Problem], int], list[Scores]]


class Fixed(Chooser):
    """Every hint that a function of the problem gives."""

    def __init__(self, hints_of: Callable[[Problem], Sequence[str]]) -> None:
        self.hints_of = hints_of

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        return [dict.fromkeys(self.hints_of(problem), 0.0) for problem in problems]


class AtRandom(Chooser):
    """As many hints as the proxy would take from a full pool, drawn afresh every time."""

    def __init__(self, share: float) -> None:
        self.share = share

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        rng = random.Random(seed)
        return [{hint: rng.random() for hint in distinct_hints(p)} for p in problems]


class Searched(Chooser):
    """One search with the initial weights, when a problem first comes up."""

    def __init__(
        self,
        search: Search,
        trials: Callable[[], AbstractContextManager[Trials]],
        share: float = 1.0,
    ) -> None:
        self.search, self.trials, self.share = search, trials, share
        self.found: dict[str, Scores] = {}

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        if new := {identity(p): p for p in problems if identity(p) not in self.found}:
            with self.trials() as trials:
                self.found.update(zip(new, self.search(trials, [*new.values()], seed), strict=True))
            self.tokens += trials.tokens
        return [self.found[identity(problem)] for problem in problems]

    def state_dict(self) -> dict[str, Any]:
        return {"found": self.found}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.found = state["found"]


def by_leave_one_out(trials: Trials, problems: Sequence[Problem], seed: int) -> list[Scores]:
    pools = [distinct_hints(problem) for problem in problems]
    found = trials.accuracies(problems, [removals(hints) for hints in pools], seed)
    return list(map(leave_one_out, pools, found))


def by_css(trials: Trials, problems: Sequence[Problem], seed: int) -> list[Scores]:
    """The hints of the most accurate of CSS's candidates, and of equals the smallest."""
    pools = [distinct_hints(problem) for problem in problems]
    known = trials.accuracies(problems, [[*removals(h), ()] if h else [] for h in pools], seed)
    candidates = [css_candidates(h, a) if h else [] for h, a in zip(pools, known, strict=True)]
    untried = [[s for s in some if s not in a] for some, a in zip(candidates, known, strict=True)]
    tried = trials.accuracies(problems, untried, derive_seed(seed, "candidates"))
    best = []
    for some, accuracy in zip(candidates, map(or_, known, tried), strict=True):
        merit = {subset: (accuracy[subset], -len(subset)) for subset in some}
        best.append(dict.fromkeys(max(merit, key=merit.__getitem__, default=()), 0.0))
    return best
