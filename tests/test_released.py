"""What commit 13ff381 released: its names, its run folders and its lessons."""

import inspect
import json
import shutil
from functools import reduce
from pathlib import Path

import pandas as pd
import pytest

import rlworkbench as rw

RELEASED = Path(__file__).parent / "data" / "released"
NAMES = json.loads((RELEASED / "names.json").read_text())
each_method = pytest.mark.parametrize("method", ["grpo", "sdpo", "adakp"])


def imported(name):
    module, path = name.split(":")
    first, *attributes = path.split(".")
    found = {}
    exec(f"from {module} import {first}", found)
    return reduce(getattr, attributes, found[first])


def still_takes(function, parameters):
    """In names.json, `=` marks a parameter with a default, and `keyword` one with no position."""
    signature = inspect.signature(function)
    named = [name for name in parameters if not name.startswith("*")]
    bare = {name: name.removeprefix("keyword ").removesuffix("=") for name in named}
    positional = [bare[name] for name in named if not name.startswith("keyword ")]
    assert list(signature.parameters)[: len(positional)] == positional
    signature.bind_partial(*positional, **{bare[n]: 0 for n in named if bare[n] not in positional})
    required = {bare[name] for name in named if not name.endswith("=")}
    stars = {inspect.Parameter.VAR_POSITIONAL: 1, inspect.Parameter.VAR_KEYWORD: 2}
    for name, now in signature.parameters.items():
        assert name in required or now.default is not now.empty or now.kind in stars
    starred = {stars.get(now.kind) for now in signature.parameters.values()}
    assert {name.count("*") for name in parameters if name not in named} <= starred


@pytest.mark.parametrize("module", sorted({name.split(":")[0] for name in NAMES}))
def test_every_released_name_imports_and_takes_its_parameters(module):
    for name, parameters in NAMES.items():
        if name.startswith(f"{module}:"):
            print(name)  # shown if this one fails
            found = imported(name)
            if parameters is not None:
                still_takes(found, parameters)


@pytest.mark.parametrize(
    "changed", [lambda b, a=0: 0, lambda a: 0, lambda a, b: 0, lambda a, *, b=0: 0]
)
def test_a_changed_signature_is_noticed(changed):
    still_takes(lambda a, b=0, c=0: 0, ["a", "b="])
    with pytest.raises((AssertionError, TypeError)):
        still_takes(changed, ["a", "b="])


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


def test_the_released_way_to_add_an_objective(quick):
    from dataclasses import replace

    session, base = (
        imported(f"rlworkbench.{name}")
        for name in ("training.session:Session", "methods.objective:PolicyGradient")
    )

    class BlameOnly(base):
        def with_advantages(self, batch, members):
            batch = super().with_advantages(batch, members)
            return replace(batch, advantages=batch.advantages.clamp(max=0))

    loop = session(quick, callbacks=[], progress=False).loop
    loop.objective = BlameOnly(loop.objective.policy, quick.settings, quick.sampling, tokens=4096)
    _, batch, figures = loop.step()
    assert batch.advantages.max() == 0 and figures["grad_norm"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("lesson", sorted(RELEASED.glob("lessons/*")), ids=lambda path: path.stem)
def test_a_released_lesson_runs_to_its_end(rlwb, tmp_path, lesson, monkeypatch):
    """On a few steps, so its claims about learning are not looked at."""
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    _, result, _ = rlwb("run", lesson, "-p", "steps", 8, "--out", tmp_path, "--json")
    (notebook,) = result["notebooks"]
    assert notebook["errors"] == [] and len(notebook["claims"]) >= 3
