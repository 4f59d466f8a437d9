"""A recipe: the settings of every part of a run, under flat keys."""

import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from rlworkbench.adakp.settings import Hinting
from rlworkbench.agents.settings import Rules
from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Sampling
from rlworkbench.core.settings import Count, Function, NonNegative, Whole
from rlworkbench.core.user_files import file_of
from rlworkbench.core.user_functions import function_name
from rlworkbench.rlvr.mapping import RewardMapping
from rlworkbench.sdpo.settings import Distillation
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.sdpo.template_files import find_template
from rlworkbench.training.recipe_checks import ignored_settings, refuse_clashes
from rlworkbench.training.recipe_files import (
    BEFORE_METHOD,
    VERSION,
    as_list,
    built_in_recipes,
    named_before_method,
    read_recipe,
)
from rlworkbench.training.settings import (
    DataSettings,
    HardwareSettings,
    MethodChanges,
    ModelSettings,
    OptimiserSettings,
    SamplingSettings,
)

if TYPE_CHECKING:
    from rlworkbench.grpo.method import Method

Part = TypeVar("Part")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Choices:
    """The settings that choose the parts. None is "as the task has it"."""

    name: str = "run"
    seed: Whole = 0
    method: Any = "grpo"  # a name, file.py:name or a Method
    verifier: Function | None = None
    evaluator: Function | None = None
    reward: RewardMapping | Function = "binary"
    feedback: Function | None = None
    template: RepromptTemplate = RepromptTemplate()  # noqa: RUF009
    teacher_model: str | None = None
    tools: tuple[Function, ...] = ()
    rollouts_from: str | None = None
    curriculum: bool = False


class Recipe(  # type: ignore[misc]
    BaseModel, HardwareSettings, Rules, Hinting, Distillation, MethodChanges, OptimiserSettings,
    SamplingSettings, DataSettings, ModelSettings, _Choices,
):  # fmt: skip
    """docs/recipes.md describes each setting. `part` gives one part's alone."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    chat_template_kwargs: dict[str, Any] = {}  # pydantic inherits no default_factory
    columns: dict[str, str] = {}
    max_samples: Count | None = None
    eval_samples: Count = 1
    eval_every: Whole = 0
    teacher_eval_every: Whole = 10
    curriculum_every: Count = 5
    checkpoint_every: Count = 20
    baseline_instruction: str = ""
    vllm_importance_sampling_cap: Annotated[float, Field(ge=1)] = 2.0
    rate_without_teacher: NonNegative | None = None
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

    @field_validator("template", mode="before")
    @classmethod
    def _as_template(cls, value: Any) -> RepromptTemplate:
        return find_template(value)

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

    def part(self, kind: type[Part]) -> Part:
        return kind(**{field.name: getattr(self, field.name) for field in fields(kind)})  # type: ignore[arg-type]

    @property
    def has_method_in_a_file(self) -> bool:
        return isinstance(self.method, str) and ".py" in self.method

    @property
    def settings(self) -> "Method":
        """The method, with the settings that this recipe names on top. This runs its file."""
        from rlworkbench.grpo.advantages import ESTIMATORS  # these import torch
        from rlworkbench.training.methods import find_method

        named = {k: v for k, v in vars(self.part(MethodChanges)).items() if v is not None}
        if self.advantage:
            named["advantage"] = ESTIMATORS[self.advantage]
        return replace(find_method(self.method), **named)

    @property
    def distillation(self) -> Distillation:
        return self.part(Distillation)

    @property
    def hinting(self) -> Hinting:
        return self.part(Hinting)

    @property
    def rules(self) -> Rules:
        return self.part(Rules)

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

        method = getattr(self.method, "name", self.method)
        return {name: plain(value) for name, value in self} | {"method": method}

    def to_file(self) -> dict[str, Any]:
        """A `Method` gets angle brackets too, so that it is never taken for a built-in one."""
        method = self.method if isinstance(self.method, str) else f"<{self.method.name}>"
        return {"version": VERSION, **self.to_dict(), "method": method}


RecipeLike = str | PathLike[str] | Mapping[str, Any] | Recipe


def load_recipe(recipe: RecipeLike, /, **overrides: Any) -> Recipe:
    """A built-in name, a YAML file, a dictionary or a `Recipe`, with some settings replaced.

    No code that it names is run.
    """
    return _load(recipe, overrides, may_cut_down=True)


def at_full_size(recipe: RecipeLike, /, **overrides: Any) -> Recipe:
    """As `load_recipe`, for another machine: it is not cut down where this one has no CUDA."""
    return _load(recipe, overrides, may_cut_down=False)


def _load(recipe: RecipeLike, overrides: dict[str, Any], may_cut_down: bool) -> Recipe:
    if isinstance(recipe, Recipe):
        given, before_method = dict(recipe), set(recipe._before_method)
    else:
        given = read_recipe(recipe)
        before_method = given.pop(BEFORE_METHOD, set())
    before_method = named_before_method(given, before_method, overrides)
    if isinstance(changes := overrides.get("template"), Mapping) and "template" in given:
        overrides["template"] = {"extends": given["template"], **changes}
    smaller = given.pop("on_cpu", None) or {}
    if not isinstance(smaller, dict):
        raise UserError("on_cpu should hold settings, one to a line.")
    if smaller and may_cut_down and _lacks_cuda(_validate(given | overrides, recipe)):
        if used := {key: value for key, value in smaller.items() if key not in overrides}:
            listed = ", ".join(f"{key}={value}" for key, value in used.items())
            log.warning("No CUDA GPU in use, so this is a trial: %s.", listed)
        given |= smaller
    loaded = _validate(given | overrides, recipe)
    loaded._before_method = frozenset(before_method)
    if loaded.has_method_in_a_file:
        file_of(loaded.method, "method")
        return loaded
    loaded = with_its_method(loaded)
    is_new = not isinstance(recipe, Recipe) and recipe not in built_in_recipes()
    for warning in ignored_settings(loaded, given | overrides if is_new else overrides):
        log.warning("%s", warning)
    return loaded


def with_its_method(recipe: Recipe) -> Recipe:
    """Ready to train: a method's file is run, and what it sets replaces earlier settings."""
    from rlworkbench.training.methods import find_method

    if recipe.has_method_in_a_file or not isinstance(recipe.method, str):
        replaced = recipe._before_method & find_method(recipe.method).given
        recipe = recipe.model_copy(update=dict.fromkeys(replaced))
    recipe._before_method = frozenset()
    refuse_clashes(recipe)
    return recipe


def _lacks_cuda(recipe: Recipe) -> bool:
    """A Mac's GPU gets the trial too."""
    from rlworkbench.policy.hardware import choose_device

    return choose_device(recipe.device).type != "cuda"


def _validate(settings: dict[str, Any], source: object) -> Recipe:
    where = f" in {source}" if isinstance(source, str | PathLike) and Path(source).is_file() else ""
    if cuts := sorted(settings.keys() & {"top_k", "top_p", "min_p", "repetition_penalty"}):
        raise UserError(f"{cuts[0]} is refused: sampling and scoring must share one distribution.")
    require_known("setting", settings, Recipe.model_fields)
    try:
        recipe = Recipe(**settings)
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"][0] == "template" and "ctx" in first:
            raise UserError(f"Bad template{where}: {first['ctx']['error']}") from None
        reason = first["msg"].removeprefix("Value error, ").rstrip(".")
        value = str(first["input"])[:80]
        raise UserError(f"Bad {first['loc'][0]}{where}: {reason} (got {value}).") from None
    return recipe
