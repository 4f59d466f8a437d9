"""From a recipe to the things that it names: the task, the model, its sampler and the graders."""

import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from tqdm.auto import tqdm

from rlworkbench import topics
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import (
    TOO_LONG,
    Group,
    Ids,
    Problem,
    Rollout,
    Sampling,
    Status,
)
from rlworkbench.core.server import is_served
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_functions import UserFunction, resolve
from rlworkbench.grpo.method import Method
from rlworkbench.policy.conversation import demonstration
from rlworkbench.policy.hardware import micro_batch_tokens, sampling_rows, threads_for
from rlworkbench.policy.model import Policy, load_policy
from rlworkbench.policy.sampler import Sampler, TransformersSampler, prompt_limit, sample_groups
from rlworkbench.policy.vllm_sampler import VllmSampler, why_unavailable
from rlworkbench.recipe import Function, Recipe
from rlworkbench.rlvr.grader import Grader, Verifier, find_rule
from rlworkbench.rlvr.rewards import RewardMapping
from rlworkbench.tasks.gsm8k import without_calculator_notes
from rlworkbench.tasks.problems import unused_columns
from rlworkbench.tasks.task import Task, fault_under, is_built_in, load_task, question_of
from rlworkbench.tasks.variations import augmented
from rlworkbench.tasks.verifiers import (
    CODE_VERIFIERS,
    TEXT_VERIFIERS,
    describe_choice,
    find_verifier,
    try_verifier,
)
from rlworkbench.training.memory_planner import Resources, Use, prepare, resources_of
from rlworkbench.training.methods import method_of
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.run import run_of

CHECK_SECONDS = 30
OWN_VERIFIER_ROWS = 8  # of the data check, since a call may cost money
log = logging.getLogger(__name__)
_planned = WeakKeyDictionary[Any, Resources]()  # for each network that is loaded


class SingleReply:
    """The plain environment, in which an episode is one reply. A method may bring another."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.controls: dict[
            str, dict[str, Any]
        ] = {}  # other settings to score the last weights under

    def prompt(self, problem: Problem) -> Ids:
        return self.policy.chat.encode(problem)

    sample_groups = staticmethod(sample_groups)  # policy/sampler.py's, as it is

    def demonstrate(
        self, problems: Sequence[Problem], seed: int, sampling: Sampling
    ) -> list[Group]:
        """Each problem's written solution, as if it had been sampled."""
        return [self._written(problem) for problem in problems]

    def _written(self, problem: Problem) -> Group:
        """One that does not fit is left out whole: a cut one would teach the model not to stop."""
        solution = without_calculator_notes(problem.solution) or problem.answer
        reply = {"role": "assistant", "content": solution}
        chat = self.policy.chat
        messages = [*chat.messages(problem), *problem.tool_turns, reply]
        rollouts = demonstration(self.policy, messages, **chat.tool_options(problem))
        longest = max(len(r.prompt_ids) + len(r.response_ids) for r in rollouts)
        if longest > self.policy.context_length:
            return Group(problem, (), TOO_LONG)
        return Group(problem, tuple(rollouts))


class Setup:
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
        recipe, seed = self.recipe, self.recipe.split_seed
        task = load_task(recipe.data, recipe.eval_data, recipe.columns, recipe.encoding, seed)
        task = _without_tests_among(task, self.trained_on_earlier, recipe.model)
        train = some_of(task.train, recipe.train_problems, seed)
        return replace(
            task,
            train=augmented(train, self.functions["augment"], seed),
            validation=some_of(task.validation, recipe.eval_problems, seed),
            test=some_of(task.test, recipe.eval_problems, seed),
        )

    @cached_property
    def method(self) -> Method:
        method = method_of(self.recipe)
        if topics.TOOL_COLUMNS.intersection(self.task.columns):
            method = topics.find(topics.WITH_OWN_TOOLS)(method, self.recipe, self.task)
        return method

    @cached_property
    def trained_on_earlier(self) -> list[Problem]:
        """If the model is a run's, all that it has learned from."""
        run = run_of(self.recipe.model)
        return run.trained_on() if run else []

    @cached_property
    def resources(self) -> Resources:
        """Planned before the model is loaded. A policy that is handed in brings its own plan."""
        if is_served(self.recipe.model):
            raise UserError(
                "This needs a model's weights, and a server gives only its replies. Name the "
                "model by its hub id or folder."
            )
        if "policy" not in vars(self):
            return prepare(self.recipe, self.use)
        planned = self.policy.device.type != "cpu" and _planned.get(self.policy.model)
        return planned or resources_of(self.recipe)

    @cached_property
    def policy(self) -> Policy:
        recipe, inference = self.recipe, self.use == "inference"
        policy = load_policy(
            recipe.model,
            lora_rank=recipe.lora_rank,
            device=recipe.device,
            dtype=recipe.dtype,
            system_prompt=recipe.system_prompt,
            instruction=recipe.instruction,
            chat_template_kwargs=recipe.chat_template_kwargs,
            hint_format=recipe.hint_format,
            seed=recipe.seed,
            gradient_checkpointing=self.resources.gradient_checkpointing and not inference,
            inference=inference,
        )
        _planned[policy.model] = self.resources
        if self.recipe.sampler == "vllm" and (reason := why_unavailable(policy.device.type)):
            log.warning("The built-in sampler is in use: %s.", reason)
        return policy

    @cached_property
    def teacher(self) -> Policy | None:
        if not self.method.needs_teacher_model:
            return None
        recipe, name = self.recipe, str(self.recipe.teacher_model)
        teacher = load_policy(name, device=recipe.device, dtype=recipe.dtype, inference=True)
        if teacher.vocabulary != self.policy.vocabulary:
            raise UserError(f"The teacher {name} has another tokenizer than {recipe.model}.")
        if (rows := self.policy.config.vocab_size) > teacher.config.vocab_size:
            raise UserError(
                f"{recipe.model} can sample {rows:,} tokens, and the teacher {name} has rows "
                f"for only {teacher.config.vocab_size:,}. Choose one whose vocabulary is as wide."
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
            length, sequences = self.recipe.vllm_max_model_length, self.resources.vllm_sequences
            return VllmSampler(policy, share, length, sequences)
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
        functions = {role: resolve(getattr(recipe, role)) for role in single}
        return functions | {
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
        buffer = round(self.method.overlong_buffer * limit)
        return Grader(find_verifier(self.checks[0]), rule, self.task.process, limit, buffer)

    @cached_property
    def evaluator(self) -> Verifier:
        return find_verifier(self.checks[1])

    @property
    def has_tools(self) -> bool:
        return self.method.environment is not None

    @cached_property
    def environment(self) -> Any:
        """What turns a problem into a prompt, and plays its episodes."""
        make = self.method.environment
        return make(self) if make else SingleReply(self.policy)

    @property
    def prompt_limit(self) -> int:
        return prompt_limit(self.policy, self.recipe.sampling, self.recipe.max_prompt_length)

    def without_long_prompts(self, task: Task) -> Task:
        encode, limit = self.environment.prompt, self.prompt_limit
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
        recipe, policy = self.recipe, self.policy
        sampling, samples = Sampling(recipe.max_completion_length), recipe.eval_samples
        rows = sampling_rows(policy.config, policy.device, sampling.max_new_tokens + 64)
        size = max(1, min(1024, rows) // samples)  # about one batch, so that the bar moves
        bar = tqdm(total=len(problems), desc=progress, disable=not progress, leave=False, delay=2)
        groups: list[Group] = []
        with bar, threads_for(policy.model):
            for start in range(0, len(problems), size):
                chunk = problems[start : start + size]
                seed = derive_seed(recipe.seed, "evaluate", start)
                sampled = self.environment.sample_groups(
                    self.sampler, chunk, samples, sampling, seed, recipe.max_prompt_length
                )
                groups += [self.evaluator.judge(group) for group in sampled]
                bar.update(len(chunk))
        result = Evaluation(groups)
        if result.too_long:
            message = "%d of %d prompts are too long to score, and count as failures."
            log.warning(message, result.too_long, len(groups))
        return result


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


def check_data(setup: Setup) -> None:
    """Before training on a user's data: say how it will be graded, and try that.

    It stops only a run that learns from the verifier: not SFT, nor a user's own reward.
    """
    recipe, task = setup.recipe, setup.task
    if is_built_in(recipe.data) or not recipe.check_data:
        return
    verifier, problems = setup.grader.verifier, [*task.train, *task.validation, *task.test]
    name = chosen if isinstance(chosen := setup.checks[0], str) else ""
    functions = [UserFunction(f) for f in setup.functions.values() if is_users(f)]
    read = [parameter.name for function in functions for parameter in function.parameters]
    read += [*recipe.template.other_names, *(["schema"] if name == "json_schema" else [])]
    unused = unused_columns(problems, recipe.columns, name in CODE_VERIFIERS, read)
    why = "the recipe names it" if recipe.verifier else task.why
    check = try_verifier(
        problems, verifier, name, CHECK_SECONDS, None if name else OWN_VERIFIER_ROWS
    )
    log.warning("%s %s", describe_choice(name or verifier.call.name, why, unused), check.summary)
    learns_from_it = not setup.method.from_solutions and not is_users(setup.functions["reward"])
    if learns_from_it and (fault := check.fault(built_in=bool(name))):
        raise UserError(f"{fault} To train anyway, set check_data=false.")
    for warning in check.warnings:
        log.warning("%s", warning)
