"""Text as people save it: its encoding, the lists in a spreadsheet's cells, and YAML settings."""

import contextlib
import gzip
import json
import logging
import re
import warnings
import zlib
from functools import cache
from pathlib import Path
from typing import Any

import chardet
import yaml

from rlworkbench.core import syntax
from rlworkbench.core.errors import UserError

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# What Cyrillic, Chinese or damaged UTF-8 turns into as Windows-1252. A model would train on it.
_GARBLED = re.compile(r"[^\x00-\x7f]{4}|[ÂÃ][^\x00-\x7f]")

_QUOTED = r"'(?:[^'\\\n]|\\.)*+'" + r'|"(?:[^"\\\n]|\\.)*+"'
_TEXTS = re.compile(rf"\s*\[(?:[\s,]|{_QUOTED})*+\]\s*")
_LIST_OR_OBJECT = re.compile(r"""\s*(?:\[\s*(?:\[\s*)?[{"]|\{\s*['"])""")
_MAX_LENGTH = 1_000_000  # Python's parser takes far more memory than the text does

# Between double quotes, a `\times` with one backslash is a tab and then "imes". That is valid JSON
# and YAML, so it is refused, and never altered.
_ESCAPE = re.compile(r"(?<!\\)(?:\\\\)*\\([abefnrtvLPN][a-zA-Z]+)")
# What stands before a real tab or line break: a word, the end of a sentence, or a line's start.
_AFTER_TEXT = re.compile(r"(?:[^\W\d]{2}|[.:;,?!]|\$\$|\\[nrt] *)$")
_OPENS_A_FORMULA = re.compile(r"""["'$^]$""")
_OPERAND = re.compile(r" ?[-\d$({^_]| ?\\\\| [a-zA-Z]\b")

MAX_BYTES = 2**20
MAX_DEPTH = 16  # of nesting, and of aliases
_PROSE_SETTING = re.compile(r"(?:.*_)?(?:instructions?|prompt|system|content)|.*_template")
_MAY_BE_TEXT = re.compile(r"(?: #| +#(?! )).*")  # a comment is "  # like this"
_NO_BREAK_SPACE = re.compile(r"(?m)^ *(?:-|(?:- )?\w+:)?\xa0")  # as pasted from a web page


def read_bytes(path: Path, max_bytes: int) -> bytes:
    """A file's content. A .gz file is unpacked, and never past the limit."""
    packed = path.suffix.lower() == ".gz"
    try:
        if (size := path.stat().st_size) <= max_bytes:
            with gzip.open(path) if packed else path.open("rb") as file:
                data = file.read(max_bytes + 1 if packed else -1)
            size = len(data)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(
            f"{path} is not a whole gzip file ({error}). "
            "Copy it again or, if it is already unpacked, take .gz off its name."
        ) from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if size > max_bytes:
        when = " when unpacked" if packed else ""
        raise UserError(f"{path} is larger than the limit of {max_bytes:,} bytes{when}.")
    return data


def read_text(path: Path, max_bytes: int, encoding: str | None = None) -> str:
    """A file in the named encoding, or else in Unicode or Windows-1252."""
    data = read_bytes(path, max_bytes)
    codec = encoding or _detected_encoding(data)
    advice = "Save it as UTF-8, or name its encoding."
    try:
        text = data.decode(codec)
    except LookupError as error:
        raise UserError(f"Unknown encoding {encoding!r}.") from error
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{path}, line {line}: not {codec} text. {advice}") from error
    if not encoding and codec == "Windows-1252" and not text.isascii():
        if garbled := _GARBLED.search(text):
            line = text.count("\n", 0, garbled.start()) + 1
            raise UserError(f"{path}, line {line}: not UTF-8 text. {advice}")
        logging.getLogger(__name__).warning("%s is not UTF-8; reading it as Windows-1252.", path)
    if "\0" in text:
        raise UserError(f"{path} is not a text file.")
    text = text.lstrip("\ufeff").rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
    if text.startswith("```") and text.rstrip().endswith("\n```"):  # pasted from Markdown
        return text[text.index("\n") : text.rindex("```")]
    return text


def _detected_encoding(data: bytes) -> str:
    detected = chardet.detect(
        data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS, no_match_encoding="utf-8"
    )
    return detected["encoding"] or "UTF-8"


def column_key(name: object) -> str:
    """Names of columns and settings match whatever their letter case, spaces and hyphens."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name).strip(" \t\u00a0\u200b\ufeff"))
    return re.sub(r"[\s_-]+", "_", spaced.casefold())


def unprinted(value: Any) -> Any:
    """The list or object that `value` spells, or else `value`. No code is run."""
    if not isinstance(value, str) or not _LIST_OR_OBJECT.match(value):
        return value
    with contextlib.suppress(json.JSONDecodeError, RecursionError):
        return _unspoilt(json.loads(value), value)
    if re.match(r"\s*\[{0,2}\{'", value):
        with_commas = re.sub(r"\}\r?\n *\{", "}, {", value)  # NumPy prints none
        return _unspoilt(_literal(with_commas, value), value)
    return value


def texts(value: Any) -> list[Any]:
    """A cell's list of texts. Plain text has one to a line."""
    if isinstance(value, str) and _TEXTS.fullmatch(value):
        return [_unquoted(text) for text in re.findall(_QUOTED, value)]
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = unprinted(value)
    return value if isinstance(value, list) else str(value or "").splitlines()


def _unquoted(quoted: str) -> str:
    try:
        text = str(json.loads(quoted))
    except ValueError:
        text = str(_literal(quoted, quoted[1:-1]))
    return str(_unspoilt(text, quoted))


def _unspoilt(parsed: Any, typed: str) -> Any:
    if parsed is not typed and (reason := lost_backslash(typed)):
        raise UserError(f"In the cell {typed[:60]!r}, {reason}")
    return parsed


def _literal(text: str, otherwise: Any) -> Any:
    refused = contextlib.suppress(SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
    with warnings.catch_warnings(action="ignore"), refused:
        if len(text) <= _MAX_LENGTH:
            return syntax.literal_eval(text.strip())
    return otherwise


def lost_backslash(typed: str) -> str:
    """What to say if `typed`, before its escapes are read, has a command that they would spoil."""
    for escape in _ESCAPE.finditer(typed):
        if _is_latex(escape):
            name = escape[1]
            code = ord({"t": "\t", "n": "\n", "r": "\r"}.get(name[0], "\0"))
            meant = rf" If that character is meant, write it as \u{code:04x}." if code else ""
            return (
                rf"in \{name}, the \{name[0]} is read as a control character, and not as LaTeX. "
                rf"Double the backslash: \\{name}.{meant}"
            )
    return ""


def _is_latex(escape: re.Match[str]) -> bool:
    name, typed = escape[1], escape.string
    if name[0] in "abev":  # nobody means a bell or a backspace
        return True
    if f"\\{name}" not in _latex_commands():
        return False
    backslash = escape.start(1) - 1
    before = typed[max(0, backslash - 24) : backslash]
    after = typed[escape.end() : escape.end() + 4]
    if name[0] not in "nt" or after.startswith("{") or (name[0] == "t" and len(name) > 4):
        return True
    # The rest may be a real line or cell that starts with "u", "e" or "an".
    if _AFTER_TEXT.search(before):
        return False
    is_set_apart = before.count("$") % 2 or (before.endswith(" ") and after.startswith(" "))
    if len(name) == 2 and "\\\\" in typed and not is_set_apart:  # as a program writes mathematics
        return False
    is_spaced_tab = name[0] == "t" and before.endswith(" ")
    return is_spaced_tab or bool(_OPENS_A_FORMULA.search(before) or _OPERAND.match(after))


@cache
def _latex_commands() -> set[str]:
    from latex2mathml import commands, symbols_parser

    named = (value for value in vars(commands).values() if isinstance(value, str))
    return {*named, *commands.FUNCTIONS, *symbols_parser.parse_symbols()}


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
