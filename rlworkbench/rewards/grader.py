"""Verify a rollout, measure its components, and reward it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlworkbench.errors import UserError, one_line
from rlworkbench.plugins import by_name, function_name, load_function, names_a_function, source_of
from rlworkbench.records import Group, Problem, Reward, Rollout, Status, Turn, Verdict
from rlworkbench.rewards.components import (
    excess_length,
    has_marked_answer,
    maths_process,
    overlong_penalty,
)
from rlworkbench.rewards.mapping import RewardMapping, find_mapping
from rlworkbench.rewards.tool_use import TOOL_REWARDS, expert_calls, tool_components
from rlworkbench.store import fingerprint

Verifier = Callable[[str, Problem, bool], Verdict]  # response, problem, whether it was cut off


def as_verifier(function: Callable[..., Any]) -> Verifier:
    """Accept a plain function that returns a `Verdict`, a status, a bool or a score up to 1."""
    call = by_name(function)

    def verify(response: str, problem: Problem, truncated: bool) -> Verdict:
        name = function_name(function)
        try:
            result = call(response, problem, truncated=truncated)
            if isinstance(result, Verdict):
                return replace(result, status=Status(result.status))
            score = (
                float(Status(result) is Status.correct)
                if isinstance(result, str)
                else _finite(result)
            )
        except UserError:
            raise
        except TimeoutError:
            return Verdict(Status.timeout, 0.0, f"{name}() timed out")
        except Exception as error:
            return Verdict(Status.infra_error, 0.0, f"{name}() failed: {one_line(error)}")
        status = result if isinstance(result, str) else "correct" if score >= 1 else "wrong"
        return Verdict(Status(status), score, f"{name}() returned {result}")

    return verify


def _finite(result: Any) -> float:
    if not math.isfinite(value := float(result)):
        raise ValueError(f"it returned {result}")
    return value


class FunctionReward:
    """A user's function as the reward. Its version is a hash of its source."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.call = by_name(function)
        self.label = f"{function_name(function)}@{fingerprint(source_of(function))}"


def find_rule(
    spec: str | RewardMapping | Mapping[str, Any] | Callable[..., Any],
) -> RewardMapping | FunctionReward:
    """A reward from a mapping, its name or its fields, or from a function or `file.py:function`."""
    if isinstance(spec, str) and names_a_function(spec):
        spec = load_function(spec)
    if isinstance(spec, str | RewardMapping | Mapping):
        return find_mapping(spec)
    return FunctionReward(spec)


def apply_reward(
    rule: RewardMapping | FunctionReward,
    response: str,
    problem: Problem,
    verdict: Verdict,
    components: dict[str, float],
) -> tuple[Verdict, Reward]:
    """The reward under `rule`. A function that fails turns the verdict into an infra_error."""
    if isinstance(rule, RewardMapping):
        return verdict, rule(verdict.status, components)
    value = None
    if verdict.status is not Status.infra_error:
        try:
            result = rule.call(response, problem, verdict=verdict, components=components)
            value = None if result is None else _finite(result)
        except UserError:
            raise
        except Exception as error:
            verdict = Verdict(Status.infra_error, 0.0, f"{rule.label} failed: {one_line(error)}")
    return verdict, Reward(value, components, rule.label)


@dataclass(frozen=True)
class Grader:
    verifier: Verifier
    rule: RewardMapping | FunctionReward
    process: Callable[[str, Problem], dict[str, float]] = maths_process
    max_completion_length: int = 0
    overlong_buffer: int = 0  # when set, the `overlong` component is subtracted from any reward

    def grade(self, group: Group) -> Group:
        """Identical samples, which are common late in training, are graded once."""
        keys = [(r.prompt_ids, r.response_ids, r.text) for r in group.rollouts]
        distinct = dict(zip(keys, group.rollouts, strict=True))
        graded = {key: self._one(rollout, group.problem) for key, rollout in distinct.items()}
        return replace(group, rollouts=tuple(graded[key] for key in keys))

    def try_on(self, problem: Problem, episode: bool = False) -> None:
        """Grade one reference solution, so that a misnamed argument fails before any sampling."""
        text, turns = problem.solution or problem.answer, (Turn(0, 1, role="agent"),) * episode
        self._one(Rollout((), (0,), (0.0,), (1,), text, turns=turns), problem)

    def _one(self, rollout: Rollout, problem: Problem) -> Rollout:
        text, tokens = rollout.text, sum(rollout.action_mask)
        verdict = self.verifier(text, problem, rollout.truncated)
        turns = rollout.turns if rollout.is_episode else (Turn(0, len(rollout.response_ids)),)
        longest = max(sum(rollout.action_mask[turn.start : turn.end]) for turn in turns)
        components = {
            "answer": verdict.score,
            "format": has_marked_answer(text),
            **self.process(text, problem),
            "tokens": tokens,
            "excess": excess_length(tokens),
            "overlong": overlong_penalty(longest, self.max_completion_length, self.overlong_buffer),
        }
        parts: list[dict[str, float]] = [{}]
        if rollout.is_episode:
            needed = expert_calls(problem)
            parts = tool_components(turns, None if needed is None else len(needed), verdict.status)
            components |= {name: sum(part[name] for part in parts) for name in TOOL_REWARDS}
        verdict, reward = apply_reward(self.rule, text, problem, verdict, components)
        if reward.value is not None and components["overlong"]:
            reward = replace(reward, value=reward.value - components["overlong"])
        paid = self._by_turn(parts, reward)
        turns = tuple(replace(turn, reward=r) for turn, r in zip(turns, paid, strict=True))
        return replace(rollout, verdict=verdict, reward=reward, turns=turns)

    def _by_turn(self, parts: list[dict[str, float]], reward: Reward) -> list[float]:
        """A turn is paid for its own calls at once. The rest of the reward comes with the last."""
        weights = getattr(self.rule, "weights", {}) if reward.value is not None else {}
        paid = [sum(weights.get(k, 0.0) * v for k, v in part.items()) for part in parts[:-1]]
        return [*paid, (reward.value or 0.0) - sum(paid)]
