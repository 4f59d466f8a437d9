"""`Learner`: a recipe's model, problems and optimiser, as blocks that you call yourself."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Group, Problem, Rollout
from rlworkbench.core.user_functions import optional
from rlworkbench.grpo.objective import SMALLER
from rlworkbench.policy.hardware import choose_device, choose_dtype, out_of_memory, threads_for
from rlworkbench.policy.model import source_of
from rlworkbench.policy.saving import adapter_merged_into
from rlworkbench.policy.scoring import logprobs_in_pieces, padded
from rlworkbench.sdpo.conversation import read_turns
from rlworkbench.sdpo.method import from_reward_alone, why_not_to_distil
from rlworkbench.training import plugs
from rlworkbench.training.accuracy import Evaluation
from rlworkbench.training.collectors import Sampled, require_graded
from rlworkbench.training.data_check import check_data
from rlworkbench.training.loop import Loop
from rlworkbench.training.metrics import step_metrics, together_with
from rlworkbench.training.optimiser import set_rates
from rlworkbench.training.recipe import Recipe, RecipeLike, load_recipe, with_its_method
from rlworkbench.training.settings import OptimiserSettings, SamplingSettings
from rlworkbench.training.setup import Parts

ByToken = Float[Tensor, "group sample token"]
log = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Samples:
    """A group of responses to each of some problems. The tensors are 0 after a response ends."""

    groups: list[Group]
    tokens: Int[Tensor, "group sample token"]
    mask: ByToken  # 1 where the model chose the token
    old_logp: ByToken  # each token's log-probability when it was sampled
    selected: bool  # whether the selector chose the problems, and is yet to hear the results
    vocabulary: str  # a hash of the tokenizer that `tokens` belong to

    def __repr__(self) -> str:
        return "<Samples: {} groups of {}, up to {} tokens each>".format(*self.mask.shape)

    @property
    def problems(self) -> list[Problem]:
        return [group.problem for group in self.groups]

    @property
    def responses(self) -> list[list[str]]:
        return [[rollout.text for rollout in group.rollouts] for group in self.groups]


class Learner(Parts):
    """It takes a recipe and overrides, as `train` does, and writes no files."""

    def __init__(self, recipe: RecipeLike, *, progress: bool = False, **overrides: Any) -> None:
        loaded = with_its_method(load_recipe(recipe, **overrides))
        super().__init__(_in_float32_if_needed(loaded), use="training")
        self.progress, self.steps = progress, 0
        self.grader.try_on(self.task.train[0], self.recipe.num_generations, self.has_tools)
        check_data(self)
        self.task = self.without_long_prompts(self.task)
        self.without_teacher = why_not_to_distil(self)
        if self.without_teacher:
            log.warning("%s", self.without_teacher)
            self.recipe = from_reward_alone(self.recipe)

    @cached_property
    def fresh(self) -> Sampled:
        """The collector that samples and grades, for `sample` and for `step` alike."""
        how, dynamic = self.recipe.part(SamplingSettings), self.recipe.settings.dynamic_sampling
        return Sampled(self.sampler, self.grader, how, self.recipe.seed, dynamic, self.agent)

    @cached_property
    def loop(self) -> Loop:
        return plugs.loop_of(self)

    @cached_property
    def sft_loop(self) -> Loop:
        """The same loop and optimiser, imitating: for the first `sft_steps` steps."""
        return plugs.imitating(self, self.loop)

    def sample(self, problems: Sequence[Problem] | None = None) -> Samples:
        """A group of responses to each of the next problems, or of `problems`."""
        selected = problems is None
        with threads_for(self.policy.model):
            if problems is None:
                problems = self.loop.selector.select(self.recipe.prompts_per_step)
            if not problems or not all(isinstance(problem, Problem) for problem in problems):
                raise UserError(
                    "`problems` is a list of `Problem`s, such as learner.task.train[:4]."
                )
            groups = self.fresh.sample(problems)
        if long := [group.problem.prompt for group in groups if group.dropped]:
            raise UserError(f"{long[0][:60]!r} is longer than {self.prompt_limit} tokens.")

        def tensor(field: str, dtype: torch.dtype) -> Tensor:
            rows = [getattr(rollout, field) for group in groups for rollout in group.rollouts]
            return padded(rows, dtype, self.policy.device).unflatten(0, (len(groups), -1))

        mask, old_logp = tensor("action_mask", torch.float32), tensor("logprobs", torch.float32)
        tokens = tensor("response_ids", torch.long)
        return Samples(groups, tokens, mask, old_logp, selected, self.policy.vocabulary)

    def grade(self, batch: Samples) -> Float[Tensor, "group sample"]:
        """Each reward. A sample that has none gets its group's mean, and leaves `batch.mask`."""
        batch.groups = self.fresh.grade(batch.groups)
        require_graded(batch.groups)
        if reason := Evaluation(batch.groups).ungraded:
            log.warning("%s They leave the mask.", reason)
        if batch.selected:
            batch.selected = False
            optional(self.loop.selector, "observe", batch.groups)
        rewards = torch.zeros(batch.mask.shape[:2], device=self.policy.device)
        for row, group in enumerate(batch.groups):
            for column, rollout in enumerate(group.rollouts):
                if (reward := rollout.reward.value) is None:
                    reward, batch.mask[row, column] = fmean(group.rewards or [0]), 0
                rewards[row, column] = reward
        return rewards

    def logprobs(self, batch: Samples, prompts: Sequence[Any] | None = None) -> ByToken:
        """log π of each sampled token under today's weights, with gradient.

        `prompts` puts the same responses after other questions. It has one for each group, or a
        list with one for each of that group's samples. Each is text, or a list of chat messages.
        """
        if batch.vocabulary != self.policy.vocabulary:
            raise UserError(
                f"That batch's tokens are of another tokenizer than {self.recipe.model}."
            )
        rollouts = [rollout for group in batch.groups for rollout in group.rollouts]
        if prompts is not None:
            if isinstance(prompts, str) or len(prompts) != len(batch.groups):
                raise UserError(f"`prompts` needs an entry for each of {len(batch.groups)} groups.")
            pairs = zip(batch.groups, prompts, strict=True)
            rollouts = [rollout for pair in pairs for rollout in self._asked_otherwise(*pair)]
        how = self.micro_batch_tokens, self.recipe.temperature
        with threads_for(self.policy.model), out_of_memory("scoring", SMALLER):
            logp = logprobs_in_pieces(self.policy, rollouts, *how).view_as(batch.mask)
        logp = torch.where(batch.mask > 0, logp, 0.0)
        if logp.requires_grad:
            logp.register_hook(partial(self._on_backward, self.policy.version))
        return logp

    def _on_backward(self, version: int, _: Tensor) -> None:
        if version != self.policy.version:
            raise UserError(
                "This loss was made before the last update, from weights that are gone. Call "
                "logprobs again after each update, or add the losses up and update once."
            )

    def _asked_otherwise(self, group: Group, given: Any) -> list[Rollout]:
        is_one = isinstance(given, str) or isinstance(given[0], dict)
        prompts = [given] * len(group.rollouts) if is_one else given
        if len(prompts) != len(group.rollouts):
            raise UserError(f"A group has {len(group.rollouts)} samples, not {len(prompts)}.")
        found = []
        for rollout, prompt in zip(group.rollouts, prompts, strict=True):
            content = prompt if isinstance(prompt, str) else read_turns(prompt, "a prompt")
            ids = self.reprompter.encode(group.problem, content)
            if len(ids + rollout.response_ids) > self.policy.context_length:
                raise UserError(f"A prompt of {len(ids):,} tokens leaves no room for its response.")
            found.append(replace(rollout, prompt_ids=ids))
        return found

    def update(self, loss: Float[Tensor, ""]) -> float:
        """Backward, clip, step. Returns the gradient's norm."""
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise UserError("The loss should be one number, made from learner.logprobs(batch).")
        self._start_step()
        with threads_for(self.policy.model), out_of_memory("training", SMALLER):
            loss.backward()
            if all(weight.grad is None for weight in self.policy.trainable().values()):
                raise UserError("That loss is not this learner's. Make it from its own logprobs.")
            norm = self.loop.descend()
        self.steps += 1
        return norm

    def evaluate(self, split: str = "test") -> float:
        """Held-out accuracy. Anything that you tune should look at "validation"."""
        require_known("split", [split], ["test", "validation", "train"])
        if not (problems := getattr(self.task, split)):
            raise UserError(f"{self.recipe.data} is too small to have a {split} split.")
        return self.measure(problems).accuracy

    def step(self) -> tuple[list[Group], Any, dict[str, Any]]:
        """One step of the recipe's own method, as `train` takes it: groups, batch and metrics."""
        start, rate = time.monotonic(), self._start_step()
        loop = self.sft_loop if self.steps < self.recipe.sft_steps else self.loop
        with threads_for(self.policy.model):
            groups, batch, figures = loop.step()
        self.steps += 1
        sampled = {"step": self.steps} | step_metrics(groups, loop.objective.kind == "sft")
        last = {"learning_rate": rate, "policy_version": self.policy.version}
        last["seconds"] = time.monotonic() - start
        return groups, batch, together_with(sampled, figures, last)

    def _start_step(self) -> float:
        """Forget any gradient that was only looked at, and set this step's rate. Returns that."""
        how = self.recipe.part(OptimiserSettings)
        if how.lr_scheduler_type != "constant" and self.steps >= max(how.steps, how.warmup_steps):
            raise UserError(
                f"The {how.lr_scheduler_type} schedule has fallen to 0 after its {how.steps} "
                "steps. Make the learner with more steps, or with lr_scheduler_type='constant'."
            )
        self.loop.optimizer.zero_grad()
        return set_rates(self.loop.optimizer, how, self.steps)


def _in_float32_if_needed(recipe: Recipe) -> Recipe:
    """As `load_policy` will have it, so that the plan for memory and the run's record agree."""
    is_half = choose_dtype(recipe.dtype, choose_device(recipe.device)) != torch.float32
    if not (is_half and adapter_merged_into(Path(source_of(recipe.model)))):
        return recipe
    log.warning(
        "bfloat16 would round away what %s has learned, so this uses float32.", recipe.model
    )
    return recipe.model_copy(update={"dtype": "float32"})
