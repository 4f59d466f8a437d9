"""Rewards with several objectives: four usual mixes, and how each part is measured."""

import math
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from typing import Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Problem, Status, Verdict
from rlworkbench.core.user_functions import UserFunction, score_in
from rlworkbench.rlvr.components import repetition
from rlworkbench.rlvr.verifiers.code import all_tests, check_code, code_block
from rlworkbench.rlvr.verifiers.code_tests import has_tests, tests_in

Components = Mapping[str, float]
MIXES: dict[str, dict[str, float]] = {
    "debugging": {
        "tests": 0.4, "bug_fixed": 0.2, "small_change": 0.15, "readability": 0.15, "process": 0.1,
    },
    "code generation": {
        "tests": 0.45, "correctness": 0.2, "readability": 0.15, "efficiency": 0.1, "safety": 0.1,
    },
    "customer service": {
        "resolution": 0.4, "satisfaction": 0.25, "faithfulness": 0.15, "efficiency": 0.1,
        "policy": 0.1,
    },
    "game": {
        "win": 0.35, "progress": 0.2, "survival": 0.15, "diversity": 0.15, "robustness": 0.15,
    },
}  # fmt: skip


def _passed(verdict: Verdict) -> bool:
    return verdict.status is Status.correct


def _tests(response: str, problem: Problem, verdict: Verdict) -> bool:
    """The visible tests. A problem with none has its verifier's word."""
    tested = has_tests(problem.extra)
    return _passed(check_code(response, tests_in(problem.extra)[0]) if tested else verdict)


def _correct(response: str, problem: Problem, verdict: Verdict) -> bool:
    """The hidden tests too."""
    return _passed(all_tests(response, problem) if has_tests(problem.extra) else verdict)


def _small_change(response: str, problem: Problem) -> float | None:
    before, after = problem.column("buggy_code"), code_block(response) or ""
    if not isinstance(before, str):
        return None
    return SequenceMatcher(None, before.split(), after.split()).ratio()


def _process(components: Components) -> float:
    return 1 / (1 + components.get("invalid_call", 0) + components.get("repeated_call", 0))


# Each gives 0 to 1. The other parts are matters of judgement, so they need a judge.
_MEASURED: dict[str, Callable[..., Any]] = {
    "tests": _tests,
    "bug_fixed": _correct,
    "correctness": _correct,
    "small_change": _small_change,
    "process": _process,
    "efficiency": lambda components: 100 / (100 + components["tokens"]),
    "resolution": _passed,
    "win": _passed,
    "progress": lambda components: components["partial"],
    "survival": lambda verdict: verdict.status in (Status.correct, Status.wrong),
    "diversity": lambda response: 1 - repetition(response),
}


def find_mix(mix: str | Mapping[str, float]) -> dict[str, float]:
    """The weights of a mix, from its name or as given."""
    if isinstance(mix, str) and mix.lower() not in MIXES:
        raise unknown("reward mix", mix, MIXES)
    return dict(MIXES[mix.lower()] if isinstance(mix, str) else mix)


def part_of(
    name: str,
    judges: Mapping[str, Callable[..., Any]],
    response: str,
    problem: Problem,
    verdict: Verdict,
    components: Components,
) -> float | None:
    """None if nothing can measure it. A judge takes the arguments that a reward function can."""
    if not (function := judges.get(name) or _MEASURED.get(name)):
        return None
    judge = UserFunction(function)
    try:
        value = score_in(judge(response, problem, verdict=verdict, components=components))
        if value is not None and not math.isfinite(value):
            raise ValueError(f"it returned {value}")
    except Exception as error:
        raise UserError(f"The judge of {name} failed ({judge.describe(error)}).") from None
    return None if value is None else float(value)


def mixed_reward(
    mix: str | Mapping[str, float], **judges: Callable[..., Any]
) -> Callable[..., float]:
    """A mix as a reward function for training. Every weighted part must be measurable."""
    weights = {name: weight for name, weight in find_mix(mix).items() if weight}
    if missing := [name for name in weights if name not in _MEASURED | judges]:
        raise UserError(f"{', '.join(missing)} cannot be measured. Pass a function for each.")

    def reward(response: str, problem: Problem, verdict: Verdict, components: Components) -> float:
        values = {n: part_of(n, judges, response, problem, verdict, components) for n in weights}
        if unmeasured := [name for name, value in values.items() if value is None]:
            raise UserError(f"{unmeasured[0]} cannot be measured on {problem.prompt[:60]!r}.")
        return sum(weights[name] * (value or 0.0) for name, value in values.items())

    reward.__name__ = f"mix({', '.join(f'{name}={w:g}' for name, w in weights.items())})"
    return reward
