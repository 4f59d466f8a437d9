"""The folder in which a student works. What they have not touched follows the course."""

import logging
import shutil
import subprocess
from pathlib import Path

from rlworkbench.core.folders import refresh
from rlworkbench.core.store import read_json, write_json
from rlworkbench.course.launch import IS_CHECKOUT, MATERIAL, student_files

VERSION = 1
RECORD = ".rlwb-course.json"  # the digest of each file as we wrote it, or that this is a release
NAME = "rlworkbench-course"
log = logging.getLogger(__name__)


def working_copy(folder: Path | None = None) -> Path:
    """Make it, or bring it up to date. A release, and the checkout itself, are left as they are."""
    folder = (folder or (MATERIAL if IS_CHECKOUT else Path()) / NAME).expanduser().resolve()
    record = read_json(folder / RECORD, VERSION) if (folder / RECORD).exists() else {}
    if folder == MATERIAL.resolve() or record.get("release"):
        return folder
    written, edited = record.get("files", {}), _edited_in_checkout()
    kept = refresh(folder, student_files() | edited, written)
    # A copy of the student's own edit is theirs, and so is never refreshed.
    ours = {place: found for place, found in written.items() if place not in edited}
    write_json(folder / RECORD, VERSION, {"files": ours})
    if outdated := [place for place in kept if place not in edited]:
        log.warning(
            "These are yours, and differ from the course's: %s. Rename one to get it afresh.",
            ", ".join(outdated),
        )
    if rivals := [place for place in kept if place in edited]:
        log.warning("Changed both in %s and in %s: %s.", MATERIAL, folder, ", ".join(rivals))
    if copied := [place for place in edited if place not in kept]:
        log.warning(
            "Your work in the checkout is now in %s too (%s). Go on there. If `git pull` "
            "objects to the originals, `git stash` puts them aside.",
            *(folder, ", ".join(copied[:5])),
        )
    return folder


def _edited_in_checkout() -> dict[str, Path]:
    """The files among the notebooks that the student has changed or added, and the lab's drafts."""
    if not IS_CHECKOUT:
        return {}
    parts = ["--", "notebooks", "exercises", ":!exercises/solutions"]
    changed = _git("diff", "--name-only", "--relative", "-z", "HEAD", *parts)
    added = _git("ls-files", "--others", "--exclude-standard", "-z", *parts)
    if changed is None or added is None:  # without git, any notebook may hold their work
        return {place: file for place, file in student_files().items() if file.suffix == ".ipynb"}
    files = [MATERIAL / place for place in changed + added]
    files += MATERIAL.glob("notebooks/runs/drafts/*/*.json")
    return {file.relative_to(MATERIAL).as_posix(): file for file in files if file.is_file()}


def _git(*arguments: str) -> list[str] | None:
    if not shutil.which("git") or not (MATERIAL / ".git").exists():
        return None
    done = subprocess.run(["git", *arguments], cwd=MATERIAL, capture_output=True, encoding="utf-8")
    return None if done.returncode else done.stdout.split("\0")[:-1]
