"""The selector and collector plugs: which problems come next, and where rollouts come from."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from rlworkbench.errors import UserError
from rlworkbench.evaluation.accuracy import sample_groups
from rlworkbench.methods.sdpo.context import Reprompter
from rlworkbench.policy.sampler import Sampler
from rlworkbench.records import Group, Problem, Sampling, Status
from rlworkbench.reprompt import RepromptTemplate
from rlworkbench.rewards.grader import Grader
from rlworkbench.store import derive_seed
from rlworkbench.tasks.feedback import Feedback, with_feedback
from rlworkbench.training.run import Run


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...
    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Selector(Stateful, Protocol):
    def select(self, count: int) -> list[Problem]: ...
    def observe(self, groups: Sequence[Group]) -> None: ...


class Collector(Stateful, Protocol):
    def collect(self, selector: Selector) -> list[Group]: ...


class Shuffled:
    """Every problem once, in a seeded order, and then again in another."""

    def __init__(self, problems: Sequence[Problem], seed: int) -> None:
        self.problems, self.seed, self.position = problems, seed, 0
        self._epoch, self._order = -1, list[Problem]()

    def select(self, count: int) -> list[Problem]:
        chosen = []
        for position in range(self.position, self.position + count):
            epoch, index = divmod(position, len(self.problems))
            if epoch != self._epoch:
                rng = random.Random(derive_seed(self.seed, "order", epoch))
                self._epoch, self._order = epoch, rng.sample(self.problems, len(self.problems))
            chosen.append(self._order[index])
        self.position += count
        return chosen

    def observe(self, groups: Sequence[Group]) -> None:
        """This order does not depend on results."""

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]


@dataclass
class _Counting:
    """A collector whose whole state is how many batches it has drawn."""

    def __post_init__(self) -> None:
        self.drawn = 0

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self.drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.drawn = state["drawn"]


@dataclass
class Sampled(_Counting):
    """Fresh samples from the current policy."""

    sampler: Sampler
    grader: Grader
    sampling: Sampling
    prompts: int
    group_size: int
    seed: int
    max_prompt_length: int | None = None
    resamples: int | None = None  # DAPO's dynamic sampling: rounds allowed to replace flat groups
    draw: Callable[..., list[Group]] = sample_groups  # an agent's plays whole episodes

    def collect(self, selector: Selector) -> list[Group]:
        groups = self._draw(selector.select(self.prompts))
        _refuse_if_nothing_was_graded(groups)
        if self.resamples is None:
            return groups
        for _ in range(self.resamples):
            if missing := self.prompts - sum(group.mixed for group in groups):
                groups += self._draw(selector.select(missing))
        return [g if g.mixed or g.dropped else replace(g, dropped="flat") for g in groups]

    def _draw(self, problems: Sequence[Problem]) -> list[Group]:
        self.drawn += 1
        seed = derive_seed(self.seed, "rollouts", self.drawn)
        groups = self.draw(
            self.sampler, problems, self.group_size, self.sampling, seed, self.max_prompt_length
        )
        return [self.grader.grade(group) for group in groups]


def _refuse_if_nothing_was_graded(groups: Sequence[Group]) -> None:
    verdicts = [rollout.verdict for group in groups for rollout in group.rollouts]
    if len(groups) > 1 and verdicts and all(v.status is Status.infra_error for v in verdicts):
        raise UserError(f"No sample of this step could be graded: {verdicts[0].evidence}")


@dataclass
class Stored(_Counting):
    """Another run's rollouts and rewards, step by step, then again. Nothing is sampled."""

    run: Run

    def collect(self, selector: Selector) -> list[Group]:
        self.drawn += 1
        return self.run.step_groups((self.drawn - 1) % self.run.steps + 1)


@dataclass
class Reprompted:
    """Any collector's groups, with each failure's feedback and each sample's teacher prompt."""

    collector: Collector
    feedback: Feedback
    reprompter: Reprompter
    template: RepromptTemplate
    warned: bool = False

    def collect(self, selector: Selector) -> list[Group]:
        groups = [with_feedback(g, self.feedback) for g in self.collector.collect(selector)]
        self._warn_if_successes_cannot_demonstrate(groups)
        return [self.reprompter.attach(self.template, group) for group in groups]

    def _warn_if_successes_cannot_demonstrate(self, groups: Sequence[Group]) -> None:
        """A shaped reward may pay a correct sample less than 1. A higher threshold is meant."""
        paid = [r.reward.value or 0 for group in groups for r in group.rollouts if r.correct]
        if paid and min(paid) < self.template.success_reward_threshold <= 1 and not self.warned:
            self.warned = True
            logging.getLogger(__name__).warning(
                "A correct sample earned %.2f, too little to be a demonstration. "
                "Lower template.success_reward_threshold to use such samples.",
                min(paid),
            )

    def state_dict(self) -> dict[str, Any]:
        return self.collector.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.collector.load_state_dict(state)
