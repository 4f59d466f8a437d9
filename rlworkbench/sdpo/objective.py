"""The SDPO objective, alone or mixed with GRPO's, and whose weights read its reprompts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from rlworkbench.core.records import Group, Rollout
from rlworkbench.grpo.losses import PROPORTIONAL, PerToken, truncated_importance
from rlworkbench.grpo.method import Method
from rlworkbench.grpo.objective import Batch, PolicyGradient
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.policy.scoring import Head, Predictions, chunk_size, in_chunks, micro_batches
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo import losses


class SelfDistillation(PolicyGradient):
    """(1 − weight) × GRPO's loss + weight × the distillation loss, over the same tokens."""

    own_metrics = ("credit",)
    needed_to_learn = "a teacher"

    def __init__(
        self, policy: Policy, method: Method, recipe: Recipe, micro_batch_tokens: int
    ) -> None:
        super().__init__(policy, method, recipe, micro_batch_tokens)
        self.hybrid = recipe.distillation_weight < 1
        self.teacher = TEACHERS[recipe.teacher_model_kind](policy, recipe.teacher_update_rate)
        self._credit: dict[int, Tensor] = {}  # by rollout, for the step's record

    def describe_advantage(self) -> str:
        recipe, weight = self.recipe, self.recipe.distillation_weight
        credit = (
            f"log teacher − log student ({recipe.distillation_mode}, {recipe.teacher_model_kind})"
        )
        if not self.hybrid:
            return credit
        return f"{weight:g} × {credit} + {1 - weight:g} × {super().describe_advantage()}"

    def members(self, group: Group) -> list[Rollout]:
        """A sample with no teacher leaves the loss, unless GRPO's part has a use for it."""
        return [r for r in super().members(group) if r.teacher_ids or self.hybrid]

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        return super().with_advantages(batch, members) if self.hybrid else batch

    def worth_computing(self, batch: Batch) -> Batch:
        if self.reference is not None or self.method.token_loss not in PROPORTIONAL:
            return super().worth_computing(batch)
        useful = (self._taught(batch) + batch.advantages.abs()).ne(0).any(-1)
        return batch.rows(useful.nonzero()[:, 0].tolist())

    def _taught(self, batch: Batch) -> PerToken:
        rows = [bool(r.teacher_ids and self.recipe.distillation_weight) for r in batch.rollouts]
        return batch.mask * torch.tensor(rows).to(batch.mask)[:, None]

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        recipe, taught = self.recipe, self._taught(batch)
        logprobs, teacher_logprobs, distillation = self._compare(batch, taught)
        if recipe.distillation_mode == "sampled_token":
            distillation = losses.token_level(logprobs, teacher_logprobs)
        elif recipe.distillation_mode == "sequence":
            distillation = losses.sequence_level(logprobs, teacher_logprobs, taught)
        if recipe.distillation_is_clip is not None:
            distillation = distillation * truncated_importance(
                logprobs, batch.old_logprobs, recipe.distillation_is_clip
            )

        credit, weight = losses.credit(logprobs, teacher_logprobs), recipe.distillation_weight
        for rollout, row in zip(batch.rollouts, credit, strict=True):
            self._credit.setdefault(id(rollout), row)
        rewarded = replace(batch, advantages=(1 - weight) * batch.advantages)
        loss, figures = self.policy_loss(logprobs, rewarded)
        return loss + weight * (distillation * taught * batch.weights).sum(), figures | {
            "credit": credit
        }

    def _compare(self, batch: Batch, taught: PerToken) -> tuple[PerToken, PerToken, PerToken]:
        """The student's and the teacher's log-probabilities, and their logit-level divergence."""
        recipe, is_taught = self.recipe, taught.bool()
        size = chunk_size(self.policy, batch.rollouts) if self.teacher.chunks else None
        # The teacher goes first, because it may borrow the student's model.
        teacher_rows, teacher_head = self._teacher_rows(batch, is_taught, size)
        student = Predictions.in_chunks_of(size, self.policy, batch.rollouts, recipe.temperature)
        logprobs = student.logprobs() * batch.mask
        if not is_taught.any():
            return logprobs, logprobs.detach(), torch.zeros_like(logprobs)

        def compare(student_rows: Tensor, teacher_rows: Tensor, ids: Tensor) -> Tensor:
            q = teacher_head(teacher_rows)
            sampled = q.gather(-1, ids[:, None])[:, 0]
            if recipe.distillation_mode in ("sampled_token", "sequence"):
                return torch.stack([sampled, torch.zeros_like(sampled)], -1)
            p = student.head(student_rows)
            if recipe.distillation_mode == "topk_logits":
                p, q = losses.top_k(p, q, recipe.distillation_topk, recipe.distillation_add_tail)
            return torch.stack([sampled, losses.divergence(p, q, recipe.distillation_alpha)], -1)

        student_rows, ids = student.rows[student.place[is_taught]], student.sampled[is_taught]
        sampled, gap = in_chunks(compare, size, student_rows, torch.cat(teacher_rows), ids).T
        teacher_logprobs = logprobs.detach().masked_scatter(is_taught, sampled.detach())
        return logprobs, teacher_logprobs, torch.zeros_like(logprobs).masked_scatter(is_taught, gap)

    def _teacher_rows(
        self, batch: Batch, is_taught: Tensor, size: int | None
    ) -> tuple[list[Tensor], Head]:
        """The teacher's row for each taught token, in order, and what makes rows into log q."""
        samples = is_taught.any(-1).nonzero()[:, 0].tolist()
        rollouts = [as_the_teacher_reads(batch.rollouts[sample]) for sample in samples]
        rows = []
        head: Head = torch.nn.Identity()
        with self.teacher.active() as teacher:
            for span in micro_batches(teacher, rollouts, 2 * self.micro_batch_tokens):
                chunk = slice(span.start, span.stop)
                read = Predictions.in_chunks_of(
                    size, teacher, rollouts[chunk], self.recipe.temperature
                )
                rows.append(read.rows[read.place[is_taught[samples[chunk], : read.place.shape[1]]]])
                head = read.head
        return rows, head

    def take_notes(self, rollouts: Sequence[Rollout]) -> list[Any]:
        rows = [self._credit[id(rollout)].cpu() for rollout in rollouts]
        for rollout in rollouts:
            self._credit.pop(id(rollout), None)
        return rows

    def keep_notes(self, rollouts: Sequence[Rollout], notes: Sequence[Any]) -> None:
        for rollout, row in zip(rollouts, notes, strict=True):
            self._credit.setdefault(id(rollout), row)

    def finish(self, batch: Batch) -> Batch:
        self.teacher.follow()
        credit, weight = torch.zeros_like(batch.mask), self.recipe.distillation_weight
        for row, rollout in enumerate(batch.rollouts):
            if (noted := self._credit.get(id(rollout))) is not None:
                credit[row, : len(noted)] = noted
        self._credit.clear()
        return replace(batch, advantages=(1 - weight) * batch.advantages + weight * credit)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"teacher": self.teacher.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, weight in self.teacher.weights.items():
            weight.copy_(state["teacher"][name])


def as_the_teacher_reads(rollout: Rollout) -> Rollout:
    """The student's own sampled ids, after the teacher's prompt."""
    return replace(rollout, prompt_ids=rollout.teacher_ids)


class Teacher:
    """The live teacher: the student's own weights, as they are now."""

    chunks = True  # whether its logits can be made a few rows at a time

    def __init__(self, policy: Policy, rate: float) -> None:
        self.policy, self.rate = policy, rate
        self.weights: dict[str, Tensor] = {}  # whatever a checkpoint must keep

    @contextmanager
    def active(self) -> Iterator[Policy]:
        """A policy with the teacher's weights, and no gradient."""
        with torch.no_grad():
            yield self.policy

    def follow(self) -> None:
        """Called once for each batch, after the student's updates."""


class MovingAverage(Teacher):
    """An average of the trained weights alone, swapped into the one model while it teaches."""

    def __init__(self, policy: Policy, rate: float) -> None:
        super().__init__(policy, rate)
        self.student = policy.trainable()
        self.weights = {name: p.detach().float().clone() for name, p in self.student.items()}

    @contextmanager
    def active(self) -> Iterator[Policy]:
        own = {name: p.data for name, p in self.student.items()}
        try:
            for name, p in self.student.items():
                p.data = self.weights[name].to(p.dtype)
            with torch.no_grad():
                yield self.policy
        finally:
            for name, p in self.student.items():
                p.data = own[name]

    def follow(self) -> None:
        losses.ema_update(self.weights, self.student, self.rate)


class Frozen(Teacher):
    """The initial weights. Under LoRA, that is the one model with its adapter switched off."""

    def __init__(self, policy: Policy, rate: float) -> None:
        super().__init__(policy, rate)
        self.initial = Reference(policy)

    @contextmanager
    def active(self) -> Iterator[Policy]:
        with self.initial.active() as initial:
            yield initial


class TrustRegion(Frozen):
    """The logits (1 − τ)·z_initial + τ·z_current."""

    chunks = False  # it has no one output layer

    @contextmanager
    def active(self) -> Iterator[Policy]:
        shared = {field.name: getattr(self.policy, field.name) for field in fields(Policy)}
        shared["chunks"] = self.chunks
        with torch.no_grad():
            yield _Blend(**shared, initial=self.initial, rate=self.rate)


@dataclass(eq=False, kw_only=True)
class _Blend(Policy):
    """Two passes that look like one policy, so that it can be scored and sampled as any other."""

    initial: Reference
    rate: float

    def forward(
        self, at: tuple[Tensor, ...], cache: Any = None, hidden: bool = False, **inputs: Any
    ) -> tuple[Tensor, Any]:
        caches = cache or (None, None)
        with self.initial.active() as initial:
            first, first_cache = initial.forward(at, caches[0], **inputs)
        now, now_cache = super().forward(at, caches[1], **inputs)
        both = None if now_cache is None else _Caches([first_cache, now_cache])
        return first.lerp(now, self.rate), both


class _Caches(list[Any]):
    def reorder_cache(self, rows: Tensor) -> None:
        for cache in self:
            cache.reorder_cache(rows)


TEACHERS = {"ema": MovingAverage, "trust_region": TrustRegion, "frozen": Frozen, "live": Teacher}
