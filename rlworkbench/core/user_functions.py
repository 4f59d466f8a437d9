"""A user's function is called with exactly the arguments that it names."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.keys import without_keys
from rlworkbench.core.records import Problem
from rlworkbench.core.user_code import keys_of

_RESPONSE_NAMES = ("response", "completion", "solution_str")
_GOLD_NAMES = ("gold", "answer", "ground_truth")
_FROM_THE_RESPONSE = (*_RESPONSE_NAMES, "completions", "completion_ids", "verdict", "components")


def optional(plug: object, name: str, *arguments: Any) -> dict[str, Any]:
    """Call a method that a plug need not have."""
    return getattr(plug, name)(*arguments) if hasattr(plug, name) else {}


def function_name(function: Any) -> str:
    """The name for messages. A partial has that of its function."""
    if isinstance(function, partial):
        return function_name(function.func)
    return getattr(function, "__name__", type(function).__name__)


def awaited(result: Any) -> Any:
    """What an `async def` comes to. This works in a notebook too, whose own loop is busy."""
    if not inspect.isawaitable(result):
        return result
    from jupyter_core.utils import ensure_async, run_sync

    return run_sync(ensure_async)(result)


class UserFunction:
    """One with a `completions` parameter gets lists, as in TRL. docs/rewards.md has the names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.name = function_name(function)
        declared = inspect.signature(function).parameters.values()
        self.parameters = [p for p in declared if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self.takes_all = any(p.kind is p.VAR_KEYWORD for p in declared)
        self.batched = any(p.name == "completions" for p in declared)
        if len(golds := self._named(_GOLD_NAMES)) > 1:
            raise UserError(
                f"{self.name}() would get the gold answer twice, as {golds[0]!r} and as "
                f"{golds[1]!r}. Call the model's text `response`."
            )

    def require_response(self) -> None:
        """A function that grades cannot do so from the gold answer alone."""
        golds = self._named([*_GOLD_NAMES, "solution"])
        if golds and not self._named(_FROM_THE_RESPONSE):
            names = ", ".join(parameter.name for parameter in self.parameters)
            raise UserError(
                f"{self.name}({names}) would get the reference as {golds[-1]!r}, and never the "
                f"model's text. Call that parameter one of: {', '.join(_RESPONSE_NAMES)}."
            )

    def _named(self, names: Collection[str]) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.name in names]

    def __call__(self, response: str, problem: Problem, **extras: Any) -> Any:
        (result,) = self.each([response], problem, **{name: [v] for name, v in extras.items()})
        if isinstance(result, Exception):
            raise result
        return result

    def each(
        self, responses: Sequence[str], problem: Problem, **extras: Sequence[Any]
    ) -> list[Any]:
        """A result for each response of a group, or the exception that came in its place."""
        rows = [
            _offered(response, problem) | {name: values[row] for name, values in extras.items()}
            for row, response in enumerate(responses)
        ]
        if not self.batched or not rows:
            return [self._call(row) for row in rows]
        lists = {name: [row[name] for row in rows] for name in rows[0]}
        results = self._call(lists | _as_in_trl(responses, problem))
        if isinstance(results, Exception):
            if isinstance(results, TypeError | AttributeError):
                form = "messages" if problem.is_chat else "text"
                results.add_note(f"As in TRL, completions are {form}, since the prompt is.")
            return [results] * len(rows)
        results = results.tolist() if hasattr(results, "tolist") else results
        if not isinstance(results, list | tuple) or len(results) != len(rows):
            raise UserError(
                f"{self.name}() got {len(rows)} completions, so it should return a list of "
                f"{len(rows)}, not {results!r:.80}."
            )
        return list(results)

    def _call(self, offered: dict[str, Any]) -> Any:
        positional = []
        named = dict(offered) if self.takes_all else {}
        for parameter in self.parameters:
            if parameter.name in offered:
                value = offered[parameter.name]
            elif parameter.default is not parameter.empty:
                continue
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
            return awaited(self.function(*positional, **named))
        except UserError:
            raise
        except Exception as error:
            return error

    def describe(self, error: BaseException) -> str:
        """Its exception in a line that may be stored: a library's often quotes the key."""
        said = without_keys(one_line(error, limit=100_000), keys_of(self.function))[:320]
        return " ".join([said, *getattr(error, "__notes__", ())])


def score_in(result: Any) -> Any:
    """A grader may return a dictionary, as verl's do."""
    return result["score"] if isinstance(result, Mapping) and "score" in result else result


def _offered(response: str, problem: Problem) -> dict[str, Any]:
    return {
        **{column_key(name): cell for name, cell in problem.extra.items()},
        "prompt": problem.prompt,
        "solution": problem.solution,
        "data_source": problem.kind,  # this and the next are verl's names
        "extra_info": problem.extra,
        **problem.extra,
        **dict.fromkeys(_RESPONSE_NAMES, response),
        **dict.fromkeys(_GOLD_NAMES, problem.answer),
        "problem": problem,
    }


def _as_in_trl(responses: Sequence[str], problem: Problem) -> dict[str, list[Any]]:
    """Messages if the data's prompt is messages, and otherwise text."""
    if not problem.is_chat:
        return {"prompts": [problem.prompt] * len(responses), "completions": list(responses)}
    replies = [[{"role": "assistant", "content": text}] for text in responses]
    return {"prompts": [problem.messages] * len(responses), "completions": replies}
