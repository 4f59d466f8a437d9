"""The pre-flight gate: does the proxy rank hints as rollouts do?"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from rlworkbench.adakp.baselines import Trials, leave_one_out, removals
from rlworkbench.adakp.hints import distinct_hints, identity, that_fit
from rlworkbench.adakp.proxy import Proxy
from rlworkbench.core.records import Problem, Sampling
from rlworkbench.core.stats import Interval
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.sampler import prompt_limit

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
        figures = {"rho": self.rho.mean, "low": self.rho.low, "high": self.rho.high}
        figures |= {"rho_per_problem": self.rho_per_problem}
        counts = {"problems": self.points["problem"].nunique(), "hints": len(self.points)}
        rest = {k: v for k, v in vars(self).items() if k not in ("points", "recorded", *figures)}
        defined = {name: None if math.isnan(value) else value for name, value in figures.items()}
        return defined | {"passed": self.passed} | counts | rest


def spearman(scores: Any, values: Any) -> float:
    """The correlation of the ranks. It is undefined when either side is constant."""
    if len(scores) < 2 or np.ptp(scores) < _TIE or np.ptp(values) == 0:
        return math.nan
    from scipy.stats import spearmanr  # slow to import, and training does not need it

    return float(spearmanr(scores, values).statistic)


def decide(points: pd.DataFrame, threshold: float) -> Gate:
    """The pooled ρ decides. Its interval resamples whole problems, whose hints go together."""
    problems = [rows[["score", "value"]].to_numpy() for _, rows in points.groupby("problem")]
    rho = Interval(spearman(points["score"], points["value"]), math.nan, math.nan)
    if not math.isnan(rho.mean) and len(problems) >= MIN_PROBLEMS:
        rng = random.Random(0)
        draws = (np.concatenate(rng.choices(problems, k=len(problems))) for _ in range(_RESAMPLES))
        again = np.nan_to_num([spearman(*draw.T) for draw in draws])
        rho = Interval(rho.mean, *map(float, np.quantile(again, [0.025, 0.975])))
    each = pd.Series([spearman(*rows.T) for rows in problems], dtype=float).mean()
    spreads = [np.ptp(rows[:, 0]) for rows in problems if len(rows) > 1]
    doubts = {
        f"only {len(problems)} problems and {len(points)} hints could be tried, where it takes "
        f"{MIN_PROBLEMS} and {MIN_HINTS}": len(problems) < MIN_PROBLEMS or len(points) < MIN_HINTS,
        "the model never succeeded, with hints or without": not points["best_accuracy"].any(),
        "no hint changed the model's accuracy more than another": points["value"].nunique() < 2,
        "every hint got the same score": math.isnan(rho.mean),
        "within each problem, every hint got the same score": bool(spreads) and max(spreads) < _TIE,
        f"ρ = {rho}, but its interval includes 0": rho.mean > threshold and rho.low <= 0,
    }
    if reasons := [doubt for doubt, applies in doubts.items() if applies]:
        return Gate(points, "cannot tell", reasons[0], rho, float(each), threshold)
    status, relation = ("passed", "is") if rho.mean > threshold else ("failed", "is not")
    reason = f"ρ = {rho} between proxy and leave-one-out {relation} above {threshold:g}"
    return Gate(points, status, reason, rho, float(each), threshold)


def stratified(pass_rates: Sequence[float], count: int) -> list[int]:
    """Indices from `count` equal strata of pass rate, one from the middle of each."""
    order = sorted(range(len(pass_rates)), key=pass_rates.__getitem__)
    count = min(count, len(order))
    return [order[(2 * stratum + 1) * len(order) // (2 * count)] for stratum in range(count)]


def measure_gate(problems: Iterable[Problem], proxy: Proxy, trials: Trials, seed: int) -> Gate:
    """Screen the first usable problems by pass rate, then score and measure a sample of them."""
    recipe, policy = proxy.recipe, trials.sampler.policy
    longer = Sampling(max(recipe.proxy_tokens, trials.sampling.max_new_tokens))
    limit = prompt_limit(policy, longer, trials.max_prompt_length)

    def fits(problem: Problem) -> bool:
        return len(policy.chat.encode(problem)) <= limit

    usable = (
        replace(problem, knowledge_points=tuple(hints))
        for problem in {identity(problem): problem for problem in problems}.values()
        if (hints := that_fit(problem, distinct_hints(problem), fits))
    )
    candidates = list(islice(usable, math.ceil(_CANDIDATES * recipe.gate_problems)))
    screening = replace(trials, samples=min(_SCREENING_SAMPLES, trials.samples), tokens=0)
    plain = screening.accuracies(candidates, [[()]] * len(candidates), derive_seed(seed, "screen"))
    kept = stratified([accuracy[()] for accuracy in plain], recipe.gate_problems)
    sample, trials = [candidates[index] for index in kept], replace(trials, tokens=0)
    pools = [distinct_hints(problem) for problem in sample]
    measured = trials.accuracies(sample, [*map(removals, pools)], derive_seed(seed, "removals"))
    scored = list(proxy.score(sample, derive_seed(seed, "gate")))
    rows = []
    for number, (index, accuracy, found) in enumerate(zip(kept, measured, scored, strict=True)):
        values, best = (
            leave_one_out(pools[number], accuracy),
            max((plain[index] | accuracy).values()),
        )
        rows += [
            (number, found.problem.prompt, hint, s.score, s.low, s.high, values[hint], best)
            for hint, s in found.scores.items()
        ]
    return replace(
        decide(pd.DataFrame(rows, columns=COLUMNS), recipe.gate_threshold),
        proxy_tokens=sum(found.tokens for found in scored),
        leave_one_out_tokens=trials.tokens,
        screening_tokens=screening.tokens,
    )
