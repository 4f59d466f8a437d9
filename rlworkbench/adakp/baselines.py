"""AdaKP's rivals: fixed hints, random ones, and searches that measure accuracy by rollouts."""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from tqdm.auto import tqdm

from rlworkbench.adakp.hints import Chooser, Scores, distinct_hints, problem_key, show_hints
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import sampling_rows
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import Sampler, sample_groups
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.grader import Verifier
from rlworkbench.training.setup import Setup

Subset = tuple[str, ...]
MAX_UNDECIDED = 12  # CSS tries 2 to this power subsets of one problem, at most
_BATCH = 2048  # rollouts


@dataclass
class Trials:
    """Measures A(S), the accuracy with hint set S, and counts the tokens that this costs."""

    sampler: Sampler
    verifier: Verifier
    recipe: Recipe
    samples: int  # for each set
    progress: bool = False
    tokens: int = 0

    @classmethod
    def of(cls, setup: Setup, policy: Policy) -> "Trials":
        """With a run's verifier and settings, on its policy or on a frozen copy."""
        recipe = setup.recipe
        return cls(setup.sampler_for(policy), setup.grader.verifier, recipe, recipe.hint_samples)

    def accuracies(
        self, problems: Sequence[Problem], subsets: Sequence[Sequence[Subset]], seed: int
    ) -> list[dict[Subset, float]]:
        """For each problem, A(S) for each of its subsets. A prompt that is too long scores 0.

        A problem's subsets all get the same random numbers, so their accuracies differ by the
        hints and not by luck. This is the method of common random numbers.
        """
        policy, sampling = self.sampler.policy, self.recipe.sampling
        rows = sampling_rows(policy.config, policy.device, sampling.max_new_tokens + 256)
        size = max(1, min(_BATCH, rows) // self.samples)
        pairs = [(index, s) for index, own in enumerate(subsets) for s in dict.fromkeys(own)]
        accuracies: list[dict[Subset, float]] = [{} for _ in problems]
        problem_seeds = [derive_seed(seed, problem_key(problem)) for problem in problems]
        starts = range(0, len(pairs), size)
        for start in tqdm(starts, "rollouts", leave=False, disable=not self.progress, delay=2):
            batch = pairs[start : start + size]
            hinted = [show_hints(problems[index], subset) for index, subset in batch]
            seeds = [problem_seeds[index] for index, _ in batch]
            limit = self.recipe.max_prompt_length
            groups = sample_groups(self.sampler, hinted, self.samples, sampling, seeds, limit)
            for (index, subset), group in zip(batch, groups, strict=True):
                rollouts = self.verifier.judge(group).rollouts
                accuracies[index][subset] = sum(r.correct for r in rollouts) / self.samples
                self.tokens += sum(len(r.response_ids) for r in rollouts)
        return accuracies


def _without(hints: Subset, *removed: str) -> Subset:
    return tuple(hint for hint in hints if hint not in removed)


def removals(hints: Subset) -> list[Subset]:
    """All the hints, and all but each one."""
    return [hints, *(_without(hints, hint) for hint in hints)] if hints else []


def leave_one_out(hints: Subset, accuracy: Mapping[Subset, float]) -> Scores:
    """Each hint's value: A(C) − A(C without it)."""
    return {hint: accuracy[hints] - accuracy[_without(hints, hint)] for hint in hints}


def css_candidates(hints: Subset, accuracy: Mapping[Subset, float]) -> list[Subset]:
    """Constrained subset search (KnowRL): keep what is needed, and try the doubtful both ways."""
    if not hints:
        return []
    after = {hint: accuracy[_without(hints, hint)] for hint in hints}
    spare = [hint for hint in hints if after[hint] >= max(accuracy[hints], accuracy[()])]
    worst = [hint for hint in spare if after[hint] == max(after.values())]
    undecided = [hint for hint in spare if hint not in worst]
    if len(undecided) > MAX_UNDECIDED:
        raise UserError(
            f"CSS would try {2 ** len(undecided):,} subsets of one problem's {len(hints)} hints, "
            f"and the limit is {2**MAX_UNDECIDED:,}. Use fewer hints, or hints=leave_one_out."
        )
    drops = (d for size in range(len(undecided) + 1) for d in combinations(undecided, size))
    return [*(_without(hints, *worst, *dropped) for dropped in drops), (), hints]


def by_leave_one_out(trials: Trials, problems: Sequence[Problem], seed: int) -> list[Scores]:
    """Each problem's hints, scored by their leave-one-out values."""
    pools = [distinct_hints(problem) for problem in problems]
    accuracies = trials.accuracies(problems, [removals(hints) for hints in pools], seed)
    return list(map(leave_one_out, pools, accuracies))


def by_css(trials: Trials, problems: Sequence[Problem], seed: int) -> list[Scores]:
    """The hints of the most accurate of CSS's candidates, and of equals the smallest."""
    pools = [distinct_hints(problem) for problem in problems]
    first = trials.accuracies(problems, [[*removals(h), ()] if h else [] for h in pools], seed)
    candidates = list(map(css_candidates, pools, first))
    untried = [
        [subset for subset in subsets if subset not in known]
        for subsets, known in zip(candidates, first, strict=True)
    ]
    second = trials.accuracies(problems, untried, seed)
    chosen = []
    for subsets, known, new in zip(candidates, first, second, strict=True):
        smallest_first = sorted(subsets, key=len)
        best = max(smallest_first, key=(known | new).__getitem__, default=())
        chosen.append(dict.fromkeys(best, 0.0))
    return chosen


@dataclass
class Fixed(Chooser):
    """Every hint that a function of the problem gives."""

    hints_of: Callable[[Problem], Sequence[str]]

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        return [dict.fromkeys(self.hints_of(problem), 0.0) for problem in problems]


@dataclass
class AtRandom(Chooser):
    """As many hints as the proxy would take from a full pool, drawn afresh every time."""

    share: float

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        rng = random.Random(seed)
        return [{hint: rng.random() for hint in distinct_hints(p)} for p in problems]


@dataclass
class Searched(Chooser):
    """One search with the initial weights, when a problem first comes up.

    It stands for a choice that is made before training, so every run finds the same hints.
    """

    search: Callable[[Trials, Sequence[Problem], int], list[Scores]]
    open_trials: Callable[[], AbstractContextManager[Trials]]
    share: float = 1.0
    known: dict[str, Scores] = field(default_factory=dict)  # by problem

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        new = {problem_key(p): p for p in problems if problem_key(p) not in self.known}
        if new:
            with self.open_trials() as trials:
                self.known |= zip(new, self.search(trials, [*new.values()], 0), strict=True)
            self.tokens += trials.tokens
        return [self.known[problem_key(problem)] for problem in problems]

    def state_dict(self) -> dict[str, Any]:
        return {"found": self.known}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.known = state["found"]
