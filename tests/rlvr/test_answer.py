import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench import Status, check_answer
from rlworkbench.core.sandbox.worker import Worker
from rlworkbench.rlvr.verifiers import answer as answer_module
from rlworkbench.rlvr.verifiers.extraction import NoAnswer, final_answer
from rlworkbench.tasks.gsm8k import labelled_solutions

# The verdicts in this file and in answer_cases.jsonl are model-labelled.
CASES = (Path(__file__).parents[1] / "data/answer_cases.jsonl").read_text("utf-8").splitlines()

CORRECT = [
    ("**Final answer** - 42\n\nI used 3 steps.", "42"),
    (r"\boxed{5}. That could be off. Let me redo it: \boxed{6}", "6"),
    ("The answer is 10. Actually, it's 12.", "12"),
    ("Final Answer: 2xy + 1", "1+2yx"),
    (r"\boxed{7{,}250}", "7250"),
    (r"\boxed{1,\!234,\!567}", "1234567"),
    (r"\boxed{12\,500}", "12500"),
    ("The answer is 1 250 000.", "1250000"),
    ("So it costs 1,250.50 in all", "1250.5"),
    ("#### 1250", "$1,250"),
    ("#### -6", "-6"),
    ("The answer is -$5.", "-5"),
    ("The answer is $-5$.", "-5"),
    (r"\boxed{\$1,200.50}", "1200.5"),
    ("Final Answer: £7.50", "7.5"),
    ("Final Answer: 19 €", "19"),
    ("The answer is 64 dollars.", "64"),
    ("The answer is $2.5 million.", "2500000"),
    (r"\boxed{12\text{ cm}^2}", "12"),
    (r"\boxed{12\,\mathrm{m/s}}", "12"),
    (r"\boxed{5\text{m}}", "5"),
    ("The area is 12 cm²", "12"),
    ("The answer is 45°.", "45"),
    ("Answer: 60 km/h", "60"),
    ("Answer: 3kg", "3 kilograms"),
    (r"\boxed{40\%}", "40"),
    (r"\boxed{40\%}", "0.4"),
    (r"\boxed{2\sqrt{3} \text{ cm}}", r"\sqrt{12}"),
    ("The answer is 7!", "7"),
    ("The answer is: 7;", "7"),
    ("The answer is 12 (3 * 4).", "12"),
    ("The answer is 12 because 3 * 4 is more than 11.", "12"),
    ("The answer is 18 eggs in 3 days.", "18"),
    ("Final Answer: In 3 days she earns $18.", "18"),
    ("Final Answer: She earns **18** dollars in 3 days.", "18"),
    ("The answer is 3 + 4 = 7.", "7"),
    ("The answer is seven.", "7"),
    (r"\boxed{x = 5}", "5"),
    (r"\boxed{5}", "x=5"),
    (r"\boxed{.5}", "1/2"),
    (r"\boxed{007}", "7"),
    (r"\boxed{1.5 \times 10^{3}}", "1500"),
    (r"\boxed{0.1\overline{6}}", "1/6"),
    ("The answer is 2 1/2.", "2.5"),
    ("The answer is 3½", "3.5"),
    (r"\boxed{2\frac{1}{2}}", "5/2"),
    (r"\boxed{\tfrac12}", "0.5"),
    (r"\boxed{\frac{6}{-8}}", "-0.75"),
    (r"So we get $\frac{3}{4}$.", "0.75"),
    (r"\boxed{\frac{1}{\sqrt{2}}}", r"\frac{\sqrt{2}}{2}"),
    (r"\boxed{\boxed{4}}", "4"),
    (r"\boxed {\text{\textbf{4}}}", "4"),
    (r"\fbox{4}", "4"),
    (r"$\boxed 4$", "4"),
    ("10-3 leaves 7, and 7-9=-2", "-2"),
    ("\\boxed{−8}", "-8"),
    ("最终答案：１，２５０元", "1250"),
    ("答案为 12 个，一共用了3步。", "12"),
    ("答：小明有15个苹果。", "15"),
    ("答案是3万", "30000"),
    ("**Final Answer:** 49\n\nStep 3 was hard.", "49"),
    ("**Final Answer**: `49`", "49"),
    ("### Final Answer\n\n$$\n49\n$$\nDone in 2 steps", "49"),
    ("Final Answer: *49*", "49"),
    ("Final Answer: __49__", "49"),
    ("#### 1. Add them\n2 + 3 = 5", "5"),
    ("#### Step 2\nWe get 5\n####5", "5"),
    ("2+3=5\nA: 5", "5"),
    ("A: Let us add the 2 apples to the rest. We get 5.", "5"),
    ("Final answer: The final answer is $5$. I hope it is correct.", "5"),
    ("<answer>\n\\boxed{5}\n</answer>", "5"),
    ("<ANSWER> 5 apples </ANSWER> 6", "5"),
    ("I think 4</think>The answer is 5", "5"),
    ("The answer is 42. This answer is correct, as 6 * 7 shows.", "42"),
    (r"I get \boxed{32}. Wait, the answer is 36.", "36"),
    (r"\boxed{32}, or rather \boxed{36}", "36"),
    (r"Step 1 gives \boxed{3}. Then step two gives \boxed{7}.", "7"),
    ("#### 11\nOops.\n#### 13", "13"),
    ("The answer is not 5, it is 7.", "7"),
    (r"\boxed{0.5} or \boxed{\frac{1}{2}}", "1/2"),
    ("The answer is 0.5 or 1/2.", "1/2"),
    (r"\boxed{120} or 2 hours", "120"),
    (r"\boxed{4} and \boxed{9}", "{4,9}"),
    (r"\boxed{9, 4}", r"\{4,9\}"),
    (r"\boxed{x = 2 \text{ or } x = 3}", "2, 3"),
    ("The answer is (3, 4).", "(3,4)"),
    ("The point is (3, 4).", "(3,4)"),
    (r"\boxed{(0.5, 2)}", r"(\frac12, 2)"),
    (r"\boxed{(-\infty,1)\cup(2,\infty)}", r"(2,\infty)\cup(-\infty,1)"),
    ("The answer is x**2 + 2*x + 1.", "(x+1)^2"),
    ("The answer is 2√3", r"\sqrt{12}"),
    ("Final Answer: 2*sqrt(3)", r"\sqrt{12}"),
    (r"\boxed{y = 1 + 2x}", "y=2x+1"),
    (r"\boxed{\frac{\pi}{2}}", r"0.5\pi"),
    (r"\boxed{\begin{pmatrix} 1 \\ 0.5 \end{pmatrix}}", r"\begin{pmatrix}1\\1/2\end{pmatrix}"),
    ("The answer is Paris.", "paris"),
    ("Paris", "Paris"),
    (r"\boxed{\text{(B)}}", "B"),
    (r"\boxed{72}", "48 + 24 = 72\n#### 72"),
]
WRONG = [
    (r"\boxed{(2,1)}", r"\{1,2\}"),
    (r"\boxed{\{1,2\}}", "(1,2)"),
    (r"\boxed{7{,}250}", "250"),
    (r"\boxed{9}", "{4,9}"),
    ("9", "{4,9}"),
    (r"\boxed{4, 9}", "9"),
    (r"\boxed{(3,4)}", "34"),
    ("(3,4)", "34"),
    ("The point is (3,4).", "4"),
    (r"\boxed{3,4}", "34"),
    (r"\boxed{(4,3)}", "(3,4)"),
    (r"\boxed{(1,250)}", "1250"),
    (r"\boxed{\{1,2\}}", r"\{1,2,3\}"),
    (r"\boxed{(2,7)}", "[2,7]"),
    ("#### -6", "6"),
    (r"\boxed{\frac{1}{3^{40}}}", r"\frac{1}{3^{41}}"),
    (r"\boxed{\frac{\sqrt2}{3^{40}}}", r"\frac{\sqrt2}{3^{41}}"),
    (r"\boxed{0.3333333}", "1/3"),
    (r"\boxed{1.41421356237}", r"\sqrt{2}"),
    (r"\boxed{100000000000000000001}", "100000000000000000000"),
    (r"\boxed{5 \text{ cm}}", "5 m"),
    (r"\boxed{0.5\%}", "50%"),
    (r"\boxed{2m}", "2"),
    (r"\boxed{6 x}", "6"),
    (r"\boxed{2\pi}", "2"),
    ("The answer is 2 pi", "2"),
    ("The answer is 5²", "52"),
    ("The answer is 5 million", "5"),
    (r"So we get 6\sqrt{5}", "5"),
    ("So we get 2^5", "5"),
    ("The answer is 12.5.", "12"),
    (r"\boxed{x > 5}", "5"),
    (r"\boxed{x^2-16}", "x^2+16"),
    (r"\boxed{listen}", "silent"),
    (r'\boxed{len("abc")}', "3"),
    (r"\boxed{\frac{1}{0}}", "0"),
    ("3*17 = 51. Final Answer: **49**", "51"),
]
INVALID = [
    (r"The answer is \frac{1}{", "1"),
    (r"\boxed{4} or \boxed{9}", "{4,9}"),
    (r"$\boxed{4}$, or maybe $\boxed{9}$", "9"),
    (r"It could be \boxed{3}. It could also be \boxed{4}.", "4"),
    (r"\boxed{3} \boxed{4} \boxed{5}", "5"),
    (r"\boxed{3}, \boxed{4}, or \boxed{4}", "4"),
    (r"\boxed{14 \text{ or } 15}", "15"),
    (r"\boxed{14} or 15", "14"),
    (r"either 14 or \boxed{15}", "15"),
    ("The answer is 14 or 15.", "14"),
    ("The answer is either 14 or 15.", "15"),
    ("The answer is 14, or maybe 15.", "14"),
    ("Final Answer: 14 (or 15)", "14"),
    ("The answer is 14 apples or 15 apples.", "14"),
    ("The answer is 3. Or maybe the answer is 4.", "4"),
    ("#### 14 or 15", "15"),
    ("It is 14 or 15", "15"),
    ("答案是3或4", "4"),
    ("The answer is not 5.", "5"),
    (r"\boxed{15}. No, it is \boxed{1", "15"),
    (r"\boxed{15}. No, it is \boxed", "15"),
    (r"\boxed{\frac{1}{2}", "1/2"),
    (r"\boxed{15}. No, the final answer is", "15"),
    ("<answer>15</answer> no: <answer>1", "15"),
    ("3 + 4 = 7\n####", "7"),
    ("3 + 4 = 7\nFinal Answer:", "7"),
    ("<answer> </answer>", "0"),
    (r"\boxed{\text{ }}", "0"),
    (r"<think>\boxed{5}</think>", "5"),
    (r"<think>a</think>\boxed{5}<think>or", "5"),
    (" \n ", "0"),
    ("No idea.", "0"),
    ("I am afraid that I cannot work this one out.", "0"),
    ("The answer is unclear.", "0"),
]


@pytest.mark.parametrize("case", [json.loads(c) for c in CASES], ids=lambda case: case["id"])
def test_shared_cases(case):
    assert check_answer(case["response"], case["gold"]).status == case["expect"]


@pytest.mark.parametrize(
    ("response", "gold", "status"),
    [(*case, "correct") for case in CORRECT]
    + [(*case, "wrong") for case in WRONG]
    + [(*case, "invalid") for case in INVALID],
)
def test_kinds_of_answer(response, gold, status):
    verdict = check_answer(response, gold)
    assert verdict.status == status, verdict.evidence
    assert verdict.score == (status == "correct")


def test_the_prompt_may_open_the_thinking():
    prompt = "What is 2+3?\n<think>\n"
    assert check_answer(r"hm</think>\boxed{5}", "5", prompt=prompt).status == "correct"
    assert check_answer(r"hm \boxed{5}", "5", prompt=prompt).status == "invalid"


def test_the_last_number_is_noted_and_strict_mode_refuses_it():
    assert "last number" in check_answer("2 + 3 = 5", "5").evidence
    assert check_answer("2 + 3 = 5", "5", strict=True).status == "invalid"
    assert check_answer("#### 5", "5", strict=True).status == "correct"


@pytest.mark.parametrize(("answer", "gold"), [("0.3333", "1/3"), ("1.4142", r"\sqrt{2}")])
def test_tolerance_is_opt_in(answer, gold):
    assert check_answer(f"#### {answer}", gold, tolerance=1e-3).status == "correct"
    assert check_answer(f"#### {answer}", gold, tolerance=1e-9).status == "wrong"


@pytest.mark.slow
def test_an_endless_comparison_is_killed_from_a_thread_and_the_next_one_works():
    with ThreadPoolExecutor(2) as pool:
        tower = pool.submit(check_answer, r"\boxed{7^{7^{7^{7}}}}", "3", timeout=0.5)
        assert tower.result().status is Status.timeout
        workers = [c for c in psutil.Process().children() if "symbolic" in " ".join(c.cmdline())]
        assert workers == []
        assert pool.submit(check_answer, r"\boxed{z+z}", "2z").result().status is Status.correct


def test_a_broken_checker_or_gold_is_not_the_policys_fault(monkeypatch):
    assert check_answer("#### 5", " ").status is Status.infra_error
    monkeypatch.setattr(answer_module, "_WORKER", Worker("no_such_module"))
    assert check_answer(r"\boxed{q+q}", "2q").status is Status.infra_error


def test_model_text_is_never_run(tmp_path):
    target = tmp_path / "made"
    spelled = "+".join(f"chr({ord(letter)})" for letter in str(target))
    for code in (f"open('{target}','w')", f"open({spelled},chr(119))"):
        assert check_answer(rf"\boxed{{{code}}}", "x+3").status != "correct"
    assert not target.exists()


@pytest.mark.parametrize(
    "unit",
    ["\\boxed{", "9", "1,", "{", "<answer>", "#### ", " ", "answer is ", "<think>", "1 ", "*"],
)
def test_degenerate_repetition_gets_a_verdict(unit):
    assert check_answer("x1.1." + unit * (200_000 // len(unit)), "12").status in (
        "wrong",
        "invalid",
    )


@given(
    st.fractions(max_denominator=999, min_value=-(10**9), max_value=10**9),
    st.sampled_from(["\\boxed{{{}}}", "#### {}", "<answer>{}</answer>", "Final Answer: **{}**."]),
)
def test_a_number_matches_itself_and_no_neighbour(value, marker):
    written = f"{value.numerator:,}" if value.denominator == 1 else str(value)
    response = "First 3 * 4 = 12.\n" + marker.format(written)
    assert check_answer(response, str(value)).status == "correct"
    assert check_answer(response, str(value + Fraction(1, 10**30))).status == "wrong"


PIECES = [*"019{}()$*.,-/ \n^=", "\\boxed{", "\\frac", "####", "<answer>", "</answer>", " or ", "x"]


@given(st.lists(st.sampled_from([*PIECES, "answer is ", "A:", "²", "٣"]), max_size=14).map("".join))
def test_any_text_gives_one_answer_or_a_reason(text):
    try:
        answer_module.stated_number(final_answer(text).text)
    except NoAnswer as reason:
        assert str(reason)


def test_agreement_with_gsm8k_labels(gsm8k_dir):
    solutions = labelled_solutions(gsm8k_dir)
    agreed = sum(check_answer(row.response, row.gold).score == row.correct for row in solutions)
    assert agreed == len(solutions) == 5276
