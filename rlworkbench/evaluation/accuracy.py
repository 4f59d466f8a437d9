"""Held-out accuracy, pass@k, and how much of a gain is only format."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from rlworkbench.errors import UserError
from rlworkbench.records import Group, Problem, Rollout, Sampling, Status
from rlworkbench.rewards.grader import Verifier
from rlworkbench.stats import Interval, pass_at_k, share_interval
from rlworkbench.store import derive_seed

if TYPE_CHECKING:
    from rlworkbench.policy.model import Policy
    from rlworkbench.policy.sampler import Sampler

TOO_LONG = "prompt too long"


@dataclass(frozen=True)
class Evaluation:
    """One group for each problem. An over-long prompt has no rollouts, and counts as failed."""

    groups: Sequence[Group]

    @property
    def rollouts(self) -> list[Rollout]:
        return [rollout for group in self.groups for rollout in group.rollouts]

    @property
    def accuracy(self) -> float:
        return self.pass_at(1)

    @property
    def interval(self) -> Interval:
        """Over problems: samples of one problem are not independent trials."""
        return share_interval(self.accuracy, len(self.groups))

    @property
    def answered(self) -> float:
        """The share of responses with one readable answer, right or wrong."""
        readable = (Status.correct, Status.wrong)
        return fmean(
            sum(r.verdict.status in readable for r in group.rollouts) / max(1, len(group.rollouts))
            for group in self.groups
        )

    @property
    def statuses(self) -> dict[str, int]:
        return count_statuses(self.rollouts)

    @property
    def too_long(self) -> int:
        return sum(group.dropped == TOO_LONG for group in self.groups)

    @property
    def tokens(self) -> int:
        return sum(len(rollout.response_ids) for rollout in self.rollouts)

    def pass_at(self, k: int) -> float:
        return fmean(
            pass_at_k(len(g.rollouts), sum(r.correct for r in g.rollouts), k) if g.rollouts else 0.0
            for g in self.groups
        )


def count_statuses(rollouts: Iterable[Rollout]) -> dict[str, int]:
    counts = Counter(rollout.verdict.status for rollout in rollouts)
    return {status.value: counts[status] for status in Status}


def split_gain(before: Evaluation, after: Evaluation) -> dict[str, float]:
    """Accuracy = answered × right when answered. Format is the first factor's gain alone."""
    right_when_answered = before.accuracy / before.answered if before.answered else 0.0
    from_format = (after.answered - before.answered) * right_when_answered
    return {
        "gain_from_format": from_format,
        "gain_from_correctness": after.accuracy - before.accuracy - from_format,
    }


def prompt_limit(policy: Policy, sampling: Sampling, max_prompt_length: int | None = None) -> int:
    room = policy.context_length - sampling.max_new_tokens
    if room < 1:
        raise UserError(
            f"max_completion_length={sampling.max_new_tokens} leaves no room for a prompt in the "
            f"model's {policy.context_length} positions."
        )
    return min(room, max_prompt_length or room)


def sample_groups(
    sampler: Sampler,
    problems: Sequence[Problem],
    size: int,
    sampling: Sampling,
    seed: int,
    max_prompt_length: int | None = None,
) -> list[Group]:
    """`size` ungraded rollouts for each problem. An over-long prompt is marked, never cut."""
    limit = prompt_limit(sampler.policy, sampling, max_prompt_length)
    prompts = [sampler.policy.chat.encode(problem) for problem in problems]
    repeated = [prompt for prompt in prompts if len(prompt) <= limit for _ in range(size)]
    rollouts = iter(sampler.sample(repeated, sampling, seed))
    return [
        Group(problem, tuple(next(rollouts) for _ in range(size)))
        if len(prompt) <= limit
        else Group(problem, (), TOO_LONG)
        for problem, prompt in zip(problems, prompts, strict=True)
    ]


def judge(group: Group, verifier: Verifier) -> Group:
    verdicts = {
        key: verifier(key[0], group.problem, key[1])
        for key in dict.fromkeys((r.text, r.truncated) for r in group.rollouts)
    }
    judged = (replace(r, verdict=verdicts[r.text, r.truncated]) for r in group.rollouts)
    return replace(group, rollouts=tuple(judged))


def evaluate(
    sampler: Sampler,
    problems: Sequence[Problem],
    evaluator: Verifier,
    sampling: Sampling,
    samples: int = 1,
    seed: int = 0,
    max_prompt_length: int | None = None,
    progress: str = "",
    draw: Callable[..., list[Group]] = sample_groups,
) -> Evaluation:
    from rlworkbench.policy.hardware import sampling_rows

    groups: list[Group] = []
    policy = sampler.policy
    rows = sampling_rows(policy.config, policy.device, sampling.max_new_tokens + 64)
    size = max(1, min(1024, rows) // samples)  # about one batch, so that the bar moves
    with tqdm(
        total=len(problems), desc=progress, disable=not progress, leave=False, delay=2
    ) as bar:
        for start in range(0, len(problems), size):
            chunk, stream = problems[start : start + size], derive_seed(seed, "evaluate", start)
            sampled = draw(sampler, chunk, samples, sampling, stream, max_prompt_length)
            groups += [judge(group, evaluator) for group in sampled]
            bar.update(len(chunk))
    result = Evaluation(groups)
    if result.too_long:
        message = "%d of %d prompts are too long to score, and count as failures."
        logging.getLogger(__name__).warning(message, result.too_long, len(groups))
    return result
