"""The pre-flight gate: does the proxy rank hints as rollouts do?"""

import math
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rlworkbench.adakp.baselines import Trials, leave_one_out, removals
from rlworkbench.adakp.hints import distinct_hints, problem_key, that_fit
from rlworkbench.adakp.proxy import Proxy
from rlworkbench.core.records import Problem, Sampling
from rlworkbench.core.stats import Interval
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import prompt_limit
from rlworkbench.training.setup import Setup

COLUMNS = ["problem", "prompt", "hint", "score", "low", "high", "value", "best_accuracy"]
MIN_PROBLEMS, MIN_HINTS = 5, 20  # with fewer, chance alone passes too often
_CANDIDATES = 2.5  # screened for each problem that is kept
_SCREENING_SAMPLES = 8
_RESAMPLES = 500
_TIE = 1e-6  # nats; scores this close differ only by rounding


@dataclass(frozen=True, repr=False)
class Gate:
    """`points` has a row for each hint: its proxy `score`, and its leave-one-out `value`."""

    points: pd.DataFrame
    status: str  # "passed", "failed" or "cannot tell"
    reason: str
    rho: Interval  # Spearman's, over all hints; NaN where it is undefined
    rho_per_problem: float
    threshold: float
    proxy_tokens: int = 0
    leave_one_out_tokens: int = 0
    screening_tokens: int = 0
    recorded: str = ""  # when and where, if it was not run just now

    def __repr__(self) -> str:
        return f"Gate {self.status}: {self.reason}."

    @property
    def passed(self) -> bool:
        """Whether training may start. "Cannot tell" is no pass."""
        return self.status == "passed"

    @property
    def costs(self) -> dict[str, Any]:
        """Generated tokens."""
        return {name: count for name, count in vars(self).items() if name.endswith("_tokens")}

    def shuffled(self, seed: int = 0) -> "Gate":
        """The control: the same scores, dealt to the wrong hints."""
        dealt = self.points[["score", "low", "high"]].sample(frac=1, random_state=seed % 2**32)
        points = self.points.assign(**{name: column.to_numpy() for name, column in dealt.items()})
        return replace(decide(points, self.threshold), **self.costs)

    def summary(self) -> dict[str, Any]:
        """As `rlwb gate --json` prints it. A figure that is undefined is None."""
        figures = {"rho": self.rho.mean, "low": self.rho.low, "high": self.rho.high}
        figures["rho_per_problem"] = self.rho_per_problem
        return {
            **{name: None if math.isnan(value) else value for name, value in figures.items()},
            "passed": self.passed,
            "problems": self.points["problem"].nunique(),
            "hints": len(self.points),
            "status": self.status,
            "reason": self.reason,
            "threshold": self.threshold,
            **self.costs,
        }


def spearman(scores: Any, values: Any) -> float:
    """The correlation of the ranks. It is undefined when either side is constant."""
    if len(scores) < 2 or np.ptp(scores) < _TIE or np.ptp(values) == 0:
        return math.nan
    from scipy.stats import spearmanr  # slow to import, and training does not need it

    return float(spearmanr(scores, values).statistic)


def _pooled_rho(points: pd.DataFrame, problems: Sequence[np.ndarray]) -> Interval:
    """Over all hints. The interval resamples whole problems, whose hints go together."""
    rho = spearman(points["score"], points["value"])
    if math.isnan(rho) or len(problems) < MIN_PROBLEMS:
        return Interval(rho, math.nan, math.nan)
    rng = random.Random(0)
    draws = (np.concatenate(rng.choices(problems, k=len(problems))) for _ in range(_RESAMPLES))
    resampled = np.nan_to_num([spearman(draw[:, 0], draw[:, 1]) for draw in draws])
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Interval(rho, float(low), float(high))


def decide(points: pd.DataFrame, threshold: float) -> Gate:
    """The pooled ρ decides, unless these points cannot tell."""
    problems = [rows[["score", "value"]].to_numpy() for _, rows in points.groupby("problem")]
    rho = _pooled_rho(points, problems)
    each = pd.Series([spearman(rows[:, 0], rows[:, 1]) for rows in problems], dtype=float)
    spreads = [np.ptp(rows[:, 0]) for rows in problems if len(rows) > 1]

    def result(status: str, reason: str) -> Gate:
        return Gate(points, status, reason, rho, float(each.mean()), threshold)

    def cannot_tell(reason: str) -> Gate:
        return result("cannot tell", reason)

    if len(problems) < MIN_PROBLEMS or len(points) < MIN_HINTS:
        return cannot_tell(
            f"only {len(problems)} problems and {len(points)} hints could be tried, where it takes "
            f"{MIN_PROBLEMS} and {MIN_HINTS}"
        )
    if not points["best_accuracy"].any():
        return cannot_tell("the model never succeeded, with hints or without")
    if points["value"].nunique() < 2:
        return cannot_tell("no hint changed the model's accuracy more than another")
    if math.isnan(rho.mean):
        return cannot_tell("every hint got the same score")
    if spreads and max(spreads) < _TIE:
        return cannot_tell("within each problem, every hint got the same score")
    agreement = f"ρ = {rho} between proxy and leave-one-out"
    if rho.mean <= threshold:
        return result("failed", f"{agreement} is not above {threshold:g}")
    if rho.low <= 0:
        return cannot_tell(f"ρ = {rho}, but its interval includes 0")
    return result("passed", f"{agreement} is above {threshold:g}")


def stratified(pass_rates: Sequence[float], count: int) -> list[int]:
    """Indices from `count` equal strata of pass rate, one from the middle of each."""
    order = sorted(range(len(pass_rates)), key=pass_rates.__getitem__)
    count = min(count, len(order))
    return [order[(2 * stratum + 1) * len(order) // (2 * count)] for stratum in range(count)]


def _usable_problems(setup: Setup) -> Iterator[Problem]:
    """Validation problems and then training ones, never the test's, with the hints that fit."""
    recipe, policy = setup.recipe, setup.policy
    rng = random.Random(recipe.seed)
    splits = (setup.task.validation, setup.task.train)
    shuffled = [problem for split in splits for problem in rng.sample(split, len(split))]
    longest_reply = Sampling(max(recipe.proxy_tokens, recipe.max_completion_length))
    limit = prompt_limit(policy, longest_reply, recipe.max_prompt_length)
    for problem in {problem_key(problem): problem for problem in shuffled}.values():
        if hints := that_fit(problem, distinct_hints(problem), policy.chat.encode, limit):
            yield replace(problem, knowledge_points=tuple(hints))


def measure_gate(setup: Setup, progress: bool) -> Gate:
    """Screen the first usable problems by pass rate, then score and measure a sample of them."""
    recipe, seed = setup.recipe, setup.recipe.seed
    trials = replace(Trials.of(setup, setup.policy), progress=progress)
    screening = replace(trials, samples=min(_SCREENING_SAMPLES, trials.samples))
    candidates = [*islice(_usable_problems(setup), math.ceil(_CANDIDATES * recipe.gate_problems))]
    with threads_for(setup.policy.model):
        no_hints = [[()]] * len(candidates)
        screened = screening.accuracies(candidates, no_hints, derive_seed(seed, "screen"))
        pass_rates = [accuracy[()] for accuracy in screened]
        kept = stratified(pass_rates, recipe.gate_problems)
        sample = [candidates[index] for index in kept]
        subsets = [removals(problem.knowledge_points) for problem in sample]
        accuracies = trials.accuracies(sample, subsets, derive_seed(seed, "removals"))
        scored = list(Proxy.of(setup, setup.policy).score(sample, derive_seed(seed, "gate")))
    rows = []
    for number, problem in enumerate(sample):
        values = leave_one_out(problem.knowledge_points, accuracies[number])
        best = max((screened[kept[number]] | accuracies[number]).values())
        rows += [
            (number, problem.prompt, hint, score.score, score.low, score.high, values[hint], best)
            for hint, score in scored[number].scores.items()
        ]
    return replace(
        decide(pd.DataFrame(rows, columns=COLUMNS), recipe.gate_threshold),
        proxy_tokens=sum(result.tokens for result in scored),
        leave_one_out_tokens=trials.tokens,
        screening_tokens=screening.tokens,
    )
