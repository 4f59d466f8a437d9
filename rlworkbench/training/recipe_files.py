"""Recipes as YAML: the built-in ones, and users' files."""

import re
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import yaml

from rlworkbench.errors import UserError, unknown
from rlworkbench.store import check_version
from rlworkbench.tasks.decoding import read_text
from rlworkbench.tasks.tables import column_key
from rlworkbench.tasks.task import BUILT_IN

VERSION = 1
MAX_BYTES = 2**20
MAX_DEPTH = 16  # of nesting, of aliases, and of recipes that extend one another
FOLDER = Path(__file__).parent / "recipes"
_PATHS = ("model", "data", "eval_data", "rollouts_from", "verifier", "evaluator", "reward")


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
    return base | settings


def _read_file(source: str | PathLike[str]) -> dict[str, Any]:
    built_in = source in built_in_recipes()
    path = FOLDER / f"{source}.yaml" if built_in else Path(source).expanduser()
    if not path.is_file():
        if path.suffix:
            raise UserError(f"The recipe file {path} does not exist.")
        raise unknown("recipe", str(source), built_in_recipes())
    settings = {"name": path.stem} | _parse(read_text(path, MAX_BYTES), path)
    for key in () if built_in else (*_PATHS, "extends"):
        if isinstance(value := settings.get(key), str) and value not in (*BUILT_IN, "pocket"):
            beside = path.parent / value  # paths are relative to the recipe
            if Path(re.sub(r"(?<=\.py):\w+$", "", str(beside))).exists():
                settings[key] = str(beside)
    return settings


def _parse(text: str, path: Path) -> dict[str, Any]:
    try:
        depth = aliases = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            aliases += isinstance(event, yaml.AliasEvent)
            if max(depth, aliases) > MAX_DEPTH:
                raise UserError(f"{path} has more than {MAX_DEPTH} levels or aliases.")
        root, content = yaml.compose(text, yaml.SafeLoader), yaml.safe_load(text)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", None) or getattr(error, "reason", "")
        raise UserError(f"{path}{line}: not valid YAML ({reason}).") from error
    if root is None or not isinstance(content, dict):
        raise UserError(f"{path} should hold settings, one to a line, such as `steps: 100`.")
    seen = set()
    for key, _ in root.value:
        if (name := column_key(key.value)) in seen:
            raise UserError(f"{path}, line {key.start_mark.line + 1}: {name} is set twice.")
        seen.add(name)
    return {column_key(key): value for key, value in content.items()}
