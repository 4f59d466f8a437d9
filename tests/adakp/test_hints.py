import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlworkbench as rw
from rlworkbench.adakp.hints import kept_hints, show_hints
from rlworkbench.core.text_files import texts
from rlworkbench.tasks import generated, market
from rlworkbench.tasks.hints import compose_prompt, from_steps, without_hint_block
from rlworkbench.tasks.task import load_task

HINTS = ["**Fact**: it's even.\n   **Note**: 2. is no item", 'Use "x", not $\\frac{1}{2}$.', "Add."]
INSTRUCTION = "Box the answer."


def knowrl_row(kept):
    prompt = compose_prompt("What is x?", [HINTS[i] for i in kept], INSTRUCTION)
    row = {"prompt": [{"role": "user", "content": prompt}], "reward_model": {"ground_truth": "4"}}
    return row | {"kp_list": HINTS, "kept_kp_index": kept}


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "a.csv", "flat.csv", "numpy.csv"])
def test_knowrl_files_lose_the_hints_written_into_their_prompts(tmp_path, name):
    rows = [knowrl_row(kept) for kept in ([0, 2], [], [1])]
    for row in rows:
        row["prompt"].insert(0, {"role": "system", "content": "Be brief."})
    table, path = pd.DataFrame(rows), tmp_path / name
    table.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    table.to_parquet(tmp_path / "a.parquet")
    table.to_csv(tmp_path / "a.csv")
    pd.json_normalize(rows).to_csv(tmp_path / "flat.csv")
    pd.read_parquet(tmp_path / "a.parquet").to_csv(tmp_path / "numpy.csv")
    problems = rw.load_problems(path)
    assert {(p.prompt, p.answer, p.hints) for p in problems} == {
        (f"What is x?\n\n{INSTRUCTION}", "4", ())
    }
    assert {p.knowledge_points for p in problems} == {tuple(HINTS)}
    assert [*map(kept_hints, problems)] == [(HINTS[0], HINTS[2]), (), (HINTS[1],)]


def loaded(tmp_path, question, hints, **more):
    row = {"question": question, "answer": 1, "kp_list": hints} | more
    (tmp_path / "a.json").write_text(json.dumps([row]))
    return rw.load_problems(tmp_path / "a.json")[0]


@pytest.mark.parametrize(
    ("block", "hints", "left"),
    [
        ("1. Add.\n2. Carry.\nGo.", ["Carry.", "Add."], "Go."),
        ("1. Add.\r\n\r\n2. Carry.\r\n\r\nGo.", ["1. Add.", "2. Carry."], "Go."),
        ("\n\nGo.", [], "Go."),
        ("1. Add.\n2. It is 1.\n\nGo.", ["Add."], "## Hint\n2. It is 1.\n\nGo."),
        ("\nIt is 1.\n\nGo.", ["Add."], "## Hint\n\nIt is 1.\n\nGo."),
        ("1. It is 1.", [], "## Hint\n1. It is 1."),
    ],
)
def test_a_hint_that_is_not_in_the_list_stays_with_a_warning(tmp_path, caplog, block, hints, left):
    assert loaded(tmp_path, f"Q?\n\n## Hint\n{block}", hints).prompt == f"Q?\n\n{left}"
    assert ("in evaluation too" in caplog.text) == ("##" in left)


def test_typed_latex_blank_hints_and_questions_that_look_like_lists(tmp_path):
    with pytest.raises(rw.UserError, match="Double the backslash"):
        loaded(tmp_path, "q", r"""['Use \frac{a}{b}', "\theta = 2"]""")
    doubled = r"""['Use \\frac{a}{b}', '\sqrt 2']"""
    assert loaded(tmp_path, "q", doubled).knowledge_points == (r"Use \frac{a}{b}", r"\sqrt 2")
    assert kept_hints(loaded(tmp_path, "q", ["A", "", "C", "D"], kept_kp_index=[1, 2])) == ("C",)
    assert loaded(tmp_path, "[{'a': 1}]", []).prompt == "[{'a': 1}]"
    assert from_steps("#### Step 1\nP is 0.5.\nDone.\n#### Step 2\nOK", "1/2") == ()
    assert from_steps("She has Eighteen.\nHe has 3.\nDone.\n#### 18", "18") == ("He has 3.",)


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_categories=["Cc"]) | st.just("\n"))))
def test_a_printed_list_reads_back(some):
    assert texts(json.dumps(some)) == texts(str(some)) == some


LINE = st.text("ab1.- \n", min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(LINE.filter(lambda h: "\n\n" not in h.replace(" ", "")), min_size=1, max_size=5),
    st.data(),
)
def test_a_composed_block_is_removed_whole(hints, data):
    shown = data.draw(st.lists(st.sampled_from(hints), unique=True))
    instruction = data.draw(st.sampled_from(["", INSTRUCTION]))
    found = without_hint_block(compose_prompt("Why?", shown, instruction), hints)
    assert found == compose_prompt("Why?", (), instruction)


@pytest.mark.parametrize(
    "save", [json.dumps, str, lambda some: str(np.array(some, object)), "\n".join]
)
def test_lists_as_spreadsheets_and_pandas_save_them(tmp_path, save):
    hints = [hint.replace("\n", " ") for hint in HINTS]
    rows = {"Question": ["a", "b"], "Answer": [1, 2], "KP List": [save(hints), save([])]}
    pd.DataFrame(rows | {"Kept KP index": ["[0 2]", None]}).to_csv(tmp_path / "a.csv", sep=";")
    first, second = rw.load_problems(tmp_path / "a.csv")
    assert (first.knowledge_points, second.knowledge_points) == (tuple(hints), ())
    assert (kept_hints(first), kept_hints(second)) == ((hints[0], hints[2]), ())


@pytest.mark.parametrize("extra", [{"kept_kp_index": [2]}, {"kept_kp_index": "-1"}, {}])
def test_a_bad_kept_index_is_named(extra):
    with pytest.raises(rw.UserError, match="'q'"):
        kept_hints(rw.Problem("q", "1", ("a", "b"), extra=extra))


def test_hints_are_shown_in_the_problems_own_order():
    assert show_hints(rw.Problem("q", "1", tuple("abc")), "ca").hints == ("a", "c")


@pytest.mark.parametrize("said", ["1,250", "$1250.00", "1 250", "-1250", "5*250=1250."])
def test_steps_that_hold_the_answer_are_no_hints(said):
    solution = f"Half is 10/2 = <<10/2=5>>5.\nThat makes {said}\n\nNot 12500.\nDone.\n#### 1,250"
    assert from_steps(solution, "1,250") == ("Half is 10/2 = 5.", "Not 12500.")


def says(number, text):
    return re.search(rf"(?<![\d.]){number}(?!\.?\d)", re.sub(r"(?<=\d),(?=\d{3})", "", text))


def test_gsm8k_hints_are_its_steps_without_the_answer(gsm8k_dir):
    problems = rw.load_problems(gsm8k_dir / "test.jsonl")
    assert sum(bool(p.knowledge_points) for p in problems) > 0.9 * len(problems)
    for problem in problems:
        text = "\n".join(problem.knowledge_points)
        assert "<<" not in text and not says(problem.answer.replace(",", ""), text)


def test_word_problems_have_hints_without_the_answer():
    problems = generated.word_problems(300)
    assert {len(p.knowledge_points) for p in problems} >= {5, 6, 7}
    assert not any(says(p.answer, " ".join(p.knowledge_points)) for p in problems)


def test_market_hints_have_four_roles():
    def roles(name):
        problems = load_task(name).validation
        return [[market.hint_role(h, p.prompt) for h in p.knowledge_points] for p in problems]

    assert {role for some in roles("market") for role in some} == {
        "needed",
        "already known",
        "irrelevant",
    }
    assert {(some.count("needed"), some.count("wrong")) for some in roles("market-hard")} == {
        (3, 0)
    }
    assert {
        (some.count("needed"), some.count("wrong")) for some in roles("market-wrong-hints")
    } == {(3, 1)}
