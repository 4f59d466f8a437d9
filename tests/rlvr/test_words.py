"""Answers with words in them. The verdicts are model-labelled."""

import re

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from rlworkbench import check_answer
from rlworkbench.rlvr.verifiers.phrases import check_json, check_phrase
from rlworkbench.tasks.verifiers import by_its_kind, kind_of

# A response, the gold answers that pay it, and some that must not.
WITH_NUMBERS = [
    (r"\boxed{15\% increase}", ["15 percent increase", "15%", "15"], ["15% decrease"]),
    (r"\boxed{15\%}", ["15 percent"], ["15 percent decrease"]),
    ("The price shows an increase of 15 percent.", ["15"], ["15 percent decrease"]),
    ("It fell on 9 June.", ["9 June", "9"], ["9 October"]),
    ("The answer is June 9.", ["June 9"], ["October 9", "9 October", "#### October 9"]),
    (r"\boxed{9}", ["9 eggs", "9 people", "9th grade", "9 km/h"], ["9 October", "9 km north"]),
    ("So she has 18 eggs in all.", ["18 eggs", "18 (eggs)", "18"], ["18 cats", "18 dollars"]),
    ("It is 5 km.", ["5 kilometres"], ["5 m"]),
    (r"It is \boxed{5} km.", ["5 kilometres"], ["5 m"]),
    (r"\boxed{1 box}", ["1 boxes"], ["1 bag"]),
    (r"\boxed{\$5 per day}", ["5 dollars per day", "5"], ["5 dollars per week"]),
    (r"\boxed{20^\circ C}", ["20 degrees Celsius", "20"], ["20°F"]),
    (r"\boxed{44 BC}", ["44 BC"], ["44 AD"]),
    (r"\boxed{2\sqrt{3} \text{ km east}}", [r"\sqrt{12} km east"], [r"\sqrt{12} km west"]),
    (r"\boxed{taxi rank}", ["Taxi rank"], ["taxi driver"]),
    (r"\boxed{act}", ["act"], ["cat"]),
    (r"\boxed{yx}", ["xy"], []),
    ("The answer is Apollo 11.", ["Apollo 11", "#### Apollo 11"], ["Gemini 11"]),
    ("The answer is life after death.", ["life after death"], ["life after work"]),
    ("So the answer is invalid.", ["invalid"], ["valid"]),
    ("So the answer is **valid**.", ["valid"], ["invalid"]),
    ("The answer is not valid.", [], ["valid"]),
    ("The answer is Paris. This answer is correct.", ["Paris"], ["correct"]),
    (r"\boxed{7}", [], ["(7)", "($7.00)"]),
    (r"\boxed{-7}", ["(7)", "($7.00)"], []),
    (r"\boxed{(7)}", ["(7)"], []),
    (r"\boxed{3,5}", ["3.5"], ["35"]),
    (r"So $x = \sqrt{2} \approx 1.41$", [r"\sqrt2", "1.41"], ["2"]),
    (r"So $x = 7 \approx 12.5$", [], ["7"]),
    (r"It is 14, or \boxed{15} apples.", [], ["15", "14"]),
    (r"\boxed{2 fifths}", [], ["2"]),
    ("So it is negative 5.", ["-5"], ["5"]),
    ("So it is minus 5.", ["-5"], ["5"]),
    ("It costs 5 hundred dollars.", ["500"], ["5"]),
    ("The answer is more than 5.", ["more than 5"], ["5", "less than 5"]),
    ("The answer cannot be 5.", [], ["5"]),
    ("The answer is 5 or more.", ["5 or more"], ["5"]),
    ("The answer is 10 to 12.", ["10 to 12"], ["10", "12"]),
    ("The answer is 2 and a half.", [], ["2"]),
    ("The answer is 3.14 to 2 decimal places.", ["3.14"], ["2"]),
    ("It is negative $-5$.", ["-5"], ["5"]),
    ("She has 5 more than Tom.", ["5"], []),
]


@pytest.mark.parametrize(("response", "right", "wrong"), WITH_NUMBERS)
def test_a_word_is_dropped_only_if_it_is_harmless(response, right, wrong):
    found = [gold for gold in right + wrong if check_answer(response, gold).score]
    assert found == right, check_answer(response, (right + wrong)[0]).evidence


@pytest.mark.parametrize(
    ("opens", "closes"),
    [
        ("<seed:think>", "</seed:think>"),
        ("<|START_THINKING|>", "<|END_THINKING|>"),
        ("◁think▷", "◁/think▷"),
        ("<|begin_of_thought|>", "<|end_of_thought|>"),
        ("<thought>", "</thought>"),
        ("<longcat_think>", "</longcat_think>"),
        ("<|inner_prefix|>", "<|inner_suffix|>"),
        ("Here is my thought process:", "Here is my response:"),
    ],
)
def test_thinking_does_not_count_in_any_markup(opens, closes):
    assert check_answer(rf"{opens} It may be \boxed{{6}}, but", "6").status == "invalid"
    ended = rf"{opens} It may be \boxed{{6}}. {closes} There are 7."
    assert [check_answer(ended, gold).status for gold in "67"] == ["wrong", "correct"]


STATED = {
    "Paris": [
        "The capital of France is Paris, a large, historic city.",
        "Paris is the capital of France.",
        "Absolutely, it's **Paris**!",
        "It is not Lyon, but Paris.",
        "Lyon is not the capital. It is Paris.",
        "France, officially the French Republic, is in Europe. Its capital is Paris.",
        "The capital of France, a large country, is the city of Paris.",
        "The capital is Paris, not Lyon.",
        "The capital is Paris and it is beautiful.",
        "It is Lyon. Wait, no: the answer is Paris.",
        "Paris. The answer is based on the map.",
        "<answer>paris</answer>",
    ],
    "Shakespeare": ["It was written by William Shakespeare.", "William Shakespeare"],
    "carbon dioxide": ["Plants absorb carbon dioxide, a gas.", "That is easy. Carbon dioxide."],
    "St. John's": ["The capital is St. John’s."],
    "no": ["No, a whale is a mammal.", "The answer is no."],
    "北京": ["中国的首都是北京。"],
}
MENTIONED = {
    "Paris": [
        "The capital of France is Lyon, not far from Paris.",
        "The capital of France is Lyon. Paris is a large city.",
        "Lyon is the capital, though Paris is larger.",
        "It is a town near Paris.",
        "Lyon. Paris is larger.",
        "It isn't Paris.",
        "It cannot be Paris.",
        "Paris is not the capital.",
        "Is it Paris?",
        "Paris, Rome, Oslo",
        "Rome, Paris",
        "The cities include Rome, Oslo, Paris.",
        "It is Paris. It is Rome.",
        "It is Paris. Actually, the answer is Lyon.",
        r"\boxed{Paris",
    ],
    "York": ["It is New York."],
    "oxygen": ["The gas is nitrogen, with some oxygen.", "oxygen, neon, argon", "oxygen and neon"],
    "no": ["Yes. There is no doubt.", "There is no doubt that it is.", "No and yes."],
}


@pytest.mark.parametrize(
    ("reply", "gold", "paid"),
    [
        (reply, gold, table is STATED)
        for table in (STATED, MENTIONED)
        for gold, replies in table.items()
        for reply in replies
    ],
)
def test_a_phrase_is_paid_when_it_is_the_answer_and_not_when_it_is_mentioned(reply, gold, paid):
    assert check_phrase(reply, gold).score == paid


@pytest.mark.parametrize("check", [check_json, check_answer])
@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ('```json\n{\n  "tags": ["a"],\n  "n": 1.0\n}\n```', "correct"),
        ('Here it is: {"n": 1, "tags": ["a"]}. Done.', "correct"),
        ('{"n": true, "tags": ["a"]}', "wrong"),
        ('{"n": 1, "tags": ["a"], "more": 0}', "wrong"),
        ('<think>{"n": 1, "tags": ["a"]}', "invalid"),
    ],
)
def test_json_is_compared_as_a_value(check, reply, status):
    assert check(reply, '{"n": 1, "tags": ["a"]}').status == status


def test_two_json_values_are_a_guess():
    assert check_json('{"n": 2} or {"n": 1}', '{"n": 1}').status == "invalid"


@pytest.mark.parametrize(
    ("kind", "golds"),
    [
        (
            "phrase",
            ["Paris", "carbon dioxide", "yes", "Au", "H2O", "October 9", "/sky Oslo", "北京"],
        ),
        ("answer", ["5", "5 apples", "xy", "2xy + 1", r"\text{odd}", "B", "B) tin", "3:45 pm"]),
        ("answer", ["3 or 4", "(2, 7]", "[2, 7]", "sin x", "#### 72", "a word " * 9]),
        ("json", ['{"a": 1}', '["pear", "fig"]']),
    ],
)
def test_the_kind_of_a_gold_answer(kind, golds):
    assert {gold: kind_of(gold) for gold in golds} == dict.fromkeys(golds, kind)


ONE_UNIT = [{"cm", "centimetres"}, {"kg", "kilograms"}, {"hours", "hr"}, {"percent", "pct"}]
WORDS = st.sampled_from(
    sorted(set().union(*ONE_UNIT))
    + "increase decrease June October left right north ski goggles helmet Eli taxi cat act".split()
    + "apples pears dollars miles red blue Paris Lyon profit loss up down units later ago".split()
)
LEADS = st.sampled_from(["", "", "15 ", "2.5 ", "3/4 ", "9th ", r"2\sqrt{3} ", "B) ", "x = 4 "])
FRAMES = [r"\boxed{%s}", r"So \boxed{\text{%s}}.", "The answer is %s.", "<answer>%s</answer>"]
FRAMES += ["#### %s", "Final Answer: %s", "%s", "We find that it is %s."]


@settings(max_examples=1500)
@given(LEADS, st.lists(WORDS, min_size=1, max_size=3), st.sampled_from(FRAMES), WORDS, st.data())
def test_one_changed_word_is_never_paid_unless_both_spell_one_unit(lead, words, frame, new, data):
    place = data.draw(st.integers(0, len(words) - 1))
    assume(new != words[place] and {new, words[place]} not in ONE_UNIT)
    gold, changed = (
        lead + " ".join(w) for w in (words, [*words[:place], new, *words[place + 1 :]])
    )
    for check in (check_answer, by_its_kind):
        assert not check(frame % changed, gold).score
    if not re.search(r"\\text", frame) and "boxed" in frame:
        assert check_answer(frame % gold, gold).score


@pytest.mark.parametrize(
    ("reply", "gold", "status"),
    [
        (r"\boxed{€5}", "$5", "wrong"),
        ("The answer is 5 cents.", "$5", "wrong"),
        ("It costs 5 euros.", "£5", "wrong"),
        ("The answer is 5 dollars.", "$5", "correct"),
        ("The answer is 5 euros.", "€5", "correct"),
        (r"\boxed{5}", "$5", "correct"),
        (r"\boxed{€5}", "$5$", "correct"),
        ("It is anything but Paris.", "Paris", "invalid"),
        ("It is not Lyon but Paris.", "Paris", "correct"),
    ],
)
def test_another_currency_and_an_exception_are_not_paid(reply, gold, status):
    assert by_its_kind(reply, gold).status == status
