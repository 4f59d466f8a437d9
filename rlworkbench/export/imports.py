"""What a user's file imports: their own modules to copy, and libraries to pin."""

import ast
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.keys import keys_in_source
from rlworkbench.core.user_code import is_installed


def copy_with_imports(file: Path, folder: Path) -> set[str]:
    """Copies `file` and the local modules that it needs, and no other. Returns their libraries."""
    search, libraries = [str(file.parent), *sys.path], set[str]()
    waiting, seen = [(file, file.parent)], {file}
    while waiting:
        source, root = waiting.pop()
        names = [*_imported_by(source, root)]
        if keys := keys_in_source(source.read_bytes()):
            raise UserError(
                f"{source}, line {keys[0][0]} holds what looks like a key, and the export would "
                "copy it. Read it from the environment instead, with os.environ."
            )
        copy = folder / source.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
        for top, *inner in names:
            for place in _places(top, search):
                if is_installed(str(place)):
                    libraries.add(top)
                    continue
                modules = set(_files_along(place, inner)) - seen
                seen |= modules
                waiting += [(module, place.parent) for module in modules]
    return libraries


def _places(name: str, search: list[str]) -> list[Path]:
    """A module's file, or a package's folders. Nothing is imported to find them."""
    spec = PathFinder.find_spec(name, search)
    if spec is None or name == "rlworkbench" or name in sys.stdlib_module_names:
        return []
    return [Path(place) for place in spec.submodule_search_locations or [str(spec.origin)]]


def _files_along(place: Path, inner: list[str]) -> Iterator[Path]:
    """What importing `a.b.c` runs, such as a/__init__.py, a/b/__init__.py and a/b/c.py."""
    for depth in range(len(inner) + 1):
        module = place.joinpath(*inner[:depth])
        candidates = (module.with_suffix(".py"), module / "__init__.py")
        yield from (file for file in candidates if file.is_file())


def _imported_by(file: Path, root: Path) -> Iterator[list[str]]:
    """Each imported name in full, split at its dots."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the imports of {file} ({one_line(error)}).") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(root).parts[: -node.level] if node.level else ()
            module = [*package, *(node.module.split(".") if node.module else ())]
            yield from ([*module, alias.name] for alias in node.names)
