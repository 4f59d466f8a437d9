"""Nothing of a student's or an instructor's is replaced."""

import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rlworkbench import UserError
from rlworkbench.core.store import new_folder
from rlworkbench.course import launch
from rlworkbench_instructor import masters, site

A, B, C = (f"notebooks/0{n}_lesson.ipynb" for n in range(3))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    files = (file for file in folder.rglob("*") if file.is_file())
    return {f.relative_to(folder).as_posix(): f.read_text() for f in files if ".rlwb" not in f.name}


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A small course, and git to run in it."""
    if not shutil.which("git"):
        pytest.skip("git is not on PATH")
    folder = tmp_path / "checkout"
    write(folder, dict.fromkeys([A, B, C, "exercises/solutions/a.ipynb", "docs/teaching.md"], "v1"))
    shutil.copy(launch.MATERIAL / ".gitignore", folder)
    monkeypatch.setattr(launch, "MATERIAL", folder)

    def git(*words):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", *words]
        return subprocess.check_output(command, cwd=folder, text=True)

    git("init", "-q"), git("add", "-A"), git("commit", "-qm", "first")
    return folder, git


def test_edits_are_kept_and_the_rest_follows_the_course(checkout, caplog):
    folder, git = checkout
    write(folder, {A: "edited in the checkout", "notebooks/mine.csv": "my data"})
    copy = launch.working_copy()
    write(copy, {B: "edited in the copy"})
    git("stash", "-q", "--include-untracked")
    assert git("status", "--porcelain") == ""
    write(folder, dict.fromkeys([A, B, C], "v2"))
    git("commit", "-qam", "second")
    for _ in range(2):
        assert contents(launch.working_copy()) == {
            A: "edited in the checkout",
            B: "edited in the copy",
            C: "v2",
            "notebooks/mine.csv": "my data",
        }
    assert f"{A}, {B}" in caplog.messages[-1]


def test_work_in_both_places_stays_in_both(checkout):
    folder, _ = checkout
    write(copy := launch.working_copy(), {A: "here"})
    write(folder, {A: "there", B: "later"})
    launch.working_copy()
    assert [(place / A).read_text() for place in (copy, folder)] == ["here", "there"]
    assert (copy / B).read_text() == "later"


def test_without_git_no_notebook_is_taken_to_be_untouched(checkout):
    folder, _ = checkout
    shutil.rmtree(folder / ".git")
    write(folder, {A: "perhaps theirs"})
    launch.working_copy()
    write(folder, {A: "unzipped over it"})
    assert (launch.working_copy() / A).read_text() == "perhaps theirs"


def test_a_release_has_no_page_for_instructors_and_the_lab_adds_nothing(rlwb, tmp_path):
    assert rlwb("release", "--lesson", "00", "--out", tmp_path / "copy")[0] == 0
    released = sorted((tmp_path / "copy").rglob("*"))
    assert sorted(launch.working_copy(tmp_path / "copy").rglob("*")) == released
    pages = {path.name for path in released}
    assert "glossary.md" in pages and "teaching.md" not in pages
    assert not [*launch.working_copy(tmp_path / "new").rglob("solutions")]


@pytest.mark.parametrize("first_format", [False, True])
def test_a_new_site_replaces_only_the_old_one(tmp_path, first_format):
    built, out = tmp_path / "built", tmp_path / "site"
    write(built, {"index.html": "old", "gone.html": "old", "edited.html": "old"})
    site._publish(built, out)
    theirs = {"CNAME": "mine", ".git/HEAD": "mine"}
    write(out, theirs | ({".rlwb-site": ""} if first_format else {"edited.html": "mine"}))
    (built / "gone.html").unlink()
    write(built, {"index.html": "new", "edited.html": "new"})
    site._publish(built, out)
    left = {"gone.html": "old", "edited.html": "new"} if first_format else {"edited.html": "mine"}
    assert contents(out) == theirs | left | {"index.html": "new"}


def test_of_two_that_fill_one_folder_the_later_is_refused(tmp_path):
    with pytest.raises(UserError, match="of its own"), new_folder(tmp_path / "out") as later:
        write(later, {"a": "later"})
        with new_folder(tmp_path / "out") as first:
            write(first, {"a": "first"})
    assert contents(tmp_path) == {"out/a": "first"}


@pytest.mark.slow
def test_two_markings_at_once_keep_both_results(tmp_path):
    master = masters.warm_ups()[0]
    command = [sys.executable, "-m", "rlworkbench", "grade", master]
    with ThreadPoolExecutor(2) as pool:
        [*pool.map(lambda _: subprocess.run(command, cwd=tmp_path, check=True), range(2))]
    assert {file.parent.name for file in tmp_path.glob("*/grades.csv")} == {"grades", "grades-2"}
