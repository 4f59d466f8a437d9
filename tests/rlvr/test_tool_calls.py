import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench import load_recipe
from rlworkbench.rlvr.verifiers.tool_calls import check_tool_call
from rlworkbench.sdpo.method import feedback_of
from rlworkbench.training.setup import Setup

CALL = {"name": "price", "arguments": {"good": "saffron", "count": 17}}
GOLD = json.dumps(CALL)


def call(name="price", **arguments):
    return json.dumps({"name": name, "arguments": arguments})


@pytest.mark.parametrize(
    "response",
    [
        f"<tool_call>\n{GOLD}\n</tool_call>",
        f"<think>{call('no')}</think>Sure {{ok}}:\n```json\n[{GOLD}]\n```",
        call(count=17.0, good="saffron"),
        json.dumps({"function": {"name": "price", "arguments": json.dumps(CALL["arguments"])}}),
    ],
)
def test_the_usual_layouts_pass(response):
    assert check_tool_call(response, GOLD).status == "correct"


@pytest.mark.parametrize(
    ("response", "status", "fault"),
    [
        ("I would look it up.", "invalid", "no call"),
        (GOLD[:-1], "invalid", "not valid JSON"),
        ('{"a": ' * 5000, "invalid", "nested"),
        (call("search"), "wrong", "'search' is not the right tool"),
        (call(good="saffron"), "wrong", "'count' is missing"),
        (call(good="kite", count=True, x=1), "wrong", "should be a number, not a boolean"),
        (call(good="kite", count=2), "wrong", "'good' should not be \"kite\""),
        (GOLD + GOLD, "wrong", "Too many"),
    ],
    ids=lambda value: value[:20],
)
def test_feedback_names_the_fault_and_no_right_value(response, status, fault):
    verdict = check_tool_call(response, GOLD)
    assert verdict.status == status and fault in verdict.evidence
    assert "saffron" not in verdict.evidence and "17" not in verdict.evidence


@given(st.lists(st.sampled_from(['{"name": ', '"a"', ', "arguments": ', "{", "}", "[", "]", "1"])))
def test_any_text_gets_a_verdict(pieces):
    assert check_tool_call("".join(pieces), GOLD).status in ("wrong", "invalid")


def test_a_file_of_calls_is_verified_evaluated_and_fed_back(tmp_path):
    rows = [{"question": f"Order {n}", "answer": CALL} for n in range(5)]
    (path := tmp_path / "calls.jsonl").write_text("\n".join(map(json.dumps, rows)))
    recipe = load_recipe({"data": path})
    parts = Setup(recipe)
    task = parts.task
    verdict = parts.grader.verifier(call(), task.train[0], False)
    assert "'good' is missing" in feedback_of(parts)(call(), task.train[0], verdict)
    assert parts.checks[1] == "tool_call"


@pytest.mark.parametrize(
    ("response", "status"),
    [
        ('Thought: {"a": 1}\nAction: price\nAction Input: {"good": "saffron",\n"count": 17}',
         "correct"),
        ('**Action:** `price`\n**Action Input:**\n```json\n{"count": 17, "good": "saffron"}\n```',
         "correct"),
        ('Action: price\nAction Input: {"good": "saffron", "count": 7}', "wrong"),
        ('Action: price\nAction Input: {"good": "saffron", "count": 17}\nAction: search', "wrong"),
        ("Action: price\nAction Input: saffron", "invalid"),
    ],
)  # fmt: skip
def test_action_lines_are_calls(response, status):
    listed = json.dumps([{"Action": "price", "Action_Input": json.dumps(CALL["arguments"])}])
    lines = f"Action: price\nAction Input: {json.dumps(CALL['arguments'])}"
    assert {check_tool_call(response, gold).status for gold in (GOLD, listed, lines)} == {status}
