import random
import re

import pytest

import rlworkbench as rw
from rlworkbench import Problem, Status, UserError, Verdict
from rlworkbench.core.records import Group, Rollout
from rlworkbench.experiments.generalisation import (
    abstaining,
    calibration_error,
    near_duplicates,
    shingles,
    similarity,
    vote,
)
from rlworkbench.rlvr.components import false_equations
from rlworkbench.tasks import generated, market
from rlworkbench.tasks.variations import VARIATIONS, swapped_numbers

VERBS = {"more": "+", "gives": "-", "sold": "-", "times": "*", "splits": "/"}


def solve(story):
    """From the story's words alone, without its equations."""
    first, *events, _ = story.split(". ")
    value = re.search(r"\d+", first)[0]
    for event in events:
        sign = next(sign for verb, sign in VERBS.items() if verb in event)
        value = f"({value}{sign}{re.search('[0-9]+', event)[0]})"
    return eval(value)


def test_swapped_stories_have_the_right_new_answers():
    rng, stories = random.Random(0), generated.word_problems(400)
    pairs = [(old, new) for old in stories if (new := swapped_numbers(old, rng))]
    assert len(pairs) > 250
    for old, new in pairs:
        assert solve(new.prompt) == int(new.answer) != int(old.answer)
        assert not false_equations(new.solution)


def test_a_number_with_two_meanings_is_not_swapped():
    twice = Problem("Ann has 4 cats and 4 dogs. How many?", "8", solution="4 + 4 = 8")
    hidden = Problem("Ann has 4 dozen. How many?", "48", solution="<<4*12=48>>")
    assert [swapped_numbers(p, random.Random(0)) for p in (twice, hidden)] == [None, None]


def test_some_of_gsm8k_can_be_swapped(gsm8k_dir):
    rng, problems = random.Random(0), rw.load_problems(gsm8k_dir, split="test")
    swapped = [new for old in problems if (new := swapped_numbers(old, rng))]
    assert len(swapped) > 200 and not any(false_equations(p.solution) for p in swapped)


@pytest.mark.parametrize("vary", VARIATIONS.values())
def test_a_varied_basket_is_still_checkable(vary):
    old = market.basket("tea", "fig", "oil")
    new = vary(old, random.Random(0))
    assert new.prompt != old.prompt
    for check in (market.check_receipt, market.check_any_order, market.matches_solution):
        assert check(new.solution, new).status is Status.correct
        assert (check(old.solution, new).status is Status.correct) == (vary is not swapped_numbers)


@pytest.mark.parametrize("threshold", [0.3, 0.6, 0.8, 1.0])
def test_the_index_finds_what_comparing_all_pairs_finds(threshold):
    rng = random.Random(0)
    texts = [" ".join(rng.choices("abcd", k=rng.randint(0, 9))) for _ in range(240)]
    tests, seen = texts[:120], texts[120:]
    best = [max(similarity(shingles(a), shingles(b)) for b in seen) for a in tests]
    expected = {place for place, value in enumerate(best) if value >= threshold}
    assert near_duplicates(tests, seen, threshold) == expected != set()


def test_confidence_is_agreement():
    def said(text, status):
        return Rollout((), (), (), (), text, verdict=Verdict(status))

    replies = [said("\\boxed{3}", Status.wrong)] * 2 + [said("#### 4", Status.correct)]
    assert vote(Group(Problem("?", "4"), (*replies, said("", Status.invalid)))) == (0.5, 0.0)
    votes = [(1.0, 1.0), (1.0, 0.0), (0.25, 0.0), (0.25, 1.0)]
    assert calibration_error(votes) == pytest.approx((0.5 + 0.25) / 2)
    assert [abstaining(votes, level) for level in (0.75, 1.1)] == [(0.5, 0.5), (0.0, None)]


def test_the_report_leaves_out_what_training_has_seen(rlwb, tmp_path, finished):
    trained = finished.problems("train")[:2]
    rows = [(p.prompt.upper().replace("?", " ?"), p.answer) for p in trained]
    rows += [(p.prompt, p.answer) for p in finished.problems("test")[:3]]
    data = tmp_path / "mine.csv"
    data.write_text("question;answer\n" + "\n".join(map(";".join, rows)))
    flags = ["--data", data, "--baseline", "pocket", "--other-task", data, "--samples", 2, "--json"]
    status, result, _ = rlwb("generalisation", finished.folder, *flags)
    found = {r["measure"]: (r["value"], r["problems"]) for r in result["results"]}
    assert (status, found["near-duplicates removed"], found["accuracy"][1]) == (0, (2, 5), 3)
    assert found["swapped numbers"][0] > 0.6 and found["other task: mine.csv"][1] == 3
    assert found["step accuracy"] == (None, 0)
    with pytest.raises(UserError, match="Every problem"):
        rw.generalisation("pocket", data, trained_on=data)
