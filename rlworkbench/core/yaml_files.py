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
_PROSE_SETTING = re.compile(r"(?:.*_)?(?:instructions?|prompt|system|content)|.*_template")
_MAY_BE_TEXT = re.compile(r"(?: #| +#(?! )).*")  # a comment is "  # like this"
_NO_BREAK_SPACE = re.compile(r"(?m)^ *(?:-|(?:- )?\w+:)?\xa0")  # as pasted from a web page


def read_settings(path: Path, example: str) -> dict[str, Any]:
    """The file's top-level settings. `example` is a line of a good file, for the error."""
    text = read_text(path, MAX_BYTES)
    try:
        content = _Loader(text, path).get_single_data()
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        reason = getattr(error, "problem", None) or getattr(error, "reason", "")
        hint = _likely_cause(str(reason), text, mark.line) if mark else ""
        raise UserError(f"{path}{line}: not valid YAML ({reason}{hint}).") from error
    if not isinstance(content, dict):
        raise UserError(f"{path} should hold settings, one to a line, such as `{example}`.")
    return {column_key(key): value for key, value in content.items()}


class _Loader(yaml.SafeLoader):
    """`yaml.safe_load`, except that it refuses a file of which YAML would lose a part."""

    def __init__(self, text: str, path: Path) -> None:
        super().__init__(text)
        self.text, self.path = text, path
        self.keys: list[str] = []  # of the settings that the node at hand is inside
        self.aliases = 0

    def compose_node(self, parent: Any, key: Any) -> Any:
        self.keys.append(column_key(key.value) if isinstance(key, yaml.ScalarNode) else "")
        self.aliases += self.check_event(yaml.AliasEvent)
        depth = len(self.keys) - self.check_event(yaml.ScalarEvent, yaml.AliasEvent)
        if max(depth, self.aliases) > MAX_DEPTH:
            raise UserError(f"{self.path} has more than {MAX_DEPTH} levels or aliases.")
        node = super().compose_node(parent, key)
        if isinstance(node, yaml.MappingNode):
            self.refuse_repeats(node, is_top=parent is None)
        elif isinstance(node, yaml.ScalarNode) and key is not None:
            self.refuse_lost_text(node)
        self.keys.pop()
        return node

    def refuse_repeats(self, node: yaml.MappingNode, is_top: bool) -> None:
        """YAML keeps the last of two equal keys, and says nothing."""
        seen = set()
        for key, _ in node.value:
            name = column_key(key.value) if is_top else str(key.value)
            if name in seen:
                line = key.start_mark.line + 1
                raise UserError(f"{self.path}, line {line}: {name} is set twice.")
            seen.add(name)

    def refuse_lost_text(self, node: yaml.ScalarNode) -> None:
        """YAML takes LaTeX's backslashes from text in double quotes, and a # from text in none."""
        start, end = node.start_mark.index, node.end_mark.index
        where = f"{self.path}, line {node.end_mark.line + 1}"
        if node.style == '"' and (reason := lost_backslash(self.text[start:end])):
            raise UserError(f"{where}: {reason} Or use single quotes.")
        if node.style or not any(map(_PROSE_SETTING.fullmatch, self.keys)):
            return
        cut = _MAY_BE_TEXT.match(self.text, end)
        if cut and (node.tag == self.DEFAULT_SCALAR_TAG or "##" in cut[0]):
            raise UserError(
                f"{where}: YAML reads {cut[0].strip()!r} as a comment. If it is part of the text, "
                "put the text in single quotes. If it is a comment, put two spaces before the # "
                "and one after it."
            )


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
