"""`load_recipe`: a built-in recipe or a user's YAML file, what it extends, and any overrides."""

import logging
import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from rlworkbench import pocket, topics
from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.store import check_version
from rlworkbench.core.text_files import read_settings
from rlworkbench.core.user_functions import file_of
from rlworkbench.recipe import METHOD_SETTINGS, VERSION, Recipe, as_list
from rlworkbench.tasks.task import BUILT_IN, is_built_in

MAX_DEPTH = 16  # of recipes that extend one another
BEFORE_METHOD = "named before the method"  # beside the settings that `read_recipe` gives
# The trainer's own, and those in each topic's folder.
BUILT_IN_RECIPES = {path.stem: path for path in Path(__file__).parents[1].glob("*/recipes/*.yaml")}
log = logging.getLogger(__name__)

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
        settings, before_method = dict(recipe), set(recipe._before_method)
    else:
        settings = read_recipe(recipe)
        before_method = settings.pop(BEFORE_METHOD, set())
    overrides = _with_the_templates_settings(overrides)
    before_method = named_before_method(settings, before_method, overrides)
    if isinstance(changes := overrides.get("template"), Mapping) and "template" in settings:
        overrides["template"] = {"extends": settings["template"], **changes}
    smaller = settings.pop("on_cpu", None) or {}
    if not isinstance(smaller, dict):
        raise UserError("on_cpu should hold settings, one to a line.")
    if smaller and may_cut_down and _lacks_cuda(_validate(settings | overrides, recipe)):
        if used := {key: value for key, value in smaller.items() if key not in overrides}:
            listed = ", ".join(f"{key}={value}" for key, value in used.items())
            log.warning("No CUDA GPU in use, so this is a trial: %s.", listed)
        settings |= smaller
    loaded = _validate(settings | overrides, recipe)
    loaded._before_method = frozenset(before_method)
    if loaded.has_method_in_a_file:
        file_of(loaded.method, "method")
        return loaded
    loaded = with_its_method(loaded)
    from rlworkbench.training.methods import ignored_settings

    is_new = not isinstance(recipe, Recipe) and recipe not in built_in_recipes()
    if ignored := ignored_settings(loaded, settings | overrides if is_new else overrides):
        name = getattr(loaded.method, "name", loaded.method)
        log.warning("Training by %s, as it is set up, ignores: %s.", name, ", ".join(ignored))
    return loaded


def with_its_method(recipe: Recipe) -> Recipe:
    """Ready to train: a method's file is run, and what it sets replaces earlier settings."""
    from rlworkbench.training.methods import check_method, find_method  # which import torch

    if recipe.has_method_in_a_file or not isinstance(recipe.method, str):
        replaced = recipe._before_method & find_method(recipe.method).given
        recipe = recipe.changed(**dict.fromkeys(replaced))
    recipe._before_method = frozenset()
    check_method(recipe)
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


def built_in_recipes() -> list[str]:
    return sorted(BUILT_IN_RECIPES)


def read_recipe(source: str | PathLike[str] | Mapping[str, Any], depth: int = 0) -> dict[str, Any]:
    """The settings of a recipe, on top of those of any recipe that it extends."""
    if depth > MAX_DEPTH:
        raise UserError(f"{source} extends itself, or more than {MAX_DEPTH} other recipes.")
    settings = dict(source) if isinstance(source, Mapping) else _read_file(source)
    check_version(settings.pop("version", VERSION), VERSION, source)
    base = read_recipe(str(parent), depth + 1) if (parent := settings.pop("extends", None)) else {}
    if isinstance(inherited := base.get("on_cpu"), dict):
        base["on_cpu"] = {key: value for key, value in inherited.items() if key not in settings}
    before_method = named_before_method(base, base.get(BEFORE_METHOD, set()), settings)
    return base | _with_the_templates_settings(settings) | {BEFORE_METHOD: before_method}


def _with_the_templates_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """A template's file may set the loss too. What is named beside the template wins."""
    if "template" not in settings:
        return settings
    return topics.find(topics.SETTINGS_BESIDE_TEMPLATE)(settings["template"]) | settings


def named_before_method(
    earlier: Mapping[str, Any], already: set[str], later: Mapping[str, Any]
) -> set[str]:
    """The method's settings that a recipe had before its method was chosen."""
    names = earlier.keys() & METHOD_SETTINGS
    return (names if "method" in later else already) - later.keys()


def _read_file(source: str | PathLike[str]) -> dict[str, Any]:
    path = (
        BUILT_IN_RECIPES[str(source)] if source in BUILT_IN_RECIPES else Path(source).expanduser()
    )
    if not path.is_file():
        if path.suffix:
            raise UserError(f"The recipe file {path} does not exist.")
        raise unknown("recipe", str(source), built_in_recipes())
    settings = {"name": path.stem} | read_settings(path, "steps: 100")
    return settings if source in BUILT_IN_RECIPES else _with_paths_from(path.parent, settings)


def _with_paths_from(folder: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """A file's paths are relative to that file. A built-in name is never a path."""

    def beside(value: Any) -> Any:
        file = re.sub(r"(?<=\.py):\w+$", "", str(value))
        return str(folder / value) if isinstance(value, str) and (folder / file).exists() else value

    tasks = [task for task in BUILT_IN if is_built_in(task, folder)]
    names_of_paths = {
        "model": pocket.FOLDERS,
        "teacher_model": pocket.FOLDERS,
        "data": tasks,
        "eval_data": tasks,
        "template": topics.find(topics.TEMPLATE_PRESETS),
        "rollouts_from": [],
        "extends": [],
    }
    for key, names in names_of_paths.items():
        if isinstance(settings.get(key), str) and settings[key] not in names:
            settings[key] = beside(settings[key])
    for key in ("verifier", "evaluator", "reward", "feedback", "method"):
        if ".py" in str(settings.get(key)):
            settings[key] = beside(settings[key])
    for key in ("tools", "augment"):
        if isinstance(listed := as_list(settings.get(key)), list) and listed:
            settings[key] = [beside(item) if ".py:" in str(item) else item for item in listed]
    return settings
