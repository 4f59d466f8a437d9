"""Hints that narrow an answer, the model that reads them, and paired trials."""

import random

import pytest

import rlworkbench as rw
from rlworkbench.adakp import HintBench, prices_left
from rlworkbench.adakp.clues import clue
from rlworkbench.adakp.proxy import uncertainty
from rlworkbench.core.records import Sampling
from rlworkbench.course import load_task, market
from rlworkbench.policy.sampler import TransformersSampler


@pytest.fixture(scope="module")
def bench():
    return HintBench(rw.load_recipe("adakp-clues", score_cache=False, proxy_samples=2))


@pytest.mark.parametrize("width", range(1, 6))
@pytest.mark.parametrize("price", range(1, 10))
def test_a_clue_holds_its_price_and_is_one_token(bench, price, width):
    rng = random.Random(0)
    for hint in {clue("kite", price, width, rng) for _ in range(40)}:
        assert 1 <= int(hint[6]) <= price <= int(hint[-1]) <= 9
        assert prices_left(hint, "What does kite cost?") == width
        assert len(bench.policy.chat.tokenizer.encode(hint)) == 2


@pytest.mark.parametrize(
    ("data", "left"),
    [
        ("market-clues", [2, 2, 3] + [9] * 9),
        ("market-4-clues", [2, 2, 3, 9]),
        ("market-prices", [1, 1, 1] + [9] * 9),
        ("market-4-prices", [1, 1, 1, 9]),
    ],
)
def test_each_pool(data, left):
    task = load_task(data)
    assert [p.prompt for p in task.test] == [p.prompt for p in load_task("market-hard").test]
    for problem in task.problems:
        assert sorted(prices_left(h, problem.prompt) for h in problem.knowledge_points) == left


def test_the_model_guesses_inside_each_range_and_ignores_other_goods(bench):
    basket = market.basket("saffron", "kite", "jade")
    clues = ["saffron $7-8", "kite $1-3", "jade $8-9"]
    others = [f"{good} $4-6" for good in list(market.RARE)[2:11]]
    sets = [clues, clues + others, clues[:2], ["saffron $8", "kite $2", "jade $8"]]
    expected = [1 / 12, 1 / 12, 1 / 54, 1]
    assert bench.accuracies(basket, *sets, samples=4096) == pytest.approx(expected, rel=0.3)


def test_a_useless_hint_changes_almost_no_paired_sample(bench):
    """Drawn apart, two sets of 256 samples would differ by about six successes."""
    gaps = []
    for problem in bench.task.validation[:8]:
        useful = [h for h in problem.knowledge_points if prices_left(h, problem.prompt) < 9]
        few, every = bench.accuracies(problem, useful, problem.knowledge_points, samples=256)
        gaps.append(abs(few - every) * 256)
    assert sum(gaps) / len(gaps) < 2.5


@pytest.mark.parametrize("batch_size", [2, 64])
def test_equal_seeds_give_equal_samples(bench, batch_size):
    prompt = bench.policy.chat.encode(bench.task.validation[0])
    sampler = TransformersSampler(bench.policy, batch_size)
    texts = [r.text for r in sampler.sample([prompt] * 6, Sampling(20), [1, 2, 3, 3, 2, 1])]
    assert texts == texts[::-1] and len(set(texts)) == 3


def test_the_responses_that_are_shown_are_those_that_made_the_score(bench):
    problem, vocabulary = bench.task.validation[0], bench.policy.config.vocab_size
    (scored,) = bench.proxy.score([problem], 3)
    means = {
        hint: sum(uncertainty(response, vocabulary).entropy for response in responses) / 2
        for hint, responses in bench.proxy.responses(problem, 3).items()
    }
    assert scored.values == pytest.approx({h: means[""] - means[h] for h in scored.values}, 1e-9)


def test_no_hint_about_a_person_names_a_country():
    task = load_task("countries")
    countries = {problem.answer for problem in task.problems}
    assert len({problem.prompt for problem in task.problems}) == len(task.problems)
    for problem in task.problems:
        text = " ".join([problem.prompt, problem.started_reply, *problem.knowledge_points])
        assert len(problem.knowledge_points) == 6 and not any(name in text for name in countries)


@pytest.mark.slow
def test_the_gate_passes_and_fails_when_shuffled(rlwb):
    (passed, real, _), (failed, shuffled, _) = (
        rlwb("gate", "adakp-clues", "--json", *more) for more in ([], ["--shuffle"])
    )
    assert (passed, failed, real["threshold"]) == (0, 1, 0.6)
    assert real["rho"] > 0.6 and abs(shuffled["rho"]) < 0.2
