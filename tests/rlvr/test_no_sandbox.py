"""On a machine with no sandbox, other people's code is not run."""

import json
import random
import sys

import nbformat
import pytest

import rlworkbench as rw
from rlworkbench.agents import errands
from rlworkbench.agents.episode import Episode
from rlworkbench.agents.tools import find_tools
from rlworkbench.core.sandbox import programs
from rlworkbench.course import own_code
from rlworkbench.tasks.verifiers import find_verifier

PROBLEM = rw.Problem("Write f.", "", extra={"tests": ["assert f() == 1"]})


@pytest.fixture
def canary(no_sandbox, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "canary").touch()
    return path


def deleting(canary, name="f"):
    return f"def {name}(*_):\n    import os\n    os.remove({str(canary)!r})\n    return 1"


def verdict(canary):
    return find_verifier("code")(f"```python\n{deleting(canary)}\n```", PROBLEM, False)


def test_a_reply_is_not_run(canary):
    with pytest.raises(rw.UserError, match="RLWB_SANDBOX=plain"):
        verdict(canary)
    with pytest.raises(rw.UserError, match="no sandbox"):
        find_tools(["python"])
    with pytest.raises(rw.UserError, match="no sandbox"):
        rw.Learner("sdpo-hard", data="code")
    assert canary.exists()


def test_a_data_file_is_shown_and_not_run(canary, rlwb):
    row = {"prompt": "Write f().", "code": deleting(canary), **PROBLEM.extra}
    canary.with_name("a.json").write_text(json.dumps([row]))
    status, shown, said = rlwb("data", "a.json")
    assert status == 2 and "Write f()." in shown and "no sandbox" in said
    assert rlwb("data", "a.json", "--no-check")[0] == 0 and canary.exists()


def test_a_submission_is_not_marked_though_a_release_is_made(canary, rlwb):
    cell = nbformat.v4.new_code_cell(deleting(canary, "pushes"))
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), "work.ipynb")
    status, _, said = rlwb("grade", "work.ipynb")
    assert status == 2 and "no sandbox" in said and canary.exists()
    assert rlwb("release", "--lesson", "00")[0] == 0


def test_the_user_may_choose_to_run_it(canary, monkeypatch):
    with own_code():
        assert verdict(canary).status == "correct" and not canary.exists()
    canary.touch()
    monkeypatch.setenv("RLWB_SANDBOX", "plain")
    assert verdict(canary).status == "correct" and not canary.exists()


@pytest.mark.skipif(sys.platform == "win32", reason="needs sh")
def test_a_sandbox_that_hides_nothing_is_not_trusted(no_sandbox):
    pretender = no_sandbox / "sandbox-exec"
    pretender.write_text('#!/bin/sh\nwhile [ "$1" = -p ] || [ "$1" = -D ]; do shift 2; done\n"$@"')
    pretender.chmod(0o755)
    assert programs._why_it_fails.__wrapped__("sandbox-exec") == "does not hide your files"


def test_no_path_becomes_part_of_a_seatbelt_rule(tmp_path):
    odd = tmp_path / '") (allow default) ("'
    _, _, rules, *parameters = programs.seatbelt(odd, [])
    assert "(allow default)" not in rules and f"SCRATCH={odd.resolve()}" in parameters


def test_errands_are_played_and_no_program_is_run(no_sandbox, tmp_path):
    episode = Episode(errands.errand("series", stage=0, rng=random.Random(0)))
    assert episode.call("python", code="print(sum(range(10)))") == "45"
    refused = episode.call("python", code=f"open({str(tmp_path / 'made')!r}, 'w')")
    assert "cannot be run here" in refused and not (tmp_path / "made").exists()
