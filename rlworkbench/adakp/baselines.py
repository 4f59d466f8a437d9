"""What hints are really worth: accuracy with a set of them, measured by rollouts."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import combinations
from operator import or_
from typing import Any

from tqdm.auto import trange

from rlworkbench.adakp.hints import distinct_hints, identity, with_hints
from rlworkbench.adakp.selector import Chooser
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem, Sampling
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import sampling_rows
from rlworkbench.policy.sampler import Sampler, sample_groups
from rlworkbench.rlvr.functions import Verifier

Subset = tuple[str, ...]
Accuracies = Mapping[Subset, float]
MAX_UNDECIDED = 10  # CSS tries 2 to this power subsets of one problem, at most
_BATCH = 2048  # rollouts


@dataclass
class Trials:
    """Measures A(S), the accuracy with hint set S, and counts what that costs."""

    sampler: Sampler
    verifier: Verifier
    sampling: Sampling
    samples: int = 32
    max_prompt_length: int | None = None
    progress: bool = False
    tokens: int = 0

    def accuracies(
        self, problems: Sequence[Problem], subsets: Sequence[Sequence[Subset]], seed: int
    ) -> list[dict[Subset, float]]:
        """For each problem, A(S) for each of its subsets. A prompt that is too long scores 0."""
        asked = [
            (row, subset) for row, some in enumerate(subsets) for subset in dict.fromkeys(some)
        ]
        found: list[dict[Subset, float]] = [{} for _ in problems]
        policy = self.sampler.policy
        rows = sampling_rows(policy.config, policy.device, self.sampling.max_new_tokens + 256)
        size = max(1, min(_BATCH, rows) // self.samples)
        hidden = not self.progress
        for start in trange(
            0, len(asked), size, desc="rollouts", leave=False, disable=hidden, delay=2
        ):
            batch = asked[start : start + size]
            groups = sample_groups(
                self.sampler,
                [with_hints(problems[row], subset) for row, subset in batch],
                self.samples,
                self.sampling,
                derive_seed(seed, start),
                self.max_prompt_length,
            )
            for (row, subset), group in zip(batch, groups, strict=True):
                rollouts = self.verifier.judge(group).rollouts
                found[row][subset] = sum(r.correct for r in rollouts) / self.samples
                self.tokens += sum(len(r.response_ids) for r in rollouts)
        return found


def without(hints: Subset, *removed: str) -> Subset:
    return tuple(hint for hint in hints if hint not in removed)


def removals(hints: Subset) -> list[Subset]:
    """All the hints, and all but each one."""
    return [hints, *(without(hints, hint) for hint in hints)] if hints else []


def leave_one_out(hints: Subset, accuracy: Accuracies) -> dict[str, float]:
    """Each hint's value: A(C) − A(C without it)."""
    return {hint: accuracy[hints] - accuracy[without(hints, hint)] for hint in hints}


def css_candidates(hints: Subset, accuracy: Accuracies) -> list[Subset]:
    """Constrained subset search (KnowRL): keep what is needed, and try the doubtful both ways."""
    after = {hint: accuracy[without(hints, hint)] for hint in hints}
    spare = [hint for hint in hints if after[hint] >= max(accuracy[hints], accuracy[()])]
    worst = [hint for hint in spare if after[hint] == max(after.values())]
    undecided = [hint for hint in spare if hint not in worst]
    if len(undecided) > MAX_UNDECIDED:
        raise UserError(
            f"CSS would try {2 ** len(undecided):,} subsets of one problem's {len(hints)} hints, "
            f"and the limit is {2**MAX_UNDECIDED:,}. Use fewer hints, or hints=leave_one_out."
        )
    drops = (d for size in range(len(undecided) + 1) for d in combinations(undecided, size))
    return [*(without(hints, *worst, *dropped) for dropped in drops), (), hints]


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
