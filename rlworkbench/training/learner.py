"""`Learner`: the one training loop, and its blocks for you to call. A method chooses its plugs."""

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
from rlworkbench.grpo.objective import SMALLER, Batch, PolicyGradient
from rlworkbench.grpo.supervised import Supervised
from rlworkbench.policy.hardware import choose_device, half_precision, out_of_memory, threads_for
from rlworkbench.policy.loss_scaling import scaled_backward
from rlworkbench.policy.model import adapter_merged_into, source_of
from rlworkbench.policy.scoring import logprobs_in_pieces, padded
from rlworkbench.recipe import Recipe
from rlworkbench.tasks.chats import read_turns
from rlworkbench.training.collectors import (
    Collector,
    Demonstrations,
    OnPolicy,
    Selector,
    Shuffled,
    Stored,
    require_graded,
)
from rlworkbench.training.methods import METHODS
from rlworkbench.training.metrics import Evaluation, step_metrics, together_with
from rlworkbench.training.optimiser import new_optimiser, set_rates
from rlworkbench.training.process_group import ProcessGroup
from rlworkbench.training.recipe_files import RecipeLike, load_recipe, with_its_method
from rlworkbench.training.setup import Setup, check_data

ByToken = Float[Tensor, "group sample token"]
_PLUGS = ("selector", "collector", "objective")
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
    def rollouts(self) -> list[Rollout]:
        return [rollout for group in self.groups for rollout in group.rollouts]

    @property
    def responses(self) -> list[list[str]]:
        return [[rollout.text for rollout in group.rollouts] for group in self.groups]


class Learner(Setup):
    """A recipe's model, problems and optimiser, as blocks that you call yourself.

    It takes a recipe and overrides, as `train` does, and writes no files.
    """

    def __init__(self, recipe: RecipeLike, *, progress: bool = False, **overrides: Any) -> None:
        loaded = with_its_method(load_recipe(recipe, **overrides))
        super().__init__(_in_float32_if_needed(loaded), use="training")
        self.progress, self.steps = progress, 0
        self.grader.try_on(self.task.train[0], self.recipe.num_generations, self.has_tools)
        check_data(self)
        self.task = self.without_long_prompts(self.task)
        self.process_group: ProcessGroup | None = None
        self.notices: list[str] = []  # how the method's `start` changed the run, if it did
        if self.method.start:
            self.method.start(self)

    def use_recipe(self, recipe: Recipe, why: str) -> None:
        """For a method's `start`, which may find that the recipe cannot be followed as it is."""
        log.warning("%s", why)
        self.recipe = recipe
        self.notices.append(why)
        del self.method

    @cached_property
    def selector(self) -> Selector:
        if self.method.selector:
            return _require_method(self.method.selector(self), "selector", "select")
        return self.plain_selector()

    def plain_selector(self) -> Shuffled:
        """The order of the problems, unless the method has a selector. That may wrap this."""
        return Shuffled(self.task.train, self.recipe.seed)

    @cached_property
    def collector(self) -> Collector:
        if self.method.collector:
            return _require_method(self.method.collector(self), "collector", "collect")
        return self.plain_collector()

    def plain_collector(self) -> Collector:
        """Where the groups come from, unless the method has a collector. That may wrap this."""
        if self.method.from_solutions:
            return Demonstrations(self)
        if self.recipe.rollouts_from:
            return Stored(self, self.recipe.rollouts_from)
        return self.on_policy

    @cached_property
    def on_policy(self) -> OnPolicy:
        """The collector that samples and grades, for `sample` and for `step` alike."""
        return OnPolicy(self)

    @cached_property
    def objective(self) -> PolicyGradient:
        make = self.method.objective or PolicyGradient
        objective = make(self.policy, self.method, self.recipe, self.micro_batch_tokens)
        objective.teacher_model = self.teacher
        has_ratio = not isinstance(objective, Supervised)
        if self.uses_vllm and has_ratio and not self.recipe.rollouts_from:
            objective.importance_cap = self.recipe.vllm_importance_sampling_cap
        return objective

    @cached_property
    def sft_objective(self) -> PolicyGradient:
        """For the first `sft_steps` steps, which share the optimiser with the rest."""
        return Supervised(self.policy, METHODS["sft"], self.recipe, self.micro_batch_tokens)

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        return new_optimiser(self.objective.networks(), self.recipe)

    def step(self) -> tuple[list[Group], Batch, dict[str, Any]]:
        """One step of the recipe's own method, as `train` takes it: groups, batch and metrics."""
        start, rate = time.monotonic(), self._start_step()
        is_warming_up = self.steps < self.recipe.sft_steps
        with threads_for(self.policy.model):
            if is_warming_up:
                groups, batch, figures = self.learn(Demonstrations(self), self.sft_objective)
            else:
                groups, batch, figures = self.learn(self.collector, self.objective)
        self.steps += 1
        written = is_warming_up or self.method.from_solutions
        sampled = {"step": self.steps} | step_metrics(groups, written)
        last = {"learning_rate": rate, "policy_version": self.policy.version}
        last["seconds"] = time.monotonic() - start
        return groups, batch, together_with(sampled, figures, last)

    def learn(
        self, collector: Collector, objective: PolicyGradient
    ) -> tuple[list[Group], Batch, dict[str, float]]:
        """From problems to updated weights. Every method is a choice of these plugs."""
        groups = collector.collect(self.selector)  # choose problems, sample, verify, reward
        optional(self.selector, "observe", groups)
        batch = objective.prepare(groups)  # rewards become advantages
        updates = [self.improve(objective, batch) for _ in range(self.recipe.num_iterations)]
        recorded = objective.finish(batch)
        means = {name: sum(each[name] for each in updates) / len(updates) for name in updates[0]}
        reported = [optional(plug, "metrics") for plug in (self.selector, collector, objective)]
        return groups, recorded, together_with(means, batch.metrics, *reported)

    def improve(self, objective: PolicyGradient, batch: Batch) -> dict[str, float]:
        """One update of the weights."""
        return self.backward(objective, batch) | {"grad_norm": self.descend()}

    def backward(self, objective: PolicyGradient, batch: Batch) -> dict[str, float]:
        """Accumulate the step's gradient, in this process or shared among several."""
        tokens = float(batch.mask.sum())
        useful = objective.worth_computing(batch)
        if self.process_group:
            sums = self.process_group.backward(objective, useful)
        else:
            sums = objective.backward(useful)
        figures = {"loss": float(sums.pop("loss", 0)), "grad_norm": 0.0, "clipped": 0.0}
        figures |= {name: total / tokens for name, total in sums.items()}
        if batch.sampler_gap is not None and tokens:
            gap = batch.sampler_gap.abs()
            figures["sampler_gap"] = float(gap.sum()) / tokens
            figures["sampler_gap_max"] = float(gap.max())
        return figures | {"tokens_trained": float(useful.mask.sum())}

    def descend(self) -> float:
        """Clip the gradient, and step. With none, not even Adam's momentum moves a weight."""
        norms = [
            torch.nn.utils.clip_grad_norm_(network.trainable().values(), self.recipe.max_grad_norm)
            for network in self.objective.networks().values()
        ]
        try:
            if not all(norm.isfinite() for norm in norms):
                raise UserError("The gradient is not finite. Check the loss, or lower the rate.")
            if any(norms):
                self.policy.version += 1  # first, so that half an update shows too
                with out_of_memory("updating", "lora_rank, or set it if it is 0"):
                    self.optimizer.step()
        finally:
            self.optimizer.zero_grad()
        return float(norms[0])

    def state_dict(self) -> dict[str, Any]:
        moments = {str(index): s for index, s in self.optimizer.state_dict()["state"].items()}
        plugs = {name: optional(getattr(self, name), "state_dict") for name in _PLUGS}
        return {"optimizer": moments} | plugs

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in _PLUGS:
            optional(getattr(self, name), "load_state_dict", state[name])
        moments = {int(index): moment for index, moment in state["optimizer"].items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})

    # The blocks, for a loop of your own

    @property
    def model(self) -> Any:
        """The transformers model that is being trained."""
        return self.policy.model

    def sample(self, problems: Sequence[Problem] | None = None) -> Samples:
        """A group of responses to each of the next problems, or of `problems`."""
        selected = problems is None
        with threads_for(self.policy.model):
            if problems is None:
                problems = self.selector.select(self.recipe.prompts_per_step)
            if not problems or not all(isinstance(problem, Problem) for problem in problems):
                raise UserError(
                    "`problems` is a list of `Problem`s, such as learner.task.train[:4]."
                )
            groups = self.on_policy.sample(problems)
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
        batch.groups = self.on_policy.grade(batch.groups)
        require_graded(batch.groups)
        if reason := Evaluation(batch.groups).ungraded:
            log.warning("%s They leave the mask.", reason)
        if batch.selected:
            batch.selected = False
            optional(self.selector, "observe", batch.groups)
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
        rollouts = batch.rollouts
        if prompts is not None:
            if isinstance(prompts, str) or len(prompts) != len(batch.groups):
                raise UserError(f"`prompts` needs an entry for each of {len(batch.groups)} groups.")
            pairs = zip(batch.groups, prompts, strict=True)
            rollouts = [rollout for pair in pairs for rollout in self._asked_otherwise(*pair)]
        tokens, temperature = self.micro_batch_tokens, self.recipe.temperature
        with threads_for(self.policy.model), out_of_memory("scoring", SMALLER):
            logp = logprobs_in_pieces(self.policy, rollouts, tokens, temperature).view_as(
                batch.mask
            )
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

    def _asked_otherwise(self, group: Group, asked: Any) -> list[Rollout]:
        is_one = isinstance(asked, str) or isinstance(asked[0], dict)
        prompts = [asked] * len(group.rollouts) if is_one else asked
        if len(prompts) != len(group.rollouts):
            raise UserError(f"A group has {len(group.rollouts)} samples, not {len(prompts)}.")
        rollouts = []
        for rollout, prompt in zip(group.rollouts, prompts, strict=True):
            content = prompt if isinstance(prompt, str) else read_turns(prompt, "a prompt")
            ids = self.policy.chat.encode_instead(group.problem, content)
            if len(ids + rollout.response_ids) > self.policy.context_length:
                raise UserError(f"A prompt of {len(ids):,} tokens leaves no room for its response.")
            rollouts.append(replace(rollout, prompt_ids=ids))
        return rollouts

    def update(self, loss: Float[Tensor, ""]) -> float:
        """Backward, clip, step. Returns the gradient's norm."""
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            raise UserError("The loss should be one number, made from learner.logprobs(batch).")
        self._start_step()
        with threads_for(self.policy.model), out_of_memory("training", SMALLER):
            may_repeat = self.policy.compute_dtype == torch.float16
            networks = self.objective.networks().values()
            scaled_backward(
                networks, lambda scale: (scale * loss).backward(retain_graph=may_repeat)
            )
            if all(weight.grad is None for weight in self.policy.trainable().values()):
                raise UserError("That loss is not this learner's. Make it from its own logprobs.")
            norm = self.descend()
        self.steps += 1
        return norm

    def evaluate(self, split: str = "test") -> float:
        """Held-out accuracy. Anything that you tune should look at "validation"."""
        require_known("split", [split], ["test", "validation", "train"])
        if not (problems := getattr(self.task, split)):
            raise UserError(f"{self.recipe.data} is too small to have a {split} split.")
        return self.measure(problems).accuracy

    def _start_step(self) -> float:
        """Forget any gradient that was only looked at, and set this step's rate. Returns that."""
        recipe = self.recipe
        if recipe.lr_scheduler_type != "constant" and self.steps >= max(
            recipe.steps, recipe.warmup_steps
        ):
            raise UserError(
                f"The {recipe.lr_scheduler_type} schedule has fallen to 0 after its {recipe.steps} "
                "steps. Make the learner with more steps, or with lr_scheduler_type='constant'."
            )
        self.optimizer.zero_grad()
        return set_rates(self.optimizer, recipe, self.steps)


def _require_method(plug: Any, role: str, name: str) -> Any:
    if not hasattr(plug, name):
        raise UserError(f"The method's {role} should make an object with a {name}() method.")
    return plug


def _in_float32_if_needed(recipe: Recipe) -> Recipe:
    """As `load_policy` will have it, so that the plan for memory and the run's record agree."""
    by_default = recipe.dtype == "auto" and half_precision(choose_device(recipe.device))
    is_half = by_default or recipe.dtype in ("bfloat16", "float16")
    if not (is_half and adapter_merged_into(Path(source_of(recipe.model)))):
        return recipe
    log.warning(
        "Half precision would round away what %s has learned, so this uses float32.", recipe.model
    )
    return recipe.changed(dtype="float32")
