"""The plain selector plug: which problems come next."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlworkbench.agents.play import Agent
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import TOO_LONG, Group, Problem, Sampling, Status
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.conversation import demonstration
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import Sampler, sample_groups
from rlworkbench.rlvr.grader import Grader
from rlworkbench.training.loop import Selector
from rlworkbench.training.run import Run
from rlworkbench.training.settings import SamplingSettings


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

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position = state["position"]


def require_graded(groups: Sequence[Group]) -> None:
    verdicts = [rollout.verdict for group in groups for rollout in group.rollouts]
    if verdicts and all(verdict.status is Status.infra_error for verdict in verdicts):
        raise UserError(f"No sample of this step could be graded: {verdicts[0].evidence}")


class _Counting:
    """A collector whose whole state is how many batches it has drawn."""

    drawn = 0

    def state_dict(self) -> dict[str, Any]:
        return {"drawn": self.drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.drawn = state["drawn"]


@dataclass
class Sampled(_Counting):
    """Fresh samples from the current policy."""

    sampler: Sampler
    grader: Grader
    how: SamplingSettings
    seed: int
    dynamic_sampling: bool = False
    agent: Agent | None = None  # which plays whole episodes

    def collect(self, selector: Selector) -> list[Group]:
        wanted = self.how.prompts_per_step
        groups = self.grade(self.sample(selector.select(wanted)))
        if len(groups) > 1:  # one bad row should not end a run
            require_graded(groups)
        if not self.dynamic_sampling:
            return groups
        for _ in range(self.how.max_resamples):  # DAPO replaces the flat groups
            if missing := wanted - sum(group.mixed for group in groups):
                groups += self.grade(self.sample(selector.select(missing)))
        return [g if g.mixed or g.dropped else replace(g, dropped="flat") for g in groups]

    def sample(self, problems: Sequence[Problem]) -> list[Group]:
        self.drawn += 1
        how, seed = self.how, derive_seed(self.seed, "rollouts", self.drawn)
        sampling = Sampling(how.max_completion_length, how.temperature)
        draw = self.agent.sample_groups if self.agent else sample_groups
        return draw(
            self.sampler, problems, how.num_generations, sampling, seed, how.max_prompt_length
        )

    def grade(self, groups: Sequence[Group]) -> list[Group]:
        return [self.grader.grade(group) for group in groups]


@dataclass
class Stored(_Counting):
    """Another run's rollouts and rewards, step by step, then again. Nothing is sampled."""

    run: Run

    def collect(self, selector: Selector) -> list[Group]:
        self.drawn += 1
        return self.run.step_groups((self.drawn - 1) % self.run.steps + 1)


@dataclass
class Demonstrations:
    """SFT's written solutions, in place of samples. An agent gets its expert's episodes."""

    policy: Policy
    agent: Agent | None
    grader: Grader
    sampling: Sampling
    prompts: int
    seed: int

    def collect(self, selector: Selector) -> list[Group]:
        problems = selector.select(self.prompts)
        if self.agent:
            seed = derive_seed(self.seed, "demonstrations", self.policy.version)
            groups = self.agent.demonstrate(problems, seed, self.sampling)
        else:
            groups = [self._conversation(problem) for problem in problems]
        return [self.grader.grade(group) for group in groups]

    def _conversation(self, problem: Problem) -> Group:
        """One that does not fit is left out whole: a cut one would teach the model not to stop."""
        reply = {"role": "assistant", "content": problem.solution or problem.answer}
        chat = self.policy.chat
        messages = [*chat.messages(problem), *problem.tool_turns, reply]
        rollouts = demonstration(self.policy, messages, **chat.tool_options(problem))
        longest = max(len(r.prompt_ids) + len(r.response_ids) for r in rollouts)
        if longest > self.policy.context_length:
            return Group(problem, (), TOO_LONG)
        return Group(problem, tuple(rollouts))
