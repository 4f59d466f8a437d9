"""Run a response's code against tests. The verdict's evidence is the feedback for SDPO."""

import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from rlworkbench.core import syntax
from rlworkbench.core.records import Problem, Status, Verdict
from rlworkbench.core.sandbox.harness import STARTED
from rlworkbench.core.sandbox.programs import Finished, Limits, require_sandbox, run_harness
from rlworkbench.core.thinking import without_thinking
from rlworkbench.rlvr.verifiers.code_tests import Test, tests_in

MAX_FEEDBACK = 2000  # characters
MAX_ROUNDS = 10  # of a judge whose calls depend on earlier results
_JUDGE = Path(__file__).with_name("judge.py")
_BLOCK = re.compile(r"```[ \t]*+([\w+#-]*+)[ \t]*\r?\n(.*?)```", re.DOTALL)
_PYTHON = ("", "python", "python3", "py")


class _Failure(Exception):
    def __init__(self, status: Status, text: str, test: Test | None = None) -> None:
        where = f"\nInput: {_short(test.input)}" if test else ""
        self.reason = text[: MAX_FEEDBACK - 400]
        self.verdict = Verdict(status, 0.0, self.reason + where)


def visible_tests(response: str, problem: Problem) -> Verdict:
    """The verifier for code: the tests that training sees."""
    return check_code(response, tests_in(problem.extra)[0])


def all_tests(response: str, problem: Problem) -> Verdict:
    """The evaluator: the hidden tests too, which code that memorised the visible ones fails."""
    visible, hidden = tests_in(problem.extra)
    return check_code(response, visible + hidden)


def code_block(response: str, call: str = "") -> str | None:
    """The last closed Python block that defines a name in `call`, or else the last of all."""
    text = without_thinking(response) or ""
    blocks = [
        textwrap.dedent(body) for kind, body in _BLOCK.findall(text) if kind.lower() in _PYTHON
    ]
    called = set(re.findall(r"(\w+)\(", call))
    defining = [b for b in blocks if called & set(re.findall(r"(?:def|class) (\w+)", b))]
    return (defining or blocks)[-1] if blocks else None


def check_code(response: str, tests: Sequence[Test], limits: Limits | None = None) -> Verdict:
    """Correct only with one right result for each test. Results are compared in this process."""
    require_sandbox()  # at the first reply, and not at the first that holds code
    source = code_block(response, tests[0].input)
    if source is None:
        advice = "Put the code in one."
        if response.count("```") % 2:
            advice = "One was opened, and never closed. Be briefer."
        return Verdict(Status.invalid, 0.0, f"No code block was found. {advice}")
    limits = limits or Limits()
    if (stub := tests[0].stub) and not re.search(r"(?m)^(?:def|class) ", source):
        source = f"{stub}\n{textwrap.indent(source, '    ')}"  # only the function's body
    calls = [test for test in tests if test.is_call and not test.judge]
    scripts = [test for test in tests if not test.is_call]
    try:
        results = _call(source, calls, limits) + [_script(source, t, limits) for t in scripts]
        pairs = zip(calls + scripts, results, strict=True)
        wrong = [(test, got) for test, got in pairs if not test.passes(got)]
        wrong += _judged(source, [test for test in tests if test.judge], limits)
    except _Failure as failure:
        return failure.verdict
    if not wrong:
        return Verdict(Status.correct, 1.0, f"All {len(tests)} tests passed.")
    wrong.sort(key=lambda case: len(case[0].input) + len(case[1]))
    shown = [
        f"Input: {_short(t.input)}\nActual: {_short(got)}\nExpected: {_short(t.expected)}"
        for t, got in wrong[:2]
    ]
    summary = f"Wrong result in {len(wrong)} of {len(tests)} tests."
    return Verdict(Status.wrong, 0.0, "\n\n".join([summary, *shown]))


def run_script(source: str, limits: Limits | None = None) -> tuple[str, str]:
    """What a program printed, and why it stopped early if it did."""
    limits = limits or Limits()
    try:
        finished = _run(source, {}, [], limits)
    except _Failure as failure:
        return "", failure.verdict.evidence
    if fault := _unfinished(finished, None, limits):
        return finished.stdout, fault.verdict.evidence
    return finished.stdout, ""


def _short(text: str, limit: int = 300) -> str:
    """Six of these fit in the feedback. Addresses are dropped: they differ from run to run."""
    text = re.sub(r" at 0x[0-9a-fA-F]+>", ">", text.rstrip("\n"))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def _run(source: str, files: dict[str, str], tests: Sequence[Test], limits: Limits) -> Finished:
    """The output limit grows with long expected results, so that a right one always fits."""
    needed = sum(len(json.dumps(test.expected)) + 16 for test in tests)
    limits = replace(limits, output_bytes=max(limits.output_bytes, 2 * needed))
    finished = run_harness({"solution.py": source, **files}, limits)
    if STARTED not in finished.stderr and not (finished.overflowed or finished.stdout):
        raise _Failure(Status.infra_error, f"The sandbox did not start: {finished.stderr[:200]}")
    return finished


def _call(source: str, tests: Sequence[Test], limits: Limits) -> list[str]:
    if not tests:
        return []
    files = {
        "calls.json": json.dumps([test.input for test in tests]),
        "before.py": tests[0].stub,
        "after.py": "\n".join(dict.fromkeys(test.setup for test in tests)),
    }
    finished = _run(source, files, tests, limits)
    lines = iter(finished.stdout.split("\n"))
    values = []
    for test in tests:
        line = next(lines, "")
        if (value := _field(line, "value")) is None:
            raise _why_it_stopped(finished, line, test, limits)
        values.append(value)
    return values


def _judged(source: str, tests: Sequence[Test], limits: Limits) -> list[tuple[Test, str]]:
    """The judges ask for results until they have all. Each that fails gives its last call."""
    judges = tuple(test.judge for test in tests)
    results: dict[str, str] = {}
    for _ in range(MAX_ROUNDS):
        reports = [*zip(tests, _reports(judges, json.dumps(results)), strict=True)]
        wanted = {call: test for test, report in reports for call in report["wanted"]}
        if not wanted:
            return [
                (Test(report["call"], report["failed"]), results.get(report["call"], ""))
                for _, report in reports
                if report["failed"]
            ]
        calls = [replace(test, input=call) for call, test in wanted.items()]
        values = _call(source, calls, replace(limits, output_bytes=2**22))
        results.update(zip(wanted, values, strict=True))
    raise _Failure(Status.infra_error, f"The tests still ask for calls after {MAX_ROUNDS} rounds.")


@lru_cache(maxsize=256)
def _reports(judges: tuple[str, ...], results: str) -> list[dict[str, Any]]:
    asked = [
        Test(f"judge({judge!r}, json.loads({results!r}))", "", setup="import json")
        for judge in judges
    ]
    try:
        replies = _call(_JUDGE.read_text("utf-8"), asked, Limits(10, output_bytes=2**24))
    except _Failure as failure:
        raise _Failure(Status.infra_error, f"The tests did not run. {failure.reason}") from None
    return [*map(syntax.literal_eval, replies)]


def _script(source: str, test: Test, limits: Limits) -> str:
    finished = _run(source, {"stdin.txt": test.input}, [test], limits)
    if failure := _unfinished(finished, test, limits):
        raise failure
    return finished.stdout


def _unfinished(finished: Finished, test: Test | None, limits: Limits) -> _Failure | None:
    if finished.status or finished.timed_out or finished.overflowed:
        return _why_it_stopped(finished, finished.stderr.rstrip().rpartition("\n")[2], test, limits)
    return None


def _field(line: str, name: str) -> str | None:
    """The solution can write to the same pipe, so a line may hold anything."""
    try:
        value = json.loads(line)[name]
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
    return value if isinstance(value, str) else None


def _why_it_stopped(finished: Finished, line: str, test: Test | None, limits: Limits) -> _Failure:
    if error := _field(line, "error"):
        return _Failure(Status.wrong, error.encode(errors="replace").decode(), test)
    if finished.timed_out:
        return _Failure(Status.timeout, f"Timed out after {limits.seconds:g} seconds.", test)
    if finished.overflowed:
        return _Failure(Status.wrong, "Stopped: it wrote too much output.", test)
    return _Failure(Status.wrong, "The program exited before it gave a result.", test)
