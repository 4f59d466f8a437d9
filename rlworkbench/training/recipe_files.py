"""Recipes as YAML: the built-in ones, and users' files."""

import re
from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench import pocket
from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.store import check_version
from rlworkbench.core.yaml_files import read_settings
from rlworkbench.sdpo.feedback import FEEDBACK_NAMES
from rlworkbench.sdpo.template_files import PRESETS
from rlworkbench.tasks.task import BUILT_IN, VERIFIERS, is_built_in
from rlworkbench.training.settings import MethodChanges

VERSION = 1
MAX_DEPTH = 16  # of recipes that extend one another
BEFORE_METHOD = "named before the method"  # beside the settings that `read_recipe` gives
FOLDER = Path(__file__).parent / "recipes"
_PATHS = (
    "model", "data", "eval_data", "rollouts_from", "verifier", "evaluator", "reward", "feedback",
    "template", "method", "teacher_model",
)  # fmt: skip


def built_in_recipes() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.yaml"))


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
    return base | settings | {BEFORE_METHOD: before_method}


def named_before_method(
    earlier: Mapping[str, Any], already: set[str], later: Mapping[str, Any]
) -> set[str]:
    """The method's settings that a recipe had before its method was chosen."""
    names = {field.name for field in fields(MethodChanges)} & earlier.keys()
    return (names if "method" in later else already) - later.keys()


def _read_file(source: str | PathLike[str]) -> dict[str, Any]:
    built_in = source in built_in_recipes()
    path = FOLDER / f"{source}.yaml" if built_in else Path(source).expanduser()
    if not path.is_file():
        if path.suffix:
            raise UserError(f"The recipe file {path} does not exist.")
        raise unknown("recipe", str(source), built_in_recipes())
    settings = {"name": path.stem} | read_settings(path, "steps: 100")
    tasks = [task for task in BUILT_IN if is_built_in(task, path.parent)]
    names: dict[str, list[Any]] = {
        "model": [*pocket.FOLDERS],
        "data": tasks,
        "eval_data": tasks,
        "template": [*PRESETS],
    }
    names |= {"verifier": [*VERIFIERS], "evaluator": [*VERIFIERS], "feedback": [*FEEDBACK_NAMES]}
    names |= {"teacher_model": names["model"]}
    if ".py" not in str(settings.get("method")):
        names["method"] = [settings.get("method")]
    for key in () if built_in else (*_PATHS, "extends"):
        if isinstance(value := settings.get(key), str) and value not in names.get(key, ()):
            settings[key] = _beside(path, value)
    for key in ("tools", "augment"):
        if isinstance(listed := as_list(settings.get(key)), list) and listed:
            settings[key] = [_beside(path, v) if ".py:" in str(v) else v for v in listed]
    return settings


def as_list(value: Any) -> Any:
    """A list may be written as `a, b`, and one item needs no list."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [] if value is None else [value] if callable(value) else value


def _beside(recipe: Path, value: str) -> str:
    """Paths are relative to the recipe."""
    beside = str(recipe.parent / value)
    return beside if Path(re.sub(r"(?<=\.py):\w+$", "", beside)).exists() else value
