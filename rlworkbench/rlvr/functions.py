"""Any plain function as a verifier or as a reward. One that fails gives an infra_error."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlworkbench.core.records import Group, Problem, Reward, Rollout, Status, Verdict
from rlworkbench.core.store import fingerprint
from rlworkbench.core.user_code import Code
from rlworkbench.core.user_files import resolve
from rlworkbench.core.user_functions import UserFunction, score_in
from rlworkbench.rlvr.mapping import RewardMapping, find_mapping


class Verifier:
    """Any function as a verifier.

    It returns a `Verdict`, a status, a bool, a score up to 1, or a dictionary with a `score` and
    any `feedback`.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.call = UserFunction(function)
        self.call.require_response()

    def __call__(self, response: str, problem: Problem, truncated: bool) -> Verdict:
        return self._verdict(*self.call.each([response], problem, truncated=[truncated]))

    def judge(self, group: Group) -> Group:
        """Identical samples are judged once, unless the function compares a group's samples."""
        keys: Sequence[object] = [(r.text, r.truncated) for r in group.rollouts]
        if self.call.batched:
            keys = range(len(keys))
        distinct = dict(zip(keys, group.rollouts, strict=True))
        texts = [rollout.text for rollout in distinct.values()]
        truncated = [rollout.truncated for rollout in distinct.values()]
        results = self.call.each(texts, group.problem, truncated=truncated)
        verdicts = dict(zip(distinct, map(self._verdict, results), strict=True))
        pairs = zip(keys, group.rollouts, strict=True)
        return replace(group, rollouts=tuple(replace(r, verdict=verdicts[k]) for k, r in pairs))

    def _verdict(self, result: Any) -> Verdict:
        name = self.call.name
        feedback = _feedback_in(result)
        result = score_in(result)
        try:
            if isinstance(result, Verdict):
                return replace(result, status=Status(result.status))
            if isinstance(result, str):
                status, score = Status(result), float(result == Status.correct)
            else:
                score = _number(result)
                status = Status.correct if score >= 1 else Status.wrong
        except TimeoutError:
            return Verdict(Status.timeout, 0.0, f"{name}() timed out")
        except Exception as error:
            return Verdict(Status.infra_error, 0.0, f"{name}() failed: {self.call.describe(error)}")
        return Verdict(status, score, feedback or f"{name}() returned {result}", None, feedback)


class FunctionReward:
    """Any function that returns a number or None, as a reward. Its version is its code's hash."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.call = UserFunction(function)
        self.call.require_response()
        self.label = f"{self.call.name}@{fingerprint(Code('reward', function).hashes)}"

    def pay(self, problem: Problem, rollouts: Sequence[Rollout]) -> list[Rollout]:
        """They have their verdicts and components. One that could not be judged is not paid."""
        judged = [r for r in rollouts if r.verdict.status is not Status.infra_error]
        results = self.call.each(
            [r.text for r in judged],
            problem,
            verdict=[r.verdict for r in judged],
            components=[r.reward.components for r in judged],
            completion_ids=[list(r.response_ids) for r in judged],
        )
        by_rollout = dict(zip(map(id, judged), results, strict=True))
        return [self._paid(rollout, by_rollout.get(id(rollout))) for rollout in rollouts]

    def _paid(self, rollout: Rollout, result: Any) -> Rollout:
        verdict, value = rollout.verdict, None
        if feedback := _feedback_in(result):
            verdict = replace(verdict, feedback=feedback)
        try:
            value = None if result is None else _number(score_in(result))
        except Exception as error:
            reason = self.call.describe(error)
            verdict = Verdict(Status.infra_error, 0.0, f"{self.label} failed: {reason}")
        reward = Reward(value, rollout.reward.components, self.label)
        return replace(rollout, verdict=verdict, reward=reward)


Rule = RewardMapping | FunctionReward


def find_rule(spec: str | RewardMapping | Mapping[str, Any] | Callable[..., Any]) -> Rule:
    """A reward from a mapping, its name or its fields, or from a function or `file.py:function`."""
    rule = resolve(spec)
    if isinstance(rule, str | RewardMapping | Mapping):
        return find_mapping(rule)
    return FunctionReward(rule)


def _feedback_in(result: Any) -> str:
    return str(result.get("feedback") or "") if isinstance(result, Mapping) else ""


def _number(result: Any) -> float:
    if isinstance(result, Exception):
        raise result
    if not math.isfinite(value := float(result)):
        raise ValueError(f"it returned {result}")
    return value
