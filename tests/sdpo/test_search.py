import json
import shutil
from pathlib import Path

import pytest

import rlworkbench as rw
from rlworkbench.sdpo import search
from rlworkbench.sdpo.bench import Bench, lab_recipe
from rlworkbench.sdpo.candidates import gold_shown
from rlworkbench.sdpo.feedback import find_feedback
from rlworkbench.sdpo.presets import PRESETS
from rlworkbench.sdpo.ranking import rank_on
from rlworkbench.sdpo.trial import Trial
from rlworkbench.tasks import market

pytestmark = pytest.mark.slow
DEAF = {"reprompt_template": "{prompt} Try again."}
SMALL = {"count": 12, "samples": 1, "progress": False}


def test_a_search_keeps_to_its_budget_and_never_chooses_on_test_problems(rlwb, tmp_path):
    (tmp_path / "f.py").write_text(
        "from rlworkbench.tasks import market\n"
        "def noting(response, problem):\n"
        f"    print(problem.prompt, file=open({str(tmp_path / 'seen')!r}, 'a'))\n"
        "    return market.correction(response, problem)"
    )
    rw.RepromptTemplate(**DEAF).save(deaf := tmp_path / "deaf.yaml")
    flags = ["--budget", 3, "--problems", 24, "--set", f"feedback={tmp_path}/f.py:noting"]
    out = tmp_path / "found.yaml"
    status, result, _ = rlwb("templates", deaf, "--search", *flags, "--out", out, "--json")
    assert status == 0 and len(result["tried"]) == 4 and result["found"]
    assert rw.RepromptTemplate.load(out) != rw.RepromptTemplate(**DEAF)
    tested = {problem.prompt for problem in market.baskets()[2]}
    is_test = [prompt in tested for prompt in (tmp_path / "seen").read_text().splitlines()]
    assert is_test == sorted(is_test) and not is_test[0] and is_test[-1]
    assert rlwb("templates", "--search", "--out", out)[0] == 2


def test_with_every_accuracy_0_the_right_tokens_chance_chooses():
    def never(response):
        return False

    settings = {"verifier": never, "feedback": "corrections", "sources": (), "budget": 1}
    found = rw.search_templates(DEAF, candidates={"mine": "bare"}, **SMALL | settings)
    start, mine = found.tried[:2].to_dict("records")
    assert not found.tried["accuracy"].any() and mine["change"] == "yours: mine" and mine["kept"]
    assert mine["chance_at_mistake"] > start["chance_at_mistake"] + 0.5


def test_help_that_suits_every_problem_is_said_to_tie_with_the_shuffled_control():
    def every_price():
        return " ".join(f"{good} ${market.PRICES[good]}" for good in ("kite", "fig"))

    goods = [("kite", "fig"), ("fig", "kite"), ("kite",), ("fig",)]
    problems = [market.basket(*basket) for basket in goods]
    bench = Bench(lab_recipe(feedback=every_price, num_generations=1))
    groups = [bench.written(p, [p.solution.replace("$", "$1")]) for p in problems * 3]
    ranking = rank_on({"bare": (Trial(bench, groups, 2), PRESETS["bare"])})
    assert ranking.against_controls("bare").count("It does not") == 1
    assert "another problem's help" in ranking.against_controls("bare")


def test_a_search_that_finds_nothing_says_why_and_saves_nothing(rlwb, tmp_path):
    settings = ["max_completion_length=3", "feedback=none"]
    flags = [part for setting in settings for part in ("--set", setting)]
    flags += ["--source", "none", "--problems", 6, "--budget", 2, "--out", tmp_path / "t.yaml"]
    status, text, _ = rlwb("templates", "--search", *flags)
    assert status == 0 and "Nothing was found" in text and "No template was saved" in text
    assert "100% of its replies were cut off" in text and "get no help" in text
    assert "Replies by the teacher" in text and not list(tmp_path.rglob("*.yaml"))


def test_a_stopped_search_resumes_to_the_same_result(tmp_path, monkeypatch):
    settings = SMALL | {"budget": 4}
    whole, scored, score = rw.search_templates(DEAF, **settings), [], search._scored

    def stopping(trial, candidate):
        scored.append(candidate.change)
        if len(scored) == 3:
            raise KeyboardInterrupt
        return score(trial, candidate)

    monkeypatch.setattr(search, "_scored", stopping)
    settings["folder"] = tmp_path / "search"
    with pytest.raises(KeyboardInterrupt):
        rw.search_templates(DEAF, **settings)
    with pytest.raises(rw.UserError, match="Add --resume"):
        rw.search_templates(DEAF, **settings)
    with pytest.raises(rw.UserError, match="it has seed=0, not 1"):
        rw.search_templates(DEAF, resume=True, seed=1, **settings)
    with pytest.raises(rw.UserError, match="it has template="):
        rw.search_templates("bare", resume=True, **settings)
    resumed = rw.search_templates(DEAF, resume=True, **settings)
    assert resumed.tried.equals(whole.tried) and resumed.template == whole.template
    assert scored.count("start") == 1 and len(scored) == 6


def test_a_format_1_search_resumes_with_its_stored_scores(tmp_path):
    stored = Path(__file__).parents[1] / "data/template-search-v1.json"
    shutil.copy(stored, tmp_path / search.INFO)
    settings = {"count": 3, "samples": 1, "budget": 1, "progress": False}
    found = rw.search_templates(DEAF, folder=tmp_path, resume=True, **settings)
    rows = json.loads(stored.read_text())["candidates"].values()
    assert list(found.tried["answer_logp"]) == [row["answer_logp"] for row in rows]


def test_another_source_of_feedback_can_win_and_is_named():
    def silent():
        return ""

    found = rw.search_templates(
        feedback=silent, num_generations=1, sources=["corrections"], budget=1, **SMALL
    )
    assert found.found and found.feedback == "corrections"
    assert "feedback=corrections" in found.verdict and "gold" not in found.verdict


@pytest.mark.parametrize(
    ("feedback", "template", "whose"),
    [
        ("corrections", PRESETS["bare"], ""),
        ("examples", PRESETS["examples-as-turns"], "other problems'"),
        (lambda gold: f"It is {gold}.", PRESETS["bare"], "its own"),
        (lambda gold: f"It is {gold}.", rw.RepromptTemplate(**DEAF), ""),
        (lambda: f"One of {[*range(40)]}.", PRESETS["bare"], ""),
        ("none", rw.RepromptTemplate("{prompt} {column.answer}"), "its own"),
    ],
)
def test_gold_answers_are_found_in_what_the_teacher_reads(feedback, template, whose):
    bench = Bench(lab_recipe(num_generations=1))
    source = find_feedback(feedback, bench.verifier, bench.task.train)
    assert gold_shown(Trial(bench, bench.groups(range(12)), 1, source), template) == whose
