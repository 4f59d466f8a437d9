import asyncio
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

import nbformat
import pytest
import zmq.asyncio

from rlworkbench.course.runner import OwnInterpreter

pytestmark = pytest.mark.slow


@pytest.fixture
def run(rlwb, tmp_path):
    def execute(*sources, flags=(), parameters="size = 1"):
        cells = [nbformat.v4.new_code_cell(parameters, metadata={"tags": ["parameters"]})]
        cells += map(nbformat.v4.new_code_cell, ["from rlworkbench import claim", *sources])
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "mine.ipynb")
        status, result, _ = rlwb(
            "run", tmp_path / "mine.ipynb", "--out", tmp_path / "out", *flags, "--json"
        )
        (notebook,) = result["notebooks"]
        assert status == (0 if notebook["ok"] else 1)
        return notebook

    return execute


def test_a_false_claim_fails_the_run_but_stops_no_cell(run):
    result = run("claim('small', size < 5)", "claim('whole', size == 7)", flags=["-p", "size", "7"])
    assert not result["ok"]
    assert result["claims"] == [{"text": "small", "holds": False}, {"text": "whole", "holds": True}]


def test_annotated_parameters_are_set_without_a_warning(run, caplog):
    result = run(
        "claim('set', (size, data) == (7, 'x'))",
        parameters="size: int = 3  # 0 = all\ndata: str | None = None",
        flags=["-p", "size", "7", "-p", "data", "x"],
    )
    assert result["ok"] and not [r for r in caplog.records if r.levelname == "WARNING"]


def test_widgets_can_be_left_alone(run, tmp_path):
    button = "import ipywidgets as w; w.Button().on_click(lambda _: open('launched', 'w'))"
    slider = "w.interact(lambda x: 1 / (x - 10), x=(0, 10));"
    assert run(button, slider, flags=["--leave-widgets"])["ok"]
    assert not (tmp_path / "launched").exists()


def test_a_lesson_without_claims_fails(run):
    result = run("from rlworkbench.course import start_lesson; start_lesson()")
    assert result["errors"] == ["a lesson must make at least one claim"]


def test_exceptions_that_widgets_swallow_fail_the_run(run):
    result = run(
        "import ipywidgets as w",
        "w.interact(lambda x: 1 / (x - 10), x=(0, 10));",
        "w.Button().on_click(lambda _: {}['pressed'])",
        "w.Dropdown(options='abc').observe(lambda change: {'a': 1, 'b': 1}[change.new], 'value')",
    )
    assert not result["ok"]
    for cause in ("ZeroDivisionError", "KeyError: 'pressed'", "KeyError: 'c'"):
        assert any(cause in error for error in result["errors"]), result["errors"]


def test_a_cell_that_raises_or_sleeps_is_named(run):
    assert run("1 / 0")["errors"] == ["cell 3: ZeroDivisionError: division by zero"]
    late = run("import time; time.sleep(600)", flags=["--timeout", "6", "-p", "size", "2"])
    assert late["errors"] == ["cell 3: it ran past its limit of 6 s"]


def test_notebooks_run_at_once_and_junit_names_what_failed(rlwb, tmp_path):
    """Each waits for the other's file, so one after the other they would never end."""
    endings = {"a": "claim('<big> \\x1b', size > 5)", "b": "import os; os._exit(1)"}
    for name, ending in endings.items():
        meet = f"open('{name}.here', 'w'); import glob, time\n"
        meet += "while len(glob.glob('*.here')) < 2: time.sleep(0.1)"
        cells = [nbformat.v4.new_code_cell("size = 9", metadata={"tags": ["parameters"]})]
        cells += map(nbformat.v4.new_code_cell, ["from rlworkbench import claim", meet, ending])
        nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / f"{name}.ipynb")
    flags = ["-j", 2, "-p", "size", 1, "--junit", tmp_path / "junit.xml", "--out", tmp_path / "out"]
    status, said, _ = rlwb(
        "run", tmp_path / "a.ipynb", tmp_path / "b.ipynb", "--timeout", 120, *flags
    )
    assert status == 1 and "cell 4: false: <big>" in said
    a, b = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (a.get("tests"), a.get("failures"), a.get("errors")) == ("2", "1", "0")
    assert a.find("*/failure").get("message").startswith("a, cell 4: <big>")
    assert b.find("*/error").get("message") == "b: cell 4: the kernel died"


def test_the_kernel_is_this_interpreter_and_the_result_is_small(run, tmp_path, monkeypatch):
    decoy = tmp_path / "jupyter/kernels/python3"
    decoy.mkdir(parents=True)
    (decoy / "kernel.json").write_text(
        json.dumps({"argv": ["false"], "display_name": "", "language": "python"})
    )
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path / "jupyter"))
    result = run(
        f"import sys; claim('same', sys.prefix == {sys.prefix!r})",
        "from rlworkbench import course, ui; course.start_lesson()",
        *["ui.lines({'a': {n: n * n for n in range(200)}}, 'title', 'x', 'y')"] * 10,
        "ui.explorer(lambda a: ui.bars({'a': a}, 'title', 'x', 'y'), a=ui.slider('a', 1, 0, 9))",
    )
    executed = Path(result["executed"]).read_text("utf-8")
    assert result["ok"] and executed.count("vnd.plotly.v1+json") == 11  # the explorer's too
    assert len(executed) < 1_000_000 and "jupyter.widget" not in executed


def test_a_reply_that_arrives_as_a_widget_is_answered_is_not_missed():
    async def exchange():
        with zmq.Context() as context, context.socket(zmq.PAIR) as kernel:
            kernel.bind("inproc://shell")
            with zmq.asyncio.Context(context).socket(zmq.PAIR) as socket:
                socket.connect("inproc://shell")
                client = OwnInterpreter().client()
                shell = client.shell_channel_class(socket, client.session)
                waiting = asyncio.ensure_future(shell.get_msg())
                await asyncio.sleep(0.1)
                client.session.send(kernel, "execute_reply")
                shell.send(client.session.msg("comm_msg"))
                return await asyncio.wait_for(waiting, 10)

    assert asyncio.run(exchange())["msg_type"] == "execute_reply"


def test_a_false_claim_fails_wherever_its_output_went(run):
    result = run(
        "%%capture\nclaim('captured', False)",
        "from IPython.display import clear_output\nclaim('cleared', False)\nclear_output()",
        "import ipywidgets\nwith ipywidgets.Output():\n    claim('in a widget', False)",
    )
    assert [claim["text"] for claim in result["claims"]] == ["captured", "cleared", "in a widget"]
    assert not result["ok"] and result["claim_cells"] == [3, 4, 5]


@pytest.mark.parametrize("later", [[], ["claim('later', False)"]])
def test_a_cell_that_exits_fails_the_run(run, later):
    result = run("import sys\nsys.exit(0)\nclaim('same cell', False)", *later)
    assert not result["ok"] and result["errors"][0].startswith("cell 3: it did not run to its end")


def test_a_cell_that_is_tagged_to_be_skipped_fails_the_run(rlwb, tmp_path):
    cell = nbformat.v4.new_code_cell("1", metadata={"tags": ["skip-execution"]})
    nbformat.write(nbformat.v4.new_notebook(cells=[cell]), tmp_path / "a.ipynb")
    assert rlwb("run", tmp_path / "a.ipynb", "--out", tmp_path / "out")[0] == 1


def test_only_its_own_unedited_results_are_replaced(run, rlwb, tmp_path):
    flags = ["--junit", tmp_path / "junit.xml"]
    executed = Path(run("1", flags=flags)["executed"])
    assert run("2", flags=flags)["ok"]
    (marks := tmp_path / "marks.csv").write_text("name,mark")
    status, _, said = rlwb("run", tmp_path / "mine.ipynb", "--junit", marks)
    assert status == 2 and "another --junit" in said and marks.read_text() == "name,mark"
    executed.write_text(edited := executed.read_text().replace('"2"', '"my answer"'))
    status, _, said = rlwb("run", tmp_path / "mine.ipynb", "--out", executed.parent)
    assert status == 2 and "may hold your work" in said and executed.read_text() == edited


def test_keys_reach_the_notebook_and_stay_out_of_what_is_stored(run, monkeypatch):
    monkeypatch.setenv("SOME_SERVICE_TOKEN", "env-0123456789")
    result = run(
        "import os; print(api_key, os.environ['SOME_SERVICE_TOKEN'])",
        "claim(f'It got {api_key}.', (len(api_key), len(password), size) == (14, 3, 7))",
        parameters="api_key = password = ''\npassword = ''\nsize = 1",
        flags=["-p", "api_key", "given-by-flag!", "-p", "password", "zqz", "-p", "size", "7"],
    )
    stored = Path(result["executed"]).read_text() + str(result)
    assert result["ok"] and "size = 7" in stored
    assert not [key for key in ("given-by-flag", "env-0123456789", "zqz") if key in stored]
