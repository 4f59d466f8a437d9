"""The API reference: every public name's signature and docstring, as Markdown.

The docstrings are Markdown, and the packages load their names lazily, so this uses `inspect` and
not Sphinx's autodoc.
"""

import inspect
from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from typing import Any

from pydantic import BaseModel

PACKAGES = ["rlworkbench"] + [
    f"rlworkbench.{name}"
    for name in ("ui", "course", "grpo", "rlvr", "sdpo", "adakp", "r2po", "agents")
]


def api_reference() -> str:
    paragraphs = []
    for package in map(import_module, PACKAGES):
        paragraphs += [f"## `{package.__name__}`", inspect.getdoc(package)]
        for name in package.__all__:
            paragraphs += [f"### `{name}`", *_describe(name, getattr(package, name))]
    return "".join(f"\n{paragraph}\n" for paragraph in paragraphs if paragraph)


def _describe(name: str, value: Any) -> Iterator[str | None]:
    if inspect.ismodule(value):
        yield inspect.getdoc(value)
    elif inspect.isclass(value):
        yield from _describe_class(name, value)
    elif callable(value):
        yield f"```python\n{name}{_parameters(value)}\n```"
        yield inspect.getdoc(value)
    elif isinstance(value, dict):
        yield f"A dictionary with the keys {', '.join(f'`{key}`' for key in value)}."
    else:
        yield f"A constant: `{value!r:.200}`"


def _describe_class(name: str, cls: type) -> Iterator[str | None]:
    is_model = issubclass(cls, BaseModel)
    constructor = vars(cls).get("__init__")
    if constructor and not is_model:
        yield f"```python\n{name}{_parameters(constructor)}\n```"
    if not (cls.__doc__ or "").startswith(f"{name}("):  # as a dataclass writes for itself
        yield inspect.cleandoc(cls.__doc__ or "")
    if issubclass(cls, BaseModel):
        yield f"Fields: {', '.join(f'`{field}`' for field in cls.model_fields)}."
    for owner in cls.__mro__:
        if owner.__module__.startswith("rlworkbench."):
            yield from _describe_members(owner)


def _describe_members(cls: type) -> Iterator[str]:
    for name in vars(cls):
        member = getattr(cls, name, None) if not name.startswith("_") else None
        if isinstance(member, property | cached_property):
            usage = name
        elif inspect.isroutine(member):
            usage = name + _parameters(member)
        else:
            continue
        if docstring := inspect.getdoc(member):
            yield f"- `.{usage}`: {' '.join(docstring.split())}"


def _parameters(function: Callable[..., Any]) -> str:
    """With their defaults, and without annotations."""
    shown = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if inspect.isfunction(default):
            default = _Name(default.__name__)
        if parameter.name != "self":
            shown.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(shown))


class _Name(str):
    __repr__ = str.__str__
