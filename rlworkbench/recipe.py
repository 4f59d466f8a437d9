"""A recipe: every setting of a run, under flat keys. Names follow TRL's wherever TRL has one."""

from collections.abc import Callable
from dataclasses import asdict, is_dataclass
from os import PathLike
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rlworkbench import topics
from rlworkbench.core.records import Sampling
from rlworkbench.core.user_functions import function_name
from rlworkbench.rlvr.rewards import RewardMapping

VERSION = 1

Count = Annotated[int, Field(ge=1, le=10**9)]
Whole = Annotated[int, Field(ge=0, le=10**12)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Function = str | Callable[..., Any]  # a built-in's name, file.py:function, or the function


class Recipe(BaseModel):
    """Every setting of a run. `load_recipe` makes one, and docs/recipes.md describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = "run"
    seed: Whole = 0

    # The model
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lora_rank: Whole = 0
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    system_prompt: str = ""
    instruction: str = ""
    chat_template_kwargs: dict[str, Any] = {}

    # The problems
    data: str = "word-problems"
    eval_data: str | None = None
    columns: dict[str, str] = {}
    encoding: str | None = None
    split_seed: Whole = 0
    train_problems: Count | None = None
    check_data: bool = True
    augment: tuple[Function, ...] = ()

    # Grading. None is "as the task has it".
    verifier: Function | None = None
    evaluator: Function | None = None
    reward: RewardMapping | Function = "binary"

    # Sampling
    prompts_per_step: Count = 4
    num_generations: Count = 8
    temperature: Positive = 1.0
    max_prompt_length: Count | None = None
    max_completion_length: Count = 256
    max_resamples: Whole = 3
    rollouts_from: str | None = None

    # The method. None is "as the method has it".
    method: Any = "grpo"  # a name, file.py:name or a Method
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
    teacher_model: str | None = None

    # The optimiser
    steps: Whole = 100
    max_samples: Count | None = None
    patience: Count | None = None
    learning_rate: NonNegative = 1e-5
    critic_learning_rate: NonNegative | None = None
    sft_steps: Whole = 0
    sft_learning_rate: NonNegative | None = None
    lr_scheduler_type: Literal["constant", "linear", "cosine"] = "constant"
    warmup_steps: Whole = 0
    weight_decay: NonNegative = 0.0
    max_grad_norm: Positive = 1.0
    num_iterations: Count = 1

    # Scores and checkpoints
    eval_problems: Count | None = None
    eval_samples: Count = 1
    eval_every: Whole = 0
    baseline_instruction: str = ""
    checkpoint_every: Count = 20
    report_to: tuple[Literal["wandb", "mlflow"], ...] = ()

    # Hardware. None is the preset's, or is estimated.
    micro_batch_tokens: Count | None = None
    generation_batch_size: Count | None = None
    gradient_checkpointing: bool | None = None
    preset: Literal["16gb", "24gb", "80gb"] | None = None
    sampler: Literal["builtin", "vllm"] = "builtin"
    vllm_gpu_memory_utilization: Annotated[float, Field(gt=0, lt=1)] | None = None
    vllm_max_model_length: Count = 4096
    check_memory: bool = True
    vllm_importance_sampling_cap: Annotated[float, Field(ge=1)] = 2.0

    # SDPO
    template: Any = Field(default="default", validate_default=True)  # it becomes a RepromptTemplate
    feedback: Function | None = None
    distillation_mode: Literal["topk_logits", "full_logits", "sampled_token", "sequence"] = (
        "topk_logits"
    )
    distillation_topk: Count = 100
    distillation_add_tail: bool = True
    distillation_alpha: Share = 0.5
    distillation_is_clip: Positive | None = 2.0
    distillation_weight: Share = 1.0  # GRPO's loss gets the rest
    teacher_model_kind: Literal["ema", "trust_region", "frozen", "live"] = "ema"
    teacher_update_rate: Share = 0.05
    teacher_eval_every: Whole = 10
    rate_without_teacher: NonNegative | None = None

    # Hints. K = 50 and the gate's 0.6 are AdaKP's paper's, and the other defaults are ours.
    hints: Literal["none", "adakp", "all", "random", "leave_one_out", "css", "file"] = "none"
    hint_format: Literal["block", "turns"] = "block"
    hint_share: Annotated[float, Field(gt=0, le=1)] = 0.4  # ρ_sel
    hint_samples: Annotated[int, Field(ge=1, le=10**5)] = 32  # N
    proxy_model: Literal["frozen", "live"] = "frozen"
    proxy_tokens: Annotated[int, Field(ge=1, le=4096)] = 50  # K
    proxy_samples: Annotated[int, Field(ge=1, le=1024)] = 1  # responses averaged
    proxy_top: Annotated[int, Field(ge=1, le=1000)] | None = 20  # L; None is the exact entropy
    score_cache: bool = True
    score_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.7  # the old score's weight
    retire_after: Whole = 2
    retire_below: float = 0.0
    min_pool: Count = 2
    revive_every: Whole = 3
    rescorings: Annotated[int, Field(ge=1, le=10**4)] = 8
    rescore_power: Positive = 2.0
    rescore_horizon: Count | None = None
    withdraw_at: Annotated[float, Field(gt=0, le=1)] | None = None
    gate: Literal["stop", "warn", "skip"] = "stop"
    gate_problems: Count = 40
    gate_threshold: Annotated[float, Field(ge=0, lt=1)] = 0.6

    # Agents
    tools: tuple[Function, ...] = ()
    max_turns: Annotated[int, Field(ge=1, le=1000)] = 8
    max_observation: Count = 2000  # characters
    tool_seconds: Annotated[float, Field(gt=0, le=86_400)] = 10.0
    use_tools: bool = True
    planner: bool = False
    curriculum: bool = False
    curriculum_every: Count = 5

    # The method's settings that were named before the method was. One of yours may set them again.
    _before_method: frozenset[str] = frozenset()

    @field_validator("model", "teacher_model", "data", "eval_data", "rollouts_from", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, PathLike) else value

    @field_validator("tools", "augment", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return as_list(value)

    @field_validator("report_to", mode="before")
    @classmethod
    def _trackers(cls, value: Any) -> Any:
        """TRL's "none" and "tensorboard" ask for nothing more than every run writes."""
        if not isinstance(listed := as_list(value), list | tuple):
            return value
        names = dict.fromkeys(str(name).lower() for name in listed)
        return [name for name in names if name not in ("none", "tensorboard")]

    @field_validator("template", mode="before")
    @classmethod
    def _as_template(cls, value: Any) -> Any:
        return topics.find(topics.FIND_TEMPLATE)(value)

    @field_validator(
        "method", "advantage", "loss_type", "dtype", "device", "distillation_mode", "preset",
        "teacher_model_kind", "hints", "proxy_model", "gate", "sampler", "hint_format",
        "lr_scheduler_type", mode="before",
    )  # fmt: skip
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        is_a_word = isinstance(value, str) and ".py" not in value and not value.startswith("<")
        return value.strip().lower().replace("-", "_") if is_a_word else value

    @field_validator("hints", mode="before")
    @classmethod
    def _no_hints(cls, value: Any) -> Any:
        return "none" if value is None else value

    @property
    def has_method_in_a_file(self) -> bool:
        return isinstance(self.method, str) and ".py" in self.method

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_completion_length, self.temperature)

    def changed(self, **settings: Any) -> "Recipe":
        """A copy with these values, which are not checked. `load_recipe` checks them."""
        return self.model_copy(update=settings)

    def to_dict(self) -> dict[str, Any]:
        """Plain data. A Python function is recorded by name only, in angle brackets."""
        method = getattr(self.method, "name", self.method)
        return {name: method if name == "method" else _plain(value) for name, value in self}

    def to_file(self) -> dict[str, Any]:
        """A `Method` gets angle brackets too, so that it is never taken for a built-in one."""
        method = self.method if isinstance(self.method, str) else f"<{self.method.name}>"
        return {"version": VERSION, **self.to_dict(), "method": method}


def _section(first: str, last: str) -> tuple[str, ...]:
    names = list(Recipe.model_fields)
    return tuple(names[names.index(first) : names.index(last) + 1])


METHOD_SETTINGS = _section("advantage", "lam")
HARDWARE_SETTINGS = _section("micro_batch_tokens", "check_memory")  # none changes what is learned
SDPO_SETTINGS = _section("template", "rate_without_teacher")
HINT_SETTINGS = _section("hints", "gate_threshold")


def as_list(value: Any) -> Any:
    """A list may be written as `a, b`, and one item needs no list."""
    if value is None:
        return []
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if callable(value) else value


def _plain(value: Any) -> Any:
    if isinstance(value, RewardMapping):
        return value.model_dump(mode="json")
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if callable(value):
        return f"<{function_name(value)}>"
    return asdict(value) if is_dataclass(value) else value  # type: ignore[arg-type]
