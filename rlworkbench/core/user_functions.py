"""A user's function is loaded from `file.py:function`, and gets exactly the arguments it names.

The modules beside a file are its folder's own, whatever their names.
"""

import builtins
import inspect
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from rlworkbench.core.errors import UserError, one_line, unknown
from rlworkbench.core.keys import without_keys
from rlworkbench.core.records import Problem
from rlworkbench.core.store import fingerprint
from rlworkbench.core.text_files import column_key
from rlworkbench.core.user_code import USER_PACKAGE, keys_of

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


def resolve(spec: Any) -> Any:
    """What `file.py:name` names. Anything else, such as a built-in's name, stays as it is."""
    if not isinstance(spec, str):
        return spec
    if spec.startswith("<"):
        raise UserError(f"{spec} was a Python value, which a recipe cannot store. Pass it again.")
    return load(spec) if ".py" in spec or ":" in spec else spec


def file_of(reference: str, kind: str = "function") -> tuple[Path, str]:
    """The file and the name in `file.py:name`. Nothing is run."""
    file, _, name = reference.rpartition(":")
    path = Path(file).expanduser()
    if path.suffix != ".py" or not name.isidentifier():
        raise UserError(f"{reference!r} should look like file.py:{kind}.")
    if not path.is_file():
        raise UserError(f"{path} does not exist (named in {reference!r}).")
    return path.resolve(), name


def load(reference: str, suits: Callable[[Any], bool] = callable, kind: str = "function") -> Any:
    """Run the file of `file.py:name`, and give that value, which must pass `suits`."""
    path, name = file_of(reference, kind)
    module_name = f"{_package_for(path.parent)}._file_{path.stem.replace('.', '_')}"
    loader = _Loader(module_name, str(path))
    module = sys.modules[module_name] = ModuleType(module_name)
    module.__file__ = str(path)
    try:
        loader.exec_module(module)
    except Exception as error:
        raise UserError(f"{path} failed to load ({without_keys(one_line(error))}).") from error
    candidates = {key: value for key, value in vars(module).items() if suits(value)}
    if name not in candidates:
        raise unknown(f"{kind} in {path}", name, candidates)
    return candidates[name]


def _package_for(folder: Path) -> str:
    """If one of its modules has been edited, all are imported afresh."""
    name = USER_PACKAGE + fingerprint(str(folder))
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
    members = [key for key in sys.modules if key.partition(".")[0] == name]
    loaders = [sys.modules[key].__loader__ for key in members]
    if any(isinstance(loader, _Loader) and loader.is_outdated() for loader in loaders):
        for key in members:
            del sys.modules[key]
    if name not in sys.modules:
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = module_from_spec(spec)
    PathFinder.invalidate_caches()
    return name


class _Finder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(USER_PACKAGE) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    """It uses no cached bytecode, which misses an edit made within the same second."""

    source = b""

    def exec_module(self, module: ModuleType) -> None:
        own_import = partial(_import, self.name.partition(".")[0])
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": own_import}
        self.source = Path(self.path).read_bytes()
        exec(compile(self.source, self.path, "exec"), vars(module))

    def is_outdated(self) -> bool:
        return not Path(self.path).is_file() or Path(self.path).read_bytes() != self.source


def _import(
    package: str,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> ModuleType:
    """An `import` in a user's file looks beside that file first, as it does in a script."""
    top = name.partition(".")[0]
    if level or not _is_beside(package, top):
        return builtins.__import__(name, globals, locals, fromlist, level)
    module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
    return module if fromlist else sys.modules[f"{package}.{top}"]


def _is_beside(package: str, name: str) -> bool:
    if name == "rlworkbench" or name in sys.stdlib_module_names:
        return False
    spec = PathFinder.find_spec(name, list(sys.modules[package].__path__))
    if spec and not spec.loader:  # a plain folder, such as datasets/, yields to a library
        elsewhere = PathFinder.find_spec(name)
        return not (elsewhere and elsewhere.loader)
    return spec is not None
