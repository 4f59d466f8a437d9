"""What a job installs: a copy of this package, and the versions of libraries in use here."""

import json
from collections.abc import Collection
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import rlworkbench
from rlworkbench.core.folders import refresh

PACKAGE = "package"  # the folder of the copy
TRL, VERL = "1.20.0", "0.9.1"  # the settings are written for these, and TRL's SDPO is experimental
_OWN_FILES = (  # so that nothing else which lies in a checkout goes along
    "**/*.py", "training/recipes/*.yaml", "tasks/bugs.json", "tasks/code_problems.jsonl",
    "pocket/pocket-*/*",
)  # fmt: skip
_GRADING = ("math-verify", "regex")
_CHOSEN_BY_VLLM = {"numpy", "torch", "transformers"}  # our versions would clash with its pins


def copy_package(folder: Path) -> None:
    """rlworkbench is not on PyPI, so the job brings a copy that pip can install."""
    source = Path(rlworkbench.__file__).parent
    files = (file for pattern in _OWN_FILES for file in source.glob(pattern))
    places = {file.relative_to(source).as_posix(): file for file in files}
    shown = {place: file for place, file in places.items() if "/." not in f"/{place}"}
    refresh(folder / PACKAGE / "rlworkbench", shown, {})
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
    """`imported` are the modules that the user's code and the verifier need."""
    owners = metadata.packages_distributions() if imported else {}
    names = {*_GRADING, *(name for module in imported for name in owners.get(module, ()))}
    training = {"accelerate", "datasets", "peft", "torch", "transformers"}
    if target == "verl":
        trainer = [f"verl[vllm,fsdp]=={VERL}"]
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


def _declared() -> list[str]:
    return metadata.requires("rlworkbench") or []
