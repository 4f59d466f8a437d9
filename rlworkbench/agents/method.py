"""Agents as plugs: tools as the environment, separate credit for a planner, and a curriculum."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from rlworkbench.agents import debugging, errands
from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import own_tools
from rlworkbench.agents.play import Agent
from rlworkbench.agents.tools import find_tools
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Rollout
from rlworkbench.grpo.advantages import ESTIMATORS
from rlworkbench.grpo.method import Method
from rlworkbench.grpo.objective import Batch, PolicyGradient, with_metrics
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.tool_use import conduct
from rlworkbench.tasks.problems import load_problems
from rlworkbench.tasks.task import CODE_PROBLEMS, Task, task_from
from rlworkbench.training.accuracy import Evaluation
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.setup import Setup


def with_tools(method: Method, recipe: Recipe) -> Method:
    if "template" in method.reads or recipe.hints != "none" or recipe.augment:
        raise UserError("SDPO, hints and augmentations work on single replies, not with tools.")
    return replace(method, environment=method.environment or agent_of)


def with_own_tools(method: Method, recipe: Recipe, task: Task) -> Method:
    return with_tools(method, recipe) if _brings_tools(task) else method


def with_planner(method: Method, recipe: Recipe) -> Method:
    return replace(with_tools(method, recipe), objective=method.objective or SeparateCredit)


def with_curriculum(method: Method, recipe: Recipe) -> Method:
    if recipe.rollouts_from:
        raise UserError("rollouts_from replays another run's samples, and not a curriculum's.")
    if method.selector:
        raise UserError(f"{method.name} has its own selector, so it cannot follow a curriculum.")
    return replace(method, selector=curriculum_of, reads=(*method.reads, "curriculum_every"))


def agent_of(setup: Setup) -> Agent:
    if not setup.recipe.tools and not _brings_tools(setup.task):
        raise UserError("A planner chooses among tools, and there are none. Set `tools`.")
    return Agent(Dialect(setup.policy), find_tools(setup.functions["tools"]), setup.recipe)


def _brings_tools(task: Task) -> bool:
    return any(own_tools(problem) for problem in (*task.train, *task.test))


def curriculum_of(setup: Setup) -> "Curriculum":
    recipe, task = setup.recipe, setup.task
    return Curriculum(
        task.train, task.validation, setup.measure, recipe.curriculum_every, recipe.seed
    )


def errands_task(name: str, seed: int) -> Task:
    train, validation, test = errands.errands(staged=name != "errands")
    if name == "errands-open":
        train, validation = errands.last_stage(train), errands.last_stage(validation)
    return Task(train, validation, test, "number", "number")


def debugging_task(name: str, seed: int) -> Task:
    return task_from(debugging.with_bugs(load_problems(CODE_PROBLEMS)), seed)


def executor_advantages(group: Sequence[Rollout], advantage: Any) -> dict[tuple[int, int], float]:
    """By (sample, turn): a turn's own reward, against siblings' with that goal at that point.

    So the executor is neither paid nor blamed for the goal that it was given.
    """
    estimator = ESTIMATORS[advantage] if isinstance(advantage, str) else advantage
    peers = defaultdict(list)
    for sample, rollout in enumerate(group):
        for place, turn in enumerate(rollout.turns):
            if turn.role == "executor":
                peers[place, turn.goal].append((sample, place))
    found: dict[tuple[int, int], float] = {}
    for turns in peers.values():
        rewards = torch.tensor([group[s].turns[t].reward for s, t in turns], dtype=torch.float64)
        values = with_metrics(estimator(rewards[None]))[0][0].tolist() if len(turns) > 1 else [0.0]
        found |= dict(zip(turns, values, strict=True))
    return found


class SeparateCredit(PolicyGradient):
    """The planner's tokens keep the whole episode's advantage. The executor's get their own."""

    keeps_token_loss = True

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        batch = super().with_advantages(batch, members)
        advantages, first = batch.advantages, 0
        for group in members:
            for (sample, place), value in executor_advantages(group, self.method.advantage).items():
                turn = group[sample].turns[place]
                advantages[first + sample, turn.start : turn.end] = value
            first += len(group)
        return replace(batch, advantages=advantages * batch.mask)


AT_LEAST = {"success": 0.8, "tool_choice": 0.85}
AT_MOST = {"invalid_calls": 0.1, "steps_ratio": 1.5}  # the ratio is to the expert's steps


def closed_gates(figures: Mapping[str, float]) -> list[str]:
    """What keeps the agent at its stage. A figure that the problems cannot give is no gate."""
    low = [name for name, least in AT_LEAST.items() if figures.get(name, least) < least]
    return low + [name for name, most in AT_MOST.items() if figures.get(name, most) > most]


def by_stage(problems: Sequence[Problem]) -> dict[int, list[Problem]]:
    stages = defaultdict(list)
    for problem in problems:
        if not (whole := re.fullmatch(r"\s*(\d{1,9})(?:[.,]0*)?\s*", str(problem.column("stage")))):
            raise UserError(
                f"A curriculum needs a stage column of whole numbers: see {problem.prompt[:60]!r}."
            )
        stages[int(whole[1])].append(problem)
    return dict(sorted(stages.items()))


class Curriculum:
    """A quarter of each step's problems review earlier stages, so that they are not forgotten."""

    def __init__(
        self,
        train: Sequence[Problem],
        validation: Sequence[Problem],
        measure: Callable[[Sequence[Problem]], Evaluation],
        every: int,
        seed: int,
    ) -> None:
        self.train, self.validation = by_stage(train), by_stage(validation)
        self.stages, self.measure, self.every, self.seed = [*self.train], measure, every, seed
        if bare := [stage for stage in self.stages[:-1] if stage not in self.validation]:
            raise UserError(f"Stage {bare[0]} has no validation problems for its gates. Add more.")
        self.steps, self.figures = 0, dict[str, float]()
        self._enter(0)

    def _enter(self, place: int) -> None:
        self.place = place
        current = self.train[self.stages[place]]
        earlier = [problem for stage in self.stages[:place] for problem in self.train[stage]]
        self.current = Shuffled(current, self.seed)
        self.review = Shuffled(earlier, self.seed) if earlier else self.current

    def select(self, count: int) -> list[Problem]:
        return self.current.select(count - count // 4) + self.review.select(count // 4)

    def observe(self, groups: Sequence[Group]) -> None:
        stage, self.steps = self.stages[self.place], self.steps + 1
        self.figures = {"stage": stage}
        if self.steps % self.every == 0 and stage != self.stages[-1]:
            result = self.measure(self.validation[stage])
            found = {"success": result.accuracy} | conduct(result.groups)
            self.figures |= {f"gate_{k}": v for k, v in found.items() if k in AT_LEAST | AT_MOST}
            self.figures["gate_samples"] = len(result.rollouts)
            if not closed_gates(found):
                self._enter(self.place + 1)

    def metrics(self) -> dict[str, float]:
        return self.figures

    def state_dict(self) -> dict[str, Any]:
        positions = {"current": self.current.position, "review": self.review.position}
        return {"place": self.place, "steps": self.steps} | positions

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._enter(state["place"])
        self.steps = state["steps"]
        self.current.position, self.review.position = state["current"], state["review"]
