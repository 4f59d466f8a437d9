"""The settings of the trainer's own parts. Names follow TRL's wherever TRL has one."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from rlworkbench.core.settings import Count, Function, NonNegative, Positive, Share, Whole


@dataclass(frozen=True)
class ModelSettings:
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lora_rank: Whole = 0
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    system_prompt: str = ""
    instruction: str = ""
    chat_template_kwargs: dict[str, Any] = field(default_factory=dict)
    hint_format: Literal["block", "turns"] = "block"


@dataclass(frozen=True)
class DataSettings:
    data: str = "word-problems"
    eval_data: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    encoding: str | None = None
    split_seed: Whole = 0
    train_problems: Count | None = None
    eval_problems: Count | None = None
    check_data: bool = True
    augment: tuple[Function, ...] = ()


@dataclass(frozen=True)
class SamplingSettings:
    prompts_per_step: Count = 4
    num_generations: Count = 8
    temperature: Positive = 1.0
    max_prompt_length: Count | None = None
    max_completion_length: Count = 256
    max_resamples: Whole = 3


@dataclass(frozen=True)
class MethodChanges:
    """None is "as the method has it"."""

    advantage: Literal["normalised", "centred", "leave_one_out"] | None = None
    loss_type: Literal["grpo", "dr_grpo", "dapo", "sum"] | None = None
    epsilon: NonNegative | None = None
    epsilon_high: NonNegative | None = None
    beta: NonNegative | None = None
    entropy_coef: NonNegative | None = None
    use_bias_correction_kl: bool | None = None
    dynamic_sampling: bool | None = None
    mask_truncated_completions: bool | None = None
    overlong_buffer: Share | None = None
    gamma: Share | None = None
    lam: Share | None = None


@dataclass(frozen=True)
class OptimiserSettings:
    steps: Whole = 100
    learning_rate: NonNegative = 1e-5
    critic_learning_rate: NonNegative | None = None
    sft_steps: Whole = 0
    sft_learning_rate: NonNegative | None = None
    lr_scheduler_type: Literal["constant", "linear", "cosine"] = "constant"
    warmup_steps: Whole = 0
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive = 1.0
    num_iterations: Count = 1


@dataclass(frozen=True)
class HardwareSettings:
    """None is the preset's, or is estimated. None of these changes what is learned."""

    micro_batch_tokens: Count | None = None
    generation_batch_size: Count | None = None
    gradient_checkpointing: bool | None = None
    preset: Literal["16gb", "24gb", "80gb"] | None = None
    sampler: Literal["builtin", "vllm"] = "builtin"
    vllm_gpu_memory_utilization: Annotated[float, Field(gt=0, lt=1)] | None = None
    vllm_max_model_length: Count = 4096
    check_memory: bool = True


@dataclass(frozen=True)
class Resources:
    """The hardware settings in use. None is estimated from the model and the device."""

    micro_batch_tokens: int | None = None
    generation_batch_size: int | None = None
    gradient_checkpointing: bool = False
    vllm_gpu_memory_utilization: float = 0.3
    sampler: str = "builtin"
