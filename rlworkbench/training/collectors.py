"""The plain plugs: a selector says which problems come next, and a collector gives graded groups.

Any plug may also have `metrics`, `state_dict` and `load_state_dict`.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Status
from rlworkbench.core.store import derive_seed
from rlworkbench.tasks.task import question_of
from rlworkbench.training.resuming import has_same_reward
from rlworkbench.training.run import load_run
from rlworkbench.training.setup import Setup


class Selector(Protocol):
    def select(self, count: int) -> list[Problem]: ...


class Collector(Protocol):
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


class OnPolicy(_Counting):
    """Fresh samples from the current policy."""

    def __init__(self, setup: Setup) -> None:
        self.recipe, self.seed = setup.recipe, setup.recipe.seed
        self.sampler, self.environment, self.grader = setup.sampler, setup.environment, setup.grader
        self.dynamic_sampling = setup.method.dynamic_sampling

    def collect(self, selector: Selector) -> list[Group]:
        wanted = self.recipe.prompts_per_step
        groups = self.grade(self.sample(selector.select(wanted)))
        if len(groups) > 1:  # one bad row should not end a run
            require_graded(groups)
        if not self.dynamic_sampling:
            return groups
        for _ in range(self.recipe.max_resamples):  # DAPO replaces the flat groups
            if missing := wanted - sum(group.mixed for group in groups):
                groups += self.grade(self.sample(selector.select(missing)))
        return [g if g.mixed or g.dropped else replace(g, dropped="flat") for g in groups]

    def sample(self, problems: Sequence[Problem]) -> list[Group]:
        """Unless the method plays episodes, this is `sample_groups` of policy/sampler.py."""
        self.drawn += 1
        recipe, seed = self.recipe, derive_seed(self.seed, "rollouts", self.drawn)
        size, limit = recipe.num_generations, recipe.max_prompt_length
        return self.environment.sample_groups(
            self.sampler, problems, size, recipe.sampling, seed, limit
        )

    def grade(self, groups: Sequence[Group]) -> list[Group]:
        return [self.grader.grade(group) for group in groups]


class Stored(_Counting):
    """Another run's rollouts and rewards, step by step, then again. Nothing is sampled."""

    def __init__(self, setup: Setup, folder: str) -> None:
        self.run = run = load_run(folder)
        held_out = set(map(question_of, setup.task.test))
        refusal = f"Cannot train on the rollouts of {run.folder}: that run"
        if not run.steps:
            raise UserError(f"{refusal} has no steps.")
        if run.info["vocabulary"] != setup.policy.vocabulary:
            raise UserError(f"{refusal} used another tokenizer.")
        if run.recipe["temperature"] != setup.recipe.temperature:
            raise UserError(f"{refusal} used another temperature.")
        if not has_same_reward(run, setup):
            raise UserError(f"{refusal} used another reward.")
        if held_out & set(map(question_of, run.problems("train"))):
            raise UserError(f"{refusal} trained on test problems.")

    def collect(self, selector: Selector) -> list[Group]:
        self.drawn += 1
        return self.run.step_groups((self.drawn - 1) % self.run.steps + 1)


class Demonstrations:
    """SFT's written solutions, in place of samples. An agent gets its expert's episodes."""

    def __init__(self, setup: Setup) -> None:
        self.recipe, self.policy = setup.recipe, setup.policy
        self.environment, self.grader = setup.environment, setup.grader

    def collect(self, selector: Selector) -> list[Group]:
        problems = selector.select(self.recipe.prompts_per_step)
        seed = derive_seed(self.recipe.seed, "demonstrations", self.policy.version)
        groups = self.environment.demonstrate(problems, seed, self.recipe.sampling)
        return [self.grader.grade(group) for group in groups]
