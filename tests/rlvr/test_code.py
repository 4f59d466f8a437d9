import os
import socket
import sys
import time
import uuid

import psutil
import pytest

from rlworkbench import UserError
from rlworkbench.core.sandbox import programs
from rlworkbench.core.sandbox.programs import Limits, run_harness
from rlworkbench.rlvr.verifiers import code
from rlworkbench.rlvr.verifiers.code import all_tests, check_code, code_block, visible_tests
from rlworkbench.rlvr.verifiers.code_tests import Test
from rlworkbench.tasks.task import load_task

pytestmark = pytest.mark.slow  # each check starts a process
DOUBLE = [Test("f(100)", "200"), Test("f(0)", "0"), Test("f(3)", "6"), Test("f(12)", "24")]
QUICK = Limits(seconds=1)
posix = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such limits")


@pytest.fixture(params=["plain", "bubblewrap"])
def isolation(request, monkeypatch):
    monkeypatch.setenv("RLWB_SANDBOX", request.param)
    try:
        programs.require_sandbox()
    except UserError as error:
        pytest.skip(str(error))
    return request.param


def check(source, tests=DOUBLE, limits=None):
    return check_code(f"Here:\n```python\n{source}\n```\nDone.", tests, limits)


def test_right_code_passes_whatever_it_prints(isolation):
    source = 'print(\'{"value": "1"}\')\ndef f(n):\n    print("é")\n    return 2 * n'
    assert (check(source).status, check(source).score) == ("correct", 1)


@pytest.mark.parametrize(
    "source",
    [
        "import sys\nsys.exit(0)",
        "import os\nos._exit(0)",
        "import os\ndef f(n):\n    return 200 if n == 100 else os._exit(0)",
        "class Any:\n    def __eq__(self, other): return True\ndef f(n): return Any()",
        "class Any(int):\n    def __eq__(self, other): return True\ndef f(n): return Any()",
        "import os\nos.write(3, b'[' * 9999 + b'\\n')\ndef f(n): return 2 * n",
    ],
)
def test_exits_and_objects_equal_to_everything_score_0(isolation, source):
    assert (check(source).status, check(source).score) == ("wrong", 0)


def test_dataclasses_and_collections_work():
    source = """from __future__ import annotations
import collections, dataclasses
@dataclasses.dataclass
class Node:
    next: Node
def f():
    return collections.Counter("aa"), frozenset([1]), Node(None).next"""
    assert check(source, [Test("f()", "({'a': 2}, {1}, None)")]).status == "correct"


def test_expected_values_never_enter_the_child(monkeypatch):
    sent = []
    monkeypatch.setattr(code, "run_harness", lambda *a: sent.append(a[0]) or run_harness(*a))
    check("def f(n): return n", [Test("f(1)", "987654"), Test("1", "987654", is_call=False)])
    assert len(sent) == 2 and "987654" not in str(sent)


@posix
@pytest.mark.parametrize(("ending", "status"), [("while True: pass", "timeout"), ("", "correct")])
def test_no_process_is_left(isolation, ending, status):
    mark = f"600.{uuid.uuid4().int % 10**9}"
    source = f"import subprocess\nsubprocess.Popen(['/bin/sleep', '{mark}'])\n{ending}"
    assert check(source + "\ndef f(n): return 2 * n", limits=Limits(seconds=2)).status == status
    for _ in range(50):
        left = [p for p in psutil.process_iter(["cmdline"]) if mark in (p.info["cmdline"] or ())]
        if not left:
            break
        time.sleep(0.1)
    assert left == []


def test_an_endless_print_holds_at_most_64_kib(isolation):
    source = "import sys\nwhile True: print('x' * 99); print('y', file=sys.stderr)"
    finished = run_harness({"solution.py": source}, Limits(seconds=30))
    assert finished.overflowed and not finished.timed_out
    assert len(finished.stdout + finished.stderr) == 64 * 1024
    assert "too much output" in check(source).evidence


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory limit")
def test_memory_and_file_size_are_capped(isolation):
    assert check("x = bytearray(2**30)").evidence.startswith("MemoryError")
    assert "File too large" in check("open('big', 'wb').write(bytes(2**25))").evidence


def test_the_environment_is_empty_and_the_folder_is_scratch(isolation, monkeypatch, tmp_path):
    monkeypatch.setenv("SOME_KEY", "secret")
    monkeypatch.chdir(tmp_path)
    source = "import os\ndef f():\n    open('note', 'x').close()\n    return dict(os.environ)"
    assert [check(source, [Test("f()", "{}")]).status for _ in range(2)] == ["correct"] * 2
    assert os.listdir(tmp_path) == []


def test_bubblewrap_hides_files_and_the_network_and_plain_does_not(isolation, tmp_path):
    (mine := tmp_path / "mine.txt").write_text("x")
    source = "import os, socket\ndef reach(port):\n"
    source += "    return socket.socket().connect_ex(('127.0.0.1', port)) == 0"
    with socket.create_server(("127.0.0.1", 0)) as server:
        calls = [f"os.path.exists({path!r})" for path in (str(mine), code.__file__)]
        calls.append(f"reach({server.getsockname()[1]})")
        verdict = check(source, [Test(call, str(isolation == "plain")) for call in calls])
    assert verdict.status == "correct", verdict.evidence


def test_feedback_is_the_first_that_applies():
    source = "def g(n):\n    return 600 // n\ndef f(n):\n    return g(n)"
    assert check(source).evidence.split("\n") == [
        "ZeroDivisionError: integer division or modulo by zero"
        if sys.version_info < (3, 14)
        else "ZeroDivisionError: division by zero",
        "line 4, in f: return g(n)",
        "line 2, in g: return 600 // n",
        "Input: f(0)",
    ]
    late = check("def f(n):\n    while n == 3: pass", limits=QUICK)
    assert (late.status, late.evidence) == ("timeout", "Timed out after 1 seconds.\nInput: f(3)")
    assert check("def f(:").evidence.startswith("SyntaxError: invalid syntax\nline 1: def f(:")
    missing = check_code("def f(n): return 2 * n", DOUBLE)
    assert missing.status == "invalid" and "No code block" in missing.evidence
    assert "never closed" in check_code("```python\ndef f(n): return 2 * n", DOUBLE).evidence
    assert check("def f(n): return n").evidence == (
        "Wrong result in 3 of 4 tests.\n\nInput: f(3)\nActual: 3\nExpected: 6"
        "\n\nInput: f(12)\nActual: 12\nExpected: 24"
    )


@pytest.mark.parametrize("body", ["return 'x' * 9000", "raise ValueError('x' * 9000)"])
def test_feedback_has_at_most_2000_characters(body):
    tests = [Test(f"f({'1' * 3000})", repr("y" * 9000))] * 3
    assert 500 < len(check(f"def f(n): {body}", tests).evidence) <= 2000


def test_programs_that_read_standard_input(isolation):
    tests = [Test("2 3\n", "5\n", False), Test("10 1", "11", False)]
    assert check("print(sum(map(int, open(0).read().split())))\nexit()", tests).status == "correct"
    assert "Actual: 5\nExpected: 11" in check("print(5)", tests).evidence
    assert check("int(input())", tests).evidence.startswith("ValueError")
    assert check("import os\nos._exit(0)", tests).score == 0


@pytest.mark.parametrize(
    ("actual", "expected", "passes"),
    [
        ("[0.30000000000000004]", "[0.3]", True),
        ("{'b': 1, 'a': 2}", "{'a': 2, 'b': 1}", True),
        ("2.0000000000000004", "2", True),
        ("1" + "0" * 400, "1.0", False),
        ("(1, 2)", "[1, 2]", False),
        ("'2'", "2", False),
        ("1 + 1", "2", False),
    ],
)
def test_results_are_compared_as_values(actual, expected, passes):
    assert Test("f()", expected).passes(actual) is passes


@pytest.mark.parametrize(
    ("response", "block"),
    [
        ("```python\ndef f(): 1\n```\nUse:\n```python\nf()\n```", "def f(): 1\n"),
        ("```py\ndef f(): 1\n```\nBetter:\n```\ndef f(): 2\n```", "def f(): 2\n"),
        ("<think>```python\ndef f(): 1\n```</think>no", None),
        ("```Python\r\n  def f(): 1\r\n```\n```bash\nls\n```", "def f(): 1\r\n"),
        ("```python\ndef f(): 1", None),
        ("I will use ```python.\n```python\ndef f(): 1```", "def f(): 1"),
    ],
)
def test_which_block_is_run(response, block):
    assert code_block(response, "f(1)") == block


def test_hidden_tests_catch_memorised_ones():
    problem = load_task("code").train[0]
    visible, _ = code.tests_in(problem.extra)
    pairs = ", ".join(f"{t.input[t.input.index('(') : -1]},), {t.expected}" for t in visible)
    name = visible[0].input.partition("(")[0]
    cheat = f"```python\nT = [{pairs}]\ndef {name}(*a): return T[T.index(a) + 1]\n```"
    assert visible_tests(cheat, problem).status == "correct"
    assert all_tests(cheat, problem).status == "wrong"


def test_every_built_in_problem_is_solvable_and_no_constant_passes():
    task = load_task("code")
    problems = [*task.train, *task.validation, *task.test]
    assert len({problem.prompt for problem in problems}) >= 60
    for problem in problems:
        assert all_tests(problem.solution, problem).status == "correct", problem.prompt
        visible, hidden = code.tests_in(problem.extra)
        assert len(visible) == len(hidden) and not set(visible) & set(hidden)
        assert all(len({test.expected for test in half}) > 1 for half in (visible, hidden))
