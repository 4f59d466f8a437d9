"""Files in the layouts of public data sets, and the check that comes before training."""

import gzip
import json
from pathlib import Path

import pytest

import rlworkbench as rw
from rlworkbench.tasks.task import load_task, task_to_score
from rlworkbench.tasks.verifiers import find_verifier

FOLDER = Path(__file__).parents[1] / "data" / "layouts"
EXPECTED = json.loads((FOLDER / "expected.json").read_text("utf-8"))


def save(tmp_path, *rows):
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return str(path)


def status(code, problem, verifier="all_tests"):
    return find_verifier(verifier)(f"```python\n{code}\n```", problem, False).status


@pytest.mark.parametrize("name", [name for name in EXPECTED if "problems" in EXPECTED[name]])
def test_each_layout_gives_what_is_expected(name, tmp_path, policy):
    (packed := tmp_path / f"{name}.gz").write_bytes(gzip.compress((FOLDER / name).read_bytes()))
    task = task_to_score(str(FOLDER / name), None, None, 0)
    assert rw.load_problems(packed) == task.test
    assert task.verifier == EXPECTED[name].get("verifier", "answer")
    for row in EXPECTED[name]["problems"]:
        start = row.get("prompt") or row["prompt_starts_with"]
        (problem,) = (p for p in task.test if p.prompt.startswith(start))
        assert (problem.prompt, problem.answer) == (
            row.get("prompt", problem.prompt),
            row["answer"],
        )
        assert row.get("system", "") in policy.chat.messages(problem)[0]["content"]
        for kind in {"correct", "wrong"} & {key.removesuffix("_response") for key in row}:
            for check in map(find_verifier, (task.verifier, task.evaluator)):
                assert check(row[f"{kind}_response"], problem, False).status == kind


def test_verify_does_not_take_the_response_for_the_gold(rlwb):
    file = FOLDER / "space_after_last_quote.csv"
    _, result, _ = rlwb("verify", file, "--column", "response=answer", "--json")
    assert result["statuses"] == [row["status"] for row in EXPECTED[file.name]["rows"]]


def test_alpacas_instruction_and_input_are_one_prompt(tmp_path):
    rows = [{"instruction": "Add.", "input": given, "output": "5"} for given in ("2, 3", "")]
    assert [p.prompt for p in rw.load_problems(save(tmp_path, *rows))] == ["Add.\n\n2, 3", "Add."]


def test_a_gold_sentence_gives_its_marked_word(tmp_path):
    row = {"question": "Is 3 even?", "answer": "The answer is no, because 3 is odd"}
    assert rw.load_problems(save(tmp_path, row))[0].answer == "no"


ANYTHING = """class Any(float):
    __eq__ = __lt__ = __gt__ = __contains__ = lambda *_: True
    __sub__ = __rsub__ = lambda *_: 0
    __repr__ = lambda _: "anything"
def f(*_): return Any()"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests",
    [
        ["assert math.isclose(f(1), 2.0, rel_tol=0.001)"],
        ["assert abs(f(0.35) - 0.7) < 1e-6"],
        ["assert abs(f(3) - 6) == 0"],
        ["assert f(3) == 2 * 3, 'a message'"],
        ["assert 5 < f(3) < 7"],
        ["assert f(3) in (6, 'six')"],
        ["assert set(f([1, 2])) == set((2, 1)) and f(2) == 4"],
        ["assert f(float('inf')) == float('inf')"],
        ["assert all(f(n) == n + n for n in range(40))"],
        ["expected = 6", "assert f(3) == expected"],
        "import random\nfor _ in range(50):\n    n = random.random()\n    assert f(n) == 2 * n",
        "def test_twice():\n    once = f(2)\n    assert f(once) == 8",
    ],
    ids=str,
)
def test_an_assert_of_any_form_is_judged_outside_the_solution(tmp_path, tests):
    (problem,) = rw.load_problems(save(tmp_path, {"prompt": "Write f(x).", "tests": tests}))
    assert status("def f(x): return 2 * x", problem) == "correct"
    for wrong in ("def f(x): return 3", "def f(x): pass", ANYTHING, "import os; os._exit(0)"):
        assert status(wrong, problem) == "wrong", wrong


@pytest.mark.slow
def test_setup_code_and_a_stubs_helpers_are_there(tmp_path):
    stub = "from typing import List\ndef shift(n): return n + 1\ndef back(n: List):\n    'Undo.'\n"
    check = "def check(candidate):\n    for n in range(9):\n        assert candidate(shift(n)) == n"
    tree = {"test_setup_code": "root = Node(4)\r\nroot.left = Node(2)", "code": "class Node: ..."}
    tree |= {"prompt": "Write low(tree).", "test_list": ["assert low(root) == 2"]}
    rows = {"prompt": stub, "entry_point": "back", "test": check}, tree
    undo, low = rw.load_problems(save(tmp_path, *rows))
    assert (
        status("def back(n: List): return n - 1", undo)
        == status("    return n - 1", undo)
        == "correct"
    )
    assert status("def shift(n): return n\ndef back(n): return n", undo) == "wrong"
    node = "class Node:\n    def __init__(self, n): self.n = n\ndef low(t): return t.left.n"
    assert status(node, low) == "correct" and low.solution == "```python\nclass Node: ...\n```"


@pytest.mark.parametrize(
    ("tests", "why"),
    [
        (["assert f(1) == g(1)"], "only with itself"),
        (["import numpy", "assert f(1) == 2"], "need numpy"),
        (["xs = [2, 1]", "f(xs)", "assert xs == [1, 2]"], "changes an object"),
        (["s = Stack()", "s.push(1)", "assert s.pop() == 1"], "changes an object"),
        (["assert True"], "between 1 and"),
        (["assert f("], "not Python"),
        ([], "between 1 and"),
        ([{"input": 1}], "`input` and `output`"),
    ],
    ids=str,
)
def test_tests_that_cannot_be_run_cost_their_own_row(tmp_path, caplog, tests, why):
    good, bad = {"prompt": "f(x)", "tests": ["assert f(1) == 2"]}, {"prompt": "b", "tests": tests}
    assert [p.prompt for p in rw.load_problems(save(tmp_path, good, bad))] == ["f(x)"]
    assert "line 2" in caplog.text and why in caplog.text
    with pytest.raises(rw.UserError, match="line 1"):
        rw.load_problems(save(tmp_path, bad))


def test_data_names_the_verifier_the_unused_columns_and_a_doubtful_row(rlwb, tmp_path):
    rows = [{"question": f"q{n}", "answer": n, "solution": f"#### {n or 9}"} for n in range(4)]
    code, out, _ = rlwb("data", save(tmp_path, *rows[:3], rows[3] | {"level": 2, "kind": "sum"}))
    assert code == 0 and "Verifier: answer, because the answers are numbers" in out
    assert (
        "not used: level." in out
        and "pays 4 of 4" in out
        and "'q0' (given '#### 9', 9, from" in out
    )


ESSAY = "One first looks at the sky, and then at the ground, and compares the two."


@pytest.mark.parametrize(
    ("row", "verifier", "why"),
    [
        ({"answer": ESSAY}, None, "references of 5 of 5 rows are not paid"),
        ({"answer": "    return 3 * n"}, None, "not paid"),
        ({"answer": "5"}, "tool_call", "not paid"),
        ({"code": "def f(n): return n", "tests": ["assert f(1) == 2"]}, None, "not paid"),
        ({"tests": ["assert f(1) != 2"]}, None, "pays a wrong answer on 5 of 5"),
        ({"answer": "5"}, "mine.py:generous", "pays a wrong answer"),
    ],
    ids=str,
)
def test_a_reward_that_cannot_teach_stops_both(rlwb, tmp_path, monkeypatch, row, verifier, why):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("def generous(response, gold):\n    return True")
    file = save(tmp_path, *({"prompt": f"f({n})", **row} for n in range(5)))
    with pytest.raises(rw.UserError, match=why):
        rw.train("grpo-market", data=file, verifier=verifier, out="run")
    assert not Path("run").exists()
    assert rw.Learner("grpo-market", data=file, verifier=verifier, check_data=False).task.train
    options = ["--verifier", verifier] if verifier else []
    code, _, error = rlwb("data", file, *options)
    assert code == 2 and why in error and rlwb("data", file, *options, "--no-check")[0] == 0


def test_what_does_not_learn_from_the_references_only_gets_a_notice(tmp_path, caplog):
    rows = [{"prompt": f"q{n}", "answer": ESSAY, "mood": "ok", "id": n} for n in range(5)]
    for settings in (
        {"method": "sft"},
        {"reward": lambda response, mood: len(response)},
        {"verifier": lambda response, gold: response == f"Quote: {gold}"},
    ):
        rw.Learner("grpo-market", data=save(tmp_path, *rows), **settings)
    assert caplog.text.count("The reference is not paid in 5") == 3
    assert "not used: mood, id." in caplog.text and "not used: id." in caplog.text
    assert load_task(save(tmp_path, *rows)).verifier == "answer"
