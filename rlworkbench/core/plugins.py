"""Users' own functions: found by `file.py:function`, and called with the arguments they name."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from rlworkbench.core.errors import UserError, one_line, unknown
from rlworkbench.core.records import Problem

_RESPONSE_NAMES = ("response", "completion", "solution_str")
_GOLD_NAMES = ("gold", "answer", "ground_truth")
_OTHER_RESPONSE_NAMES = ("output", "prediction", "pred", "reply", "text", "guess")


def resolve(spec: Any) -> Any:
    """What `file.py:name` names. Anything else, such as a built-in's name, stays as it is."""
    if not isinstance(spec, str):
        return spec
    if spec.startswith("<"):
        raise UserError(f"{spec} was a Python value, which a recipe cannot store. Pass it again.")
    return load(spec) if ".py" in spec or ":" in spec else spec


def load(reference: str, suits: Callable[[Any], bool] = callable, kind: str = "function") -> Any:
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser()
    if path.suffix != ".py" or not name.isidentifier():
        raise UserError(f"{reference!r} should look like file.py:{kind}.")
    if not path.is_file():
        raise UserError(f"{path} does not exist (named in {reference!r}).")
    module = ModuleType(f"rlwb_user_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path.resolve()), module
    sys.path.insert(0, folder := str(path.resolve().parent))  # as when the file is run
    try:  # not by import, whose cache misses an edit made within the same second
        exec(compile(path.read_bytes(), module.__file__, "exec"), vars(module))
    except Exception as error:
        raise UserError(f"{path} failed to load ({one_line(error)}).") from error
    finally:
        sys.path.remove(folder)
    found = {key: value for key, value in vars(module).items() if suits(value)}
    if name not in found:
        raise unknown(f"{kind} in {path}", name, found)
    return found[name]


def optional(plug: object, name: str, *arguments: Any) -> dict[str, Any]:
    """Call a method that a plug need not have."""
    return getattr(plug, name)(*arguments) if hasattr(plug, name) else {}


def function_name(function: Any) -> str:
    if isinstance(function, partial):
        return function_name(function.func)
    return getattr(function, "__name__", type(function).__name__)


def source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


class UserFunction:
    """Called with what its parameters name. docs/rewards.md has the rules.

    One that `grades` needs the response. One with a `completions` parameter gets lists, as in TRL.
    """

    def __init__(self, function: Callable[..., Any], grades: bool = True) -> None:
        self.function, self.name, self.grades = function, function_name(function), grades
        declared = inspect.signature(function).parameters.values()
        self.parameters = [p for p in declared if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self.takes_all = any(p.kind is p.VAR_KEYWORD for p in declared)
        self.batched = any(p.name == "completions" for p in declared)
        self.reads_messages = self.batched and _has_constant(
            getattr(function, "__code__", 0), "content"
        )

    def __call__(self, response: str, problem: Problem, **more: Any) -> Any:
        (result,) = self.each([response], problem, **{name: [v] for name, v in more.items()})
        if isinstance(result, Exception):
            raise result
        return result

    def each(self, responses: Sequence[str], problem: Problem, **more: Sequence[Any]) -> list[Any]:
        """A result for each response of a group, or the exception that came in its place."""
        rows = [
            _offered(response, problem) | {name: values[row] for name, values in more.items()}
            for row, response in enumerate(responses)
        ]
        if not self.batched or not rows:
            return [_score_in(self._call(row)) for row in rows]
        results = self._call_with_lists(rows, problem, self.reads_messages)
        if isinstance(results, TypeError | AttributeError):  # it may have wanted the other form
            retried = self._call_with_lists(rows, problem, not self.reads_messages)
            if not isinstance(retried, Exception):
                results, self.reads_messages = retried, not self.reads_messages
        if isinstance(results, Exception):
            return [results] * len(rows)
        results = results.tolist() if hasattr(results, "tolist") else results
        if not isinstance(results, list | tuple) or len(results) != len(rows):
            raise UserError(
                f"{self.name}() got {len(rows)} completions, so it should return a list of "
                f"{len(rows)}, not {results!r:.80}."
            )
        return [_score_in(result) for result in results]

    def _call_with_lists(self, rows: list[dict[str, Any]], problem: Problem, chat: bool) -> Any:
        lists = {name: [row[name] for row in rows] for name in rows[0]}
        lists |= {"completions": lists["response"], "prompts": [problem.prompt] * len(rows)}
        if chat:
            asked = [*problem.history, {"role": "user", "content": problem.prompt}]
            replies = [[{"role": "assistant", "content": text}] for text in lists["response"]]
            lists |= {"completions": replies, "prompts": [asked] * len(rows)}
        return self._call(lists)

    def _call(self, offered: dict[str, Any]) -> Any:
        if not self.batched and (name := self._meant_for_the_response(offered)):
            offered = offered | {name: offered["response"]}
        positional, named = [], dict(offered) if self.takes_all else {}
        for place, parameter in enumerate(self.parameters):
            if parameter.name in offered:
                value = offered[parameter.name]
            elif parameter.default is not parameter.empty:
                continue
            elif place < 2 and not self.batched:
                value = offered["gold" if place else "response"]
            else:
                raise UserError(
                    f"{self.name}() asks for {parameter.name!r}, which is not a column of the "
                    f"data. It can take: {', '.join(offered)}."
                )
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        try:
            result = self.function(*positional, **named)
            if inspect.isawaitable(result):  # this works in a notebook too, whose loop is busy
                from jupyter_core.utils import ensure_async, run_sync

                result = run_sync(ensure_async)(result)
        except UserError:
            raise
        except Exception as error:
            return error
        return result

    def _meant_for_the_response(self, offered: Collection[str]) -> str:
        """In `check(answer, gold)` that is `answer`, or the gold would be compared with itself."""
        names = [parameter.name for parameter in self.parameters]
        required = [p.name for p in self.parameters[:2] if p.default is p.empty]
        unfilled = [name for name in required if name not in offered]
        if set(names) & set(_RESPONSE_NAMES) or unfilled[:1] == names[:1]:
            return ""
        gold_twice = sum(name in _GOLD_NAMES for name in names) + len(unfilled) > 1
        sees_it_anyway = self.takes_all or "verdict" in names or "components" in names
        if not gold_twice and (sees_it_anyway or not self.grades):
            return ""
        likely = [name for name in names if name in _OTHER_RESPONSE_NAMES]
        likely += [name for name in names if name in ("answer", "solution")]
        return next(iter(likely + unfilled), "")


def _has_constant(code: Any, text: str) -> bool:
    return any(each == text or _has_constant(each, text) for each in getattr(code, "co_consts", ()))


def _offered(response: str, problem: Problem) -> dict[str, Any]:
    return {
        "prompt": problem.prompt,
        "solution": problem.solution,
        "data_source": problem.kind,  # this and the next are verl's names
        "extra_info": problem.extra,
        **problem.extra,
        **dict.fromkeys(_RESPONSE_NAMES, response),
        **dict.fromkeys(_GOLD_NAMES, problem.answer),
        "problem": problem,
    }


def _score_in(result: Any) -> Any:
    """verl's functions may return a dictionary."""
    return result["score"] if isinstance(result, Mapping) and "score" in result else result
