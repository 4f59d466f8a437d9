"""Users' own functions: found by `file.py:function`, and called with the arguments they name."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlworkbench.errors import UserError, one_line, unknown
from rlworkbench.records import Problem

_RESPONSE_NAMES = ("response", "completion", "solution_str")
_GOLD_NAMES = ("gold", "answer", "ground_truth")


def names_a_function(text: str) -> bool:
    if text.startswith("<"):
        raise UserError(
            f"{text} was a Python function, which a recipe cannot store. Pass it again."
        )
    return ".py" in text or ":" in text


def load_function(reference: str) -> Callable[..., Any]:
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser()
    if path.suffix != ".py" or not name.isidentifier():
        raise UserError(f"{reference!r} should look like file.py:function.")
    if not path.is_file():
        raise UserError(f"{path} does not exist (named in {reference!r}).")
    spec = importlib.util.spec_from_file_location(f"rlwb_user_{path.stem}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, folder := str(path.resolve().parent))  # as when the file is run
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise UserError(f"{path} failed to load ({one_line(error)}).") from error
    finally:
        sys.path.remove(folder)
    functions = {key: value for key, value in vars(module).items() if callable(value)}
    if name not in functions:
        raise unknown(f"function in {path}", name, functions)
    return functions[name]


def function_name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", type(function).__name__)


def source_of(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return function_name(function)


def by_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` as `call(response, problem, **more)`, passing what its parameters name.

    Unknown names in first and second place get the response and the gold answer. A function with
    a `completions` parameter is called as TRL calls it: with lists, here of length one.
    """
    declared = inspect.signature(function).parameters
    parameters = [p for p in declared.values() if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    takes_all = any(p.kind is p.VAR_KEYWORD for p in declared.values())
    batched = "completions" in declared

    def call(response: str, problem: Problem, **more: Any) -> Any:
        offered: dict[str, Any] = {"prompt": problem.prompt, "solution": problem.solution}
        offered |= problem.extra
        offered |= dict.fromkeys(_RESPONSE_NAMES, response)
        offered |= dict.fromkeys(_GOLD_NAMES, problem.answer)
        offered |= {"problem": problem, **more}
        if batched:
            offered |= {"completions": response, "prompts": problem.prompt}
            offered = {name: [value] for name, value in offered.items()}
        positional, named = [], dict(offered) if takes_all else {}
        for place, parameter in enumerate(parameters):
            if parameter.name in offered:
                value = offered[parameter.name]
            elif parameter.default is not parameter.empty:
                continue
            elif place < 2 and not batched:
                value = (response, problem.answer)[place]
            else:
                raise UserError(
                    f"{function_name(function)}() asks for {parameter.name!r}, which is not a "
                    f"column of the data. It can take: {', '.join(offered)}."
                )
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        result = function(*positional, **named)
        return result[0] if batched else result

    return call
