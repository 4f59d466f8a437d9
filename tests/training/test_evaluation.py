import pytest

from rlworkbench import Problem, Status, Verdict, load_recipe
from rlworkbench.core.records import TOO_LONG, Group, Rollout
from rlworkbench.experiments.inference import sample_heldout, search_heldout
from rlworkbench.training.accuracy import Evaluation, split_gain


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


@pytest.mark.slow
def test_best_of_n_is_pass_at_n_and_beam_search_does_better_on_the_same_tokens(quick):
    recipe = load_recipe(quick, eval_problems=60)
    best, beam = (search_heldout(recipe, method, 24) for method in ("best_of_n", "beam"))
    plain = sample_heldout(recipe, eval_samples=24)
    assert best.chosen.accuracy == pytest.approx(plain.pass_at(24), abs=0.2)
    assert plain.accuracy + 0.1 < best.chosen.accuracy < beam.chosen.accuracy - 0.2
    assert beam.tokens == pytest.approx(best.tokens, rel=0.05)
    wide = search_heldout(load_recipe(quick), "beam", 32, width=2)
    assert wide.chosen.accuracy >= 0.5 and not any(r.truncated for r in wide.chosen.rollouts)
