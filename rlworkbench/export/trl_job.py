"""An export in TRL's trainer: its config, reward, teacher prompts, scores and resuming."""

import json
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
import yaml
from accelerate.utils import gather_object
from datasets import Dataset
from peft import LoraConfig
from torch.nn.utils.rnn import pad_sequence
from transformers import TrainerCallback

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Rollout
from rlworkbench.export.configs import batch_settings
from rlworkbench.export.job import Job, RowInfo, is_held_out
from rlworkbench.policy.model import source_of
from rlworkbench.sdpo.feedback import with_feedback
from rlworkbench.sdpo.method import feedback_of, reprompter_of

OUTPUT, HELD_OUT = "trl-output", "heldout.jsonl"


def read_settings(folder: Path) -> dict[str, Any]:
    """An export's trl.yaml."""
    return dict(yaml.safe_load((folder / "trl.yaml").read_text("utf-8")))


def arguments(settings: Mapping[str, Any], out: Path, on_gpu: bool, processes: int = 1) -> Any:
    """TRL's config, for this machine. The processes share the recipe's batch."""
    config = dict(settings["config"])
    largest = config["per_device_train_batch_size"]
    samples = largest * config["gradient_accumulation_steps"]
    if samples % processes:
        raise UserError(f"{processes} processes cannot share a step's {samples} samples equally.")
    config |= batch_settings(samples // processes, largest)
    if not on_gpu and not config["use_cpu"]:
        logging.getLogger(__name__).warning("No CUDA device, so: the CPU, float32 and no vLLM.")
        config |= {"use_cpu": True, "bf16": False, "use_vllm": False, "model_init_kwargs": {}}
    if processes > 1:  # or under FSDP each would spread its copy over all the GPUs
        config["model_init_kwargs"] = config["model_init_kwargs"] | {"device_map": None}
    kind = getattr(import_module(settings["module"]), f"{settings['trainer']}Config")
    return kind(str(out), **config)


def trainer_of(job: Job) -> Any:
    """TRL's trainer, with the job's problems, reward and teacher prompts."""
    settings = read_settings(job.folder)
    processes = int(os.environ.get("WORLD_SIZE", 1))
    accuracy = Accuracy(job)
    attempts: list[Group] = []

    def reward(completion_ids: list[Any], extra_info: list[Any], **_: Any) -> list[float | None]:
        replies = list(zip(completion_ids, extra_info, strict=True))
        if is_held_out(extra_info[0]):
            return [accuracy.judge(ids, info) for ids, info in replies]
        attempts[:] = [job.graded(ids, info) for ids, info in replies]
        return [attempt.rollouts[0].reward.value for attempt in attempts]

    trainer = getattr(import_module(settings["module"]), f"{settings['trainer']}Trainer")(
        model=source_of(settings["model"]),
        reward_funcs=reward,
        args=arguments(settings, job.folder / OUTPUT, torch.cuda.is_available(), processes),
        train_dataset=rows_of(job, "train"),
        eval_dataset=rows_of(job, "validation"),
        peft_config=LoraConfig(**settings["lora"]) if settings["lora"] else None,
        callbacks=[accuracy, _StopIfTrained()],
    )
    if settings["trainer"] == "SDPO":
        trainer.teacher_context_builder = TeacherContexts(trainer, job, attempts)
    return trainer


def rows_of(job: Job, split: str) -> Dataset | None:
    """Those whose prompts fit. A held-out one that does not is counted as a failure."""
    encode, limit = job.setup.policy.chat.encode, job.setup.prompt_limit
    fitting = [n for n, p in enumerate(getattr(job.setup.task, split)) if len(encode(p)) <= limit]
    if not fitting:
        return None
    return Dataset.from_parquet(str(job.folder / f"{split}.parquet")).select(fitting)


def train_or_resume(trainer: Any) -> None:
    """Go on from the last whole checkpoint, if there is one."""
    checkpoint = _last_checkpoint(Path(trainer.args.output_dir))
    if checkpoint:
        # Beside this adapter, transformers 5.19 would not load the student's. TRL makes it anew.
        shutil.rmtree(Path(checkpoint) / "teacher", ignore_errors=True)
        trainer.accelerator.wait_for_everyone()
    trainer.args.eval_on_start = trainer.eval_dataset is not None and not checkpoint
    with suppress(_AlreadyTrained):
        trainer.train(resume_from_checkpoint=checkpoint)


class _AlreadyTrained(Exception):
    pass


class _StopIfTrained(TrainerCallback):
    """Resumed at its last step, the trainer would take one more. Its weights are loaded by now."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step >= args.max_steps:
            raise _AlreadyTrained


def _last_checkpoint(out: Path) -> str | None:
    """The state is written last, so one without it was cut short."""
    whole = [state.parent for state in out.glob("checkpoint-*/trainer_state.json")]
    return str(max(whole, key=lambda path: int(path.name.rpartition("-")[2]))) if whole else None


class Accuracy(TrainerCallback):
    """A mean over problems. TRL's `eval_reward` is one over batches, with their padding rows."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.judged: list[tuple[str, int, bool]] = []  # split, problem, and whether right

    def judge(self, reply: list[int], info: RowInfo) -> float:
        right = self.job.is_right(reply, info)
        self.judged.append((info["split"], info["index"], right))
        return float(right)

    def on_evaluate(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        judged = gather_object(self.judged)
        self.judged = []
        by_problem = defaultdict(list)
        for _split, index, right in judged:
            by_problem[index].append(right)
        split = judged[0][0]
        problems = len(getattr(self.job.setup.task, split))
        accuracy = sum(map(fmean, by_problem.values())) / problems
        if state.is_world_process_zero:
            line = {"step": state.global_step, "split": split, "accuracy": accuracy}
            with (Path(args.output_dir) / HELD_OUT).open("a", encoding="utf-8") as file:
                file.write(json.dumps(line) + "\n")


class TeacherContexts:
    """Stands in for TRL's `teacher_context_builder`, which has fixed feedback and one turn."""

    def __init__(self, trainer: Any, job: Job, attempts: list[Group]) -> None:
        """The reward function keeps this process's latest graded samples in `attempts`."""
        self.trainer, self.job, self.attempts = trainer, job, attempts
        self.feedback, self.reprompter = feedback_of(job.setup), reprompter_of(job.setup)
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
        template = self.job.recipe.template
        size = self.trainer.num_generations
        all_attempts = gather_object([with_feedback(one, self.feedback) for one in self.attempts])
        groups = []
        for start in range(0, len(all_attempts), size):
            siblings = tuple(one.rollouts[0] for one in all_attempts[start : start + size])
            group = replace(all_attempts[start], rollouts=siblings)
            groups.append(self.reprompter.attach(template, group))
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
