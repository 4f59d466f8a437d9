"""Runs a problem's judges (see code_tests.py) in a process that has none of the solution's code.

It is copied, so it imports nothing of ours. A judge that meets a call whose result is not known
yet asks for it and goes on, and is run again when the results are in.
"""

import ast
import random
from collections.abc import Callable
from typing import Any


class _Failed(Exception):
    pass


def _value(text: str) -> Any:
    """An object that is not plain data equals nothing."""
    try:
        tree = ast.parse(text, mode="eval")
        return ast.literal_eval(_Floats().visit(tree))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return object()


class _Floats(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(float(node.id)) if node.id in ("inf", "nan") else node


def judge(program: str, results: dict[str, str]) -> dict[str, Any]:
    """The calls that it still wants; or else the check that failed, if any, and its last call."""
    wanted: list[str] = []
    last = ""

    def result(call: str, *values: Any) -> Any:
        nonlocal last
        first, *others = call.split("_VALUE_")
        last = first + "".join(repr(v) + text for v, text in zip(values, others, strict=True))
        if last in results:
            return _value(results[last])
        wanted.append(last)
        return 0

    def check(condition: Callable[[], Any], text: str) -> None:
        try:
            holds = bool(condition())
        except Exception:  # as when a result of None is subtracted from
            holds = False
        if not holds and not wanted:
            raise _Failed(text)

    random.seed(0)
    failed = ""
    try:
        exec(program, {"_result": result, "_assert": check, "all": lambda each: all([*each])})
    except Exception as error:
        failed = str(error) if isinstance(error, _Failed) else repr(error)
    return {"wanted": wanted, "failed": failed, "call": last}
