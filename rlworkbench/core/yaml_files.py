"""Settings files as people write them: YAML, within limits, with keys in any letter case."""

import re
from pathlib import Path
from typing import Any

import yaml

from rlworkbench.core.decoding import column_key, read_text
from rlworkbench.core.errors import UserError
from rlworkbench.core.printed import lost_backslash

MAX_BYTES = 2**20
MAX_DEPTH = 16  # of nesting, and of aliases
_TEXT_TAG = yaml.SafeLoader.DEFAULT_SCALAR_TAG
_PROSE_SETTING = re.compile(r"(?:.*_)?(?:instructions?|prompt|system|content)|.*_template")
_MAY_BE_TEXT = re.compile(r"(?: #| +#(?! )).*")  # a comment is "  # like this"
_NO_BREAK_SPACE = re.compile(r"(?m)^ *(?:-|(?:- )?\w+:)?\xa0")  # as pasted from a web page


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
        content = None
        if root := yaml.compose(text, yaml.SafeLoader):
            _refuse_repeats(root, path, set())
            _refuse_lost_text(root, False, text, path, set())
            content = yaml.SafeLoader("").construct_document(root)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", None) or getattr(error, "reason", "")
        hint = _likely_cause(str(reason), text, mark.line) if mark else ""
        raise UserError(f"{path}{line}: not valid YAML ({reason}{hint}).") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} should hold settings, one to a line, such as `{example}`.")
    return {column_key(key): value for key, value in content.items()}


def _likely_cause(reason: str, text: str, line: int) -> str:
    """What is on the error's own line, or the one before it, comes first."""
    before, here = ["", *text.split("\n"), ""][line : line + 2]
    if "escape" in reason:
        return "; double the backslash, or use single quotes"
    if " ####" in before:
        return "; text that holds a # needs quotes"
    if ": {" in here:
        return "; text that starts with a brace needs quotes"
    if space := _NO_BREAK_SPACE.search(text):
        number = text.count("\n", 0, space.start()) + 1
        return f"; line {number} has a no-break space where a space is needed"
    return ""


def _refuse_lost_text(
    node: yaml.Node, prose: bool, text: str, path: Path, visited: set[int]
) -> None:
    """YAML takes LaTeX's backslashes from a text in double quotes, and a # from one in none."""
    if id(node) in visited:
        return
    visited.add(id(node))
    if isinstance(node, yaml.MappingNode):
        for key, value in node.value:
            named = isinstance(key.value, str) and _PROSE_SETTING.fullmatch(column_key(key.value))
            _refuse_lost_text(value, prose or bool(named), text, path, visited)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            _refuse_lost_text(item, prose, text, path, visited)
    elif isinstance(node, yaml.ScalarNode):
        start, end = node.start_mark.index, node.end_mark.index
        where = f"{path}, line {node.end_mark.line + 1}"
        if node.style == '"' and (reason := lost_backslash(text[start:end])):
            raise UserError(f"{where}: {reason} Or use single quotes.")
        cut = _MAY_BE_TEXT.match(text, end) if prose and not node.style else None
        if cut and (node.tag == _TEXT_TAG or "##" in cut[0]):
            raise UserError(
                f"{where}: YAML reads {cut[0].strip()!r} as a comment. If it is part of the text, "
                "put the text in single quotes. If it is a comment, put two spaces before the # "
                "and one after it."
            )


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
