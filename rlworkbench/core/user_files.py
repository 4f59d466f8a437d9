"""`file.py:function`. The modules beside a file are its folder's own, whatever their names."""

import builtins
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from rlworkbench.core.errors import UserError, one_line, unknown
from rlworkbench.core.keys import without_keys
from rlworkbench.core.store import fingerprint
from rlworkbench.core.user_code import USER_PACKAGE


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
