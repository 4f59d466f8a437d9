import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench.r2po.environments import PolicySpace
from rlworkbench.r2po.local_model import list_pattern
from rlworkbench.r2po.prompts import MAX_REPLY, MalformedReply, Reply, read_params

LINEAR, TABLE = PolicySpace(3, -6, 6, False), PolicySpace(3, 0, 2, True)
spaces = st.sampled_from([LINEAR, TABLE])


@pytest.mark.parametrize(
    "text",
    [
        "Because.\nPARAMS: [1.5, -2.0, 0.0]",
        "**Params:** `[1.5, −2, 0]`.",
        "**PARAMS**: [+1.5; -2.; -0.0]\nI hope that helps [1].",
        "PARAMS:\n```python\n[1.5,\n -2,\n 0,]\n```",
        '{"reason": "so", "params": [1.5, -2, 0]}',
        "params = 1.5 -2 0.",
        "### PARAMS\n```\n[1.5, –2, 0]\n```",
        "[PARAMS: 1.5, ‑2, 0]",
        r"\text{PARAMS: } \boxed{[1.5,\, -2, 0]}",
        "PARAMS: [1.5, -2, 0]\nChanged parameters: W[0, 1].",
        "Current params: [1, 1, 1]. Revised parameters: [1.5, -2, 0]",
        "analysisPARAMS: [1, 1, 1]. No.assistantfinalPARAMS: [1.5, -2, 0]",
        r"Parameters: \[ [1.5, -2e0, 0.04] \]",
        "```json\n[1.5, -2, 0]\n```",
        "PARAMS: [9, 9] was wrong.\r\nPARAMS: [1.5, -2, 0]\r\n",
        "<think>PARAMS: [1, 1, 1]</think>PARAMS: [1.5, -2, 0]",
        "opened by the prompt PARAMS: [1, 1, 1]</think>[1.5, -2, 0]",
        "<|channel|>analysis<|message|>hm<|channel|>final<|message|>PARAMS: [1.5, -2, 0]",
    ],
)
def test_replies_as_models_write_them(text):
    assert read_params(Reply(text), LINEAR) == (1.5, -2, 0)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("PARAMS: [1, 2]", "2 numbers, not 3"),
        ("PARAMS: [1, 2, 6.04]", "6.04 is outside -6 to 6"),
        ("PARAMS: [1, 2, NaN]", '"NaN" is not a number'),
        ("PARAMS: [1, 2, 1e999]", "not a number"),
        ("PARAMS: [1, 2, ...]", "not a number"),
        ("PARAMS: [1, 2, 2*2]", "numbers"),
        ("The policy [1, 2, 3] is poor.", "no PARAMS line"),
        ("PARAMS: [1, 2, 3]. No, PARAMS: [1, 2", "closed list"),
        ("PARAMS: [1, 2, 3] or [3, 2, 1]", "one flat"),
        ("Current parameters: [1, 2, 3]\nRevised policy: [4, 5, 6]", "no PARAMS line"),
        ("PARAMS: [1, 2, 3]\nRevised policy: [4, 5, 6]", "one flat"),
        ("<think>PARAMS: [1, 2, 3]", "never ended"),
        ("<think>PARAMS: [1, 2, 3]</think> ", "empty"),
        pytest.param("[" * MAX_REPLY, "no PARAMS line", id="long"),
        pytest.param(" " * MAX_REPLY + "PARAMS: [1, 2, 3]", "too long", id="too long"),
    ],
)
def test_malformed_replies(text, problem):
    with pytest.raises(MalformedReply, match=problem):
        read_params(Reply(text), LINEAR)


def test_a_cut_off_reply_may_hold_a_draft_and_a_table_takes_no_fractions():
    with pytest.raises(MalformedReply, match="cut off"):
        read_params(Reply("PARAMS: [1, 2, 3]", cut_off=True), LINEAR)
    with pytest.raises(MalformedReply, match="whole"):
        read_params(Reply("PARAMS: [1, 2, 0.5]"), TABLE)


@given(spaces, st.text("[], .-e016\n*<>nN", max_size=20))
def test_any_text_is_valid_or_malformed(space, text):
    try:
        params = read_params(Reply(f"PARAMS: {text}"), space)
    except MalformedReply:
        return
    assert len(params) == 3 and params == space.nearest(params)


@given(spaces, st.integers(0, 2**32), st.data())
def test_the_constraint_allows_exactly_the_valid_lists(space, seed, data):
    params = space.random(np.random.default_rng(seed))
    assert regex.fullmatch(list_pattern(space), f" {space.text(params)}")
    assert read_params(Reply(space.text(params)), space) == params
    allowed = data.draw(st.from_regex(list_pattern(space), fullmatch=True))
    assert len(read_params(Reply(allowed), space)) == 3
