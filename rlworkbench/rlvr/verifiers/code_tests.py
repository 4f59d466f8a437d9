"""A problem's tests, as people write them: Python with asserts, or standard input and output."""

import ast
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.printed import texts
from rlworkbench.rlvr.verifiers.asserts import UNREADABLE, parse, split_tests

COLUMNS = ("tests", "visible_tests", "test_list", "test_cases", "public_test_cases")
HIDDEN_COLUMNS = ("hidden_tests", "challenge_test_list", "private_test_cases")
SETUP_COLUMNS = ("test_imports", "test_setup_code")
OTHER_COLUMNS = ("test", "entry_point", "stub")  # HumanEval's, whose prompt is the stub
MAX_TESTS = 1000  # of one problem


@dataclass(frozen=True)
class Test:
    __test__ = False  # not one for pytest to collect

    input: str  # an expression, or the text on standard input
    expected: str  # a Python literal, or the text on standard output
    is_call: bool = True
    judge: str = ""  # a program that decides, where there is no one expected value
    stub: str = ""  # runs before the solution
    setup: str = ""  # and this after it

    def passes(self, actual: str) -> bool:
        if not self.is_call:
            return _lines(actual) == _lines(self.expected)
        try:
            return _equal(ast.literal_eval(actual), ast.literal_eval(self.expected))
        except UNREADABLE:  # an object that is not plain data equals nothing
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
    keyed = {column_key(name): cell for name, cell in cells.items()}
    return any(name in COLUMNS for name in keyed) or "assert" in str(keyed.get("test"))


def tests_in(cells: Mapping[str, Any]) -> tuple[list[Test], list[Test]]:
    """The visible and the hidden tests. If none is hidden, every second one becomes so."""
    keyed = {column_key(name): cell for name, cell in cells.items()}
    shown = COLUMNS if keyed.keys() & set(COLUMNS) else ("test",)
    visible, hidden = (
        [test for name, cell in keyed.items() if name in names for test in _read(cell, keyed)]
        for names in (shown, HIDDEN_COLUMNS)
    )
    if not 0 < len(visible) <= MAX_TESTS - len(hidden):
        raise ValueError(f"a problem needs between 1 and {MAX_TESTS} tests of its solution")
    return (visible, hidden) if hidden else (visible[::2], visible[1::2])


def _read(cell: Any, row: Mapping[str, Any]) -> list[Test]:
    if isinstance(cell, str) and cell.lstrip().startswith("["):  # a list in a spreadsheet's cell
        for read in (json.loads, ast.literal_eval):
            try:
                return _read(list(read(cell.strip())), row)
            except (json.JSONDecodeError, *UNREADABLE[1:]):
                continue
    statements, scripts = [], []
    for item in cell if isinstance(cell, list) else [] if cell is None else [cell]:
        if isinstance(item, str):
            statements += parse(item)
        elif isinstance(item, dict):
            scripts.append(_input_and_output({column_key(k): v for k, v in item.items()}))
        else:
            raise ValueError(f"the test {str(item)[:80]} is neither an assert nor an object")
    stub, entry = (str(row.get(name) or "") for name in ("stub", "entry_point"))
    setup = "\n".join(str(line) for name in SETUP_COLUMNS for line in texts(row.get(name)))
    imports = [s for s in parse(setup) if isinstance(s, ast.Import | ast.ImportFrom)]
    return scripts + [
        Test(t.call, t.expected, True, t.judge, stub, f"{t.imports}\n{setup}".strip())
        for t in split_tests(statements, [*imports, *parse(stub)], entry.strip())
    ]


def _input_and_output(item: Mapping[str, Any]) -> Test:
    given, expected = item.get("input"), item.get("output", item.get("expected"))
    if not isinstance(given, str) or not isinstance(expected, str):
        raise ValueError(f"the test {str(item)[:80]} needs `input` and `output`, both as text")
    if item.get("testtype") not in (None, "stdin"):
        raise ValueError(f"write a {item['testtype']} test as `assert call == value`")
    return Test(given, expected, is_call=False)
