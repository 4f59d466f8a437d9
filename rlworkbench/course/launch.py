"""Where the course's notebooks are, and how to open them."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from rlworkbench.core.errors import UserError, require_known

_PACKAGED = Path(__file__).parent / "material"  # only in a wheel
IS_CHECKOUT = not _PACKAGED.is_dir()
MATERIAL = Path(__file__).parents[2] if IS_CHECKOUT else _PACKAGED
_FOR_INSTRUCTORS = ("docs/teaching.md", "docs/marking.md", "docs/course.md")


def lessons() -> list[Path]:
    return sorted((MATERIAL / "notebooks").glob("[0-9][0-9]*_*.ipynb"))


def masters() -> list[Path]:
    """Each lesson's exercises with their solutions, and then the diagnosis exercises."""
    return sorted((MATERIAL / "exercises" / "solutions").glob("*.ipynb"))


def assignments() -> list[Path]:
    """With their solutions."""
    return sorted((MATERIAL / "exercises" / "solutions" / "assignments").glob("*.ipynb"))


def _key(name: str) -> str:
    """`1B`, `01b` and `01b_the_policy_gradient` are one lesson."""
    return re.sub(r"^0*(\d+)", lambda n: n[1].zfill(2), name.strip().lower().partition("_")[0])


def find_masters(names: Sequence[str]) -> list[Path]:
    """By lesson number or by name. With no names, all."""
    known = {_key(path.stem): path for path in [*masters(), *assignments()]}
    keys = [_key(name) for name in names]
    require_known("lesson", keys, known)
    return [known[key] for key in dict.fromkeys(keys or known)]


def find_notebooks(names: Sequence[str], solutions: bool = False) -> list[Path]:
    """Lessons and assignments by number, or any notebooks by path. With no names, all of them."""
    numbered = {_key(path.stem): path for path in [*lessons(), *assignments()]}
    found = []
    for name in names or numbered:
        if name.isalnum() and _key(name) in numbered:
            found.append(notebook := numbered[_key(name)])
            if solutions or not names:
                found += [master for master in masters() if master.name == notebook.name]
        elif Path(name).is_file():
            found.append(Path(name))
        else:
            raise UserError(
                f"{name!r} is neither a notebook file nor a lesson ({', '.join(numbered)})."
            )
    return found if names else [*dict.fromkeys([*found, *masters()])]


def student_files() -> dict[str, Path]:
    """What a student is given, by its place: no solution, and no page for instructors."""
    patterns = ["notebooks/*.ipynb", "exercises/*.ipynb", "exercises/assignments/*.ipynb"]
    patterns += ["docs/*.md", "docs/**/*.svg", "docs/**/*.png"]
    files = (file for pattern in patterns for file in sorted(MATERIAL.glob(pattern)))
    places = {file.relative_to(MATERIAL).as_posix(): file for file in files}
    return {
        place: file
        for place, file in places.items()
        if place not in _FOR_INSTRUCTORS and "/." not in place
    }


def lab_command(folder: Path, extra: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """JupyterLab on the first lesson, with this environment's kernel ahead of the user's own."""
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    if first := min(folder.glob("notebooks/[0-9][0-9]*_*.ipynb"), default=None):
        command.append(f"--LabApp.default_url=/lab/tree/notebooks/{first.name}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")  # containers
    return [*command, *extra], os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}


def show_diagrams(*names: str) -> None:
    """The package's own copies, for a notebook that has no `docs` folder beside it."""
    from IPython.display import SVG, display

    for name in names:
        display(SVG(filename=MATERIAL / "docs" / "diagrams" / f"{name}.svg"))
