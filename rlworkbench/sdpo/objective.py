"""The SDPO objective, alone or mixed with GRPO's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlworkbench.core.records import Group, Rollout
from rlworkbench.grpo.losses import PROPORTIONAL, PerToken, truncated_importance
from rlworkbench.grpo.method import Method
from rlworkbench.grpo.objective import Batch, PolicyGradient
from rlworkbench.policy.model import Policy
from rlworkbench.policy.recomputing import in_chunks
from rlworkbench.policy.scoring import Head, Predictions, chunk_size, micro_batches
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo import losses
from rlworkbench.sdpo.reprompter import as_the_teacher_reads
from rlworkbench.sdpo.teachers import TEACHERS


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
        logprobs, teacher_logprobs, distil = self._compare(batch, taught)
        if recipe.distillation_mode == "sampled_token":
            distil = losses.token_level(logprobs, teacher_logprobs)
        elif recipe.distillation_mode == "sequence":
            distil = losses.sequence_level(logprobs, teacher_logprobs, taught)
        if recipe.distillation_is_clip is not None:
            distil = distil * truncated_importance(
                logprobs, batch.old_logprobs, recipe.distillation_is_clip
            )

        credit, weight = losses.credit(logprobs, teacher_logprobs), recipe.distillation_weight
        for rollout, row in zip(batch.rollouts, credit, strict=True):
            self._credit.setdefault(id(rollout), row)
        rewarded = replace(batch, advantages=(1 - weight) * batch.advantages)
        loss, figures = self.policy_loss(logprobs, rewarded)
        return loss + weight * (distil * taught * batch.weights).sum(), figures | {"credit": credit}

    def _compare(self, batch: Batch, taught: PerToken) -> tuple[PerToken, PerToken, PerToken]:
        """The student's and the teacher's log-probabilities, and their logit-level divergence."""
        recipe, policy, at = self.recipe, self.policy, taught.bool()
        temperature = self.sampling.temperature
        size = chunk_size(policy, batch.rollouts) if self.teacher.chunks else None
        theirs, teacher_head = self._teacher_rows(batch, taught, size)  # it may borrow the model
        mine = Predictions.in_chunks_of(size, policy, batch.rollouts, temperature)
        logprobs = mine.logprobs() * batch.mask

        def compare(own: Tensor, other: Tensor, ids: Tensor) -> Tensor:
            q = teacher_head(other)
            chosen = q.gather(-1, ids[:, None])[:, 0]
            if not recipe.distillation_mode.endswith("logits"):
                return torch.stack([chosen, torch.zeros_like(chosen)], -1)
            p = mine.head(own)
            if recipe.distillation_mode == "topk_logits":
                p, q = losses.top_k(p, q, recipe.distillation_topk, recipe.distillation_add_tail)
            return torch.stack([chosen, losses.divergence(p, q, recipe.distillation_alpha)], -1)

        if not at.any():
            return logprobs, logprobs.detach(), torch.zeros_like(logprobs)
        rows = mine.rows[mine.place[at]], torch.cat(theirs), mine.sampled[at]
        chosen, gap = in_chunks(compare, size, *rows).T
        teacher_logprobs = logprobs.detach().masked_scatter(at, chosen.detach())
        return logprobs, teacher_logprobs, torch.zeros_like(logprobs).masked_scatter(at, gap)

    def _teacher_rows(
        self, batch: Batch, taught: PerToken, size: int | None
    ) -> tuple[list[Tensor], Head]:
        """The teacher's row for each taught token, in order."""
        chosen = taught.any(-1).nonzero()[:, 0].tolist()
        rollouts = [as_the_teacher_reads(batch.rollouts[row]) for row in chosen]
        found, head = [], lambda rows: rows
        with self.teacher.active() as teacher:
            for some in micro_batches(teacher, rollouts, 2 * self.micro_batch_tokens):
                part = rollouts[some.start : some.stop]
                read = Predictions.in_chunks_of(size, teacher, part, self.sampling.temperature)
                at = taught[chosen[some.start : some.stop], : read.place.shape[1]].bool()
                found.append(read.rows[read.place[at]])
                head = read.head
        return found, head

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
            if (found := self._credit.get(id(rollout))) is not None:
                credit[row, : len(found)] = found
        self._credit.clear()
        return replace(batch, advantages=(1 - weight) * batch.advantages + weight * credit)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"teacher": self.teacher.weights}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for name, weight in self.teacher.weights.items():
            weight.copy_(state["teacher"][name])
