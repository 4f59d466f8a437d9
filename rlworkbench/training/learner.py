"""`Learner`: a recipe's model, problems and optimiser, as blocks that you call yourself."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.plugins import optional
from rlworkbench.core.records import Group, Problem, Rollout
from rlworkbench.grpo.objective import SMALLER
from rlworkbench.policy.hardware import out_of_memory, threads_for
from rlworkbench.policy.scoring import logprobs_in_pieces, padded
from rlworkbench.sdpo.reprompt.conversation import read_turns
from rlworkbench.training import plugs
from rlworkbench.training.collectors import Sampled
from rlworkbench.training.data_check import check_data
from rlworkbench.training.loop import Loop
from rlworkbench.training.metrics import step_metrics, together_with
from rlworkbench.training.optimiser import set_rates
from rlworkbench.training.parts import Parts
from rlworkbench.training.recipe import RecipeLike, load_recipe
from rlworkbench.training.settings import OptimiserSettings, SamplingSettings

ByToken = Float[Tensor, "group sample token"]


@dataclass(eq=False, repr=False)
class Samples:
    """A group of responses to each of some problems. The tensors are 0 after a response ends."""

    groups: list[Group]
    tokens: Int[Tensor, "group sample token"]
    mask: ByToken  # 1 where the model chose the token
    old_logp: ByToken  # each token's log-probability when it was sampled
    selected: bool  # whether the selector chose the problems, and is yet to hear the results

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
        super().__init__(load_recipe(recipe, **overrides), use="training")
        self.progress, self.steps = progress, 0
        self.grader.try_on(self.task.train[0], self.recipe.num_generations, self.has_tools)
        check_data(self)
        self.task = self.without_long_prompts(self.task)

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
        return Samples(groups, tensor("response_ids", torch.long), mask, old_logp, selected)

    def grade(self, batch: Samples) -> Float[Tensor, "group sample"]:
        """Each reward. A sample that has none gets its group's mean, and leaves `batch.mask`."""
        batch.groups = self.fresh.grade(batch.groups)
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
        rollouts = [rollout for group in batch.groups for rollout in group.rollouts]
        if prompts is not None:
            if isinstance(prompts, str) or len(prompts) != len(batch.groups):
                raise UserError(f"`prompts` needs an entry for each of {len(batch.groups)} groups.")
            pairs = zip(batch.groups, prompts, strict=True)
            rollouts = [rollout for pair in pairs for rollout in self._asked_otherwise(*pair)]
        how = self.micro_batch_tokens, self.recipe.temperature
        with threads_for(self.policy.model), out_of_memory("scoring", SMALLER):
            logp = logprobs_in_pieces(self.policy, rollouts, *how).view_as(batch.mask)
        return torch.where(batch.mask > 0, logp, 0.0)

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
        self._set_rates()
        with threads_for(self.policy.model), out_of_memory("training", SMALLER):
            loss.backward()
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
        start, rate = time.monotonic(), self._set_rates()
        loop = self.sft_loop if self.steps < self.recipe.sft_steps else self.loop
        with threads_for(self.policy.model):
            groups, batch, figures = loop.step()
        self.steps += 1
        sampled = {"step": self.steps} | step_metrics(groups, loop.objective.kind == "sft")
        last = {"learning_rate": rate, "policy_version": self.policy.version}
        last["seconds"] = time.monotonic() - start
        return groups, batch, together_with(sampled, figures, last)

    def _set_rates(self) -> float:
        return set_rates(self.loop.optimizer, self.recipe.part(OptimiserSettings), self.steps)
