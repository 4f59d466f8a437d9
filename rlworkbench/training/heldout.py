"""Scoring a model under a recipe's settings: always at temperature 1, never by its reward."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.play import Agent
from rlworkbench.errors import UserError
from rlworkbench.evaluation.accuracy import Evaluation, evaluate, sample_groups
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import Sampler
from rlworkbench.records import Problem, Sampling
from rlworkbench.rewards.grader import Verifier
from rlworkbench.tasks.task import Task, find_verifier, task_to_score
from rlworkbench.tasks.toolbox import TOOLS
from rlworkbench.training import layout
from rlworkbench.training.assembly import agent_of, at_most, evaluator_of, policy_of, sampler_of
from rlworkbench.training.recipe import Recipe, load_recipe
from rlworkbench.training.run import load_run

_KEPT_FROM_A_RUN = (
    "system_prompt", "instruction", "chat_template_kwargs", "max_prompt_length",
    "max_completion_length", "split_seed", "tools", "max_turns", "max_observation", "planner",
)  # fmt: skip


def measure(
    policy: Policy,
    problems: Sequence[Problem],
    evaluator: Verifier,
    recipe: Recipe,
    progress: str = "",
    agent: Agent | None = None,
    sampler: Sampler | None = None,
) -> Evaluation:
    if agent and agent.dialect.policy is not policy:
        agent = replace(agent, dialect=Dialect(policy))
    return evaluate(
        sampler if sampler and sampler.policy is policy else sampler_of(recipe, policy),
        problems,
        evaluator,
        Sampling(recipe.max_completion_length),
        recipe.eval_samples,
        recipe.seed,
        recipe.max_prompt_length,
        progress,
        agent.sample_groups if agent else sample_groups,
    )


def with_instruction(policy: Policy, instruction: str) -> Policy:
    """The same weights, asked differently: the baseline that costs no training."""
    return replace(policy, chat=replace(policy.chat, instruction=instruction))


def score_model(
    model: str | PathLike[str], data: str | PathLike[str], progress: bool = False, **settings: Any
) -> Evaluation:
    """Score a model or a run on a file, or on the test split of a task, folder or hub data set.

    `settings` are a recipe's. A run is prompted as it was trained, unless they say otherwise.
    """
    recipe = scoring_recipe(model, data, **settings)
    task = task_to_score(recipe.data, recipe.columns, recipe.encoding, recipe.split_seed)
    return score_task(replace(task, test=at_most(task.test, recipe)), recipe, "scoring" * progress)


def scoring_recipe(
    model: str | PathLike[str], data: str | PathLike[str], **settings: Any
) -> Recipe:
    inherited = {}
    path = Path(model).absolute()
    run = path.parents[1] if path.parts[-2:] == (layout.BEST, "model") else path
    if (run / layout.INFO).exists():
        trained = load_run(run).recipe
        inherited = {name: trained[name] for name in _KEPT_FROM_A_RUN if name in trained}
    own = [tool for tool in inherited.get("tools", ()) if tool not in TOOLS]
    if own and "tools" not in settings:
        raise UserError(f"Code that a run names is never run unasked. Set tools to {own} again.")
    return load_recipe(inherited, model=model, data=data, **settings)


def score_task(task: Task, recipe: Recipe, progress: str = "") -> Evaluation:
    evaluator = find_verifier(evaluator_of(recipe, task))
    policy = policy_of(recipe)
    with threads_for(policy.model):
        agent = agent_of(recipe, task, policy)
        return measure(policy, task.test, evaluator, recipe, progress, agent)
