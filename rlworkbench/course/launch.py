"""Where the course's notebooks are, the student's own copy of them, and JupyterLab on that copy."""

import logging
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

from rlworkbench.core.errors import UserError
from rlworkbench.core.store import read_json, refresh, write_json

_PACKAGED = Path(__file__).parent / "material"  # only in a wheel
IS_CHECKOUT = not _PACKAGED.is_dir()
MATERIAL = Path(__file__).parents[2] if IS_CHECKOUT else _PACKAGED
INSTRUCTOR = "rlworkbench_instructor"
_FOR_INSTRUCTORS = ("docs/teaching.md",)
MAP = "docs/map.ipynb"

VERSION = 1
RECORD = ".rlwb-course.json"  # the digest of each file as we wrote it, or that this is a release
log = logging.getLogger(__name__)


def has_instructor_package() -> bool:
    return find_spec(INSTRUCTOR) is not None


def instructor_module(name: str, needed_by: str) -> ModuleType:
    """The one way into the instructor's package, which a student's installation does not have."""
    if not has_instructor_package():
        raise UserError(
            f"{needed_by} needs the instructor's package. In a checkout of the course, run: "
            "pip install ./instructor"
        )
    return import_module(f"{INSTRUCTOR}.{name}")


def lessons() -> list[Path]:
    return sorted((MATERIAL / "notebooks").glob("[0-9][0-9]*_*.ipynb"))


def readings() -> list[Path]:
    """The notebooks that carry their results: the lessons, and the worked project."""
    return [*lessons(), MATERIAL / "notebooks" / "worked_project.ipynb"]


def lesson_number(name: str) -> str:
    """`1B`, `01b` and `01b_the_policy_gradient` are all `01b`."""
    start = name.strip().lower().partition("_")[0]
    return re.sub(r"^\d+", lambda digits: f"{int(digits[0]):02}", start)


def find_notebooks(names: Sequence[str], solutions: bool = False) -> list[Path]:
    """Lessons and assignments by number, or any notebooks by path. With no names, all of them.

    Where the instructor's package is installed, an assignment's number names its solutions.
    """
    warm_ups: list[Path] = []
    assignments = sorted(MATERIAL.glob("exercises/assignments/a[0-9]_*.ipynb"))
    if solutions or has_instructor_package():
        masters = instructor_module("masters", "--solutions")
        warm_ups, assignments = masters.warm_ups(), masters.assignments()
    numbered = {lesson_number(path.stem): path for path in [*lessons(), *assignments]}
    paths = []
    for name in names or numbered:
        if name.isalnum() and (notebook := numbered.get(lesson_number(name))):
            paths.append(notebook)
            if solutions or not names:
                paths += [master for master in warm_ups if master.name == notebook.name]
        elif Path(name).is_file():
            paths.append(Path(name))
        else:
            raise UserError(
                f"{name!r} is neither a notebook file nor a lesson ({', '.join(numbered)})."
            )
    if not names:
        paths += [master for master in warm_ups if master not in paths]
    return paths


def show_diagrams(*names: str) -> None:
    """Show the package's own copies, in a notebook that has no `docs` folder beside it."""
    from IPython.display import SVG, display

    for name in names:
        display(SVG(filename=MATERIAL / "docs" / "diagrams" / f"{name}.svg"))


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


@contextmanager
def to_work_in(files: dict[str, Path]) -> Iterator[dict[str, Path]]:
    """The lessons lose our results, which would give away each prediction. The map is added."""
    import nbformat

    from rlworkbench.course.notebook_files import has_our_results, read_notebook, without_results

    notebooks = {}
    for place, file in files.items():
        with suppress(UserError):  # a student's file of any kind is copied as it is
            if file.suffix == ".ipynb" and has_our_results(notebook := read_notebook(file)):
                notebooks[place] = without_results(notebook)
    if page := files.get("docs/map.md"):  # JupyterLab opens a Markdown file as its source
        cell = nbformat.v4.new_markdown_cell(page.read_text("utf-8"), id="map")
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebooks[MAP] = nbformat.v4.new_notebook(cells=[cell], metadata=kernel)
    with tempfile.TemporaryDirectory() as folder:
        made = {place: Path(folder, str(number)) for number, place in enumerate(notebooks)}
        for place, notebook in notebooks.items():
            nbformat.write(notebook, made[place])
        yield files | made


def working_copy(folder: Path | None = None) -> Path:
    """Make the student's folder, or bring up to date the files in it that they have not touched.

    A release, and the checkout itself, are left as they are.
    """
    default = (MATERIAL if IS_CHECKOUT else Path()) / "rlworkbench-course"
    folder = (folder or default).expanduser().resolve()
    record = read_json(folder / RECORD, VERSION) if (folder / RECORD).exists() else {}
    if folder == MATERIAL.resolve() or record.get("release"):
        return folder
    digests = record.get("files", {})
    edited = _edited_in_checkout()
    with to_work_in(student_files() | edited) as files:
        kept = refresh(folder, files, digests)
    # A copy of the student's own edit is theirs, and so is never refreshed.
    ours = {place: digest for place, digest in digests.items() if place not in edited}
    write_json(folder / RECORD, VERSION, {"files": ours})
    if outdated := [place for place in kept if place not in edited]:
        log.warning(
            "These are yours, and differ from the course's: %s. Rename one to get it afresh.",
            ", ".join(outdated),
        )
    if conflicts := [place for place in kept if place in edited]:
        log.warning("Changed both in %s and in %s: %s.", MATERIAL, folder, ", ".join(conflicts))
    if copied := [place for place in edited if place not in kept]:
        log.warning(
            "Your work in the checkout is now in %s too (%s). Go on there. If `git pull` "
            "objects to the originals, `git stash` puts them aside.",
            folder,
            ", ".join(copied[:5]),
        )
    return folder


def _edited_in_checkout() -> dict[str, Path]:
    """The files among the notebooks that the student has changed or added, and the lab's drafts."""
    if not IS_CHECKOUT:
        return {}
    changed = _listed_by_git("diff", "--name-only", "--relative", "HEAD")
    added = _listed_by_git("ls-files", "--others", "--exclude-standard")
    if changed is None or added is None:  # without git, any notebook may hold their work
        return {place: file for place, file in student_files().items() if file.suffix == ".ipynb"}
    files = [MATERIAL / place for place in changed + added]
    files += MATERIAL.glob("notebooks/runs/drafts/*/*.json")
    return {file.relative_to(MATERIAL).as_posix(): file for file in files if file.is_file()}


def _listed_by_git(*arguments: str) -> list[str] | None:
    if not shutil.which("git") or not (MATERIAL / ".git").exists():
        return None
    command = ["git", *arguments, "-z", "--", "notebooks", "exercises", ":!exercises/solutions"]
    done = subprocess.run(command, cwd=MATERIAL, capture_output=True, encoding="utf-8")
    return None if done.returncode else done.stdout.split("\0")[:-1]


def lab_command(folder: Path, extra: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """JupyterLab on the map, with this environment's kernel ahead of the user's own."""
    command = [sys.executable, "-m", "jupyterlab", f"--ServerApp.root_dir={folder}"]
    if (folder / MAP).exists():
        command.append(f"--LabApp.default_url=/lab/tree/{MAP}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")  # containers
    return [*command, *extra], os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
