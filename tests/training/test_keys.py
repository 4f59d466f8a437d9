"""Keys stay out of runs and exports. Every key here is made up."""

import gzip

import pytest

import rlworkbench as rw
from rlworkbench.core.keys import keys_in_source

KEY = "made-up-0123456789"


def everything_in(folder):
    files = [file for file in folder.rglob("*") if file.is_file()]
    return b"".join(
        gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files
    )


@pytest.mark.parametrize(
    "line",
    [
        "API_KEY = {!r}",
        "settings.token: str = {!r}",
        "os.environ['SERVICE_KEY'] = {!r}",
        "client = Client(apiKey={!r})",
        "headers = {{'Authorization': {!r}}}",
        "value = os.getenv('PASSWORD', {!r})",
        "def pay(response, *, key={!r}): pass",
    ],
)
def test_a_key_is_known_by_its_name(line):
    assert keys_in_source("import os\n" + line.format(KEY)) == [(2, KEY)]


def test_other_text_is_no_key():
    source = "answer_key = 'final_answer'\neos_token = '<|im_end|>'\nmodel = 'SmolLM2-135M'"
    assert keys_in_source(source + "\nAPI_KEY = os.environ['OPENAI_API_KEY']") == []
    assert keys_in_source("x = 'sk-madeupforthistest'") == [(1, "sk-madeupforthistest")]


@pytest.mark.parametrize(
    "source",
    [
        f"def pay(response, api_key={KEY!r}):\n    return ask(response, api_key)",
        f"TOKEN = {KEY!r}\ndef pay(response):\n    return ask(response, TOKEN)",
        "import os\ndef pay(response):\n    return ask(response, os.environ['JUDGE_KEY'])",
    ],
)
def test_a_key_stays_out_of_a_run(quick, tmp_path, monkeypatch, caplog, source):
    if "environ" in source:
        monkeypatch.setenv("JUDGE_KEY", KEY)
    ask = (
        "def ask(text, given):\n    if '5' in text: raise ValueError(f'bad {given}')\n    return 1"
    )
    (tmp_path / "mine.py").write_text(f"{source}\n{ask}")
    run = rw.train(quick, reward=f"{tmp_path}/mine.py:pay", steps=1, progress=False)
    stored = everything_in(run.folder) + caplog.text.encode()
    assert b"ValueError: bad [key]" in stored and b"def pay" in stored
    assert KEY.encode() not in stored


@pytest.mark.slow
def test_an_export_refuses_a_key_and_lists_what_it_copies(tmp_path, rlwb):
    (tmp_path / "mine.py").write_text("from my_keys import PAY\ndef pay(response): return PAY")
    (tmp_path / "my_keys.py").write_text(f"PAY = 1\nAPI_KEY = {KEY!r}")
    command = [
        "export",
        "grpo-market",
        "--set",
        f"reward={tmp_path}/mine.py:pay",
        "--out",
        tmp_path / "job",
    ]
    status, _, said = rlwb(*command)
    assert status == 2 and "my_keys.py, line 2" in said and KEY not in said
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.py", "my_keys.py"]
    (tmp_path / "my_keys.py").write_text("PAY = 1")
    status, listed, _ = rlwb(*command)
    assert status == 0 and "my_keys.py" in listed
