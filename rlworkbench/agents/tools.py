"""A typed function as a tool: described to the model, checked, and run within limits."""

import ctypes
import inspect
import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from rlworkbench.core.errors import UserError, one_line, unknown
from rlworkbench.core.keys import without_keys
from rlworkbench.core.records import Problem
from rlworkbench.core.sandbox.programs import NoSandbox, require_sandbox
from rlworkbench.core.text_files import texts
from rlworkbench.core.user_code import keys_of
from rlworkbench.core.user_functions import awaited, function_name, resolve
from rlworkbench.rlvr.verifiers.code import run_script
from rlworkbench.rlvr.verifiers.numbers import arithmetic


class ToolError(Exception):
    """A failure whose message is shown to the model as it is."""


class BadArguments(ToolError):
    """The call does not fit the tool's signature, so the tool was not run."""


class Untyped(str):
    """An argument that was written between tags, where 3, null and [1] are all just text."""


@dataclass
class Workspace:
    """A tool that has a parameter of this type gets it from the episode, not from the model."""

    problem: Problem
    notes: dict[str, Any] = field(default_factory=dict)  # they last for one episode


@dataclass(frozen=True)
class Tool:
    """A function that a model may call. `as_tool` makes one."""

    name: str
    description: str
    function: Callable[..., Any]
    parameters: type[BaseModel]
    workspace: str = ""  # the parameter that takes it

    @cached_property
    def schema(self) -> dict[str, Any]:
        """In the layout that chat templates read."""
        parameters = self.parameters.model_json_schema()
        for described in (parameters, *parameters["properties"].values()):
            described.pop("title", None)
        del parameters["additionalProperties"]
        function = {"name": self.name, "description": self.description, "parameters": parameters}
        return {"type": "function", "function": function}

    @property
    def properties(self) -> dict[str, Any]:
        """The JSON schema of each parameter, by name."""
        return self.schema["function"]["parameters"]["properties"]

    @cached_property
    def signature(self) -> str:
        """Such as `price(good: string)`."""
        listed = (f"{name}: {about.get('type', 'any')}" for name, about in self.properties.items())
        return f"{self.name}({', '.join(listed)})"

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Each argument as its parameter's type."""
        typed = {name: self._typed(name, value) for name, value in arguments.items()}
        try:
            checked = self.parameters.model_validate(typed)
        except ValidationError:
            raise BadArguments(f"wrong arguments for {self.signature}.") from None
        return {str(self.parameters.model_fields[key].alias): value for key, value in checked}

    def _typed(self, name: str, value: Any) -> Any:
        """Between tags, a parameter that takes text gets text, and any other gets JSON."""
        if not isinstance(value, Untyped):
            return value
        about = self.properties.get(name, {})
        types = {each.get("type") for each in about.get("anyOf", [about])}
        if "null" in types and value in ("null", "None"):
            return None
        with suppress(ValueError, RecursionError):
            return str(value) if "string" in types else json.loads(value)
        return str(value)

    def run(self, arguments: Mapping[str, Any], workspace: Workspace, seconds: float) -> str:
        """The result as text. Whatever goes wrong is a `ToolError`."""
        keywords = self.checked(arguments)
        if self.workspace:
            keywords[self.workspace] = workspace
        try:
            return _within(seconds, lambda: _as_text(awaited(self.function(**keywords))))
        except ToolError as error:
            raise ToolError(without_keys(str(error), keys_of(self.function))) from None


def as_tool(function: Callable[..., Any], name: str = "") -> Tool:
    """Its name, its docstring and its parameters' types tell the model how to call it."""
    name = name or function_name(function)
    if not name.isidentifier() or name == "answer":
        raise UserError(f"A tool is a `def`, with any name but answer. {name} is not.")
    fields: dict[str, Any] = {}
    workspace = ""
    try:
        types = get_type_hints(function, include_extras=True)
        for key, parameter in inspect.signature(function).parameters.items():
            named = parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY)
            if key not in types or not named:
                raise TypeError(f"{key} should be a named parameter with a type, as in {key}: str")
            default = ... if parameter.default is parameter.empty else parameter.default
            if types[key] is Workspace:
                workspace = key
            else:  # under an alias, since pydantic keeps names such as `json` for itself
                fields[f"field{len(fields)}"] = (types[key], Field(default, alias=key))
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        parameters = create_model(name, __config__=config, **fields)
        description = " ".join((inspect.getdoc(function) or name).split("\n\n")[0].split())
        tool = Tool(name, description, function, parameters, workspace)
        _ = tool.schema
    except Exception as error:  # pydantic has an error for each kind of type that JSON lacks
        raise UserError(f"{name}() cannot be a tool ({one_line(error)}).") from error
    return tool


def _as_text(result: Any) -> str:
    if not isinstance(result, str):
        result = json.dumps(result, default=str, ensure_ascii=False)
    return result.encode(errors="replace").decode()  # a tokenizer refuses a lone surrogate


def _within(seconds: float, work: Callable[[], str]) -> str:
    """Late Python code is stopped. A late system call is left to end by itself."""
    outcome: list[str | BaseException] = []

    def run() -> None:
        try:
            outcome.append(work())
        except (ToolError, NoSandbox) as error:
            outcome.append(error)
        except BaseException as error:  # sys.exit() too
            outcome.append(ToolError(one_line(error)))

    thread = threading.Thread(target=copy_context().run, args=[run], daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome:
        stop = ctypes.py_object(SystemExit)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread.ident or 0), stop)
        raise ToolError(f"no result after {seconds:g} seconds.")
    if isinstance(outcome[0], BaseException):
        raise outcome[0]
    return outcome[0]


def calculator(expression: str) -> str:
    """Work out an expression such as 12*(3+4)."""
    try:
        value = arithmetic(expression)
    except ValueError as error:
        raise ToolError(str(error)) from None
    return str(value) if value.denominator == 1 else f"{float(value):.12g}"


def python(code: str) -> str:
    """Run a Python program, and return what it prints."""
    printed, fault = run_script(code)
    if fault:
        raise ToolError(f"{fault}\n{printed}".rstrip())
    return printed.rstrip("\n") or "It printed nothing."


def search(query: str, workspace: Workspace) -> str:
    """Find the passages that best match some words."""
    problem = workspace.problem
    documents = texts(problem.column("documents")) or problem.knowledge_points
    return best_passages(query, map(str, documents))


def best_passages(query: str, passages: Iterable[str]) -> str:
    """The three that share the most words with the query, and in a tie the shortest."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", text.casefold()))

    wanted = words(query)
    ranked = sorted((-len(wanted & words(text)), len(text), text) for text in passages)
    return "\n".join(text for shared, _, text in ranked[:3] if shared) or "Nothing was found."


TOOLS: dict[str, Callable[..., str]] = {f.__name__: f for f in (search, calculator, python)}


def find_tools(specs: Iterable[str | Callable[..., Any]]) -> tuple[Tool, ...]:
    """Each is a built-in name, a function, or `file.py:function`."""
    tools: dict[str, Tool] = {}
    for spec in map(resolve, specs):
        if isinstance(spec, str) and spec not in TOOLS:
            raise unknown("tool", spec, TOOLS)
        if spec in ("python", python):
            require_sandbox()  # now, and not at the model's first call
        tool = as_tool(TOOLS[spec] if isinstance(spec, str) else spec)
        if tool.name in tools:
            raise UserError(f"Two tools are called {tool.name}.")
        tools[tool.name] = tool
    return tuple(tools.values())
