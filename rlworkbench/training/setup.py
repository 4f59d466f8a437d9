"""From a recipe to the things that it names. This is the only place where they are made."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from tqdm.auto import tqdm

from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import own_tools
from rlworkbench.agents.play import Agent
from rlworkbench.agents.tools import find_tools
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Rollout, Sampling, Status, Verdict
from rlworkbench.core.settings import Function
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_files import resolve
from rlworkbench.policy.hardware import micro_batch_tokens, sampling_rows, threads_for
from rlworkbench.policy.model import Policy, load_policy
from rlworkbench.policy.sampler import Sampler, TransformersSampler, prompt_limit, sample_groups
from rlworkbench.policy.vllm_sampler import VllmSampler, why_unavailable
from rlworkbench.rlvr.functions import Verifier, find_rule
from rlworkbench.rlvr.grader import Grader
from rlworkbench.rlvr.mapping import RewardMapping
from rlworkbench.sdpo.feedback import Feedback, find_feedback
from rlworkbench.sdpo.reprompter import Reprompter
from rlworkbench.tasks.task import (
    TEXT_VERIFIERS,
    Task,
    fault_under,
    find_verifier,
    load_task,
    question_of,
)
from rlworkbench.tasks.variations import augmented
from rlworkbench.training.accuracy import Evaluation
from rlworkbench.training.memory_planner import Use, prepare, resources_of
from rlworkbench.training.recipe import Recipe
from rlworkbench.training.run import run_of
from rlworkbench.training.settings import DataSettings, ModelSettings, Resources

log = logging.getLogger(__name__)
_planned = WeakKeyDictionary[Any, Resources]()  # for each network that is loaded


class Parts:
    """Each is made when it is first used. Assign one before that, to use your own."""

    def __init__(
        self,
        recipe: Recipe,
        task: Task | None = None,
        policy: Policy | None = None,
        use: Use = "sampling",
    ) -> None:
        self.recipe, self.use = recipe, use
        if task:
            self.task = task
        if policy:
            self.policy = policy

    @cached_property
    def task(self) -> Task:
        how = self.recipe.part(DataSettings)
        task = load_task(how.data, how.eval_data, how.columns, how.encoding, how.split_seed)
        task = _without_tests_among(task, self.trained_on_earlier, self.recipe.model)
        train = some_of(task.train, how.train_problems, how.split_seed)
        return replace(
            task,
            train=augmented(train, self.functions["augment"], how.split_seed),
            validation=some_of(task.validation, how.eval_problems, how.split_seed),
            test=some_of(task.test, how.eval_problems, how.split_seed),
        )

    @cached_property
    def trained_on_earlier(self) -> list[Problem]:
        """If the model is a run's, all that it has learned from."""
        run = run_of(self.recipe.model)
        return run.trained_on() if run else []

    @cached_property
    def resources(self) -> Resources:
        """Planned before the model is loaded. A policy that is handed in brings its own plan."""
        if "policy" not in vars(self):
            return prepare(self.recipe, self.use)
        planned = self.policy.device.type != "cpu" and _planned.get(self.policy.model)
        return planned or resources_of(self.recipe)

    @cached_property
    def policy(self) -> Policy:
        inference = self.use == "inference"
        policy = load_policy(
            **vars(self.recipe.part(ModelSettings)),
            seed=self.recipe.seed,
            gradient_checkpointing=self.resources.gradient_checkpointing and not inference,
            inference=inference,
        )
        _planned[policy.model] = self.resources
        if self.recipe.sampler == "vllm" and (reason := why_unavailable(policy.device.type)):
            log.warning("%s, so the built-in sampler is in use.", reason)
        return policy

    @cached_property
    def teacher(self) -> Policy | None:
        if "teacher_logp" not in self.recipe.settings.needs:
            return None
        name, how = str(self.recipe.teacher_model), self.recipe.part(ModelSettings)
        teacher = load_policy(name, device=how.device, dtype=how.dtype, inference=True)
        if teacher.vocabulary != self.policy.vocabulary:
            raise UserError(f"The teacher {name} has another tokenizer than {how.model}.")
        if (rows := self.policy.config.vocab_size) > teacher.config.vocab_size:
            raise UserError(
                f"{how.model} can sample {rows:,} tokens, and the teacher {name} has rows for only "
                f"{teacher.config.vocab_size:,}. Choose a teacher whose vocabulary is as wide."
            )
        return teacher

    @property
    def uses_vllm(self) -> bool:
        return self.resources.sampler == "vllm" and not why_unavailable(self.policy.device.type)

    @cached_property
    def sampler(self) -> Sampler:
        return self.sampler_for(self.policy)

    def sampler_for(self, policy: Policy) -> Sampler:
        """An engine holds one set of weights, so a blend of two policies is sampled here."""
        if self.uses_vllm and type(policy) is Policy:
            share = self.resources.vllm_gpu_memory_utilization
            return VllmSampler(policy, share, self.recipe.vllm_max_model_length)
        return TransformersSampler(policy, self.resources.generation_batch_size)

    @property
    def micro_batch_tokens(self) -> int:
        named = self.resources.micro_batch_tokens
        return named or micro_batch_tokens(self.policy.config, self.policy.device)

    @cached_property
    def functions(self) -> dict[str, Any]:
        """The settings that may hold a user's code, with each `file.py:function` loaded once."""
        recipe = self.recipe
        single = ("verifier", "evaluator", "reward", "feedback")
        found = {role: resolve(getattr(recipe, role)) for role in single}
        return found | {
            "tools": [*map(resolve, recipe.tools)],
            "augment": [*map(resolve, recipe.augment)],
        }

    @property
    def checks(self) -> tuple[Function, Function]:
        """The verifier and the evaluator: the recipe's, or else the task's."""
        verifier, evaluator = self.functions["verifier"], self.functions["evaluator"]
        if fault := fault_under(self.task, verifier, evaluator, is_users(self.functions["reward"])):
            raise UserError(fault)
        if verifier in TEXT_VERIFIERS:  # the task's own evaluator would misread such answers
            return verifier, evaluator or verifier
        return verifier or self.task.verifier, evaluator or self.task.evaluator

    @cached_property
    def grader(self) -> Grader:
        limit, rule = self.recipe.max_completion_length, find_rule(self.functions["reward"])
        buffer = round(self.recipe.settings.overlong_buffer * limit)
        return Grader(find_verifier(self.checks[0]), rule, self.task.process, limit, buffer)

    @cached_property
    def evaluator(self) -> Verifier:
        return find_verifier(self.checks[1])

    @cached_property
    def feedback(self) -> Feedback:
        """It is tried on one failure, so that a misnamed argument fails early."""
        task = self.task
        feedback = find_feedback(self.functions["feedback"], self.checks[0], task.train)
        feedback("", (task.train or task.test)[0], Verdict(Status.invalid, evidence="empty"))
        feedback.calls.clear()
        return feedback

    @cached_property
    def reprompter(self) -> Reprompter:
        return Reprompter(self.policy, self.recipe.max_completion_length, self.task.columns)

    @cached_property
    def has_tools(self) -> bool:
        """The recipe names some, or the problems bring their own."""
        return bool(self.recipe.tools) or any(map(own_tools, [*self.task.train, *self.task.test]))

    @cached_property
    def agent(self) -> Agent | None:
        recipe = self.recipe
        if not self.has_tools:
            if recipe.planner:
                raise UserError("A planner chooses among tools, and there are none. Set `tools`.")
            return None
        if recipe.settings.kind == "sdpo" or recipe.hints != "none" or recipe.augment:
            raise UserError("SDPO, hints and augmentations work on single replies, not with tools.")
        return Agent(Dialect(self.policy), find_tools(self.functions["tools"]), recipe.rules)

    @property
    def prompt_limit(self) -> int:
        return prompt_limit(self.policy, self.recipe.sampling, self.recipe.max_prompt_length)

    def without_long_prompts(self, task: Task) -> Task:
        encode = self.agent.prompt if self.agent else self.policy.chat.encode
        limit = self.prompt_limit
        fitting = [problem for problem in task.train if len(encode(problem)) <= limit]
        if not fitting:
            raise UserError(f"Every training prompt is longer than the limit of {limit} tokens.")
        if too_long := len(task.train) - len(fitting):
            message = "Left out %d of %d training prompts: they are longer than %d tokens."
            log.warning(message, too_long, len(task.train), limit)
        return replace(task, train=fitting, too_long=too_long)

    def is_right(self, problem: Problem, reply: Rollout) -> bool:
        """By the verifier, for a reply that has come straight from a sampler."""
        text = self.policy.chat.whole_reply(problem, reply).text
        return self.grader.verifier(text, problem, reply.truncated).status is Status.correct

    def measure(self, problems: Sequence[Problem], progress: str = "") -> Evaluation:
        """Always at temperature 1 and by the evaluator, never by the reward."""
        recipe = self.recipe
        with threads_for(self.policy.model):
            return evaluate(
                self.sampler,
                problems,
                self.evaluator,
                Sampling(recipe.max_completion_length),
                recipe.eval_samples,
                recipe.seed,
                recipe.max_prompt_length,
                progress,
                self.agent.sample_groups if self.agent else sample_groups,
            )


def _without_tests_among(task: Task, seen: Sequence[Problem], model: str) -> Task:
    if not seen:
        return task
    questions = set(map(question_of, seen))
    validation, test = (
        [problem for problem in problems if question_of(problem) not in questions]
        for problems in (task.validation, task.test)
    )
    if not test:
        raise UserError(f"{model} has trained on every test problem. Name others with --eval-data.")
    if left_out := len(task.test) - len(test):
        log.warning("Left out %d test problems that %s has trained on.", left_out, model)
    return replace(task, validation=validation, test=test)


def is_users(function: Any) -> bool:
    """Code, and not a built-in's name or a mapping."""
    return callable(function) and not isinstance(function, RewardMapping)


def some_of(problems: Sequence[Problem], count: int | None, seed: int) -> Sequence[Problem]:
    """A seeded choice, since the top of a file is often its easy end."""
    if count is None or len(problems) <= count:
        return problems
    return random.Random(seed).sample(problems, count)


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
            groups += [evaluator.judge(group) for group in sampled]
            bar.update(len(chunk))
    result = Evaluation(groups)
    if result.too_long:
        message = "%d of %d prompts are too long to score, and count as failures."
        logging.getLogger(__name__).warning(message, result.too_long, len(groups))
    return result
