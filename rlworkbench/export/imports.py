"""What a user's file imports: their own modules to copy, and libraries to pin."""

import ast
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.user_code import is_installed


def copy_with_imports(file: Path, folder: Path) -> set[str]:
    """Copies `file` and the local modules that it needs. Returns the libraries that they import.

    A package is copied whole, but only its Python files: any other may hold a key.
    """
    search, libraries = [str(file.parent), *sys.path], set[str]()
    waiting, seen = [(file, file.parent)], {"rlworkbench", *sys.stdlib_module_names}
    while waiting:
        source, root = waiting.pop()
        copy = folder / source.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
        for name in set(_imported_by(source)) - seen:
            seen.add(name)
            for place in _places(name, search):
                if is_installed(str(place)):
                    libraries.add(name)
                else:
                    files = place.rglob("*.py") if place.is_dir() else [place]
                    waiting += [(each, place.parent) for each in files if each.suffix == ".py"]
    return libraries


def _places(name: str, search: list[str]) -> list[Path]:
    """A module's file, or a package's folders. Nothing is imported to find them."""
    spec = PathFinder.find_spec(name, search)
    if spec is None:
        return []
    return [Path(place) for place in spec.submodule_search_locations or [str(spec.origin)]]


def _imported_by(file: Path) -> Iterator[str]:
    """Top-level names. A relative import stays in its package, which is copied whole."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the imports of {file} ({one_line(error)}).") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
