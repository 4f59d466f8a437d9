"""A recipe: every setting of a run. Names follow TRL's wherever TRL has one."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import asdict, fields, replace
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rlworkbench.adakp.settings import Hinting
from rlworkbench.agents.settings import Rules
from rlworkbench.errors import UserError, unknown
from rlworkbench.methods.settings import METHODS, Distillation, Method
from rlworkbench.plugins import function_name
from rlworkbench.records import Sampling
from rlworkbench.reprompt import RepromptTemplate, find_template
from rlworkbench.rewards.mapping import RewardMapping
from rlworkbench.training.recipe_files import VERSION, as_list, read_recipe

Count = Annotated[int, Field(ge=1, le=10**9)]
Whole = Annotated[int, Field(ge=0, le=10**12)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Function = str | Callable[..., Any]


class Recipe(BaseModel):
    """docs/recipes.md describes each setting. None means "as the method or the task has it"."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str = "run"
    seed: Whole = 0

    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    lora_rank: Whole = 0
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    system_prompt: str = ""
    instruction: str = ""
    chat_template_kwargs: dict[str, Any] = {}

    data: str = "word-problems"
    eval_data: str | None = None
    columns: dict[str, str] = {}
    encoding: str | None = None
    split_seed: Whole = 0
    train_problems: Count | None = None

    verifier: Function | None = None
    evaluator: Function | None = None
    reward: RewardMapping | Function = "binary"

    steps: Whole = 100
    max_samples: Count | None = None
    prompts_per_step: Count = 4
    num_generations: Count = 8
    temperature: Annotated[float, Field(gt=0)] = 1.0
    max_prompt_length: Count | None = None
    max_completion_length: Count = 256
    max_resamples: Whole = 3
    rollouts_from: str | None = None

    method: Literal["grpo", "dr_grpo", "dapo", "rloo", "ppo", "rejection", "sdpo", "sft"] = "grpo"
    advantage: Literal["normalised", "centred", "leave_one_out"] | None = None
    loss_type: Literal["grpo", "dr_grpo", "dapo", "sum"] | None = None
    epsilon: NonNegative | None = None
    epsilon_high: NonNegative | None = None
    beta: NonNegative | None = None
    use_bias_correction_kl: bool | None = None
    dynamic_sampling: bool | None = None
    mask_truncated_completions: bool | None = None
    overlong_buffer: Share | None = None
    gamma: Share | None = None
    lam: Share | None = None

    template: RepromptTemplate = RepromptTemplate()
    feedback: Function | None = None
    distillation_mode: Literal["topk_logits", "full_logits", "sampled_token", "sequence"] = (
        "topk_logits"
    )
    distillation_topk: Count = Distillation.distillation_topk
    distillation_add_tail: bool = Distillation.distillation_add_tail
    distillation_alpha: Share = Distillation.distillation_alpha
    distillation_is_clip: Annotated[float, Field(gt=0)] | None = Distillation.distillation_is_clip
    distillation_weight: Share = Distillation.distillation_weight
    teacher_model_kind: Literal["ema", "trust_region", "frozen", "live"] = "ema"
    teacher_update_rate: Share = Distillation.teacher_update_rate
    teacher_eval_every: Whole = 10

    hints: Literal["none", "adakp", "all", "random", "leave_one_out", "css", "file"] = "none"
    hint_format: Literal["block", "turns"] = "block"
    hint_share: Annotated[float, Field(gt=0, le=1)] = Hinting.hint_share
    hint_samples: Annotated[int, Field(ge=1, le=10**5)] = Hinting.hint_samples
    proxy_model: Literal["frozen", "live"] = "frozen"
    proxy_tokens: Annotated[int, Field(ge=1, le=4096)] = Hinting.proxy_tokens
    proxy_samples: Annotated[int, Field(ge=1, le=1024)] = Hinting.proxy_samples
    proxy_top: Annotated[int, Field(ge=1, le=1000)] | None = Hinting.proxy_top
    score_cache: bool = True
    score_smoothing: Annotated[float, Field(ge=0, lt=1)] = Hinting.score_smoothing
    retire_after: Whole = Hinting.retire_after
    retire_below: float = Hinting.retire_below
    min_pool: Count = Hinting.min_pool
    revive_every: Whole = Hinting.revive_every
    rescorings: Annotated[int, Field(ge=1, le=10**4)] = Hinting.rescorings
    rescore_power: Annotated[float, Field(gt=0)] = Hinting.rescore_power
    rescore_horizon: Count | None = None
    withdraw_at: Annotated[float, Field(gt=0, le=1)] | None = None
    gate: Literal["stop", "warn", "skip"] = "stop"
    gate_problems: Count = Hinting.gate_problems
    gate_threshold: Annotated[float, Field(ge=0, lt=1)] = Hinting.gate_threshold

    sft_steps: Whole = 0
    sft_learning_rate: NonNegative | None = None
    augment: tuple[Function, ...] = ()

    tools: tuple[Function, ...] = ()
    max_turns: Annotated[int, Field(ge=1, le=1000)] = Rules.max_turns
    max_observation: Count = Rules.max_observation
    tool_seconds: Annotated[float, Field(gt=0, le=86_400)] = Rules.tool_seconds
    use_tools: bool = Rules.use_tools
    planner: bool = Rules.planner
    curriculum: bool = False
    curriculum_every: Count = 5

    learning_rate: NonNegative = 1e-5
    critic_learning_rate: NonNegative | None = None
    max_grad_norm: Annotated[float, Field(gt=0)] = 1.0
    num_iterations: Count = 1
    micro_batch_tokens: Count | None = None
    generation_batch_size: Count | None = None
    gradient_checkpointing: bool | None = None
    preset: Literal["16gb", "24gb", "80gb"] | None = None

    sampler: Literal["builtin", "vllm"] = "builtin"
    vllm_gpu_memory_utilization: Annotated[float, Field(gt=0, lt=1)] | None = None
    vllm_max_model_length: Count = 4096
    vllm_importance_sampling_cap: Annotated[float, Field(ge=1)] = 2.0

    eval_problems: Count | None = None
    eval_samples: Count = 1
    eval_every: Whole = 0
    baseline_instruction: str = ""
    checkpoint_every: Count = 20

    @field_validator("model", "data", "eval_data", "rollouts_from", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, PathLike) else value

    @field_validator("tools", "augment", mode="before")
    @classmethod
    def _as_list(cls, value: Any) -> Any:
        return as_list(value)

    @field_validator("template", mode="before")
    @classmethod
    def _as_template(cls, value: Any) -> RepromptTemplate:
        return find_template(value)

    @field_validator(
        "method", "advantage", "loss_type", "dtype", "device", "distillation_mode",
        "teacher_model_kind", "hints", "proxy_model", "gate", "preset", "sampler", "hint_format",
        mode="before",
    )  # fmt: skip
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower().replace("-", "_") if isinstance(value, str) else value

    @field_validator("hints", mode="before")
    @classmethod
    def _no_hints(cls, value: Any) -> Any:
        return "none" if value is None else value

    @property
    def settings(self) -> Method:
        """The method's own settings, with those that this recipe names on top."""
        named = {field.name: getattr(self, field.name) for field in fields(Method)}
        return replace(METHODS[self.method], **{k: v for k, v in named.items() if v is not None})

    @property
    def distillation(self) -> Distillation:
        return Distillation(**{f.name: getattr(self, f.name) for f in fields(Distillation)})

    @property
    def hinting(self) -> Hinting:
        return Hinting(**{f.name: getattr(self, f.name) for f in fields(Hinting)})

    @property
    def rules(self) -> Rules:
        return Rules(**{f.name: getattr(self, f.name) for f in fields(Rules)})

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.max_completion_length, self.temperature)

    def to_dict(self) -> dict[str, Any]:
        """Plain data. A Python function is recorded by name only, in angle brackets."""

        def plain(value: Any) -> Any:
            if isinstance(value, RewardMapping):
                return value.model_dump(mode="json")
            if isinstance(value, RepromptTemplate):
                return asdict(value)
            if isinstance(value, tuple):
                return [*map(plain, value)]
            return f"<{function_name(value)}>" if callable(value) else value

        return {name: plain(value) for name, value in self}

    def to_file(self) -> dict[str, Any]:
        return {"version": VERSION, **self.to_dict()}


def is_unchanged(name: str, then: Any, now: Any) -> bool:
    """Whether a stored setting still holds. A stored template may lack a later setting."""
    if name == "template":
        return bool(now | then == now)
    return bool(then == now)


RecipeLike = str | PathLike[str] | Mapping[str, Any] | Recipe


def load_recipe(recipe: RecipeLike, /, **overrides: Any) -> Recipe:
    """A built-in name, a YAML file, a dictionary or a `Recipe`, with some settings replaced."""
    given = dict(recipe) if isinstance(recipe, Recipe) else read_recipe(recipe)
    if isinstance(changes := overrides.get("template"), Mapping) and "template" in given:
        overrides["template"] = {"extends": given["template"], **changes}
    smaller = given.pop("on_cpu", None) or {}
    if not isinstance(smaller, dict):
        raise UserError("on_cpu should hold settings, one to a line.")
    if smaller and _on_cpu(_validate(given | overrides, recipe)):
        if used := {key: value for key, value in smaller.items() if key not in overrides}:
            listed = ", ".join(f"{key}={value}" for key, value in used.items())
            logging.getLogger(__name__).warning("No GPU in use, so this is a trial: %s.", listed)
        given |= smaller
    return _validate(given | overrides, recipe)


def at_full_size(recipe: RecipeLike, /, **overrides: Any) -> Recipe:
    """As `load_recipe`, for another machine: it is not cut down where this one has no GPU."""
    given = dict(recipe) if isinstance(recipe, Recipe) else read_recipe(recipe)
    return load_recipe(given | {"on_cpu": None}, **overrides)


def _on_cpu(recipe: Recipe) -> bool:
    from rlworkbench.policy.hardware import choose_device

    return choose_device(recipe.device).type == "cpu"


def _validate(settings: dict[str, Any], source: object) -> Recipe:
    where = f" in {source}" if isinstance(source, str | PathLike) and Path(source).is_file() else ""
    for name in settings.keys() - Recipe.model_fields.keys():
        if name in ("top_k", "top_p", "min_p", "repetition_penalty"):
            raise UserError(f"{name} is refused: sampling and scoring must share one distribution.")
        raise unknown("setting", name, Recipe.model_fields)
    try:
        recipe = Recipe(**settings)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"][0] == "template" and "ctx" in first:
            raise UserError(f"Bad template{where}: {first['ctx']['error']}") from None
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        value = str(first["input"])[:80]
        raise UserError(f"Bad {first['loc'][0]}{where}: {reason} (got {value}).") from None
    only_distils = recipe.method == "sdpo" and recipe.distillation_weight == 1
    compares_samples = recipe.method not in ("ppo", "rejection", "sft") and not only_distils
    if recipe.num_generations < 2 and (compares_samples or recipe.settings.dynamic_sampling):
        raise UserError(f"{recipe.method} compares samples, so num_generations must be 2 or more.")
    if recipe.advantage and not compares_samples:
        raise UserError(f"{recipe.method} has its own advantage; leave that setting out.")
    _refuse_clashes(recipe)
    return recipe


def _refuse_clashes(recipe: Recipe) -> None:
    hinted, imitates = recipe.hints != "none", recipe.method == "sft" or recipe.sft_steps
    if recipe.rollouts_from and hinted:
        raise UserError("rollouts_from replays another run's prompts, so it needs hints=none.")
    if recipe.rollouts_from and (recipe.method == "sft" or recipe.curriculum):
        raise UserError("rollouts_from replays another run's samples: not SFT, or a curriculum.")
    if hinted and (recipe.curriculum or imitates):
        raise UserError("SFT and a curriculum both need hints=none.")
    if recipe.augment and recipe.method != "sft":
        raise UserError("augment rewrites solutions, which only method=sft reads.")
