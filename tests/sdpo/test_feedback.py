import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench import Problem, UserError, load_problems, load_recipe
from rlworkbench.rlvr.verifiers.code_tests import Test
from rlworkbench.rlvr.verifiers.code_tests import tests_in as read_tests
from rlworkbench.sdpo.feedback import find_feedback, first_mistake
from rlworkbench.tasks import market
from rlworkbench.tasks.task import load_task
from rlworkbench.tasks.verifiers import find_verifier
from rlworkbench.training.setup import Setup

BASKET = market.basket("pear", "saffron", "kite")


def feedback(response, problem, verifier, spec=None):
    verdict = find_verifier(verifier)(response, problem, False)
    return find_feedback(spec, verifier)(response, problem, verdict)


@pytest.mark.parametrize(
    ("response", "said"),
    [
        (market.receipt(["pear", "saffron", "kite"], [3, 5, 9]), "saffron $8"),
        (market.receipt(["pear", "saffron"], [3, 8]), "kite $2"),
        ("nonsense", "pear $3"),
        (BASKET.solution.replace("{13}", "{14}"), "The receipt should end with its last total"),
    ],
)
def test_the_market_corrects_the_first_wrong_line(response, said):
    assert feedback(response, BASKET, "receipt").startswith(said)
    assert feedback(BASKET.solution, BASKET, "receipt") == ""


def test_wrong_feedback_names_the_same_good_and_never_its_price():
    responses = [market.receipt(["pear", "saffron", "kite"], [3, 5, n]) for n in range(99)]
    said = {feedback(response, BASKET, "receipt", "wrong") for response in responses}
    assert said == {f"saffron ${n}" for n in range(1, 10) if n != 8}


@given(st.integers(100, 10**6), st.integers(-(10**6), -100), st.integers(0, 50))
def test_maths_feedback_is_the_same_whatever_the_answer(gold, other, said):
    response = f"7 + 5 = 13, so the answer is {said}."
    texts = {feedback(response, Problem("?", str(n)), "answer") for n in (gold, other)}
    assert texts == {f"The step 7+5=13 is miscalculated. The final answer {said} is wrong."}


@pytest.mark.parametrize(
    ("response", "problem", "verifier", "marked"),
    [
        (
            "pear $3, total 3. saffron $5, total 8.",
            BASKET,
            "receipt",
            "pear $3, total 3. saffron $^",
        ),
        ("13 first. 7 + 5 = 13. \\boxed{26}", Problem("?", "24"), "answer", "13 first. 7 + 5 = ^"),
        ("3 + 4 = 7. 2 * 3 = 7. \\boxed{7}", Problem("?", "6"), "answer", "3 + 4 = 7. 2 * 3 = ^"),
        ("3 then \\boxed{3}", Problem("?", "24"), "answer", "3 then \\boxed{^"),
        ("no idea", Problem("?", "24"), "answer", "^"),
    ],
)
def test_where_a_response_first_goes_wrong(response, problem, verifier, marked):
    start, _ = first_mistake(response, problem, find_verifier(verifier)(response, problem, False))
    assert response[:start] + "^" == marked


def test_your_own_feedback_gets_columns_and_may_fail(tmp_path, caplog):
    (tmp_path / "f.py").write_text(
        "def say(response, tip):\n    return tip + str(1 / len(response))"
    )
    problem, spec = Problem("?", "2", extra={"tip": "T"}), f"{tmp_path}/f.py:say"
    assert feedback("3", problem, "answer", spec) == "T1.0"
    assert feedback("", problem, "answer", spec) == "" and "say() failed" in caplog.text
    assert feedback("3", problem, lambda response: False) == ""


ASSERTS = ["assert f(1, 'a,b') == [2]", "assert {3} == f(2)", "assert not f(0)", "assert f(5)"]
READ = (
    [Test("f(1, 'a,b')", "[2]"), Test("bool(f(0))", "False")],
    [Test("f(2)", "{3}"), Test("bool(f(5))", "True")],
)


@pytest.mark.parametrize("cell", [json.dumps(ASSERTS), repr(ASSERTS), "\r\n".join(ASSERTS)])
def test_code_problems_load_from_a_spreadsheet_and_half_their_tests_are_hidden(tmp_path, cell):
    with (path := tmp_path / "code.csv").open("w", newline="") as file:
        rows = [
            ["My problems"],
            [],
            ["Question", "Tests"],
            *([f"Write f(x) {n}", cell] for n in "abc"),
        ]
        csv.writer(file, delimiter=";").writerows(rows)
    task = load_task(str(path))
    assert (task.verifier, task.evaluator) == ("code", "all_tests")
    assert read_tests(task.train[0].extra) == READ


def test_mbpps_layout_in_parquet_gets_the_functions_name(tmp_path):
    row = {"text": "Do it.", "code": "...", "test_list": ASSERTS, "challenge_test_list": []}
    pd.DataFrame([row]).to_parquet(tmp_path / "mbpp.parquet")
    (problem,) = load_problems(tmp_path / "mbpp.parquet")
    assert problem.prompt == "Do it.\nFor example, `f(1, 'a,b')` should give `[2]`."
    assert read_tests(problem.extra) == READ


def test_a_folder_called_code_is_still_the_users(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "code").mkdir()
    assert load_task("code").verifier == "code"
    (tmp_path / "code/train.csv").write_text("question,answer\na,1\nb,2\n")
    assert len(load_task("code").train) == 1


def test_a_row_with_no_tests_does_not_hand_code_to_the_maths_verifier(tmp_path):
    rows = [{"prompt": str(n), "solution": "s", "tests": ASSERTS} for n in range(4)]
    rows.append({"prompt": "the odd one", "solution": "s"})
    (path := tmp_path / "code.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = load_task(str(path))
    with pytest.raises(UserError, match="the odd one"):
        _ = Setup(load_recipe({}), task).grader
    assert Setup(load_recipe({"verifier": lambda response: True}), task).grader


def test_wrong_feedback_keeps_no_true_report_of_a_fault():
    sums, code = Problem("?", "12"), load_task("code").train[0]
    assert feedback("7 + 5 = 13", sums, "number", "wrong") == "The final answer 13 is correct."
    assert feedback("```\n1 / 0\n```", code, "code", "wrong") == "That attempt was correct."
    record = Problem("?", "", extra={"schema": {"type": "object", "required": ["age"]}})
    assert "JSON" in feedback("Hello", record, "json_schema")  # an error that quotes no name
    assert feedback("Hello", record, "json_schema", "wrong") == "That attempt was correct."
    assert "'ntr'" in feedback("{}", record, "json_schema", "wrong")
