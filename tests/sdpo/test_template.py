import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench import RepromptTemplate, UserError
from rlworkbench.sdpo.reprompts import Budget, reprompt_for, without_thinking

PLAIN = {
    "reprompt_template": "{prompt}|{solution}|{feedback}|end",
    "solution_template": "S:{successful_previous_attempt}",
    "feedback_template": "F:{feedback_raw}",
}
awkward = st.lists(
    st.sampled_from(["{", "}", "{prompt}", "{solution}", "{feedback_raw}", r"\1", "%s", "x", " "])
).map(lambda pieces: "a" + "".join(pieces))


def make(rewards, sample, feedback="", responses=None, budget=None, **settings):
    responses = responses or [f"r{n}" for n in range(len(rewards))]
    template = RepromptTemplate(**PLAIN | settings)
    return reprompt_for(
        template, "Q", responses, rewards, sample, feedback, budget=budget or Budget(len)
    )


def test_known_names_only_in_one_pass():
    template = RepromptTemplate(r"{prompt} \boxed{} {solution}", "{successful_previous_attempt}")
    assert template.render("{solution}", "S") == r"{solution} \boxed{} S"


@given(awkward, awkward, awkward)
def test_inserted_text_stays_text(prompt, solution, feedback):
    rendered = RepromptTemplate(**PLAIN).render(prompt, solution, feedback)
    assert rendered == f"{prompt}|S:{solution}|F:{feedback}|end"


@pytest.mark.parametrize(
    "text",
    [r"\frac{a}{b}", r"\text{solutions}", r"\frac{1}{prompts}", '{"a": 1}', "{{", "}", "{answer}"],
)
def test_other_braces_are_literal(text):
    assert (
        RepromptTemplate("{prompt}" + text + " {feedback}")
        .render("Q", None, "f")[1:]
        .startswith(text)
    )


@pytest.mark.parametrize(
    ("key", "text", "typed", "meant"),
    [
        ("reprompt_template", "{promt}{solution}", "{promt}", "{prompt}"),
        ("reprompt_template", "{prompt}{soluton}", "{soluton}", "{solution}"),
        ("reprompt_template", "{prompt} { Feedback }", "{ Feedback }", "{feedback}"),
        ("reprompt_template", "{prompt}{feedback_raw}", "{feedback_raw}", "{feedback}"),
        ("reprompt_template", "{question}{solution}", "{question}", "{prompt}"),
        ("feedback_template", "{feedback}", "{feedback}", "{feedback_raw}"),
        ("solution_template", "{solution}", "{solution}", "{successful_previous_attempt}"),
    ],
)
def test_a_misspelt_placeholder_is_named_with_the_nearest(key, text, typed, meant):
    with pytest.raises(UserError, match=re.escape(f"{typed} in {key}. Did you mean {meant}?")):
        RepromptTemplate(**{key: text})


def test_absent_parts_render_as_nothing():
    template = RepromptTemplate(**PLAIN)
    assert template.render("Q", feedback="f") == "Q||F:f|end"
    assert template.render("Q") == template.render("Q", "", " \n") == "Q"


def test_a_missing_placeholder_is_a_warning():
    assert RepromptTemplate().warnings == []
    reprompt = make([0], 0, "f", reprompt_template="{prompt}!")
    assert (reprompt.text, reprompt.has_teacher, "feedback" in reprompt.kinds) == (
        "Q!",
        True,
        False,
    )
    assert reprompt.why == "wording only; the template has no place for the feedback"
    assert "no {feedback}" in RepromptTemplate("{prompt}{solution}").warnings[0]


@pytest.mark.parametrize(
    "bad",
    [
        {"max_reprompt_len": 0},
        {"max_reprompt_len": True},
        {"reprompt_truncation": "middle"},
        {"success_reward_threshold": float("nan")},
        {"include_environment_feedback": "no"},
        {"solution_template": None},
    ],
    ids=str,
)
def test_bad_settings_are_named(bad):
    with pytest.raises(UserError, match=next(iter(bad))):
        RepromptTemplate(**bad)


def test_who_gets_a_teacher():
    def mask(rewards, **settings):
        return [make(rewards, n, **settings).has_teacher for n in range(len(rewards))]

    assert mask([1, 0, 0]) == [False, True, True]
    assert mask([0, 0, 0]) == mask([None, 0.9, 0]) == mask([0, 0, 0], feedback=" ") == [False] * 3
    assert mask([1, 0, 0], dont_reprompt_on_self_success=False) == [True] * 3
    assert mask([0.5, 0], success_reward_threshold=0.5) == [False, True]
    assert mask([0], feedback="f", include_environment_feedback=False) == [False]
    assert [make([0, 1, 1], n).demonstration for n in range(3)] == [1, 2, 1]


def test_a_demonstration_displaces_feedback_and_each_sample_says_why():
    assert (reprompt := make([0, 1], 0, "f")).text == "Q|S:r1||end"
    assert reprompt.why == "demonstration from sample 1"
    both = make([0, 1], 0, "f", environment_feedback_only_without_solution=False)
    assert (both.text, both.why) == ("Q|S:r1|F:f|end", "demonstration from sample 1 and feedback")
    assert make([0, 0], 0, "f").why == "feedback"
    assert (make([0], 0).text, make([0], 0).why[:10]) == ("Q", "no teacher")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("<think>a\nb</think> 5", "5"),
        ("x<think>a</think>y<think>b</think>z", "xyz"),
        ("opened by the prompt</think>5", "5"),
        (" 5 ", " 5 "),
    ],
)
def test_thinking_is_stripped(text, kept):
    assert without_thinking(text)[0] == kept


def test_what_was_stripped_is_reported():
    responses = ["no", "<think>hm</think>5"]
    reprompt = make([0, 1], 0, responses=responses)
    assert (reprompt.text, reprompt.stripped) == ("Q|S:5||end", ("<think>hm</think>",))
    assert "stripped '<think>hm</think>'" in reprompt.why
    assert (
        "hm" in make([0, 1], 0, responses=responses, remove_thinking_from_demonstration=False).text
    )


def test_a_demonstration_that_is_all_thinking_gives_way():
    responses = ["no", "<think>hm</think>", "5"]
    assert make([0, 1, 1], 0, "f", responses).demonstration == 2
    assert make([0, 1, 0], 0, "f", responses).text == "Q||F:f|end"
    reprompt = make([0, 1, 0], 0, "f<end>", responses, Budget(len, reserved=["<end>"]))
    assert reprompt.stripped == ("<think>hm</think>", "<end>")


@pytest.mark.parametrize(
    ("side", "text", "cut"),
    [
        ("right", "Q|S:abcdef|F:12|end", [("feedback", "3456")]),
        ("left", "Q|S:ef|F:123456|end", [("solution", "abcd")]),
    ],
)
def test_only_inserted_text_is_cut(side, text, cut):
    settings = {"environment_feedback_only_without_solution": False, "max_reprompt_len": 19}
    reprompt = make(
        [0, 1], 0, "123456", ["", "abcdef"], Budget(len), reprompt_truncation=side, **settings
    )
    assert (reprompt.text, list(reprompt.cut)) == (text, cut)
    assert f"cut {cut[0][1]!r} from the {cut[0][0]}" in reprompt.why


@given(
    st.integers(1, 40), st.text("ab", min_size=1, max_size=40), st.sampled_from(["left", "right"])
)
def test_a_reprompt_fits_and_uses_its_room_or_has_no_teacher(limit, feedback, side):
    reprompt = make([0], 0, feedback, None, Budget(len, room=limit), reprompt_truncation=side)
    wording = len("Q||F:|end")
    assert reprompt.has_teacher == (limit > wording)
    assert len(reprompt.text) == (
        min(limit, wording + len(feedback)) if reprompt.has_teacher else 1
    )


def test_truncation_can_be_an_error():
    with pytest.raises(UserError, match="109 tokens, over the limit of 32"):
        make([0], 0, "f" * 100, None, Budget(len), max_reprompt_len=32, reprompt_truncation="error")
