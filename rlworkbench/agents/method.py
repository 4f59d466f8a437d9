"""How agents plug in to the trainer: what `topics.py` names, and a planner's separate credit."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from rlworkbench.agents import debugging, errands
from rlworkbench.agents.curriculum import Curriculum
from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import own_tools
from rlworkbench.agents.play import Agent
from rlworkbench.agents.tools import find_tools
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Rollout
from rlworkbench.grpo.method import Method
from rlworkbench.grpo.objective import Batch, PolicyGradient, with_metrics
from rlworkbench.recipe import Recipe
from rlworkbench.tasks.problems import load_problems
from rlworkbench.tasks.task import CODE_PROBLEMS, Task, task_from
from rlworkbench.training.setup import Setup


def with_tools(method: Method, recipe: Recipe) -> Method:
    """The method, playing episodes in place of single replies."""
    has_reprompts = "template" in method.reads
    if has_reprompts or recipe.hints != "none" or recipe.augment:
        raise UserError("SDPO, hints and augmentations work on single replies, not with tools.")
    return replace(method, environment=method.environment or _agent)


def with_own_tools(method: Method, recipe: Recipe, task: Task) -> Method:
    """Likewise, if the task's problems bring their own tools."""
    return with_tools(method, recipe) if _brings_tools(task) else method


def with_planner(method: Method, recipe: Recipe) -> Method:
    """The method, with separate credit for the executor unless it has its own objective."""
    return replace(with_tools(method, recipe), objective=method.objective or SeparateCredit)


def with_curriculum(method: Method, recipe: Recipe) -> Method:
    """The method, taking its problems stage by stage."""
    if recipe.rollouts_from:
        raise UserError("rollouts_from replays another run's samples, and not a curriculum's.")
    if method.selector:
        raise UserError(f"{method.name} has its own selector, so it cannot follow a curriculum.")
    return replace(method, selector=Curriculum, reads=(*method.reads, "curriculum_every"))


def _agent(setup: Setup) -> Agent:
    if not setup.recipe.tools and not _brings_tools(setup.task):
        raise UserError("A planner chooses among tools, and there are none. Set `tools`.")
    return Agent(Dialect(setup.policy), find_tools(setup.functions["tools"]), setup.recipe)


def _brings_tools(task: Task) -> bool:
    return any(own_tools(problem) for problem in (*task.train, *task.test))


def errands_task(seed: int) -> Task:
    train, validation, test = errands.errands(staged=False)
    return Task(train, validation, test, verifier="number", evaluator="number")


def staged_errands_task(seed: int) -> Task:
    train, validation, test = errands.errands(staged=True)
    return Task(train, validation, test, verifier="number", evaluator="number")


def open_errands_task(seed: int) -> Task:
    """The last stage of the staged errands, alone."""
    task = staged_errands_task(seed)
    train, validation = errands.last_stage(task.train), errands.last_stage(task.validation)
    return replace(task, train=train, validation=validation)


def debugging_task(seed: int) -> Task:
    """The built-in code problems, with a bug in each."""
    return task_from(debugging.with_bugs(load_problems(CODE_PROBLEMS)), seed)


def executor_advantages(
    group: Sequence[Rollout], advantage: Callable[..., Any]
) -> dict[tuple[int, int], float]:
    """By (sample, turn): a turn's own reward, against siblings' with that goal at that point.

    So the executor is neither paid nor blamed for the goal that it was given.
    """
    peers: dict[tuple[int, str], dict[tuple[int, int], float]] = defaultdict(dict)
    for sample, rollout in enumerate(group):
        for number, turn in enumerate(rollout.turns):
            if turn.role == "executor":
                peers[number, turn.goal][sample, number] = turn.reward
    advantages: dict[tuple[int, int], float] = {}
    for rewards in peers.values():
        if len(rewards) == 1:  # there is nothing to compare it with
            advantages |= dict.fromkeys(rewards, 0.0)
            continue
        one_group = torch.tensor([list(rewards.values())], dtype=torch.float64)
        values, _ = with_metrics(advantage(one_group))
        advantages |= zip(rewards, values[0].tolist(), strict=True)
    return advantages


class SeparateCredit(PolicyGradient):
    """The planner's tokens keep the whole episode's advantage. The executor's get their own."""

    keeps_token_loss = True

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        batch = super().with_advantages(batch, members)
        by_group = batch.advantages.split([len(group) for group in members])  # views, not copies
        for group, rows in zip(members, by_group, strict=True):
            for (sample, number), value in executor_advantages(
                group, self.method.advantage
            ).items():
                turn = group[sample].turns[number]
                rows[sample, turn.start : turn.end] = value
        return replace(batch, advantages=batch.advantages * batch.mask)


def large_debugging_task(seed: int) -> Task:
    """With every bug. Two functions in five are held out, so that the test can show a gain."""
    code = load_problems(CODE_PROBLEMS)
    problems = debugging.with_bugs(code) + debugging.with_bugs(code, debugging.MORE_BUGS)
    task = task_from(problems, seed)
    rest = task_from(task.train, seed)
    return replace(task, train=rest.train, test=[*task.test, *rest.test, *rest.validation])
