"""A run says how long it will take, and stops when it has nothing to learn."""

import re
from itertools import cycle
from types import SimpleNamespace

import pytest

import rlworkbench as rw
from rlworkbench.training import learner, process_group


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"verifier": lambda response: False}, "Almost nothing passed"),
        ({"verifier": lambda response: True, "beta": 0.1}, "solves these problems already"),
        ({"max_completion_length": 2}, "Raise max_completion_length"),
    ],
)
def test_a_run_with_nothing_to_learn_stops_with_advice_and_can_go_on(quick, settings, advice):
    recipe = rw.load_recipe(quick, patience=2, **settings)
    run = rw.train(recipe, progress=False)
    assert (run.status, run.steps) == ("finished", 2)
    assert [advice in warning for warning in run.warnings] == [True]
    longer = rw.train(recipe, out=run.folder, resume=True, patience=None, progress=False)
    assert (longer.steps, longer.warnings) == (4, [])


def test_a_step_that_teaches_renews_the_patience(quick):
    steps, paid = [], cycle([0, 1])

    def reward(response):
        return next(paid) if len(steps) == 2 else 0

    def note(metrics):
        steps.append(metrics["grad_norm"] > 0)

    rw.train(quick, patience=3, steps=9, reward=reward, callbacks=[note], progress=False)
    assert steps == [False, False, True, False, False, False]


def test_after_three_steps_a_long_run_says_how_long_it_will_take(quick, monkeypatch, caplog):
    clock = iter(range(0, 10**6, 600))  # so every step takes ten minutes
    monkeypatch.setattr(learner, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    rw.train(quick, steps=5)
    assert re.findall(r"At 600 s a step, this run needs about (\d+) more", caplog.text) == ["20"]


def test_more_processes_than_gpus_are_refused(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "4")
    monkeypatch.setattr("rlworkbench.policy.hardware.available_devices", lambda: ["cuda", "cpu"])
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    process_group.require_a_gpu_each("cpu")
    with pytest.raises(rw.UserError, match="4 processes for 2 GPUs"):
        process_group.require_a_gpu_each("auto")
