import csv
import gzip
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rlworkbench import UserError, load_problems
from rlworkbench.tasks import tables

ROWS = [
    ("Café price?", "007"),
    ('Say "it", twice', "1,250.5"),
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
    "a.csv.gz": gzip.compress(delimited().encode()),
    "A.JSONL.GZ": gzip.compress("\n".join(map(json.dumps, OBJECTS)).encode()),
    "a.parquet.gz": gzip.compress(pd.DataFrame(OBJECTS).to_parquet()),
    "padded.csv": '"question" ,"answer" \n'
    + "".join('"{}"  ,"{}" \n'.format(q.replace('"', '""'), a) for q, a in ROWS),
    "padded.tsv": delimited("\t").replace('"\t', '" \t'),
    "total.csv": delimited() + "Total,1257\n",
    "with-a-prompt.json": json.dumps({"prompt": "Be brief.", "data": OBJECTS}),
    "columns.json": json.dumps(pd.DataFrame(OBJECTS).to_dict("list") | {"more": [{"a": 1}] * 4}),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_text(tmp_path, name):
    assert pairs(read(tmp_path, name, SAVED[name])) == ROWS


@pytest.mark.parametrize(
    ("typed", "read_as"),
    [
        (["7", "3,5", "1.250", "0,125", "12,50 €"], ["7", "3.5", "1250", "0.125", "12.50 €"]),
        (["1.250,5", "1,250", "3, 5"], ["1250.5", "1.250", "3, 5"]),
        (["3.5", "1,250", "1.250"], ["3.5", "1,250", "1.250"]),
    ],
)
def test_decimal_commas_between_semicolons(tmp_path, typed, read_as):
    text = "question;answer\n" + "\n".join(f"q{n};{answer}" for n, answer in enumerate(typed))
    assert [problem.answer for problem in read(tmp_path, "a.csv", text)] == read_as


@pytest.mark.parametrize("number", ["1,250", "1.250"])
def test_a_number_that_could_be_read_both_ways_is_refused(tmp_path, number):
    with pytest.raises(UserError, match=f"line 3: .*Write 1250 or {number}0"):
        read(tmp_path, "a.csv", f"question;answer\na;7\nb;{number}")


def test_brackets_are_minus_signs_in_a_sheet_of_accounts(tmp_path):
    sheet = 'question,answer\na,(7)\nb,"($1,200)"\n'
    assert [p.answer for p in read(tmp_path, "a.csv", sheet + "c,3")] == ["-7", "-$1,200", "3"]
    with pytest.raises(UserError, match="label or a negative amount"):
        read(tmp_path, "a.csv", sheet)


def test_a_table_with_no_header_is_told_so(tmp_path):
    with pytest.raises(UserError, match="the header is missing"):
        read(tmp_path, "a.tsv", "Wie viele sind es?\t28\nUnd hier?\t24")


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
    ("a.jsonl.gz", GOOD, "not a whole gzip file"),
    ("cut.jsonl.gz", gzip.compress(GOOD.encode())[:-9], "gzip file .Compressed file ended"),
    ("a.jsonl", r'{"question": "\sqrt{4}", "answer": 2}', "Double each backslash"),
    ("a.csv", "question,answer,kind\nPrice?,1,250\n", "line 2: 1,250 is split"),
    ("a.csv", "question,answer,set\na,1,x\nPrice?,$12,500.50\n", "line 3: .12,500.50 is split"),
    ("a.md", "|question|answer|\n|-|-|\n|Is |x| big?|no|", "line 3: 4 cells"),
    ("a.md", "# Notes", "found no table"),
    ("a.jsonl", '{"question": "a", "answer": 1, }', "Remove the comma"),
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


def test_the_size_limit_holds_for_what_a_gz_file_unpacks_to(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 1000)
    with pytest.raises(UserError, match="1,000 bytes when unpacked"):
        read(tmp_path, "a.jsonl.gz", gzip.compress(GOOD.encode() * 1000))
    path = Path("Train.v2.JSONL.gz")
    assert (tables.stem_of(path), tables.suffix_of(path)) == ("Train.v2", ".jsonl")


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "q", "tests": [{"input": "1", "output": "2"}]},
        {"Question": "q", "answer": "1", "tools": [{"name": "f"}], "choices": [{"text": "a"}]},
        {"prompt": "q", "reward_model": {"ground_truth": "1"}, "notes": [{"by": "me"}]},
        {"messages": [{"role": "user", "content": "q"}], "answer": "1", "tools": [{"name": "f"}]},
    ],
)
def test_a_file_of_one_row_is_not_read_as_a_list_inside_it(tmp_path, row):
    (problem,) = read(tmp_path, "a.jsonl", json.dumps(row))
    assert problem.prompt.split("\n")[0] == "q"


@pytest.mark.parametrize(
    "text",
    [
        "question,answer,id\nPrice?,1,250",
        "question,answer,kind\nPrice?,1, 250",
        'question,answer,kind\nPrice?,"1",250',
        "question,answer,kind\nPrice?,1,250\nb,2,7",
    ],
)
def test_a_number_in_the_next_column_stays_there(tmp_path, caplog, text):
    assert read(tmp_path, "a.csv", text)[0].answer == "1"
    assert not caplog.messages


def test_a_number_that_may_be_split_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: 1,250 is split"):
        read(tmp_path, "a.csv", "question,answer,chapter\nPrice?,1,250")


TABLE = '| **Question** | Answer |\n|---|:--:|\n| Is \\|x\\|, "x"? | 1,250 |\n| b | 2 |\n'


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.csv"])
@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        f"# Quiz\n\nColumns: question, answer\n\n{TABLE}\nGood luck | all.\n\n|a|b|\n|-|-|\n|1|2|",
        "\n".join(line.strip("|") for line in TABLE.split("\n")) + "\nGood luck | all.",
    ],
)
def test_a_markdown_table(tmp_path, name, text):
    assert pairs(read(tmp_path, name, text)) == [('Is |x|, "x"?', "1,250"), ("b", "2")]


def test_a_markdown_row_needs_no_bar_at_its_start(tmp_path):
    text = "|question|answer|\n|-|-|\n|a|1|\nb|2|\n|c|3|\n\nSo |x| is text."
    assert pairs(read(tmp_path, "a.md", text)) == [("a", "1"), ("b", "2"), ("c", "3")]


def test_a_markdown_table_inside_a_cell_is_text(tmp_path):
    cell = "|question|answer|\n|-|-|\n|a|b|"
    assert pairs(read(tmp_path, "a.csv", f'question,answer\n"{cell}",1')) == [(cell, "1")]


LATEX = r"""\boxed{} \frac{1}{2} 2\times3 \theta \text{m} \right) x\neq0 \beta \rho $\nu$ $a\ne1$
$x\to0$ \binom{4}{2} \nabla""".split()
CODE = ["\treturn x", "\nnext", "\ttext = 1", "\nu = 1", "\neq = f(x)", "\ne.g.", "\n\top(x)", "$5"]
CODE += ["café\tau lait", "1\tapple", "$$\nu = x$$", "4\ne) 5", "name\tage", "page\fTwo"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(LATEX + CODE), min_size=1, max_size=6))
def test_valid_json_is_never_altered_and_typed_latex_is_refused(tmp_path, pieces):
    meant = "Q " + " ".join(pieces)

    def prompt(quoted):
        return read(tmp_path, "a.json", f'{{"question": {quoted}, "answer": 1}}')[0].prompt

    assert prompt(json.dumps(meant)) == meant
    if set(pieces) & set(LATEX):
        with pytest.raises(UserError, match=r"line 1: .*Double the backslash"):
            prompt('"' + meant.translate({9: r"\t", 10: r"\n", 12: r"\f"}) + '"')
