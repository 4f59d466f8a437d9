"""Grading a group: verify each response, measure its components, and reward it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rlworkbench.core.records import Group, Problem, Reward, Rollout, Turn
from rlworkbench.rlvr.components import (
    excess_length,
    has_marked_answer,
    maths_process,
    overlong_penalty,
)
from rlworkbench.rlvr.functions import FunctionReward, Rule, Verifier
from rlworkbench.rlvr.tool_use import TOOL_REWARDS, expert_calls, tool_components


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
