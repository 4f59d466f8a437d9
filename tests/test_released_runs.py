"""What commit 13ff381 released: its run folders."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import rlworkbench as rw

RELEASED = Path(__file__).parent / "data" / "released"
each_method = pytest.mark.parametrize("method", ["grpo", "sdpo", "adakp"])


@pytest.fixture
def _folders(tmp_path, monkeypatch):
    """Without their `model/`, which is large."""
    monkeypatch.chdir(shutil.copytree(RELEASED / "folders", tmp_path / "folders"))


def resume(folder, **changes):
    return rw.train(f"{folder}/recipe.yaml", out=folder, resume=True, progress=False, **changes)


@each_method
@pytest.mark.usefixtures("_folders")
def test_a_finished_run_opens_whole_and_goes_on(method):
    run = rw.load_run(f"{method}-finished")
    assert (run.status, run.steps, len(run.rollouts), len(run.report())) == ("finished", 4, 72, 8)
    assert run.evaluation("after").accuracy == run.heldout_after
    assert run.hint_scores.empty == (method != "adakp")
    longer = resume(run.folder.name, steps=5)
    assert longer.metrics.head(4)[run.metrics.columns].equals(run.metrics) and longer.steps == 5


@each_method
@pytest.mark.usefixtures("_folders")
def test_a_half_done_run_ends_as_that_release_ended_it(method):
    assert rw.load_run(f"{method}-half-done").status == "interrupted"
    run, expected = resume(f"{method}-half-done"), rw.load_run(f"{method}-finished")
    columns = expected.metrics.columns.drop("seconds")
    pd.testing.assert_frame_equal(run.metrics[columns], expected.metrics[columns], atol=1e-4)
    pd.testing.assert_frame_equal(run.rollouts, expected.rollouts, atol=1e-3)
    assert run.status == "finished"


@pytest.mark.usefixtures("_folders")
def test_a_released_run_still_refuses_another_reward():
    Path("mine.py").write_text("def pay(verdict, components):\n    return 1.0\n")
    with pytest.raises(rw.UserError, match="reward"):
        resume("grpo-half-done")
