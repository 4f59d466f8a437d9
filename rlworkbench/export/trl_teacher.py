"""Our teacher prompts in TRL's SDPO trainer, whose own have fixed feedback and only one turn."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from accelerate.utils import gather_object
from torch.nn.utils.rnn import pad_sequence

from rlworkbench.core.records import Group, Rollout
from rlworkbench.export.job import Job
from rlworkbench.sdpo.feedback import with_feedback


class TeacherContexts:
    """Stands in for the trainer's `teacher_context_builder`."""

    def __init__(self, trainer: Any, job: Job, attempts: list[Group]) -> None:
        """The reward function keeps this process's latest graded samples in `attempts`."""
        self.trainer, self.job, self.attempts = trainer, job, attempts
        self.last_metrics: dict[str, float] = {}

    def build(self, batch: Mapping[str, Any], *_: Any, **__: Any) -> dict[str, torch.Tensor]:
        if self.trainer.model.training:
            rollouts = self._reprompted()
            prompts = [r.teacher_ids or r.prompt_ids for r in rollouts]
            ids = _padded(prompts, self.trainer.model.generation_config.pad_token_id)
            mask = _padded([(1,) * len(prompt) for prompt in prompts], 0)
            taught = torch.tensor([float(bool(r.teacher_ids)) for r in rollouts])
        else:  # held-out problems have no teacher
            ids, mask = batch["prompt_ids"], batch["prompt_mask"]
            taught = torch.zeros(len(ids))
        device = batch["completion_ids"].device
        return {
            "teacher_input_ids": torch.cat([ids.to(device), batch["completion_ids"]], dim=1),
            "teacher_attention_mask": torch.cat([mask.to(device), batch["completion_mask"]], dim=1),
            "self_distillation_mask": taught.to(device),
        }

    def _reprompted(self) -> list[Rollout]:
        """A group may be spread over processes, so each needs the others' samples."""
        parts, template = self.job.parts, self.job.recipe.template
        size = self.trainer.num_generations
        everyones = gather_object([with_feedback(one, parts.feedback) for one in self.attempts])
        groups = []
        for start in range(0, len(everyones), size):
            siblings = tuple(one.rollouts[0] for one in everyones[start : start + size])
            group = replace(everyones[start], rollouts=siblings)
            groups.append(parts.reprompter.attach(template, group))
        rollouts = [rollout for group in groups for rollout in group.rollouts]
        shares = {
            "success_group_fraction": [any(r.correct for r in g.rollouts) for g in groups],
            "feedback_used_fraction": [bool(r.teacher and r.teacher.feedback) for r in rollouts],
            "reprompt_sample_fraction": [bool(r.teacher_ids) for r in rollouts],
        }
        self.last_metrics = {f"self_distillation/{k}": fmean(v) for k, v in shares.items()}
        first = self.trainer.accelerator.process_index * len(self.attempts)
        return rollouts[first : first + len(self.attempts)]


def _padded(rows: list[tuple[int, ...]], value: int) -> torch.Tensor:
    tensors = [torch.tensor(row) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=value, padding_side="left")
