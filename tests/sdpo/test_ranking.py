import json
from dataclasses import replace
from functools import partial

import pandas as pd
import pytest

import rlworkbench as rw
from rlworkbench.course import load_study
from rlworkbench.sdpo.bench import Bench, lab_recipe
from rlworkbench.sdpo.ranking import CONTROLS, STUDENT, Ranking
from rlworkbench.sdpo.trial import Trial
from rlworkbench.tasks import market
from rlworkbench_instructor.studies.catalogue import STUDIES

pytestmark = pytest.mark.slow
DEAF = {"reprompt_template": "{prompt} Try again."}


@pytest.fixture(scope="module")
def ranking():
    templates = {"default": "default", "deaf": DEAF, "twin": "default"}
    return rw.rank_templates(templates, count=24, progress=False)


def test_a_useful_template_beats_the_controls_and_one_that_shows_nothing_does_not(ranking):
    assert {*CONTROLS, STUDENT} < set(ranking.table()["template"])
    assert ranking.names[0] == "default"
    assert ranking.beats_controls("default") and not ranking.beats_controls("deaf")
    assert ranking.interval("default", "credit_wrong").high < -3
    assert abs(ranking.interval("default", "credit_right").mean) < 0.1


def test_every_row_is_scored_on_the_same_attempts(ranking):
    assert ranking.values("twin").equals(ranking.values("default"))
    assert not ranking.values(STUDENT, "credit_gap").any()
    assert not ranking.values(STUDENT, "added_tokens").any()
    assert all(ranking.values(control, "had_teacher").all() for control in CONTROLS)


def test_wrong_feedback_finds_the_mistake_and_only_accuracy_exposes_it(ranking):
    assert ranking.interval("control: wrong feedback", "credit_gap").low > 2
    assert ranking.interval("control: wrong feedback").mean < 0.05


def test_the_chances_are_those_of_the_reference_under_the_teachers_prompt():
    bench, template = Bench(lab_recipe()), rw.RepromptTemplate()
    baskets = [market.basket("kite", "tea"), market.basket("fig", "kite")]
    groups = [bench.written(p, [p.solution.replace("kite $2", "kite $7")]) for p in baskets]
    trial = Trial(bench, groups, samples=1)
    for group, row in zip(groups, trial.score(partial(trial.true, template)), strict=True):
        right = bench.model.chat.written(group.problem, group.problem.solution)
        told = replace(right, prompt_ids=bench.teacher_prompt(template, group, 0))
        logp = rw.token_logprobs(bench.model.policy, [told])[0].detach()
        pieces = bench.model.chat.pieces(right.response_ids)
        price = pieces.index(" $2", [piece.strip() for piece in pieces].index("kite"))
        assert row["chance_at_mistake"] == pytest.approx(logp[price].exp().item(), rel=1e-3)
        assert row["answer_logp"] == pytest.approx(logp.sum().item(), abs=1e-3)


def test_the_summary_says_when_no_template_beats_having_none():
    accuracies = {"A": 0.25, "B": 0.0, STUDENT: 0.5}
    rows = [(name, n, value) for name, value in accuracies.items() for n in range(8)]
    found = Ranking(pd.DataFrame(rows, columns=["template", "problem", "accuracy"]), "m")
    assert found.summary().startswith("No template") and found.beats("A", "B")


def test_rlwb_templates_checks_for_ci(rlwb, tmp_path):
    rw.RepromptTemplate(**DEAF).save(deaf := tmp_path / "deaf.yaml")
    status, result, _ = rlwb("templates", deaf, "--problems", 4, "--check", "--json")
    (mine,) = [row for row in result["templates"] if not row["control"]]
    assert (status, mine["name"], mine["beats_controls"]) == (1, str(deaf), False)
    assert len(result["templates"]) == 5 and result["model"] == "pocket"
    json.dumps(result, allow_nan=False)
    status, text, _ = rlwb("templates", deaf, "--export", "verl")
    (tmp_path / "verl.yaml").write_text(text)
    assert rw.RepromptTemplate.load(tmp_path / "verl.yaml") == rw.RepromptTemplate(**DEAF)
    status, _, error = rlwb("templates", "defualt")
    assert status == 2 and "Did you mean 'default'" in error


def test_ci_can_hold_that_one_template_beats_another(rlwb, tmp_path):
    rw.RepromptTemplate(**DEAF).save(deaf := tmp_path / "deaf.yaml")
    status, result, _ = rlwb("templates", "bare", "--beats", deaf, "--problems", 24, "--json")
    (gap,) = result["differences"]
    assert (status, gap["name"], gap["beats"]) == (0, "bare", True) and gap["low"] > 0
    status, text, _ = rlwb("templates", deaf, "--beats", "bare", "--problems", 24)
    assert status == 1 and f"bare beats {deaf}" in text
    assert rlwb("templates", "--beats", "bare")[0] == 2


def test_a_check_fails_when_the_feedback_function_raises(rlwb, tmp_path):
    """Siblings alone carry this template past the controls, so nothing else would fail it."""
    (tmp_path / "f.py").write_text("def broken(response):\n    return 1 / 0")
    flags = ["templates", "default", "--problems", 48, "--check", "--json", "--set"]
    assert rlwb(*flags, "feedback=none")[0] == 0
    status, result, error = rlwb(*flags, f"feedback={tmp_path}/f.py:broken")
    assert status == 1 and "broken() raised on" in error and "ZeroDivision" in result["warnings"][0]


def test_the_controls_spoil_a_column_too():
    baskets = market.baskets(hard=True)[1][:12]
    rows = [{"prompt": p.prompt, "answer": p.answer, "tip": p.solution} for p in baskets]
    told = {"tip": {"reprompt_template": "{prompt}\n\n{tip}"}}
    found = rw.rank_templates(
        told, model="pocket", problems=rows, verifier="receipt", progress=False
    )
    assert found.interval("tip").mean > 0.8
    assert all(found.interval(control).mean < 0.2 for control in CONTROLS)


def test_a_ranking_needs_failures():
    with pytest.raises(rw.UserError, match="failed only 0 of 3"):
        rw.rank_templates(count=3, progress=False, verifier=lambda response: True)


def test_the_bench_keeps_the_test_split_out_and_splits_text_into_whole_characters():
    bench = Bench(lab_recipe())
    assert not set(bench.problems) & set(market.baskets()[2])
    (rollout,) = bench.written(bench.problems[0], ["kite 你好 é🙂 $2"]).rollouts
    assert "".join(bench.model.chat.pieces(rollout.response_ids)) == "kite 你好 é🙂 $2<|end|>"


def test_discovery_starts_every_problem_and_method_from_the_initial_weights():
    problems = [market.basket("kite", "fig"), market.basket("fig", "kite")]
    settings = {"progress": False, "num_generations": 4, "learning_rate": 2e-3}
    found = rw.discover("sdpo-hard", problems, 30, **settings)
    for method in ("best-of-k", "multi-turn"):
        alone = rw.discover("sdpo-hard", problems, 30, methods=[method], **settings).results
        among = found.results.query("method == @method").reset_index(drop=True)
        assert alone["attempt"].equals(among["attempt"])
    assert found.at("multi-turn", 3).mean == 1  # two corrections, and then it is right
    solved = found.results.dropna()
    assert all(row.response == problems[row.problem].solution for row in solved.itertuples())
    assert solved["attempt"].max() <= 30
    with pytest.raises(rw.UserError, match="between 1 and"):
        found.at("best-of-k", 31)


def test_the_recorded_sdpo_runs_meet_the_headline():
    recorded = load_study("sdpo")
    grpo = rw.load_recipe("sdpo-hard", **STUDIES["sdpo"].arms["GRPO"])
    assert grpo == rw.load_recipe("grpo-hard", name="sdpo-hard")
    sdpo = recorded.values("SDPO")
    assert sdpo.median() >= 0.85 and sdpo.min() >= 0.6
    assert recorded.values("GRPO").median() <= sdpo.median() - 0.5
    assert recorded.values("SDPO, wrong feedback").max() < 0.1
