"""A copy and a hash of a user's function, with the helpers and values that it uses."""

import dis
import inspect
import re
import sys
import sysconfig
import textwrap
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any

from rlworkbench.core.keys import is_key, keys_in_source, without_keys
from rlworkbench.core.store import fingerprint

USER_PACKAGE = "rlwb_user_"  # each folder of a user's files is a package whose name starts so
_MAX_DEPTH = 50  # what lies deeper is not looked at
_INSTALLED = (sysconfig.get_path("purelib"), sysconfig.get_path("platlib"))
SENT: dict[str, str] = {}  # `sources` from another process: a function arrives without its own


class Code:
    """`hashes` has an entry for each part, such as `reward` and `reward.helper.LIMIT`.

    Values are hashed and never copied, since one may be a key. `source` holds none of `keys`.
    """

    def __init__(self, role: str, value: Any) -> None:
        self._seen: dict[int, Any] = {}
        self.sources: dict[str, str] = {}  # by the hash of each function's bytecode
        self.keys: set[str] = set()
        self.hashes = {path: fingerprint(part) for path, part in self._walk(role, value, 0)}
        for source in self.sources.values():
            with suppress(SyntaxError):  # a lambda's line may be half of a statement
                self.keys.update(key for _, key in keys_in_source(source))
        joined = "\n\n".join(dict.fromkeys(filter(None, self.sources.values())))
        self.source = without_keys(joined, self.keys)

    def _walk(self, path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
        """The path of a value and of all that it uses, each with what tells it from others."""
        if value is None or isinstance(value, str | bytes | int | float):
            if is_key(path, value):
                self.keys.add(str(value))
            yield path, repr(value)
            return
        if id(value) in self._seen or depth > _MAX_DEPTH:
            yield path, "seen"
            return
        if not isinstance(value, tuple):  # which cannot hold itself
            self._seen[id(value)] = value
        if isinstance(value, set | frozenset):
            value = sorted(value, key=repr)
        if isinstance(value, Mapping):
            self.keys.update(item for name, item in value.items() if is_key(str(name), item))
        if isinstance(value, Mapping | list | tuple):
            items = [*value.items()] if isinstance(value, Mapping) else value
            yield path, [part for item in items for _, part in self._walk("", item, depth + 1)]
            return
        itself, members = self._opened(value, copy=depth == 0)
        yield path, itself
        for name, member in members.items():
            yield from self._walk(f"{path}.{name}", member, depth + 1)

    def _opened(self, value: Any, copy: bool) -> tuple[Any, Mapping[str, Any]]:
        """What tells it from others, and its members. A library's code is known by its name."""
        if isinstance(value, partial):
            members = {"function": value.func, "arguments": value.args, **value.keywords}
            return sorted(members), members
        if inspect.ismethod(value):
            return "method", {"function": value.__func__, "self": value.__self__}
        if isinstance(value, property):
            return "property", {"function": value.fget}
        if inspect.isfunction(value):
            own = _is_users(value.__globals__.get("__name__"))
            for parameter in inspect.signature(value, follow_wrapped=False).parameters.values():
                if is_key(parameter.name, parameter.default):
                    self.keys.add(parameter.default)
            if own or copy:  # one of this package's is copied too, if the user gave it
                key = fingerprint(_bytecode(value.__code__))
                self.sources[key] = textwrap.dedent(source_of(value.__code__)) or SENT.get(key, "")
            return _bytecode(value.__code__) if own else value.__qualname__, _used_by(value, own)
        if inspect.isclass(value):
            own_classes = [kind for kind in reversed(value.__mro__) if _is_users(kind.__module__)]
            members = {name: member for kind in own_classes for name, member in vars(kind).items()}
            return value.__name__, {
                name: member
                for name, member in members.items()
                if not name.startswith("__") or inspect.isfunction(member)
            }
        if inspect.ismodule(value):
            return re.sub(rf"^{USER_PACKAGE}\w+\.", "", value.__name__), {}  # in whichever folder
        if hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):  # as `cache` makes
            return "wrapper", {"function": value.__wrapped__}
        if _is_users(type(value).__module__) or is_dataclass(value):
            return "object", {"class": type(value), **getattr(value, "__dict__", {})}
        return type(value).__name__ if " at 0x" in repr(value) else repr(value), {}


def keys_of(function: Any) -> set[str]:
    """The API keys that a function holds, in its source or its values."""
    return Code("", function).keys


def source_of(function: Any) -> str:
    """Empty if Python kept none."""
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def changed_parts(then: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """The entries of a stored `Code.hashes` that differ now."""
    return [path for path, stored in then.items() if now.get(path) != stored]


def _is_users(module: str | None) -> bool:
    package = (module or "__main__").partition(".")[0]
    if package == "rlworkbench" or package in sys.stdlib_module_names:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return package == "__main__" or not is_installed(file)


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed library, and not to the user."""
    path = Path(file)
    is_in_a_library_folder = {"site-packages", "dist-packages"} & set(path.parts)
    return bool(is_in_a_library_folder) or any(map(path.is_relative_to, _INSTALLED))


def _bytecode(code: Any) -> Any:
    """Unlike its source, this is what really runs, and comments and line numbers are not in it."""
    if isinstance(code, frozenset):
        return sorted(map(repr, code))
    if not isinstance(code, CodeType):
        return repr(code)
    return [code.co_code.hex(), code.co_names, code.co_varnames, [*map(_bytecode, code.co_consts)]]


def _names_in(code: CodeType, operations: Collection[str]) -> list[str]:
    names = [each.argval for each in dis.get_instructions(code) if each.opname in operations]
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            names += _names_in(inner, operations)
    return names


def _used_by(function: Any, own: bool) -> dict[str, Any]:
    """The variables that it closes over. For a user's own, its defaults and globals too."""
    used = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            used[name] = cell.cell_contents
        except ValueError:  # it has no value yet
            continue
    if not own:
        return used
    names = _names_in(function.__code__, ("LOAD_GLOBAL", "LOAD_NAME"))
    used |= {name: function.__globals__[name] for name in names if name in function.__globals__}
    for prefix, module in [*used.items()]:
        if inspect.ismodule(module) and _is_users(module.__name__):
            read = _names_in(function.__code__, ("LOAD_ATTR", "LOAD_METHOD"))
            used |= {f"{prefix}.{n}": vars(module)[n] for n in read if n in vars(module)}
    defaults = enumerate(function.__defaults__ or (), 1)
    return used | {f"default {n}": v for n, v in defaults} | (function.__kwdefaults__ or {})
