"""Where the course's notebooks are, and how to open them."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from rlworkbench.core.errors import UserError, require_known

_PACKAGED = Path(__file__).parent / "material"  # only in a wheel
MATERIAL = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2]


def lessons() -> list[Path]:
    return sorted((MATERIAL / "notebooks").glob("[0-9][0-9]_*.ipynb"))


def masters() -> list[Path]:
    """Each lesson's exercises with their solutions, and then the diagnosis exercises."""
    return sorted((MATERIAL / "exercises" / "solutions").glob("*.ipynb"))


def find_masters(names: Sequence[str]) -> list[Path]:
    """By lesson number or by name. With no names, all."""
    known = {path.stem.partition("_")[0]: path for path in masters()}
    keys = [name.strip().lower().partition("_")[0].zfill(2) for name in names]
    require_known("lesson", keys, known)
    return [known[key] for key in dict.fromkeys(keys or known)]


def find_notebooks(names: Sequence[str], solutions: bool = False) -> list[Path]:
    """Lessons by number, or any notebooks by path. With no names, every lesson and solution."""
    numbered = {int(path.name[:2]): path for path in lessons()}
    found = []
    for name in names or [str(number) for number in numbered]:
        if name.isdecimal() and int(name) in numbered:
            found.append(lesson := numbered[int(name)])
            if solutions or not names:
                found.append(MATERIAL / "exercises" / "solutions" / lesson.name)
        elif Path(name).is_file():
            found.append(Path(name))
        else:
            numbers = ", ".join(f"{number:02d}" for number in numbered)
            raise UserError(f"{name!r} is neither a notebook file nor a lesson ({numbers}).")
    return found if names else [*dict.fromkeys([*found, *masters()])]


def work_folder(folder: Path | None) -> Path:
    """A checkout is used in place. Otherwise missing notebooks are copied; none is replaced."""
    if folder is None and MATERIAL != _PACKAGED:
        return MATERIAL
    folder = folder or Path("rlworkbench-course")
    for part in ("notebooks", "exercises", "exercises/solutions"):
        (folder / part).mkdir(parents=True, exist_ok=True)
        for notebook in (MATERIAL / part).glob("*.ipynb"):
            if not (copy := folder / part / notebook.name).exists():
                shutil.copyfile(notebook, copy)
    if not (folder / "docs").exists():  # lessons link to it
        shutil.copytree(MATERIAL / "docs", folder / "docs")
    return folder.resolve()


def lab_command(folder: Path, extra: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """JupyterLab on the first lesson, with this environment's kernel ahead of the user's own."""
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    command.append(f"--LabApp.default_url=/lab/tree/notebooks/{lessons()[0].name}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")  # containers
    return [*command, *extra], os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
