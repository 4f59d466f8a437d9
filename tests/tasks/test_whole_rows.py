"""The model sees the whole row: its story, options, tools, started reply and reasoning."""

import json
import re
from pathlib import Path

import pytest

import rlworkbench as rw
from rlworkbench.tasks.task import task_to_score
from rlworkbench.tasks.verifiers import find_verifier

FOLDER = Path(__file__).parents[1] / "data" / "whole_rows"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))
COLOURS = ["red", "green", "blue"]
BLOCK = "Q\nA) red\nB) green\nC) blue"


def save(tmp_path, *rows):
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def by_its_advice(path):
    """As it stands, or else with the first line that its refusal gives."""
    try:
        return task_to_score(str(path), None, None, 0)
    except rw.UserError as refusal:
        field, line = re.search(r'--column "(\w+)=(.*?)"', str(refusal)).groups()
        return task_to_score(str(path), {field: line}, None, 0)


@pytest.mark.parametrize("name", EXPECTED)
def test_each_layout_gives_what_is_expected(name):
    task = by_its_advice(FOLDER / name)
    for problem, row in zip(task.test, EXPECTED[name]["problems"], strict=True):
        assert row["prompt_contains"] in problem.prompt
        for kind in ("correct", "wrong"):
            verdict = find_verifier(task.verifier)(row[f"{kind}_response"], problem, False)
            assert verdict.status == kind, verdict


@pytest.mark.parametrize(
    ("cells", "answers"),
    [
        ({"options": COLOURS}, "AC"),
        ({"Choices": str(COLOURS)}, [0, 2]),
        ({"choices": COLOURS}, [1, 3]),
        ({"choices": "(a) red\n(b) green\n(c) blue"}, ["Red", "blue"]),
        ({"choices": {"text": COLOURS, "label": ["1", "2", "3"]}}, "13"),
        ({"options": dict(zip("ABC", COLOURS, strict=True))}, "AC"),
        (dict(zip("ABC", COLOURS, strict=True)), "AC"),
        ({f"option{n}": colour for n, colour in enumerate(COLOURS, 1)}, [1, 3]),
    ],
)
def test_options_reach_the_model_however_they_are_laid_out(tmp_path, cells, answers):
    first, last = rw.load_problems(
        save(tmp_path, *({"question": "Q", **cells, "answer": a} for a in answers))
    )
    assert first.prompt == last.prompt == BLOCK
    assert [rw.check_answer(r"\boxed{C}", p.answer).score for p in (first, last)] == [0, 1]


@pytest.mark.parametrize("labels", [range(1, 13), "abcdefghijkl"])
def test_more_than_ten_option_columns_are_all_shown_in_order(tmp_path, labels):
    row = {f"option_{label}": f"shade {n}" for n, label in enumerate(labels, 1)}
    (problem,) = rw.load_problems(save(tmp_path, {"question": "Q", "answer": "shade 2", **row}))
    assert problem.prompt.endswith("I) shade 9\nJ) shade 10\nK) shade 11\nL) shade 12")
    assert problem.answer == "B) shade 2"


def test_options_that_the_prompt_lists_are_left_alone(tmp_path):
    row = {"question": "Is it (1) red, (2) green or (3) blue?", "options": COLOURS, "answer": "2"}
    (problem,) = rw.load_problems(save(tmp_path, row))
    assert (problem.prompt, problem.answer) == (row["question"], "2")


def test_an_index_that_could_count_from_0_or_1_is_asked_about(tmp_path):
    path = save(tmp_path, {"question": "Q", "choices": COLOURS, "label": 1})
    with pytest.raises(rw.UserError, match='"index_from_0=label" or --column "index_from_1=label"'):
        rw.load_problems(path)
    found = [rw.load_problems(path, columns={f"index_from_{n}": "label"})[0].answer for n in (0, 1)]
    assert found == ["B) green", "A) red"]


@pytest.mark.parametrize(
    ("row", "shown"),
    [
        (
            lambda n: {
                "question": "Who left?",
                "context": f"Guest {n} left at noon",
                "answer": "no one",
            },
            "Guest 0",
        ),
        (
            lambda n: {"Lage": f"Es sind {n} Kisten da.", "question": "Wie viele?", "answer": 5},
            "0 Kisten",
        ),
        (
            lambda n: {"question": "How many?", "facts": f"It has {n} and 4 more", "answer": 9},
            "has 0",
        ),
        (lambda n: {"question": "Q", "picks": [f"x{n}", "y"], "answer": "AB"[n]}, "A) x0"),
        (lambda n: {"question": "Q", "eins": f"x{n}", "zwei": f"y{n}", "answer": "AB"[n]}, "B) y0"),
        (lambda n: {"question": "Q", "sol1": f"x{n}", "sol2": f"y{n}", "label": n}, "1) y0"),
        (lambda n: {"question": "Q", "opa": f"x{n}", "opb": f"y{n}", "answer": n + 1}, "2) y0"),
    ],
)
def test_a_prompt_that_would_lack_something_is_refused_with_its_mend(tmp_path, row, shown):
    path = save(tmp_path, row(0), row(1))
    with pytest.raises(rw.UserError, match="would lack"):
        rw.load_problems(path)
    assert shown in by_its_advice(path).test[0].prompt
    assert rw.load_problems(path, columns={"prompt": "{question}"})[0].prompt == row(0)["question"]


def test_an_explanation_is_no_story(tmp_path):
    row = {"question": "How many legs has a spider?", "why": "A spider has 8 legs.", "answer": 8}
    assert rw.load_problems(save(tmp_path, row))[0].prompt == row["question"]


def test_columns_fill_a_prompt_in_one_pass(tmp_path, rlwb):
    path = save(tmp_path, {"a": "{b}", "b": 1.5, "Some Options": COLOURS, "answer": "x"})
    flags = ["--column", r"prompt={a} {B}\n{some options}", "--no-check", "--json"]
    result = rlwb("data", path, *flags)[1]
    assert result["problems"][0]["prompt"] == "{b} 1.5" + BLOCK[1:] and result["unused"] == []
    assert "Unknown column 'c'" in rlwb("data", path, "--column", "prompt={a} {c}")[2]


@pytest.mark.parametrize(
    ("answers", "verifier", "reply"),
    [
        (["Paris", "New Delhi"], "phrase", "The capital is Paris."),
        ([{"a": 1}, {"a": 2}], "json", '```json\n{"a": 1}\n```'),
        (["12", "Paris"], "mixed", "It is 3 * 4 = 12."),
        (["Paris", "12"], "mixed", "I would say that it is Paris."),
        (["12", "1/2"], "answer", "It is 12."),
    ],
)
def test_the_verifier_is_chosen_from_the_gold_answers(tmp_path, answers, verifier, reply):
    task = by_its_advice(save(tmp_path, *({"question": "Q", "answer": a} for a in answers)))
    assert task.verifier == task.evaluator == verifier
    assert [find_verifier(verifier)(reply, p, False).score for p in task.test] == [1, 0]


def test_a_started_reply_is_read_by_the_model_the_teacher_and_the_verifier(tmp_path, policy):
    def row(n, said):
        chat = [{"role": "user", "content": f"tea {n} ?"}, {"role": "assistant", "content": said}]
        return {"prompt": chat, "answer": "5"}

    learner = rw.Learner("sdpo-hard", data=save(tmp_path, *(row(n, "tea $") for n in range(5))))
    (group, *_), _, _ = learner.step()
    rollout, decode = group.rollouts[0], learner.policy.chat.decode
    assert decode(rollout.prompt_ids).endswith("$") and rollout.text.startswith("tea $")
    assert decode(learner.policy.chat.encode_instead(group.problem, "Again.")).endswith("$")
    (solved,) = rw.load_problems(save(tmp_path, row(0, r"So \boxed{5}.")))
    assert (solved.started_reply, solved.solution) == ("", r"So \boxed{5}.")


def test_the_verifier_for_code_names_the_tests_that_it_lacks(tmp_path, rlwb):
    row = {"problem": "Write f.", "answer": "def f(): 1", "more": {"tests": ["assert f() == 1"]}}
    status, _, said = rlwb("data", save(tmp_path, row), "--verifier", "code")
    assert status == 2 and "needs tests" in said


def test_an_unpaid_reference_is_shown_as_it_was_tried(tmp_path, rlwb):
    (tmp_path / "mine.py").write_text("def check(response): return 'Action:' in response")
    path = save(tmp_path, {"question": "Q", "answer": {"name": "look", "arguments": {}}})
    assert (
        """given '{"name": "look","""
        in rlwb("data", path, "--verifier", f"{tmp_path}/mine.py:check")[1]
    )
