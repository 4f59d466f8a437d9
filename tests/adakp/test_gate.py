import json
import random

import pandas as pd
import pytest

import rlworkbench as rw
from rlworkbench.adakp.gate import COLUMNS, decide, stratified
from rlworkbench.tasks import market

SMALL = {"gate_problems": 12, "hint_samples": 16}
FLAGS = ["--set", "gate_problems=12", "--set", "hint_samples=16", "--json"]


def points(score, value, problems=20, best=1.0):
    rng = random.Random(0)
    draws = [(n, rng.random()) for n in range(problems) for _ in range(4)]
    rows = [(n, "q", "h", score(x, rng), 0, 0, value(x), best) for n, x in draws]
    return pd.DataFrame(rows, columns=COLUMNS)


def test_rho_is_over_ranks_and_its_interval_narrows_with_problems():
    assert decide(points(lambda x, _: x**9, lambda x: x), 0.6).rho.mean == pytest.approx(1)
    few, many = (
        decide(points(lambda x, r: x + r.gauss(0, 0.2), lambda x: x, n), 0.6) for n in (10, 160)
    )
    expected = many.points["score"].rank().corr(many.points["value"].rank())
    assert many.passed and many.rho.low < many.rho.mean == pytest.approx(expected)
    assert many.rho.high - many.rho.low < 0.5 * (few.rho.high - few.rho.low)
    assert decide(many.points, many.rho.mean).status == "failed"


@pytest.mark.parametrize(
    ("table", "reason"),
    [
        (points(lambda x, _: 0.5, lambda x: x), "same score"),
        (points(lambda x, _: 0.5 + x * 1e-9, lambda x: x), "same score"),
        (points(lambda x, _: x, lambda x: 0, best=0), "never succeeded"),
        (points(lambda x, _: x, lambda x: 0), "no hint changed"),
        (points(lambda x, _: x, lambda x: x, problems=2), "only 2 problems"),
        (points(lambda x, _: x, lambda x: x).head(76).groupby("problem").head(1), "19 hints"),
        (
            points(lambda x, _: x, lambda x: x)
            .eval("score = problem")
            .eval("value = value + problem"),
            "within each",
        ),
        (points(None, None, problems=0), "only 0 problems"),
        (
            points(lambda x, _: x > 0.98, lambda x: x > 0.98).astype(
                {"score": float, "value": float}
            ),
            "includes 0",
        ),
    ],
)
def test_cannot_tell_is_never_a_pass(table, reason):
    found = decide(table, 0.6)
    assert (found.status, found.passed) == ("cannot tell", False) and reason in found.reason
    json.dumps(found.summary(), allow_nan=False)


def test_the_sample_spans_the_pass_rates():
    rates = [0.0] * 60 + [0.5] * 20 + [1.0] * 20
    random.Random(0).shuffle(rates)
    assert [rates[i] for i in stratified(rates, 5)] == [0, 0, 0, 0.5, 1]
    assert sorted(stratified([0.3, 0.1], 40)) == [0, 1]


@pytest.mark.slow
def test_the_gate_passes_on_hard_baskets_at_a_twentieth_of_the_cost(rlwb):
    status, result, _ = rlwb("gate", "adakp-hard", "--json")
    assert (status, result["passed"], result["problems"]) == (0, True, 40)
    assert result["low"] < result["rho"] < result["high"] and result["rho"] > 0.6
    assert result["leave_one_out_tokens"] >= 20 * result["proxy_tokens"]
    status, result, _ = rlwb("gate", "adakp-hard", "--shuffle", *FLAGS)
    assert (status, result["status"]) == (1, "failed") and abs(result["rho"]) < 0.4


@pytest.mark.slow
def test_the_gate_on_a_file_that_the_model_never_solves(rlwb, tmp_path):
    rows = [
        {"question": p.prompt, "answer": 99, "hints": p.knowledge_points}
        for p in market.baskets(hard=True)[1][:12]
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    status, result, _ = rlwb("gate", "adakp-hard", "--data", tmp_path / "a.json", *FLAGS)
    assert (status, result["rho"], result["passed"]) == (1, None, False)
    assert "never succeeded" in result["reason"]
    status, _, error = rlwb("gate", "adakp-hard", "--data", "arithmetic")
    assert status == 2 and "knowledge_points" in error


@pytest.mark.slow
def test_a_failed_gate_stops_training_unless_overridden(tmp_path, caplog):
    small = SMALL | {"steps": 1, "train_problems": 8, "eval_problems": 2, "progress": False}
    small |= {"data": "market-wrong-hints", "out": tmp_path / "run"}
    for resume in (False, True):
        with pytest.raises(rw.UserError, match=r"Gate failed: ρ = .*gate=warn"):
            rw.train("adakp-hard", resume=resume, **small)
    assert not (tmp_path / "run").exists()
    run = rw.train("adakp-hard", gate="warn", **small)
    assert run.steps == 1 and run.info["gate"]["passed"] is False and "Gate failed" in caplog.text
    assert (
        rw.train("adakp-hard", resume=True, **small | {"steps": 2}).info["gate"] == run.info["gate"]
    )


@pytest.mark.slow
def test_the_gate_never_reads_the_test_split():
    used = set(rw.gate("adakp-hard", eval_problems=3, **SMALL).points["prompt"])
    assert len(used) == 12 and not used & {p.prompt for p in market.baskets(hard=True)[2]}
