"""Answers as public data sets and real models write them. The verdicts are model-labelled."""

import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench import check_answer
from rlworkbench.rlvr.verifiers.phrases import check_phrase

FAULTS = (Path(__file__).parents[1] / "data/answer_faults.jsonl").read_text("utf-8").splitlines()

# A response, the gold answers that pay it, and some that must not.
KINDS = [
    (r"\boxed{18}. To verify the final answer: 18 / 2 = 9", ["18"], ["9"]),
    ("#### 18\nWait, let me check my answer: 18 * 2 gives 36.", ["18"], ["36"]),
    (r"\boxed{18}. Half of the answer is 9.", ["18"], ["9"]),
    (r"\boxed{18}. Check: the answer is 18 / 2 = 9.", ["18"], ["9"]),
    (r"\boxed{18}. Let me check the answer:", ["18"], []),
    ("<answer>18</answer>\n\n#### Notes", ["18"], []),
    (r"One is \boxed{3}. So the answer is 3 + 4 = 7.", ["7"], ["3"]),
    (r"The smaller is \boxed{4} and the larger is \boxed{9}.", ["4, 9"], ["9", "4"]),
    (r"\(x_{1} = \boxed{4}\), \(x_{2} = \boxed{9}\)", ["9,4"], ["9"]),
    ("\\[\\boxed{4}\\]\nand\n\\[\\boxed{9}\\]", ["9,4"], ["9"]),
    (r"\boxed{(2, 2)} \quad \textrm{and} \quad \boxed{(6, 2)}", ["(6,2),(2,2)"], ["(6,2)"]),
    (r"\boxed{4} \text{ or } \boxed{9}", [], ["9", "4"]),
    (r"One gives \boxed{3} and so the total is \boxed{7}.", ["7"], ["3, 7"]),
    (r"\boxed{-7} and \boxed{-7}", ["-7,-7", "-7"], []),
    ("The line is y = 4x + 7.", ["y=4x+7", "4x+7"], ["7", "4"]),
    ("So y = mx + 7", [], ["7"]),
    ("We get 3x^2 - 5 in the end.", ["3x^2-5"], ["5", "-5", "2"]),
    ("It simplifies to 6x.", ["6x"], ["6"]),
    ("The answer is the line y = 4x + 7.", ["y=4x+7"], ["7"]),
    ("We need x > 12 here.", ["x>12"], ["12"]),
    ("So x ≤ -3.", [r"x \le -3"], ["-3", "3"]),
    (r"Hence $2 < x \leq 9$ holds.", [r"2<x\le9"], ["9"]),
    ("The answer is > 5", [], ["5"]),
    ("The train leaves at 3:45 pm.", ["3:45", "3:45 pm"], ["45", "3", "1:15"]),
    (r"\boxed{3:45 \text{ a.m.}}", ["3:45 AM", "03:45"], ["3:45 pm"]),
    ("The answer is 10:30 in the morning.", ["10:30"], ["10", "30"]),
    ("It cost 1 250 000 euros.", ["1250000"], ["0", "250000"]),
    ("In step 3 12 remain", ["12"], []),
    ("In 2020, 5 people came.", ["5"], []),
    ("She pays $5 + $3 = $8.", ["8"], ["3"]),
    ("3 apples + 4 apples = 7 apples", ["7"], []),
    ("So 3 x 4 = <<3*4=12>>12", ["12"], []),
    ("So x = 5 (see above).", ["5", "x=5"], []),
    ("There are five (that is, 5).", ["5"], []),
    ("It is **42**.", ["42"], []),
    ("| total | 42 |", ["42"], []),
    ("Total - 18", ["18"], ["-18"]),
    ("a 5-year-old", ["5"], []),
    (r"So $r \approx 3.14$", ["3.14"], []),
    (r"\[ 2 \times 9 = 18 \]", ["18"], []),
    (r"\[ \text{Total} = 18 \text{ eggs} \]", ["18"], []),
    ("The roots are $2, 3$.", ["3,2"], ["3"]),
    ("So 2x + 1 = 5", [], ["5"]),
    (r"\boxed{x^2 = 9}", ["x^2=9"], ["9"]),
    (r"\boxed{2x = 10}", [], ["10"]),
    (r"\boxed{\sin x = 0}", [], ["0"]),
    (r"\boxed{x = 3, y = 2}", ["y=2,x=3", "(3,2)"], ["x=2,y=3", "2"]),
    (r"\boxed{3, 2}", ["x=3,y=2"], ["x=2,y=3"]),
    (r"\boxed{f(3) = 10}", ["10"], []),
    (r"\boxed{\angle ABC = 40^\circ}", ["40"], []),
    (r"\boxed{1}", [], ["x^2+y^2=1"]),
    (r"\boxed{1011_{2}}", ["1011_2", r"1011_{\text{two}}"], ["1011_3", "1011_{10}"]),
    (r"\boxed{1A_{16}}", ["1A_{16}"], ["1A_{12}"]),
    ("The answer is 63 base 7.", ["63_7"], ["63_8", "7"]),
    (r"\boxed{28 \text{ square cm}}", ["28 cm^2", "28"], ["28 cm^3", "28 cm", "28 cubic cm"]),
    (r"\boxed{9.8 \text{ m/s}^2}", ["9.8 m/s^2", "9.8"], ["9.8 m/s"]),
    (r"\boxed{2\sqrt{3} \text{ cm}^2}", [r"\sqrt{12} cm^2"], [r"\sqrt{12} cm^3"]),
    ("The volume is 28 cm³.", ["28", "28 cm^3"], ["28 cm^2", "3"]),
    ("It holds 30m³ of water", ["30"], ["3"]),
    ("The area is 45.5m^2.", ["45.5"], ["2"]),
    (r"\boxed{12m²}", ["12", "12m^2"], []),
    (r"\boxed{2, 2, 3}", ["3,2,2"], ["2,3", "2,3,3"]),
    (r"\boxed{5, 5}", ["5,5"], ["5"]),
    (r"\boxed{\pm 2}", ["2,-2"], ["2"]),
    (r"\boxed{1,250, 3,400}", ["3400, 1250"], []),
    (r"\boxed{\textbf{(C)}\ 12}", ["C", "12", "(C) 12"], ["B", "(C) 13"]),
    ("The answer is (B) 4 apples.", ["B", "4"], ["A"]),
    ("<answer>\nA: 2\n</answer>", ["A"], ["B"]),
    (r"\boxed{D. vitamin C}", ["D"], ["C"]),
    ("Answer: B - nitrogen", ["B"], []),
    ("B) nitrogen", ["B"], ["A"]),
    (r"\boxed{A) iron or B) neon}", [], ["A", "B"]),
    (r"\boxed{A, B}", ["A, B"], ["A", "B"]),
    ("The answer is option A or option B.", [], ["A", "B"]),
    (r"\boxed{A weaker acid}", [], ["A"]),
    ("The answer is no, because 3 is odd", ["no"], ["3"]),
    ("Answer: Yes, it has 3 sides and 3 corners in all.", ["yes"], ["3"]),
    ("The answer is carbon dioxide, which has 2 oxygens.", ["carbon dioxide"], ["2"]),
    ("Final Answer: Paris\nIt has 20 districts.", ["Paris"], ["20"]),
    ("The answer is 4. Sorry, the answer is impossible.", ["impossible"], ["4"]),
    ("The answer is as follows:\n3 + 4 = 7", ["7"], []),
    ("Final Answer: After the discount, she pays $18.", ["18"], []),
    (r"\boxed{1,\! 234,\! 567}", ["1234567"], ["567"]),
    (r"\boxed{47205}", [r"47,\! 205", r"47{,}205"], []),
    ("The answer is 21st.", ["21"], ["1"]),
    (r"\boxed{3^\text{rd}}", ["3", "3rd", "third"], ["4"]),
    ("She came 2nd.", ["2"], []),
    (r"\boxed{\sqrt(2(1+3))}", [r"2\sqrt2"], ["8"]),
    (r'\boxed{["pear", "fig"]}', ["['pear', 'fig']"], ["['fig', 'pear']"]),
    ("The answer is [“1”, “2”]", ["['1', '2']", "[1, 2]"], ["['2', '1']"]),
    ('["a1"]', ["['a1']"], ["['a2']"]),
    (r"<|channel>thought\boxed{5}<channel|>I cannot tell.", [], ["5"]),
    (r"[THINK]\boxed{4}[/THINK]\boxed{5}", ["5"], ["4"]),
]


def paid(response, gold, **options):
    return check_answer(response, gold, **options).status == "correct"


@pytest.mark.parametrize("case", [json.loads(c) for c in FAULTS], ids=lambda case: case["id"])
def test_faults_found_on_public_data(case):
    assert paid(case["response"], case["gold"]) == (case["expect"] == "correct")


@pytest.mark.parametrize(("response", "right", "wrong"), KINDS, ids=[k[0] for k in KINDS])
def test_others_of_their_kinds(response, right, wrong):
    found = [gold for gold in right + wrong if paid(response, gold)]
    assert found == right, check_answer(response, (right + wrong)[0]).evidence


def test_order_counts_when_asked_for():
    assert paid(r"\boxed{3, 1, 2}", "1, 2, 3")
    assert not paid(r"\boxed{3, 1, 2}", "1, 2, 3", ordered=True)
    assert not paid(r"\boxed{2} and \boxed{1}", "1, 2", ordered=True)
    assert paid(r"\boxed{0.5, 2, 3}", "1/2, 2, 3", ordered=True)


NUMBER = st.integers(1, 10**7)
MARKED = st.sampled_from(
    [
        r"So \boxed{%s}.",
        "#### %s\n",
        "<answer>%s</answer>",
        "Final Answer: %s.",
        "The answer is %s.",
    ]
)
AFTERWORDS = [
    "Double-check the answer: {0} / 2 = {1}.", "Let us test our answer: ${0} + 1 = {1}$.",
    "That took {0} steps.", "I hope that this answer is helpful.", "So y = {0}x + {1}.",
    "Twice the answer is {0}.", "#### Checking\nWe have {0}.", "It is not {0}, and not {1}.",
    "The answer is reasonable, as {0} > {1}.", "Plugging in the answer = {0} works.",
    "No mistake is left.", "Maybe there are {0} other ways.", "(See page {0}.)",
]  # fmt: skip
AFTERWORD = st.builds(str.format, st.sampled_from(AFTERWORDS), NUMBER, NUMBER)
FORMS = [
    "{0}", "{0:,}", "-{0}.{1}", "{0}/{1}", r"\frac{{{0}}}{{{1}}}", "({0}, {1})", "{0}, {1}, {0}",
    "y = {0}x + {1}", r"x \ge {0}", r"{0}\sqrt{{2}}", "{0}_9", "{0} cm^2", "{0}:{1}",
    "['{0}', '{1}']",
]  # fmt: skip
ANSWER = st.builds(str.format, st.sampled_from(FORMS), NUMBER, NUMBER)


@given(
    MARKED, ANSWER, st.lists(AFTERWORD, max_size=4), st.sampled_from([" ", "\n", "\n\n"]), NUMBER
)
def test_text_after_a_marked_answer_changes_nothing(marked, answer, more, gap, other):
    for gold in (answer, str(other)):
        alone = check_answer(marked % answer, gold)
        assert check_answer(gap.join([marked % answer, *more]), gold) == alone
    assert paid(marked % answer, answer)


@given(st.one_of(MARKED, st.just("We find %s in the end.")), ANSWER, st.data())
def test_one_changed_digit_is_never_paid(marked, answer, data):
    place = data.draw(st.sampled_from([digit.start() for digit in re.finditer(r"\d", answer)]))
    digit = data.draw(st.sampled_from("0123456789".replace(answer[place], "")))
    assert not paid(marked % (answer[:place] + digit + answer[place + 1 :]), answer)


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ("The capital is Paris, on the Seine.", "correct"),
        ("Paris, France", "correct"),
        ("It is Paris. It is in France.", "correct"),
        (r"Not London, nor Rome: \boxed{Paris}", "correct"),
        (r"Paris is tempting. \boxed{London}", "wrong"),
        ("Paris London Rome", "invalid"),
        ("London and Paris", "invalid"),
        ("Paris/London", "invalid"),
        ("- Paris\n- London", "invalid"),
        ("It could be Paris. It might be London.", "invalid"),
        ("It is Rome. It is Paris. It is Oslo.", "invalid"),
        (r"\boxed{Rome} \boxed{Paris}", "invalid"),
    ],
)
def test_a_phrase_is_not_paid_among_guesses(reply, status):
    assert check_phrase(reply, "Paris").status == status
