import csv
import json

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlworkbench import UserError, load_problems

ROWS = [
    ("Café price?", "007"),
    ('Say "it", twice', "1,250"),
    ("Two\nlines", "3/4"),
    ("None?", "NA"),
]
OBJECTS = [{"question": q, "answer": a} for q, a in ROWS]


def read(tmp_path, name, content, **options):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_problems(path, **options)


def pairs(problems):
    return [(problem.prompt, problem.answer) for problem in problems]


def delimited(separator=",", header=("question", "answer"), end="\n"):
    return pd.DataFrame(ROWS, columns=header).to_csv(sep=separator, index=False, lineterminator=end)


SAVED = {
    "a.csv": delimited(),
    "semicolons.csv": delimited(";"),
    "excel.csv": "sep=;\r\n" + delimited(";", end="\r\n"),
    "a.tsv": delimited("\t"),
    "CAPS.CSV": delimited(header=(" Problem ", "Ground Truth")),
    "title.csv": "Quiz, week 3\n\n" + delimited() + ",\n\n",
    "bom.csv": delimited().encode("utf-8-sig"),
    "windows.csv": delimited().encode("cp1252"),
    "unicode.txt": delimited("\t").encode("utf-16"),
    "no-mark.txt": delimited("\t").encode("utf-16-le"),
    "comma-in-a-name.csv": delimited(";").replace("answer", "answer;notes, if any", 1),
    "a.jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "lines.json": "\n".join(map(json.dumps, OBJECTS)),
    "list.json": json.dumps(OBJECTS, indent=2),
    "wrapped.json": json.dumps({"name": "quiz", "data": OBJECTS}, indent=2),
    "comment.json": "// exported\n" + json.dumps(OBJECTS),
    "fenced.csv": f"```csv\n{delimited()}```\n",
    "pandas.json": pd.DataFrame(OBJECTS).to_json(),
    "a.parquet": pd.DataFrame(OBJECTS).to_parquet(),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_text(tmp_path, name):
    assert pairs(read(tmp_path, name, SAVED[name])) == ROWS


def test_a_possible_decimal_comma_is_kept_and_pointed_out_once(tmp_path, caplog):
    problems = read(tmp_path, "a.csv", "question;answer\n1.000;7\nb;3,5\nc;1.250")
    assert [problem.answer for problem in problems] == ["7", "3,5", "1.250"]
    assert len(caplog.messages) == 1 and "line 3: the answer 3,5" in caplog.text


def test_json_numbers_keep_their_spelling(tmp_path):
    text = '{"prompt": "a", "gold": 1.50}\n{"prompt": "b", "gold": 0}\n{"prompt": "c", "gold": 1e3}'
    assert [p.answer for p in read(tmp_path, "a.jsonl", text)] == ["1.50", "0", "1e3"]


def test_verl_layout_keeps_the_system_message_and_other_columns(tmp_path):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "2+2?"}]
    row = {"data_source": "sums", "prompt": chat, "reward_model": {"ground_truth": "4"}, "level": 3}
    (problem,) = read(tmp_path, "a.parquet", pd.DataFrame([row | {"kp_list": ["x"]}]).to_parquet())
    assert (problem.prompt, problem.answer, problem.kind) == ("2+2?", "4", "sums")
    assert problem.history == (chat[0],)
    assert (problem.extra["level"], problem.knowledge_points) == (3, ("x",))


def test_a_chats_last_reply_is_the_answer_and_never_the_prompt(tmp_path):
    chat = [{"role": "user", "content": "2+2?"}, {"role": "assistant", "content": r"So \boxed{4}."}]
    (problem,) = read(tmp_path, "a.jsonl", json.dumps({"messages": chat}))
    assert (problem.prompt, problem.answer, problem.history) == ("2+2?", "4", ())


def test_a_worked_solution_gives_its_answer_and_steps(tmp_path):
    row = {"question": "q", "answer": "Twice 625 is <<625*2=1250>>1250.\n#### 1,250"}
    (problem,) = read(tmp_path, "a.jsonl", json.dumps(row))
    assert (problem.answer, problem.steps, problem.solution) == ("1,250", ("1250",), row["answer"])


def test_other_columns_can_be_named(tmp_path):
    text = "Frage;Lösung\nWie viel?;3"
    assert pairs(
        read(tmp_path, "a.csv", text, columns={"prompt": "frage", "answer": "Lösung"})
    ) == [("Wie viel?", "3")]
    with pytest.raises(UserError, match="--column prompt=NAME"):
        read(tmp_path, "a.csv", text)


def test_an_encoding_that_cannot_be_told_is_asked_for(tmp_path):
    content = "question,answer\nСколько?,3".encode("cp1251")
    with pytest.raises(UserError, match=r"line 2.*encoding"):
        read(tmp_path, "a.csv", content)
    assert read(tmp_path, "a.csv", content, encoding="cp1251")[0].prompt == "Сколько?"


GOOD = '{"question": "a", "answer": "1"}'
BAD = [
    ("a.csv", "question,answer\na,#DIV/0!\n", "line 2: the answer is the spreadsheet error"),
    ("a.csv", 'question,answer\n"two\nlines",1\nb,\n', "line 4: the answer is empty"),
    ("a.csv", "question,answer\na,1,250\n", "line 2: 3 cells"),
    ("a.csv", 'question,answer\na,1\n"b,2\nc,3\n', "line 3: a quotation mark"),
    ("a.csv", "question,answer,Answer\na,1,2\n", "line 1: two columns"),
    ("a.csv", "question,answer,gold\na,1,2\n", "line 2: columns 'answer' and 'gold' differ"),
    ("a.csv", "question,answer\n", "holds no problems"),
    ("a.jsonl", f'{GOOD}\n\n{{"question": "b"\n{GOOD}', "line 3: not valid JSON"),
    ("a.jsonl", f'{GOOD}\n{{"question": "b", "answer": null}}', "line 2: the answer is empty"),
    (
        "a.jsonl",
        f'{GOOD}\n{{"question": "b", "answer": [1, 2]}}',
        "line 2: the answer should be text",
    ),
    ("a.jsonl", f"{GOOD}\n7", "line 2: expected a JSON object"),
    ("a.json", f'[\n{GOOD},\n{{"answer": 2}}\n]', "line 3: no prompt column"),
    ("a.json", f"[\n{GOOD},", "never closes"),
    ("a.json", "[" * 100_000, "nested more than"),
    ("a.jsonl", "", "is empty"),
    ("a.parquet", "question,answer", "not readable Parquet"),
    ("a.pkl", "x", "cannot read .pkl"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[case[2] for case in BAD])
def test_a_bad_row_is_named_by_file_and_line(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message) as error:
        read(tmp_path, name, content)
    assert name in str(error.value)


CELL = st.text(st.sampled_from(list('ab07,;"\t\n|é{} ')), min_size=1).map(str.strip).filter(bool)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(CELL, CELL), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path, rows, separator):
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("question", "answer"), *rows])
    assert pairs(load_problems(tmp_path / "a.csv")) == rows


def test_a_hub_id_goes_through_datasets(tmp_path, monkeypatch):
    import datasets

    for split, rows in (("train", OBJECTS[:3]), ("test", OBJECTS[3:])):
        pd.DataFrame(rows).to_parquet(tmp_path / f"{split}.parquet")
    real, asked = datasets.load_dataset, []

    def from_the_folder(name, config):
        asked.append((name, config))
        return real(str(tmp_path), cache_dir=str(tmp_path / ".cache"))

    monkeypatch.setattr(datasets, "load_dataset", from_the_folder)
    monkeypatch.delenv("RLWB_GSM8K_DIR", raising=False)
    assert pairs(load_problems("someone/sums")) == ROWS[:3]
    assert pairs(load_problems("gsm8k", split="test")) == ROWS[3:]
    with pytest.raises(UserError, match="does not exist"):
        load_problems("someone/sums.csv")
    assert asked == [("someone/sums", None), ("openai/gsm8k", "main")]


def test_gsm8k_from_a_folder(gsm8k_dir):
    train, test = (load_problems(gsm8k_dir, split=split) for split in ("train", "test"))
    assert (len(train), len(test)) == (7473, 1319)
    assert all(p.answer == p.solution.rpartition("#### ")[2] for p in [*train, *test])
