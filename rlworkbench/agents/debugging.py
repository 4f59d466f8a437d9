"""The debugging assistant's task: a small program with one bug, and five tools."""

import builtins
import inspect
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from rlworkbench.agents.tools import ToolError, Workspace, as_tool, best_passages
from rlworkbench.core.records import Problem
from rlworkbench.rlvr.verifiers.code import code_block, visible_tests

BUGS = Path(__file__).with_name("bugs.json")  # for each function, pairs of right and wrong text
MORE_BUGS = BUGS.with_name("more_bugs.json")  # one operator, name or number changed by a program
MAX_PROGRAM = 100_000  # characters


def is_bug(problem: Problem) -> bool:
    """Whether the problem is a program to debug."""
    return isinstance(problem.column("buggy_code"), str)


def with_bugs(code_problems: Sequence[Problem], file: Path = BUGS) -> list[Problem]:
    """The built-in code problems' solutions, once with each of their bugs put in."""
    bugs = json.loads(file.read_text("utf-8"))
    problems = []
    for problem in code_problems:
        code = code_block(problem.solution) or ""
        name = re.findall(r"def (\w+)", code)[0]
        prompt = f"The function `{name}` has a bug. Fix it with the tools, then say so."
        for right, wrong in bugs.get(name, ()):
            steps = {"read_code": {}, "edit": {"old": wrong, "new": right}, "run_tests": {}}
            calls = [{"name": tool, "arguments": arguments} for tool, arguments in steps.items()]
            extra = {
                **problem.extra,
                "buggy_code": code.replace(right, wrong),
                "specification": problem.prompt.replace("Write a Python function", "I asked for"),
                "calls": calls,
            }
            problems.append(replace(problem, prompt=prompt, extra=extra))
    return problems


def read_code(workspace: Workspace) -> str:
    """Show the program as it is now."""
    return str(workspace.notes.get("code", workspace.problem.column("buggy_code")))


def search_docs(query: str) -> str:
    """Search the documentation of Python's built-in functions and types."""
    return best_passages(query, _documentation())


def edit(old: str, new: str, workspace: Workspace) -> str:
    """Replace the one place where the program has the text `old` with `new`."""
    code = read_code(workspace)
    if (places := code.count(old)) != 1:
        raise ToolError(f"that text is in the program {places} times, and should be once.")
    if len(code) + len(new) > MAX_PROGRAM:
        raise ToolError(f"a program has at most {MAX_PROGRAM:,} characters.")
    workspace.notes["code"] = code.replace(old, new)
    return "Edited."


def run_tests(workspace: Workspace) -> str:
    """Run the visible tests."""
    return visible_tests(submission(workspace), workspace.problem).evidence


def ask(question: str, workspace: Workspace) -> str:
    """Ask the user what the program should do."""
    problem = workspace.problem
    return str(problem.column("specification") or problem.prompt)


def submission(workspace: Workspace) -> str:
    """What is judged is the program, whatever the last message says about it."""
    return f"```python\n{read_code(workspace).rstrip()}\n```"


TOOLS = [as_tool(function) for function in (read_code, search_docs, edit, run_tests, ask)]


@cache
def _documentation() -> list[str]:
    members = {name: member for name, member in vars(builtins).items() if name.islower()}
    for kind in (str, list, dict, set):
        members |= {f"{kind.__name__}.{name}": member for name, member in vars(kind).items()}
    return [
        f"{name}: {' '.join((inspect.getdoc(member) or '').split())[:240]}"
        for name, member in members.items()
        if "_" not in name and (inspect.isroutine(member) or inspect.isclass(member))
    ]
