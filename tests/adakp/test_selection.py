import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlworkbench as rw
from rlworkbench.adakp.baselines import AtRandom, by_css, by_leave_one_out, css_candidates, removals
from rlworkbench.adakp.online import (
    AdaKP,
    schedule,
    smooth,
    to_retire,
    to_revive,
    top_share,
    withdraw,
)
from rlworkbench.adakp.proxy import HintScore, Scored
from rlworkbench.recipe import Recipe

PROBLEM = rw.Problem("q", "1", tuple("abcde"))
SCORES = dict(zip("abcde", (0.3, 0.2, 0.1, -0.1, -0.2), strict=True))


def test_smoothing_starts_from_the_first_score():
    assert smooth(None, 2, 0.7) == smooth(9, 2, 0) == 2
    assert smooth(1, 0, 0.7) == pytest.approx(0.7)


@given(st.dictionaries(st.text(max_size=3), st.floats(-9, 9), max_size=60), st.integers(1, 100))
def test_top_share_takes_the_best_and_at_least_one(scores, percent):
    chosen = top_share(scores, percent / 100)
    assert len(chosen) == min(len(scores), max(1, percent * len(scores) // 100))
    assert [scores[h] for h in chosen] == sorted(scores.values(), reverse=True)[: len(chosen)]


def test_the_schedule():
    assert schedule(64, 8, 2) == [0, 1, 4, 9, 16, 25, 36, 49]
    assert schedule(64, 4, 1) == [0, 16, 32, 48]
    assert schedule(64, 1, 2) == schedule(1, 8, 2) == schedule(0, 8, 2) == [0]


def test_retirement_and_revival():
    runs = {"a": 0, "b": 0, "c": 0, "d": 2, "e": 1}
    assert to_retire(SCORES, runs, 2, 2) == "d" and to_retire(SCORES, runs, 1, 2) == "e"
    assert to_retire(SCORES, runs, 0, 2) is to_retire(SCORES, runs, 1, 5) is None
    rng = random.Random(0)
    assert [to_revive(["x"], n, 3, rng) for n in range(1, 7)] == [None, None, "x"] * 2
    assert to_revive(["x"], 3, 0, rng) is to_revive([], 3, 3, rng) is None


def test_withdrawal_slides_down_the_ranking_and_back():
    withdrawn, seen = [], []
    for rate in (0.5, 0.25, 1, 0, 1, 1, 1, 1, 1, 1, 0):
        seen.append("".join(shown := top_share(SCORES, 0.4, withdrawn)))
        withdrawn = withdraw(withdrawn, shown, rate, 0.5)
    assert seen == ["ab", "bc", "bc", "cd", "ac", "cd", "de", "e", "", "", ""]
    assert top_share(SCORES, 0.4, withdrawn) == ["b"]


def history(passes=6, drift=0.0, **changes):
    """The rows of each pass, when every hint keeps its score apart from a common drift."""
    asked = []

    def score(problems, seed):
        asked.append(seed)
        for p in problems:
            found = {h: SCORES[h] + drift * (len(asked) - 1) for h in p.knowledge_points}
            yield Scored(p, {h: HintScore(s, s, s) for h, s in found.items()}, 7)

    settings = Recipe(steps=2 * passes, rescorings=passes, rescore_power=1, **changes)
    chooser = AdaKP([PROBLEM, PROBLEM], score, settings)
    rows = [chooser.begin_step(done) for done in range(2 * passes + 3)]
    assert len(set(asked)) == passes and chooser.tokens == 7 * passes
    return list(filter(None, rows))


def marked(passes, column):
    return ["".join(row["hint"] for row in rows if row[column]) for rows in passes]


def test_a_pool_through_its_passes():
    passes = history()
    assert marked(passes, "retired")[:4] == ["", "e", "d", "e"]  # e came back, and had two tries
    assert marked(passes, "revived")[:5] == ["", "", "e", "", ""]
    assert marked(passes, "revived")[5] in ("d", "e")
    assert marked(passes, "selected")[:3] == ["ab", "a", "a"]


def test_each_mechanism_can_be_switched_off():
    assert set(marked(history(retire_after=0), "retired")) == {""}
    assert set(marked(history(revive_every=0), "revived")) == {""}
    assert marked(history(hint_share=1), "selected")[0] == "abcde"
    assert history(drift=1)[1][0]["smoothed"] == pytest.approx(0.6)
    assert history(drift=1, score_smoothing=0)[1][0]["smoothed"] == pytest.approx(1.3)
    assert len(history(retire_below=9, revive_every=0)[-1]) == 2  # the pool's floor


def test_random_hints_are_even_and_change_with_the_seed():
    draws = [top_share(AtRandom(0.4).scores([PROBLEM], seed)[0], 0.4) for seed in range(500)]
    assert all(160 < sum(hint in draw for draw in draws) < 240 for hint in "abcde")


class Table:
    """Accuracies looked up, not sampled."""

    def __init__(self, **known):
        self.known, self.asked = known, []

    def accuracies(self, problems, subsets, seed):
        self.asked += [subset for some in subsets for subset in some]
        return [{s: self.known.get("".join(s), 0.1) for s in some} for some in subsets]


def test_css_sees_removals_that_help_alone_and_hurt_together():
    problem = replace(PROBLEM, knowledge_points=tuple("abcd"))
    known = {"abcd": 0.5, "bcd": 0.7, "acd": 0.6, "abd": 0.55, "abc": 0.2, "cd": 0.9, "d": 0.0}
    (values,) = by_leave_one_out(Table(**known), [problem], 0)
    assert [hint for hint, value in values.items() if value > 0] == ["d"]
    table = Table(**known)
    bare = replace(PROBLEM, knowledge_points=())
    assert [list(best) for best in by_css(table, [problem, bare], 0)] == [["c", "d"], []]
    assert len(table.asked) == len(set(table.asked)) == 9  # of 16, and none twice


def test_css_refuses_a_search_that_would_not_end():
    hints = tuple(map(str, range(20)))
    accuracy = {subset: n / 100 for n, subset in enumerate([(), *removals(hints)])}
    with pytest.raises(rw.UserError, match="524,288 subsets"):
        css_candidates(hints, accuracy)
