"""The SDPO objective, alone or mixed with GRPO's."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from rlworkbench.methods.losses import PerToken
from rlworkbench.methods.objective import Batch, PolicyGradient
from rlworkbench.methods.sdpo import losses
from rlworkbench.methods.sdpo.context import as_the_teacher_reads
from rlworkbench.methods.sdpo.teachers import TEACHERS
from rlworkbench.methods.settings import Distillation, Method
from rlworkbench.policy.model import Policy
from rlworkbench.policy.scoring import micro_batches, next_token_logprobs, padded
from rlworkbench.records import Group, Rollout, Sampling


class SelfDistillation(PolicyGradient):
    """(1 − weight) × GRPO's loss + weight × the distillation loss, over the same tokens."""

    def __init__(
        self, policy: Policy, method: Method, sampling: Sampling, tokens: int, how: Distillation
    ) -> None:
        super().__init__(policy, method, sampling, tokens)
        self.how, self.hybrid = how, how.distillation_weight < 1
        self.teacher = TEACHERS[how.teacher_model_kind](policy, how.teacher_update_rate)
        self._credit: dict[int, Tensor] = {}  # by rollout, for the step's record

    def members(self, group: Group) -> list[Rollout]:
        """A sample with no teacher leaves the loss, unless GRPO's part has a use for it."""
        return [r for r in super().members(group) if r.teacher_ids or self.hybrid]

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        return super().with_advantages(batch, members) if self.hybrid else batch

    def worth_computing(self, batch: Batch) -> Batch:
        if self.reference is not None:
            return super().worth_computing(batch)
        useful = (self._taught(batch) + batch.advantages.abs()).ne(0).any(-1)
        return batch.rows(useful.nonzero()[:, 0].tolist())

    def _taught(self, batch: Batch) -> PerToken:
        rows = [bool(r.teacher_ids and self.how.distillation_weight) for r in batch.rollouts]
        return batch.mask * torch.tensor(rows).to(batch.mask)[:, None]

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        how, taught = self.how, self._taught(batch)
        q = self._teacher_logprobs(batch, taught)  # first, as it may borrow the student's model
        rows, place = next_token_logprobs(self.policy, batch.rollouts, self.sampling.temperature)
        sampled = padded([r.response_ids for r in batch.rollouts], torch.long, self.policy.device)
        logprobs, at = rows[place, sampled] * batch.mask, taught.bool()
        teacher_logprobs = logprobs.detach().masked_scatter(at, q.gather(-1, sampled[at][:, None]))

        if how.distillation_mode == "sampled_token":
            distil = losses.token_level(logprobs, teacher_logprobs)
        elif how.distillation_mode == "sequence":
            distil = losses.sequence_level(logprobs, teacher_logprobs, taught)
        else:
            p = rows[place[at]]
            if how.distillation_mode == "topk_logits":
                p, q = losses.top_k(p, q, how.distillation_topk, how.distillation_add_tail)
            per_token = losses.divergence(p, q, how.distillation_alpha)
            distil = torch.zeros_like(logprobs).masked_scatter(at, per_token)
        if how.distillation_is_clip is not None:
            distil = distil * losses.importance(
                logprobs, batch.old_logprobs, how.distillation_is_clip
            )

        credit, weight = losses.credit(logprobs, teacher_logprobs), how.distillation_weight
        for rollout, row in zip(batch.rollouts, credit, strict=True):
            self._credit.setdefault(id(rollout), row)
        rewarded = replace(batch, advantages=(1 - weight) * batch.advantages)
        loss, figures = self.policy_loss(logprobs, rewarded)
        return loss + weight * (distil * taught * batch.weights).sum(), figures | {"credit": credit}

    def _teacher_logprobs(self, batch: Batch, taught: PerToken) -> Tensor:
        """The teacher's whole distribution at each taught token, in row order."""
        chosen = taught.any(-1).nonzero()[:, 0].tolist()
        rollouts = [as_the_teacher_reads(batch.rollouts[row]) for row in chosen]
        found = []
        with self.teacher.active() as teacher:
            for some in micro_batches(teacher, rollouts, 2 * self.micro_batch_tokens):
                part = rollouts[some.start : some.stop]
                rows, place = next_token_logprobs(teacher, part, self.sampling.temperature)
                at = taught[chosen[some.start : some.stop], : place.shape[1]].bool()
                found.append(rows[place[at]])
        width = self.policy.model.get_output_embeddings().out_features
        return torch.cat(found) if found else taught.new_zeros(0, width)

    def finish(self, batch: Batch) -> Batch:
        self.teacher.follow()
        credit, weight = torch.zeros_like(batch.mask), self.how.distillation_weight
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
