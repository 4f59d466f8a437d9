"""What a job installs: a copy of this package, and the versions of libraries in use here."""

import ast
import json
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

import rlworkbench
from rlworkbench.core import syntax
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.keys import keys_in_source
from rlworkbench.core.user_code import is_installed

PACKAGE = "package"  # the folder of the copy
TRL, VERL = "1.20.0", "0.9.1"  # the settings are written for these, and TRL's SDPO is experimental
# Listed, so that nothing else which lies in a checkout goes along.
_OWN_FILES = (
    "**/*.py", "*/recipes/*.yaml", "*/*bugs.json", "*/code_problems.jsonl", "pocket/pocket-*/*",
)  # fmt: skip
_GRADING = ("math-verify", "regex")
_CHOSEN_BY_VLLM = {"numpy", "torch", "transformers"}  # our versions would clash with its pins


def copy_package(folder: Path) -> None:
    """rlworkbench is not on PyPI, so the job brings a copy that pip can install."""
    source = Path(rlworkbench.__file__).parent
    places = (file.relative_to(source) for pattern in _OWN_FILES for file in source.glob(pattern))
    for place in places:
        if not any(name.startswith(".") for name in place.parts):
            _copy(source / place, folder / PACKAGE / "rlworkbench" / place)
    dependencies = [each for each in _declared() if "extra ==" not in each]
    project = f"""\
[build-system]
requires = ["hatchling>=1.27"]
build-backend = "hatchling.build"

[project]
name = "rlworkbench"
version = "{rlworkbench.__version__}"
license = "MIT"
dependencies = {json.dumps(dependencies, indent=2)}

[project.scripts]
rlwb = "rlworkbench.cli:main"

[tool.hatch.build]
ignore-vcs = true
"""
    (folder / PACKAGE / "pyproject.toml").write_text(project, "utf-8")


def requirements(target: str, uses_vllm: bool, imported: Collection[str]) -> str:
    """A requirements file. `imported` are the modules that the user's code and verifier need."""
    owners = metadata.packages_distributions() if imported else {}
    names = {*_GRADING, *(name for module in imported for name in owners.get(module, ()))}
    training = {"accelerate", "datasets", "peft", "torch", "transformers"}
    if target == "verl":
        trainer = [f"verl[vllm]=={VERL}"]
        names -= training | _CHOSEN_BY_VLLM
    elif uses_vllm:
        vllm = next(each for each in _declared() if each.startswith("vllm")).partition(";")[0]
        trainer = [f"trl[vllm]=={TRL}", vllm]
        names = (names | training) - _CHOSEN_BY_VLLM
    else:
        trainer = [f"trl=={TRL}"]
        names |= training
    pins = []
    for name in sorted(names - {"trl"}):
        with suppress(metadata.PackageNotFoundError):  # then the copy's own range stands
            pins.append(f"{name}=={metadata.version(name).partition('+')[0]}")  # 2.13.0+cpu
    return "\n".join([f"./{PACKAGE}", *trainer, *pins, ""])


def _copy(file: Path, copy: Path) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(file, copy)


def _declared() -> list[str]:
    return metadata.requires("rlworkbench") or []


def copy_with_imports(file: Path, folder: Path) -> set[str]:
    """Copies `file` and the local modules that it needs, and no other. Returns their libraries."""
    search = [str(file.parent), *sys.path]
    libraries = set()
    seen = {file}
    waiting = [(file, file.parent)]  # each with the folder that it is imported from
    while waiting:
        source, root = waiting.pop()
        names = [*_imported_by(source, root)]
        if keys := keys_in_source(source.read_bytes()):
            raise UserError(
                f"{source}, line {keys[0][0]} holds what looks like a key, and the export would "
                "copy it. Read it from the environment instead, with os.environ."
            )
        _copy(source, folder / source.relative_to(root))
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
        tree = syntax.parse(file.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the imports of {file} ({one_line(error)}).") from error
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.relative_to(root).parts[: -node.level] if node.level else ()
            module = [*package, *(node.module.split(".") if node.module else ())]
            yield from ([*module, alias.name] for alias in node.names)
