import json
import re

import pytest

from rlworkbench import UserError
from rlworkbench.tasks import market
from rlworkbench.tasks.task import BUILT_IN, load_task
from rlworkbench.tasks.verifiers import final_answer, final_number, find_verifier


def write(path, prompts):
    path.write_text("\n".join(json.dumps({"question": p, "answer": "1"}) for p in prompts))
    return str(path)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in ("code", "debugging")))
        for name in BUILT_IN
        if name != "debugging-large"  # its solutions are those of "code"
    ],
)
def test_built_in_splits_share_nothing_and_their_solutions_pass(name):
    task = load_task(name)
    by_wording = name == "word-problems" or name.startswith("errands")  # as docs/agents.md says
    train, validation, test = (
        {tuple(sorted(re.findall(r"\w+", p.prompt))) if not by_wording else p.prompt for p in split}
        for split in (task.train, task.validation, task.test)
    )
    assert test and validation and not (train & test or train & validation or validation & test)
    for check in map(find_verifier, (task.verifier, task.evaluator)):
        assert all(check(p.solution, p, False).status == "correct" for p in task.test)
    perfect = {"partial": 1.0, "reasoning": 1.0}
    no_working = name.startswith(("code", "debugging", "errands", "commands", "countries", "api"))
    assert no_working or all(task.process(p.solution, p) == perfect for p in task.test)


@pytest.mark.parametrize(
    ("response", "status", "outcome"),
    [
        (r"pear $3, total 3. kite $2, total 5. \boxed{5}", "correct", "correct"),
        (r"pear $4, total 4. kite $1, total 5. \boxed{5}", "wrong", "correct"),
        (r"pear $3, total 3. kite $2, total 5. \boxed{6}", "wrong", "wrong"),
        (r"pear $3, total 3. \boxed{5}", "wrong", "correct"),
        (r"\boxed{5}", "invalid", "correct"),
        (r"pear $3, total 3. kite $2, total 5. \boxed{", "invalid", "invalid"),
    ],
)
def test_the_receipt_check_refuses_what_the_total_lets_through(response, status, outcome):
    problem = market.basket("pear", "kite")
    assert market.check_receipt(response, problem).status == status
    assert market.matches_solution(response, problem).score == (status == "correct")
    assert final_answer(response, problem.answer).status == outcome


def test_neither_a_cut_off_number_nor_the_question_itself_is_an_answer():
    assert final_answer("First we take 12", "12", truncated=True).status == "invalid"
    assert final_answer("#### 12\nQuestion: If", "12", truncated=True).status == "correct"
    assert final_number(r"\boxed{7+5}", "12").status == "invalid"


def test_splits_go_by_prompt_whatever_the_order_case_or_repeats(tmp_path):
    prompts = [f"question {n}" for n in range(50)]
    task = load_task(write(tmp_path / "a.jsonl", prompts + [p.upper() for p in prompts]))
    tested = {p.prompt.lower() for p in task.test}
    assert len(tested) == 10 and not tested & {p.prompt.lower() for p in task.train}
    again = load_task(write(tmp_path / "b.jsonl", reversed(prompts)))
    assert {p.prompt for p in again.test} == tested
    assert {p.prompt for p in load_task(str(tmp_path / "b.jsonl"), seed=1).test} != tested


def test_test_problems_leave_the_training_data(tmp_path):
    data, held = write(tmp_path / "a.jsonl", "abcd"), write(tmp_path / "b.jsonl", "de")
    task = load_task(data, held)
    assert (sorted(p.prompt for p in task.train), task.overlap, len(task.test)) == (
        list("abc"),
        1,
        2,
    )
    with pytest.raises(UserError, match="nothing is held out"):
        load_task(data, data)
    with pytest.raises(UserError, match="Too few"):
        load_task(write(tmp_path / "c.jsonl", "aa"))


def test_the_long_gsm8k_trains_on_problems_with_a_choice_of_hints(gsm8k_dir):
    task = load_task("gsm8k-long")
    assert min(len(p.knowledge_points) for p in [*task.train, *task.validation]) == 4
    assert len(task.train) > 1000 and len(task.test) == 1319
