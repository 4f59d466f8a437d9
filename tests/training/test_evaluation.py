from rlworkbench import Problem, Status, Verdict
from rlworkbench.core.records import TOO_LONG, Group, Rollout
from rlworkbench.training.metrics import Evaluation, split_gain


def evaluation(*statuses):
    rollouts = (Rollout((), (), (), (), verdict=Verdict(Status(s))) for s in statuses)
    return Evaluation([Group(Problem("q", "a"), (rollout,)) for rollout in rollouts])


def test_format_gain_is_apart_from_correctness():
    before = evaluation("correct", "wrong", "invalid", "invalid")
    tidier = split_gain(before, evaluation("correct", "wrong", "correct", "wrong"))
    wiser = split_gain(before, evaluation("correct", "correct", "invalid", "invalid"))
    assert (list(tidier.values()), list(wiser.values())) == ([0.25, 0], [0, 0.25])


def test_a_prompt_that_is_too_long_stays_in_the_denominator():
    result = Evaluation([*evaluation("correct").groups, Group(Problem("q", "a"), (), TOO_LONG)])
    assert (result.accuracy, result.too_long) == (0.5, 1)
