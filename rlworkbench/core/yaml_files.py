"""Settings files as people write them: YAML, within limits, with keys in any letter case."""

from pathlib import Path
from typing import Any

import yaml

from rlworkbench.core.decoding import column_key, read_text
from rlworkbench.core.errors import UserError

MAX_BYTES = 2**20
MAX_DEPTH = 16  # of nesting, and of aliases


def read_settings(path: Path, example: str) -> dict[str, Any]:
    """The file's top-level settings. `example` is a line of a good file, for the error."""
    text = read_text(path, MAX_BYTES)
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
        if mark and ": {" in text.split("\n")[mark.line]:
            reason = f"{reason}; text that starts with a brace needs quotes"
        raise UserError(f"{path}{line}: not valid YAML ({reason}).") from error
    if root is None or not isinstance(content, dict):
        raise UserError(f"{path} should hold settings, one to a line, such as `{example}`.")
    _refuse_repeats(root, path, set())
    return {column_key(key): value for key, value in content.items()}


def _refuse_repeats(node: yaml.Node, path: Path, visited: set[int]) -> None:
    """YAML keeps the last of two equal keys, and says nothing."""
    if not isinstance(node, yaml.MappingNode) or id(node) in visited:
        return
    top, seen = not visited, set()
    visited.add(id(node))
    for key, value in node.value:
        if (name := column_key(key.value) if top else str(key.value)) in seen:
            raise UserError(f"{path}, line {key.start_mark.line + 1}: {name} is set twice.")
        seen.add(name)
        _refuse_repeats(value, path, visited)
