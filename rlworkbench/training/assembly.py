"""From a recipe to the objects that run it."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rlworkbench.agents.credit import SeparateCredit
from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import own_tools
from rlworkbench.agents.play import Agent
from rlworkbench.errors import UserError
from rlworkbench.evaluation.accuracy import prompt_limit, sample_groups
from rlworkbench.methods.objective import PolicyGradient
from rlworkbench.methods.ppo import PPO
from rlworkbench.methods.rejection import RejectionSampling
from rlworkbench.methods.sdpo.context import Reprompter
from rlworkbench.methods.sdpo.objective import SelfDistillation
from rlworkbench.methods.settings import METHODS
from rlworkbench.methods.supervised import Supervised
from rlworkbench.policy.hardware import micro_batch_tokens
from rlworkbench.policy.model import Policy, load_policy
from rlworkbench.policy.sampler import Sampler, TransformersSampler
from rlworkbench.policy.vllm_engine import why_unavailable
from rlworkbench.policy.vllm_sampler import VllmSampler
from rlworkbench.records import Problem, Status, Verdict
from rlworkbench.rewards.grader import Grader, find_rule
from rlworkbench.store import fingerprint
from rlworkbench.tasks.augmentations import augmented
from rlworkbench.tasks.feedback import Feedback, find_feedback
from rlworkbench.tasks.task import TEXT_VERIFIERS, Task, find_verifier, load_task
from rlworkbench.tasks.toolbox import find_tools
from rlworkbench.training.demonstrations import Demonstrations
from rlworkbench.training.loop import Loop
from rlworkbench.training.plugs import Collector, Reprompted, Sampled, Selector, Shuffled, Stored
from rlworkbench.training.recipe import Function, Recipe
from rlworkbench.training.resources import resources_of
from rlworkbench.training.run import load_run


def task_of(recipe: Recipe) -> Task:
    task = load_task(
        recipe.data, recipe.eval_data, recipe.columns, recipe.encoding, recipe.split_seed
    )
    train = _some(task.train, recipe.train_problems, recipe.split_seed)
    return replace(
        task,
        train=augmented(train, recipe.augment, recipe.split_seed),
        validation=at_most(task.validation, recipe),
        test=at_most(task.test, recipe),
    )


def at_most(problems: Sequence[Problem], recipe: Recipe) -> Sequence[Problem]:
    return _some(problems, recipe.eval_problems, recipe.split_seed)


def _some(problems: Sequence[Problem], count: int | None, seed: int) -> Sequence[Problem]:
    """A seeded choice, since the top of a file is often its easy end."""
    if count is None or len(problems) <= count:
        return problems
    return random.Random(seed).sample(problems, count)


def policy_of(recipe: Recipe) -> Policy:
    policy = load_policy(
        recipe.model,
        lora_rank=recipe.lora_rank,
        device=recipe.device,
        dtype=recipe.dtype,
        system_prompt=recipe.system_prompt,
        instruction=recipe.instruction,
        chat_template_kwargs=recipe.chat_template_kwargs,
        seed=recipe.seed,
        gradient_checkpointing=resources_of(recipe).gradient_checkpointing,
        hint_format=recipe.hint_format,
    )
    if recipe.sampler == "vllm" and (reason := why_unavailable(policy.device.type)):
        logging.getLogger(__name__).warning("%s, so the built-in sampler is in use.", reason)
    return policy


def sampler_of(recipe: Recipe, policy: Policy) -> Sampler:
    """An engine holds one set of weights, so a blend of two policies is sampled here."""
    how = resources_of(recipe)
    if uses_vllm(recipe, policy) and type(policy) is Policy:
        return VllmSampler(policy, how.vllm_gpu_memory_utilization, recipe.vllm_max_model_length)
    return TransformersSampler(policy, how.generation_batch_size)


def uses_vllm(recipe: Recipe, policy: Policy) -> bool:
    return recipe.sampler == "vllm" and not why_unavailable(policy.device.type)


def has_tools(recipe: Recipe, task: Task) -> bool:
    """The recipe names some, or the problems bring their own."""
    return bool(recipe.tools) or any(map(own_tools, [*task.train, *task.test]))


def agent_of(recipe: Recipe, task: Task, policy: Policy) -> Agent | None:
    if not has_tools(recipe, task):
        if recipe.planner:
            raise UserError("A planner chooses among tools, and there are none. Set `tools`.")
        return None
    if recipe.method == "sdpo" or recipe.hints != "none" or recipe.augment:
        raise UserError("SDPO, hints and augmentations work on single replies, not with tools.")
    return Agent(Dialect(policy), find_tools(recipe.tools), recipe.rules)


def micro_batch_of(recipe: Recipe, policy: Policy) -> int:
    return resources_of(recipe).micro_batch_tokens or micro_batch_tokens(
        policy.config, policy.device
    )


def verifier_of(recipe: Recipe, task: Task) -> Function:
    return recipe.verifier or _checked(recipe, task).verifier


def evaluator_of(recipe: Recipe, task: Task) -> Function:
    """Answers that need a text verifier would be misread by the task's own evaluator."""
    if recipe.verifier in TEXT_VERIFIERS:
        return recipe.evaluator or str(recipe.verifier)
    return recipe.evaluator or _checked(recipe, task).evaluator


def _checked(recipe: Recipe, task: Task) -> Task:
    own = (
        recipe.verifier
        or recipe.evaluator
        or callable(recipe.reward)
        or ".py:" in str(recipe.reward)
    )
    if task.fault and (not own or recipe.verifier == "code"):
        raise UserError(task.fault)
    return task


def feedback_of(recipe: Recipe, task: Task) -> Feedback:
    """The recipe's feedback, tried on one failure so that a misnamed argument fails early."""
    feedback = find_feedback(recipe.feedback, verifier_of(recipe, task), task.train)
    feedback("", (task.train or task.test)[0], Verdict(Status.invalid, evidence="empty"))
    feedback.calls.clear()
    return feedback


def grader_of(recipe: Recipe, task: Task) -> Grader:
    limit = recipe.max_completion_length
    verifier = find_verifier(verifier_of(recipe, task))
    buffer = round(recipe.settings.overlong_buffer * limit)
    return Grader(verifier, find_rule(recipe.reward), task.process, limit, buffer)


def without_long_prompts(
    task: Task, policy: Policy, recipe: Recipe, agent: Agent | None = None
) -> Task:
    encode = agent.prompt if agent else policy.chat.encode
    limit = prompt_limit(policy, recipe.sampling, recipe.max_prompt_length)
    fitting = [problem for problem in task.train if len(encode(problem)) <= limit]
    if not fitting:
        raise UserError(f"Every training prompt is longer than the limit of {limit} tokens.")
    if too_long := len(task.train) - len(fitting):
        message = "Left out %d of %d training prompts: they are longer than %d tokens."
        logging.getLogger(__name__).warning(message, too_long, len(task.train), limit)
    return replace(task, train=fitting, too_long=too_long)


def vocabulary_of(policy: Policy) -> str:
    return fingerprint(policy.chat.tokenizer.get_vocab())


def loop_of(
    recipe: Recipe,
    task: Task,
    policy: Policy,
    grader: Grader,
    selector: Selector | None = None,
    agent: Agent | None = None,
    sampler: Sampler | None = None,
) -> Loop:
    kinds: dict[str, Callable[..., PolicyGradient]] = {
        "ppo": PPO,
        "rejection": RejectionSampling,
        "sdpo": partial(SelfDistillation, how=recipe.distillation),
        "sft": Supervised,
    }
    kind = kinds.get(recipe.method, SeparateCredit if recipe.planner else PolicyGradient)
    objective = kind(policy, recipe.settings, recipe.sampling, micro_batch_of(recipe, policy))
    sampled = not isinstance(objective, Supervised) and not recipe.rollouts_from
    if sampled and uses_vllm(recipe, policy):
        objective.importance_cap = recipe.vllm_importance_sampling_cap
    rates = {"policy": recipe.learning_rate, "critic": recipe.critic_learning_rate}
    groups: list[dict[str, Any]] = [
        {
            "params": list(network.trainable().values()),
            "lr": recipe.learning_rate if rates[name] is None else rates[name],
        }
        for name, network in objective.networks().items()
    ]
    optimizer = torch.optim.AdamW(groups, weight_decay=0.0, fused=policy.device.type != "mps")
    selector = selector or Shuffled(task.train, recipe.seed)
    collector = _collector(recipe, task, sampler or sampler_of(recipe, policy), grader, agent)
    if recipe.method == "sdpo":
        reprompter = Reprompter(policy, recipe.max_completion_length, task.columns)
        collector = Reprompted(collector, feedback_of(recipe, task), reprompter, recipe.template)
    return Loop(
        selector, collector, objective, optimizer, recipe.num_iterations, recipe.max_grad_norm
    )


def warm_up_of(loop: Loop, recipe: Recipe, grader: Grader, agent: Agent | None) -> Loop:
    """The same loop and optimiser, imitating: for the first `sft_steps` steps."""
    policy, tokens = loop.objective.policy, loop.objective.micro_batch_tokens
    objective = Supervised(policy, METHODS["sft"], recipe.sampling, tokens)
    collector = _demonstrations(recipe, policy, grader, agent)
    return replace(loop, collector=collector, objective=objective)


def _demonstrations(
    recipe: Recipe, policy: Policy, grader: Grader, agent: Agent | None
) -> Demonstrations:
    count = recipe.prompts_per_step
    return Demonstrations(policy, agent, grader, recipe.sampling, count, recipe.seed)


def _collector(
    recipe: Recipe, task: Task, sampler: Sampler, grader: Grader, agent: Agent | None
) -> Collector:
    policy = sampler.policy
    if recipe.method == "sft":
        return _demonstrations(recipe, policy, grader, agent)
    if recipe.rollouts_from is None:
        return Sampled(
            sampler,
            grader,
            recipe.sampling,
            recipe.prompts_per_step,
            recipe.num_generations,
            recipe.seed,
            recipe.max_prompt_length,
            recipe.max_resamples if recipe.settings.dynamic_sampling else None,
            agent.sample_groups if agent else sample_groups,
        )
    source = load_run(recipe.rollouts_from)
    held_out = {problem.prompt for problem in task.test}
    objections = {
        "has no steps": not source.steps,
        "used another tokenizer": source.info["vocabulary"] != vocabulary_of(policy),
        "used another temperature": source.recipe["temperature"] != recipe.temperature,
        "used another reward": source.info["reward"]["label"] != grader.rule.label,
        "trained on test problems": any(p.prompt in held_out for p in source.problems("train")),
    }
    for objection in filter(objections.get, objections):
        raise UserError(f"Cannot train on the rollouts of {source.folder}: that run {objection}.")
    return Stored(source)
