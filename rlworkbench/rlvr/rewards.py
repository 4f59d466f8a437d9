"""Rewards by name: versioned mappings from a verdict and its components, and four usual mixes."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.records import Problem, Reward, Rollout, Status, Verdict
from rlworkbench.core.user_functions import UserFunction, score_in
from rlworkbench.rlvr.components import COMPONENTS, TOOL_REWARDS, repetition
from rlworkbench.rlvr.verifiers.code import all_tests, check_code, code_block
from rlworkbench.rlvr.verifiers.code_tests import has_tests, tests_in

# A broken checker is not the policy's doing, so that rollout gets no reward at all.
_BASE: dict[Status, float | None] = dict.fromkeys(Status, 0.0) | {Status.infra_error: None}

_SHAPED = {"answer": 0.5, "partial": 0.25, "reasoning": 0.15, "format": 0.1, "excess": -0.1}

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


class RewardMapping(BaseModel):
    """R = `status[verdict.status]` + the sum of `weights[name] * components[name]`.

    A status that is not listed pays 0, except `infra_error`, which pays None: the rollout then
    leaves its group's baseline and the loss. Raise `version` whenever you change a number.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    version: int = 1
    status: dict[Status, float | None] = {}
    weights: dict[str, float] = {}

    @field_validator("weights")
    @classmethod
    def _known_components(cls, weights: dict[str, float]) -> dict[str, float]:
        require_known("reward component", weights, [*COMPONENTS, *TOOL_REWARDS])
        return weights

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    def __call__(self, status: Status, components: Mapping[str, float]) -> Reward:
        value = self.status.get(status, _BASE[status])
        if value is not None:
            if absent := sorted(self.weights.keys() & TOOL_REWARDS.keys() - components.keys()):
                raise UserError(
                    f"{self.label} weighs {absent[0]}: only an episode with tools has it."
                )
            value += sum(weight * components[name] for name, weight in self.weights.items())
        return Reward(value, components, self.label)

    def pay(self, problem: Problem, rollouts: Sequence[Rollout]) -> list[Rollout]:
        """Each rollout with its reward. They have their verdicts and components."""
        return [replace(r, reward=self(r.verdict.status, r.reward.components)) for r in rollouts]


# A released entry never changes: add the same name again, with the next version.
MAPPINGS = (
    RewardMapping(name="binary", status={Status.correct: 1.0}),
    RewardMapping(name="score", weights={"answer": 1.0}),
    RewardMapping(
        name="graded", status={Status.correct: 1.0, Status.invalid: -0.5, Status.timeout: -0.5}
    ),
    RewardMapping(name="shaped-gsm8k", weights=_SHAPED),
    RewardMapping(name="tools", weights=TOOL_REWARDS),
)


def find_mapping(spec: str | Mapping[str, Any] | RewardMapping) -> RewardMapping:
    """A mapping from its `name@version`, its name (the first version), or its fields."""
    if not isinstance(spec, str):
        try:
            return RewardMapping.model_validate(spec)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"Bad reward mapping ({first['loc'][0]}): {first['msg']}") from None
    for mapping in MAPPINGS:
        if spec in (mapping.label, mapping.name):
            return mapping
    raise unknown("reward mapping", spec, [mapping.label for mapping in MAPPINGS])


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
