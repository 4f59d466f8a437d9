"""The self-teacher: what it makes of each response, for a token loss, and whose weights it has."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from typing import Any

import torch
from torch import Tensor

from rlworkbench.core.records import Group, Rollout
from rlworkbench.grpo.losses import PerToken
from rlworkbench.grpo.method import Method
from rlworkbench.grpo.objective import Batch, PolicyGradient
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.policy.scoring import (
    Head,
    Predictions,
    chunk_size,
    entropy,
    in_chunks,
    micro_batches,
)
from rlworkbench.recipe import SDPO_SETTINGS, Recipe
from rlworkbench.sdpo import losses

_TOP_K = ("topk_logp", "teacher_topk_logp")


class SelfDistillation(PolicyGradient):
    """Has the teacher read each response after its reprompt, and then calls the token loss."""

    own_metrics = ("credit",)
    needed_to_learn = "a teacher"

    def __init__(
        self, policy: Policy, method: Method, recipe: Recipe, micro_batch_tokens: int
    ) -> None:
        super().__init__(policy, method, recipe, micro_batch_tokens)
        self.teacher = TEACHERS[recipe.teacher_model_kind](policy, recipe.teacher_update_rate)
        self.has_sdpo_loss = method.token_loss is losses.sdpo_loss
        self._credit: dict[int, Tensor] = {}  # by rollout, for the step's record

    def describe_advantage(self) -> str:
        recipe, weight = self.recipe, self.recipe.distillation_weight
        if not self.has_sdpo_loss:
            return f"log teacher − log student with a teacher, else {super().describe_advantage()}"
        credit = (
            f"log teacher − log student ({recipe.distillation_mode}, {recipe.teacher_model_kind})"
        )
        if weight == 1:
            return credit
        return f"{weight:g} × {credit} + {1 - weight:g} × {super().describe_advantage()}"

    def members(self, group: Group) -> list[Rollout]:
        """A sample with no teacher leaves the loss, unless the method has a use for its reward."""
        keeps_all = not self.method.ignores_rewards
        return [r for r in super().members(group) if r.teacher_ids or keeps_all]

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        return batch if self.method.ignores_rewards else super().with_advantages(batch, members)

    def worth_computing(self, batch: Batch) -> Batch:
        if self.reference is not None or not self.has_sdpo_loss:
            return super().worth_computing(batch)
        useful = (self._taught(batch) + batch.advantages.abs()).ne(0).any(-1)
        return batch.rows(useful.nonzero()[:, 0].tolist())

    def _taught(self, batch: Batch) -> PerToken:
        is_off = self.has_sdpo_loss and not self.recipe.distillation_weight
        rows = [bool(rollout.teacher_ids) and not is_off for rollout in batch.rollouts]
        return batch.mask * torch.tensor(rows).to(batch.mask)[:, None]

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        taught = self._taught(batch)
        size = chunk_size(self.policy, batch.rollouts) if self.teacher.chunks else None
        # The teacher goes first, because it may borrow the student's model.
        teacher_rows, teacher_head = self._teacher_rows(batch, taught.bool(), size)
        student = Predictions.in_chunks_of(
            size, self.policy, batch.rollouts, self.recipe.temperature
        )
        logprobs = student.logprobs() * batch.mask
        offered = self._compare(student, teacher_rows, teacher_head, taught.bool())
        offered["teacher_logp"] = torch.where(
            taught > 0, offered["teacher_logp"], logprobs
        ).detach()
        offered["has_teacher"] = taught
        if "entropy" in self.method.needs:
            offered["entropy"] = student.entropy() * batch.mask

        credit = losses.credit(logprobs, offered["teacher_logp"])
        for rollout, row in zip(batch.rollouts, credit, strict=True):
            self._credit.setdefault(id(rollout), row)
        settings = {name: getattr(self.recipe, name) for name in SDPO_SETTINGS}
        loss, figures = self.policy_loss(logprobs, replace(batch, more=offered | settings))
        return loss, figures | {"credit": credit}

    def _compare(
        self, student: Predictions, teacher_rows: list[Tensor], teacher_head: Head, taught: Tensor
    ) -> dict[str, Tensor]:
        """What the token loss asks of both sides' logits. It is 0 where there is no teacher."""
        recipe, needs = self.recipe, set(self.method.needs)
        if self.has_sdpo_loss and recipe.distillation_mode not in losses.LOGIT_LEVEL:
            needs.remove("divergence")
        k, tail = recipe.distillation_topk, recipe.distillation_add_tail
        choices = min(k + tail, self.policy.config.vocab_size) if needs & set(_TOP_K) else 0

        def columns(student_rows: Tensor, teacher_rows: Tensor, ids: Tensor) -> Tensor:
            """A row for each token. The logits are large, so only this much of them is kept."""
            q = teacher_head(teacher_rows)
            sampled = q.gather(-1, ids[:, None])[:, 0]
            unsure = entropy(q) if "teacher_entropy" in needs else torch.zeros_like(sampled)
            gap = torch.zeros_like(sampled)
            top: tuple[Tensor, ...] = ()
            if choices or "divergence" in needs:
                p = student.head(student_rows)
                top = losses.top_k(p, q, k, tail) if choices else ()
                if "divergence" in needs:
                    if recipe.distillation_mode != "full_logits":
                        p, q = losses.top_k(p, q, k, tail)
                    gap = losses.divergence(p, q, recipe.distillation_alpha)
            return torch.column_stack([sampled, unsure, gap, *top])

        table = torch.zeros(*taught.shape, 3 + 2 * choices, device=taught.device)
        if taught.any():
            rows, ids = student.rows[student.place[taught]], student.sampled[taught]
            computed = in_chunks(columns, student.size, rows, torch.cat(teacher_rows), ids)
            table = table.index_put((taught,), computed)
        sampled, unsure, gap = table[..., :3].unbind(-1)
        return {
            "teacher_logp": sampled,
            "teacher_entropy": unsure.detach(),
            "divergence": gap,
            "topk_logp": table[..., 3 : 3 + choices],
            "teacher_topk_logp": table[..., 3 + choices :].detach(),
        }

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
        credit = torch.zeros_like(batch.mask)
        weight = self.recipe.distillation_weight if self.has_sdpo_loss else self._taught(batch)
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
