"""The built-in tools, for any problem file: a calculator, sandboxed Python and a search."""

import ast
import operator
import re
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.printed import texts
from rlworkbench.core.sandbox.programs import require_sandbox
from rlworkbench.core.user_files import resolve
from rlworkbench.rlvr.verifiers.code import run_script
from rlworkbench.tasks.tools import Tool, ToolError, Workspace, as_tool

MAX_EXPRESSION = 200  # characters
NOT_ARITHMETIC = "write numbers with + - * / and brackets."
_OPERATORS: dict[type, Callable[..., Fraction]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
}


def arithmetic(expression: str) -> Fraction:
    """The exact value. The text is parsed, and never run."""

    def value(node: ast.expr) -> Fraction:
        match node:
            case ast.Constant(number) if type(number) in (int, float):
                return Fraction(str(number))
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.UnaryOp(sign, operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](value(operand))
        raise ToolError(NOT_ARITHMETIC)

    if len(expression) > MAX_EXPRESSION:
        raise ToolError(f"an expression has at most {MAX_EXPRESSION} characters.")
    if not re.fullmatch(r"[0-9.+*/()\s-]+", expression):
        raise ToolError(NOT_ARITHMETIC)
    try:
        return value(ast.parse(expression.strip(), mode="eval").body)
    except SyntaxError:
        raise ToolError(NOT_ARITHMETIC) from None
    except ZeroDivisionError:
        raise ToolError("division by zero.") from None


def calculator(expression: str) -> str:
    """Work out an expression such as 12*(3+4)."""
    value = arithmetic(expression)
    return str(value) if value.denominator == 1 else f"{float(value):.12g}"


def python(code: str) -> str:
    """Run a Python program, and return what it prints."""
    printed, fault = run_script(code)
    if fault:
        raise ToolError(f"{fault}\n{printed}".rstrip())
    return printed.rstrip("\n") or "It printed nothing."


def search(query: str, workspace: Workspace) -> str:
    """Find the passages that best match some words."""
    problem = workspace.problem
    documents = texts(problem.column("documents")) or problem.knowledge_points
    return best_passages(query, map(str, documents))


def best_passages(query: str, passages: Iterable[str], count: int = 3) -> str:
    """Those that share the most words with the query, and in a tie the shortest."""

    def words(text: str) -> set[str]:
        return set(re.findall(r"\w+", text.casefold()))

    wanted = words(query)
    ranked = sorted((-len(wanted & words(text)), len(text), text) for text in passages)
    return "\n".join(text for shared, _, text in ranked[:count] if shared) or "Nothing was found."


TOOLS: dict[str, Callable[..., str]] = {f.__name__: f for f in (search, calculator, python)}


def find_tools(specs: Iterable[str | Callable[..., Any]]) -> tuple[Tool, ...]:
    """Each is a built-in name, a function, or `file.py:function`."""
    tools: dict[str, Tool] = {}
    for spec in map(resolve, specs):
        if isinstance(spec, str) and spec not in TOOLS:
            raise unknown("tool", spec, TOOLS)
        if spec in ("python", python):
            require_sandbox()  # now, and not at the model's first call
        tool = as_tool(TOOLS[spec] if isinstance(spec, str) else spec)
        if tools.setdefault(tool.name, tool) is not tool:
            raise UserError(f"Two tools are called {tool.name}.")
    return tuple(tools.values())
