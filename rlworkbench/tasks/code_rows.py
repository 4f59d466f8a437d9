"""A row with tests as a code problem, in our own layout, MBPP's or HumanEval's."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from rlworkbench.core.records import Problem
from rlworkbench.rlvr.verifiers.code_tests import parse, tests_in

PASSES = "code that passes the tests"  # the answer of a code problem that gives none
SOLUTIONS = ("canonical_solution", "code")


def as_code_problem(problem: Problem, cells: Mapping[str, Any]) -> Problem:
    """`cells` are the row's, by key. Raises `ValueError` if its tests cannot be run."""
    if stub := _stub(problem.prompt, str(cells.get("entry_point") or "")):
        problem = replace(problem, extra={**problem.extra, "stub": stub})
    first = tests_in(problem.extra)[0][0]
    code = next((cells[name] for name in SOLUTIONS if isinstance(cells.get(name), str)), "")
    if code.strip() and not problem.solution:
        whole = f"{stub}\n{code}" if stub and code.lstrip("\r\n")[0].isspace() else code
        problem = replace(problem, solution=fenced(whole))
    if problem.answer:
        return problem
    # Tests call a function by name, so a prompt that never names it shows the first test.
    prompt, called = problem.prompt, re.findall(r"(\w+)\(", first.input)
    if first.is_call and not any(f"{name}(" in prompt or f"`{name}`" in prompt for name in called):
        result = f"should give `{first.expected}`" if first.expected else "will be called"
        prompt = f"{prompt}\nFor example, `{first.input}` {result}."
    return replace(problem, prompt=prompt, answer=PASSES)


def fenced(code: str) -> str:
    return code if re.search(r"(?m)^ *```", code) else f"```python\n{code.rstrip()}\n```"


def _stub(prompt: str, entry: str) -> str:
    """The prompt, if it is Python that begins the function."""
    try:
        return prompt if entry and f"def {entry}(" in prompt and parse(prompt) else ""
    except ValueError:
        return ""
