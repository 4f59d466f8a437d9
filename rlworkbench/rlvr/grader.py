"""Grading a group: verify each response, measure its components, and reward it.

Any plain function can be the verifier or the reward. One that fails gives an infra_error.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlworkbench.core.records import Group, Problem, Reward, Rollout, Status, Turn, Verdict
from rlworkbench.core.store import fingerprint
from rlworkbench.core.user_code import Code
from rlworkbench.core.user_functions import UserFunction, resolve, score_in
from rlworkbench.rlvr.components import (
    TOOL_REWARDS,
    excess_length,
    expert_calls,
    has_marked_answer,
    maths_process,
    overlong_penalty,
    tool_components,
)
from rlworkbench.rlvr.rewards import RewardMapping, find_mapping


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


@dataclass(frozen=True)
class Grader:
    """A verifier and a reward rule, which together give each rollout its verdict and reward."""

    verifier: Verifier
    rule: Rule
    process: Callable[[str, Problem], dict[str, float]] = maths_process
    max_completion_length: int = 0
    overlong_buffer: int = 0  # when set, the `overlong` component is subtracted from any reward

    def grade(self, group: Group) -> Group:
        """Identical samples, which are common late in training, are graded once."""
        problem = group.problem
        judged = self.verifier.judge(group).rollouts
        keys: Sequence[object] = [(r.prompt_ids, r.response_ids, r.text, r.verdict) for r in judged]
        if isinstance(self.rule, FunctionReward) and self.rule.call.batched:
            keys = range(len(judged))  # a function of the whole group may count repeats
        distinct = dict(zip(keys, judged, strict=True))
        measured = [self._measured(rollout, problem) for rollout in distinct.values()]
        paid = [self._settled(rollout, problem) for rollout in self.rule.pay(problem, measured)]
        graded = dict(zip(distinct, paid, strict=True))
        return replace(group, rollouts=tuple(graded[key] for key in keys))

    def try_on(self, problem: Problem, size: int, episode: bool = False) -> None:
        """Grade a reference solution, so that a misnamed argument fails before any sampling."""
        turns = (Turn(0, 1, role="agent"),) if episode else ()
        reference = Rollout((), (0,), (0.0,), (1,), problem.solution or problem.answer, turns=turns)
        self.grade(Group(problem, (reference,) * size))

    def _measured(self, rollout: Rollout, problem: Problem) -> Rollout:
        """With its raw components, and no reward yet."""
        text, tokens = rollout.text, sum(rollout.action_mask)
        turns = rollout.turns if rollout.is_episode else (Turn(0, len(rollout.response_ids)),)
        longest = max(sum(rollout.action_mask[turn.start : turn.end]) for turn in turns)
        components = {
            "answer": rollout.verdict.score,
            "format": has_marked_answer(text),
            **self.process(text, problem),
            "tokens": tokens,
            "excess": excess_length(tokens),
            "overlong": overlong_penalty(longest, self.max_completion_length, self.overlong_buffer),
        }
        if rollout.is_episode:
            by_turn = _by_turn(rollout, problem)
            components |= {name: sum(each[name] for each in by_turn) for name in TOOL_REWARDS}
        return replace(rollout, turns=turns, reward=Reward(None, components))

    def _settled(self, rollout: Rollout, problem: Problem) -> Rollout:
        """A turn is paid for its own calls at once. The rest of the reward comes with the last."""
        reward = rollout.reward
        weights: dict[str, float] = {}
        if reward.value is not None:
            reward = replace(reward, value=reward.value - reward.components["overlong"])
            weights = getattr(self.rule, "weights", {})
        earlier = _by_turn(rollout, problem)[:-1] if rollout.is_episode else []
        paid: list[float] = [
            sum(weights.get(name, 0.0) * v for name, v in each.items()) for each in earlier
        ]
        paid.append((reward.value or 0.0) - sum(paid))
        turns = (replace(turn, reward=r) for turn, r in zip(rollout.turns, paid, strict=True))
        return replace(rollout, reward=reward, turns=tuple(turns))


def _by_turn(episode: Rollout, problem: Problem) -> list[dict[str, float]]:
    calls = expert_calls(problem)
    needed = None if calls is None else len(calls)
    return tool_components(episode.turns, needed, episode.verdict.status)
