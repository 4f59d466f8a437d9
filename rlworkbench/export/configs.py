"""A recipe's settings under TRL's and verl's names, and what each cannot express."""

from collections.abc import Iterator
from math import ceil
from typing import Any

from rlworkbench import pocket
from rlworkbench.export.environment import PACKAGE
from rlworkbench.policy.hardware import dtype_name
from rlworkbench.policy.memory import text_config
from rlworkbench.policy.vllm_sampler import BATCHED_TOKENS
from rlworkbench.recipe import SDPO_SETTINGS, Recipe
from rlworkbench.sdpo.formats import without_interpolation
from rlworkbench.tasks.task import Task
from rlworkbench.training.memory_planner import (
    PRESETS,
    TYPICAL_PROMPT,
    Resources,
    plan,
    resources_of,
)
from rlworkbench.training.methods import method_of
from rlworkbench.training.setup import is_users

METHODS = {
    "trl": ("grpo", "dr_grpo", "dapo", "sdpo"),
    "verl": ("grpo", "dr_grpo", "dapo", "rloo", "ppo"),
}
_AGGREGATION = {
    "grpo": "seq-mean-token-mean",
    "dapo": "token-mean",
    "dr_grpo": "seq-mean-token-sum-norm",
    "sum": "seq-mean-token-sum",
}
_MICRO_BATCH = 8  # samples
_SAME_IN_TRL = (
    "seed", "learning_rate", "max_grad_norm", "num_generations", "num_iterations", "temperature",
    "max_completion_length", "chat_template_kwargs",
)  # fmt: skip


def objection(recipe: Recipe, target: str) -> str:
    """Why that trainer cannot run the recipe at all, or else ""."""
    method = method_of(recipe)
    if recipe.method not in METHODS[target]:
        return f"only {', '.join(METHODS[target])} can be exported"
    if target == "trl" and (method.advantage_name == "leave_one_out" or method.loss_type == "sum"):
        return "it has no leave-one-out advantage or summed loss"
    if target == "verl" and recipe.preset == "16gb":
        return "it computes in bfloat16, which a 16 GB card such as the T4 lacks"
    is_ours = recipe.distillation_mode == "sequence" or recipe.teacher_model_kind == "trust_region"
    if recipe.method == "sdpo" and is_ours:
        return "it has no sequence-level distillation or trust-region teacher"
    return ""


def differences(recipe: Recipe, target: str) -> list[str]:
    """What the recipe does, and the other trainer will not."""
    lost = _lost_in_trl(recipe) if target == "trl" else _lost_in_verl(recipe)
    return [*_lost_in_both(recipe), *lost]


def _lost_in_both(recipe: Recipe) -> Iterator[str]:
    if recipe.max_samples is not None:
        yield "max_samples"
    if recipe.baseline_instruction:
        yield "baseline_instruction"
    if is_users(recipe.evaluator):
        yield "your evaluator, which is not named as file.py:function"
    if recipe.method == "sdpo" and is_users(recipe.feedback):
        yield "your feedback, which is not named as file.py:function"


def _lost_in_trl(recipe: Recipe) -> Iterator[str]:
    method = method_of(recipe)
    if method.dynamic_sampling:
        yield "dynamic sampling"
    if recipe.temperature != 1:
        yield "evaluation at temperature 1 (it uses the recipe's)"
    if recipe.method != "sdpo":
        return
    if uses_vllm(recipe):
        yield "the importance correction for vLLM"
    if method.beta:
        yield "the KL penalty"
    if method.loss_type != "grpo":
        yield "loss_type in the distillation loss (each reply weighs the same)"
    if recipe.teacher_model_kind == "ema":
        yield "the EMA teacher on resuming (it starts again from the first weights)"


def _lost_in_verl(recipe: Recipe) -> Iterator[str]:
    method = method_of(recipe)
    if method.mask_truncated_completions:
        yield "masking of truncated replies"
    if method.use_bias_correction_kl:
        yield "KL bias correction"
    if recipe.lr_scheduler_type != "constant":
        yield "the decay of the learning rate"
    if _dtype(recipe) != "bfloat16":
        yield f"{_dtype(recipe)} (it computes in bfloat16)"
    elif recipe.lora_rank:  # its model_dtype would round the adapter too, and lose small updates
        yield "frozen weights in bfloat16 (it stores float32)"
    if recipe.lora_rank and recipe.method == "ppo":  # peft refuses its wrapping of a value head
        yield "the critic's LoRA (it trains the whole critic)"


def _dtype(recipe: Recipe) -> str:
    """Without a preset, the card is taken to have bfloat16."""
    if recipe.dtype != "auto":
        return recipe.dtype
    if recipe.device == "cpu":
        return "float32"
    if not recipe.preset:
        return "bfloat16"
    return dtype_name(
        "auto", PRESETS[recipe.preset].machine.half, text_config(recipe.model).model_type
    )


def _resources(recipe: Recipe) -> Resources:
    """As planned for the preset's card. Without a preset the card is unknown."""
    if not recipe.preset:
        return resources_of(recipe)
    return plan(recipe, PRESETS[recipe.preset].machine, elsewhere=True).resources


def uses_vllm(recipe: Recipe) -> bool:
    """Whether the job will sample with vLLM."""
    return recipe.device != "cpu" and _resources(recipe).sampler == "vllm"


def batch_settings(samples: int, largest: int) -> dict[str, int]:
    """One process's samples for a step, in equal micro-batches of at most `largest`."""
    size = max(size for size in range(1, largest + 1) if samples % size == 0)
    return {"per_device_train_batch_size": size, "gradient_accumulation_steps": samples // size}


def trl_settings(recipe: Recipe, model: str, with_template: bool = True) -> dict[str, Any]:
    """The content of trl.yaml. `with_template` is for TRL's own teacher prompts, not ours."""
    method, resources = method_of(recipe), _resources(recipe)
    tokens = (recipe.max_prompt_length or TYPICAL_PROMPT) + recipe.max_completion_length
    largest = _MICRO_BATCH
    if resources.micro_batch_tokens:
        largest = max(1, min(largest, resources.micro_batch_tokens // tokens))
    dtype = _dtype(recipe)
    config = {name: getattr(recipe, name) for name in _SAME_IN_TRL} | {
        "max_steps": recipe.steps * recipe.num_iterations,
        **batch_settings(recipe.prompts_per_step * recipe.num_generations, largest),
        "num_generations_eval": recipe.eval_samples,
        "per_device_eval_batch_size": max(1, largest // recipe.eval_samples) * recipe.eval_samples,
        "lr_scheduler_type": recipe.lr_scheduler_type.replace("constant", "constant_with_warmup"),
        "warmup_steps": recipe.warmup_steps * recipe.num_iterations,
        "weight_decay": recipe.weight_decay,
        "loss_type": method.loss_type,
        "scale_rewards": "group" if method.advantage_name == "normalised" else "none",
        "beta": method.beta,
        "epsilon": method.epsilon,
        "epsilon_high": method.upper_epsilon,
        "mask_truncated_completions": method.mask_truncated_completions,
        "disable_dropout": True,
        "use_cpu": recipe.device == "cpu",
        "bf16": dtype == "bfloat16",
        "fp16": dtype == "float16",
        # As in `load_policy`, weights that are trained stay in float32.
        "model_init_kwargs": {"dtype": dtype if recipe.lora_rank else "float32"},
        "gradient_checkpointing": resources.gradient_checkpointing,
        "use_vllm": uses_vllm(recipe),
        "vllm_mode": "colocate",
        "vllm_gpu_memory_utilization": resources.vllm_gpu_memory_utilization,
        "vllm_max_model_length": recipe.vllm_max_model_length,
        "save_steps": recipe.checkpoint_every * recipe.num_iterations,
        "save_total_limit": 1,
        "logging_steps": 1,
        "report_to": "none",
    }
    if distils := recipe.method == "sdpo":
        ours_alone = ("template", "feedback", "teacher_eval_every", "rate_without_teacher")
        config |= {name: getattr(recipe, name) for name in SDPO_SETTINGS if name not in ours_alone}
        config |= recipe.template.export("trl") if with_template else {}
        config["teacher_model_kind"] = recipe.teacher_model_kind.replace("frozen", "base")
        config["max_prompt_length"] = None  # longer prompts are already left out
        if recipe.distillation_mode != "topk_logits":
            config["distillation_topk"] = None
        if recipe.distillation_mode == "sampled_token":
            config["distillation_alpha"] = 1.0
    else:
        config["use_bias_correction_kl"] = method.use_bias_correction_kl
        config["vllm_importance_sampling_mode"] = "token_truncate"
        config["vllm_importance_sampling_clip_max"] = recipe.vllm_importance_sampling_cap
    rank = recipe.lora_rank
    lora = {"r": rank, "lora_alpha": 2 * rank, "target_modules": "all-linear"}
    return {
        "module": "trl.experimental.sdpo" if distils else "trl",
        "trainer": "SDPO" if distils else "GRPO",
        "model": model,
        "lora": lora if rank else None,
        "config": config,
    }


def needs_flash_attention(recipe: Recipe) -> bool:
    """verl's critic runs with nothing else. Other jobs are spared compiling it."""
    return recipe.method == "ppo"


def verl_settings(recipe: Recipe, model: str, task: Task, longest_prompt: int) -> dict[str, Any]:
    """A Hydra config on top of verl's own. Its files are found from the working folder."""
    method, resources = method_of(recipe), _resources(recipe)
    here = "${oc.env:PWD}"
    if model in pocket.FOLDERS:
        model = f"{here}/{PACKAGE}/rlworkbench/pocket/{pocket.FOLDERS[model].name}"
    else:
        model = without_interpolation(model)
    update = {
        "ppo_mini_batch_size": recipe.prompts_per_step,
        "ppo_epochs": recipe.num_iterations,
        "use_dynamic_bsz": True,
        "ppo_max_token_len_per_gpu": max(
            resources.micro_batch_tokens or 8192, longest_prompt + recipe.max_completion_length
        ),
    }
    optimiser = {"weight_decay": recipe.weight_decay, "clip_grad": recipe.max_grad_norm}
    if recipe.warmup_steps:
        optimiser["lr_warmup_steps"] = recipe.warmup_steps
    estimator = {"gae": "gae", "leave_one_out": "rloo"}.get(method.advantage_name, "grpo")
    options = {
        k: without_interpolation(v) if isinstance(v, str) else v
        for k, v in recipe.chat_template_kwargs.items()
    }
    epochs = ceil(recipe.steps / (len(task.train) // recipe.prompts_per_step))
    critic_rate = recipe.critic_learning_rate
    if critic_rate is None:
        critic_rate = recipe.learning_rate
    attention = {"override_config": {"attn_implementation": "sdpa"}, "use_remove_padding": False}
    if needs_flash_attention(recipe):
        attention = {}
    return {
        "hydra": {"searchpath": ["pkg://verl.trainer.config"]},
        "defaults": ["ppo_trainer", "_self_"],
        "data": {
            "train_files": f"{here}/train.parquet",
            "val_files": f"{here}/{'validation' if task.validation else 'test'}.parquet",
            "train_batch_size": recipe.prompts_per_step,
            "max_prompt_length": longest_prompt,
            "max_response_length": recipe.max_completion_length,
            "apply_chat_template_kwargs": options,
            "seed": recipe.seed,
        },
        "actor_rollout_ref": {
            "model": {
                "path": model,
                "lora_rank": recipe.lora_rank,
                "lora_alpha": 2 * recipe.lora_rank,
                "enable_gradient_checkpointing": resources.gradient_checkpointing,
                **attention,
            },
            "actor": update
            | {
                "optim": optimiser | {"lr": recipe.learning_rate},
                "clip_ratio": method.epsilon,
                "clip_ratio_low": method.epsilon,
                "clip_ratio_high": method.upper_epsilon,
                "loss_agg_mode": _AGGREGATION[method.loss_type],
                "loss_scale_factor": recipe.max_completion_length,
                "use_kl_loss": bool(method.beta),
                "kl_loss_coef": method.beta,
            },
            "rollout": {
                "name": "vllm",
                "n": recipe.num_generations,
                "temperature": recipe.temperature,
                "tensor_model_parallel_size": 1,
                "gpu_memory_utilization": resources.vllm_gpu_memory_utilization,
                "max_model_len": longest_prompt + recipe.max_completion_length,
                "max_num_seqs": resources.vllm_sequences,  # the share is planned for these two
                "max_num_batched_tokens": BATCHED_TOKENS,
                "calculate_log_probs": True,
                "load_format": "safetensors",  # which LoRA needs
                "val_kwargs": {"do_sample": True, "temperature": 1.0, "n": recipe.eval_samples},
            },
        },
        "critic": update | {"model": {"path": model}, "optim": optimiser | {"lr": critic_rate}},
        "algorithm": {
            "adv_estimator": estimator,
            "norm_adv_by_std_in_grpo": method.advantage_name == "normalised",
            "gamma": method.gamma,
            "lam": method.lam,
            "filter_groups": {"enable": method.dynamic_sampling},
            "rollout_correction": {
                "rollout_is": "token",
                "rollout_is_threshold": recipe.vllm_importance_sampling_cap,
            },
        },
        "reward": {
            "custom_reward_function": {"path": f"{here}/verl_reward.py", "name": "compute_score"}
        },
        "trainer": {
            "project_name": "rlworkbench",
            "experiment_name": "export",
            "logger": ["console"],
            "nnodes": 1,
            "n_gpus_per_node": 1,
            "total_training_steps": recipe.steps,
            "total_epochs": epochs * (1 + recipe.max_resamples),
            "save_freq": recipe.checkpoint_every,
            "max_actor_ckpt_to_keep": 1,
            "max_critic_ckpt_to_keep": 1,
            "test_freq": recipe.eval_every if recipe.eval_every and task.validation else -1,
            "resume_mode": "auto",
        },
    }
