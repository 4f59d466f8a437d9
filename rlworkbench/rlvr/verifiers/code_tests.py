"""A problem's tests, as people write them: `assert` lines, or standard input and output."""

import ast
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlworkbench.core.decoding import column_key

COLUMNS = ("tests", "visible_tests", "test_list", "test_cases", "public_test_cases")
HIDDEN_COLUMNS = ("hidden_tests", "challenge_test_list", "private_test_cases")
MAX_TESTS = 1000  # of one problem
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError)


@dataclass(frozen=True)
class Test:
    __test__ = False  # not one for pytest to collect

    input: str  # an expression, or the text on standard input
    expected: str  # a Python literal, or the text on standard output
    is_call: bool = True

    def passes(self, actual: str) -> bool:
        if not self.is_call:
            return _lines(actual) == _lines(self.expected)
        try:
            return _equal(ast.literal_eval(actual), ast.literal_eval(self.expected))
        except _UNREADABLE:  # an object that is not plain data equals nothing
            return False


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in text.rstrip().lstrip("\r\n").splitlines()]


def _equal(a: Any, b: Any) -> bool:
    """Python's equality, except that floats may differ in the ninth digit."""
    if isinstance(a, list | tuple) and type(a) is type(b):
        return len(a) == len(b) and all(map(_equal, a, b))
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_equal(a[key], b[key]) for key in a)
    if {type(a), type(b)} in ({float}, {float, int}):
        return math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-12)
    return bool(a == b)


def has_tests(cells: Mapping[str, Any]) -> bool:
    return any(column_key(name) in COLUMNS for name in cells)


def tests_in(cells: Mapping[str, Any]) -> tuple[list[Test], list[Test]]:
    """The visible and the hidden tests. If none is hidden, every second one becomes so."""
    visible, hidden = (
        [t for name, cell in cells.items() if column_key(name) in names for t in _read(cell)]
        for names in (COLUMNS, HIDDEN_COLUMNS)
    )
    if not 0 < len(visible) <= MAX_TESTS - len(hidden):
        raise ValueError(f"a problem needs between 1 and {MAX_TESTS} tests")
    return (visible, hidden) if hidden else (visible[::2], visible[1::2])


def _read(cell: Any) -> list[Test]:
    if isinstance(cell, str) and cell.lstrip().startswith("["):  # a list in a spreadsheet's cell
        for parse in (json.loads, ast.literal_eval):
            try:
                return _read(list(parse(cell.strip())))
            except (json.JSONDecodeError, *_UNREADABLE[1:]):
                continue
    tests = []
    for item in cell if isinstance(cell, list) else [] if cell is None else [cell]:
        if isinstance(item, str):
            tests += _asserts(item)
        elif isinstance(item, dict):
            tests.append(_input_and_output({column_key(k): v for k, v in item.items()}))
        else:
            raise ValueError(f"the test {str(item)[:80]} is neither an assert nor an object")
    return tests


def _input_and_output(item: Mapping[str, Any]) -> Test:
    given, expected = item.get("input"), item.get("output", item.get("expected"))
    if not isinstance(given, str) or not isinstance(expected, str):
        raise ValueError(f"the test {str(item)[:80]} needs `input` and `output`, both as text")
    if item.get("testtype") not in (None, "stdin"):
        raise ValueError(f"write a {item['testtype']} test as `assert call == value`")
    return Test(given, expected, is_call=False)


def _asserts(source: str) -> list[Test]:
    for text in (source.strip(), "\n".join(map(str.strip, source.split("\n")))):
        try:
            statements = ast.parse(text).body
        except _UNREADABLE:  # perhaps only because its lines are indented
            continue
        return [_assertion(statement) for statement in statements]
    raise ValueError(f"the test {source[:80]!r} is not Python")


def _assertion(statement: ast.stmt) -> Test:
    """The expected side must be a literal, so that it can stay out of the child process."""
    match statement.test if isinstance(statement, ast.Assert) else None:
        case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
            for call, value in ((left, right), (right, left)):
                if _is_literal(value) and not _is_literal(call):
                    return Test(ast.unparse(call), ast.unparse(value))
        case ast.Call() as call if not _compares(call):
            return Test(f"bool({ast.unparse(call)})", "True")
        case ast.UnaryOp(ast.Not(), ast.Call() as call) if not _compares(call):
            return Test(f"bool({ast.unparse(call)})", "False")
    raise ValueError(f"the test {ast.unparse(statement)[:80]!r} is not `assert call == literal`")


def _compares(call: ast.Call) -> bool:
    """As `math.isclose(f(1), 2.0)` does, with the expected value inside the call."""
    close = ast.unparse(call.func).endswith(("isclose", "allclose"))
    return close or any(isinstance(node, ast.Compare) for node in ast.walk(call))


def _is_literal(node: ast.expr) -> bool:
    try:
        ast.literal_eval(node)
    except _UNREADABLE:
        return False
    return True
