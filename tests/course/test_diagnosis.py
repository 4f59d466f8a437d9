import pytest

from rlworkbench.course import broken_run
from rlworkbench.course.checks import LETTERS, SIGNS, fault_of


def signs_in(run):
    """What each hint says to look for, read from the records alone."""
    metrics, samples = run.metrics, run.rollouts
    paid = samples.assign(right=samples["status"] == "correct").groupby("right")["reward"]
    found = {
        "bad mask": any(0 in r.action_mask for g in run.step_groups(1) for r in g.rollouts),
        "temperature mismatch": metrics["clipped"].max() > 0,
        "flat groups": metrics["grad_norm"].max() == 0,
        "truncated reprompt": "reprompts_cut" in metrics and metrics["reprompts_cut"].mean() > 0.5,
        "leaked answer": metrics["accuracy"].min() > run.heldout_after + 0.6,
        "hacked reward": paid.max().get(False, 0) > paid.min().get(True, 1),
    }
    return [name for name in SIGNS if found[name]]


@pytest.mark.slow
def test_each_broken_run_shows_its_own_fault_and_no_other():
    cohort = 5  # the solutions' notebook has the default one
    runs = {fault_of(letter, cohort): broken_run(letter, cohort) for letter in LETTERS}
    assert {fault: signs_in(run) for fault, run in runs.items()} == {
        fault: [fault] for fault in SIGNS
    }
    assert {
        fault: run.heldout_after for fault, run in runs.items() if run.heldout_after > 0.8
    } == {}
