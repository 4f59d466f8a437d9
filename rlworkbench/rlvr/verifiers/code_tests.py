"""A code problem's tests, read from its columns: ours, MBPP's or HumanEval's.

They are split so that what is expected never enters the solution's process. `assert call ==
literal` is a call and a value. Any other test becomes a judge: the same program, with each call of
the solution replaced by `_result("that call")`. judge.py runs it, apart.
"""

import ast
import builtins
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from rlworkbench.core import syntax
from rlworkbench.core.records import Problem
from rlworkbench.core.text_files import column_key, texts

_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError, OverflowError)
_CONVERSIONS = ("list", "tuple", "set", "dict", "sorted", "len", "str")
_IMPORTS = ast.Import | ast.ImportFrom

COLUMNS = ("tests", "visible_tests", "test_list", "test_cases", "public_test_cases")
_HIDDEN_COLUMNS = ("hidden_tests", "challenge_test_list", "private_test_cases")
_SETUP_COLUMNS = ("test_imports", "test_setup_code")
_HUMANEVAL_COLUMNS = ("test", "entry_point", "stub")  # its prompt is the stub
_SOLUTION_COLUMNS = ("canonical_solution", "code")
ALL_COLUMNS = {*COLUMNS, *_HIDDEN_COLUMNS, *_SETUP_COLUMNS, *_HUMANEVAL_COLUMNS, *_SOLUTION_COLUMNS}
PASSES = "code that passes the tests"  # the answer of a code problem that gives none
_MAX_TESTS = 1000  # of one problem


@dataclass(frozen=True)
class Test:
    """One call of a solution, or one run of it as a script."""

    __test__ = False  # not one for pytest to collect

    input: str  # an expression, or the text on standard input
    expected: str  # a Python literal, or the text on standard output
    is_call: bool = True
    judge: str = ""  # a program that decides, where there is no one expected value
    stub: str = ""  # runs before the solution
    setup: str = ""  # and this after it

    def passes(self, actual: str) -> bool:
        """Whether the solution's result, as text, is the expected one."""
        if not self.is_call:
            return _lines(actual) == _lines(self.expected)
        try:
            return _equal(syntax.literal_eval(actual), syntax.literal_eval(self.expected))
        except _UNREADABLE:  # an object that is not plain data equals nothing
            return False


def has_tests(cells: Mapping[str, Any]) -> bool:
    """Whether a row is a code problem."""
    keyed = {column_key(name): cell for name, cell in cells.items()}
    return any(name in COLUMNS for name in keyed) or "assert" in str(keyed.get("test"))


def tests_in(cells: Mapping[str, Any]) -> tuple[list[Test], list[Test]]:
    """The visible and the hidden tests. If none is hidden, every second one becomes so."""
    keyed = {column_key(name): cell for name, cell in cells.items()}
    shown = COLUMNS if keyed.keys() & set(COLUMNS) else ("test",)
    visible, hidden = (
        [test for name, cell in keyed.items() if name in names for test in _read(cell, keyed)]
        for names in (shown, _HIDDEN_COLUMNS)
    )
    if not 0 < len(visible) <= _MAX_TESTS - len(hidden):
        raise ValueError(f"a problem needs between 1 and {_MAX_TESTS} tests of its solution")
    return (visible, hidden) if hidden else (visible[::2], visible[1::2])


def as_code_problem(problem: Problem, cells: Mapping[str, Any]) -> Problem:
    """With its stub and solution. Raises `ValueError` if its tests cannot be run."""
    if stub := _stub(problem.prompt, str(cells.get("entry_point") or "")):
        problem = replace(problem, extra={**problem.extra, "stub": stub})
    first = tests_in(problem.extra)[0][0]
    code = next((cells[name] for name in _SOLUTION_COLUMNS if isinstance(cells.get(name), str)), "")
    if code.strip() and not problem.solution:
        whole = f"{stub}\n{code}" if stub and code.lstrip("\r\n")[0].isspace() else code
        problem = replace(problem, solution=fenced(whole))
    if problem.answer:
        return problem
    # Tests call a function by name, so a prompt that never names it shows the first test.
    prompt = problem.prompt
    called = re.findall(r"(\w+)\(", first.input)
    if first.is_call and not any(f"{name}(" in prompt or f"`{name}`" in prompt for name in called):
        result = f"should give `{first.expected}`" if first.expected else "will be called"
        prompt = f"{prompt}\nFor example, `{first.input}` {result}."
    return replace(problem, prompt=prompt, answer=PASSES)


def fenced(code: str) -> str:
    """Code as a reply gives it."""
    return code if re.search(r"(?m)^ *```", code) else f"```python\n{code.rstrip()}\n```"


def _stub(prompt: str, entry: str) -> str:
    """The prompt, if it is Python that begins the function."""
    try:
        return prompt if entry and f"def {entry}(" in prompt and _parse(prompt) else ""
    except ValueError:
        return ""


def _read(cell: Any, row: Mapping[str, Any]) -> list[Test]:
    if isinstance(cell, str) and cell.lstrip().startswith("["):  # a list in a spreadsheet's cell
        for read in (json.loads, syntax.literal_eval):
            try:
                return _read(list(read(cell.strip())), row)
            except (json.JSONDecodeError, *_UNREADABLE[1:]):
                continue
    if cell is None:
        cell = []
    statements, scripts = [], []
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, str):
            statements += _parse(item)
        elif isinstance(item, dict):
            scripts.append(_input_and_output({column_key(k): v for k, v in item.items()}))
        else:
            raise ValueError(f"the test {str(item)[:80]} is neither an assert nor an object")
    stub, entry = (str(row.get(name) or "") for name in ("stub", "entry_point"))
    setup = "\n".join(str(line) for name in _SETUP_COLUMNS for line in texts(row.get(name)))
    imports = [s for s in _parse(setup) if isinstance(s, _IMPORTS)]
    calls = _split_tests(statements, [*imports, *_parse(stub)], entry.strip())
    return scripts + [replace(t, stub=stub, setup=f"{t.setup}\n{setup}".strip()) for t in calls]


def _input_and_output(item: Mapping[str, Any]) -> Test:
    typed, expected = item.get("input"), item.get("output", item.get("expected"))
    if not isinstance(typed, str) or not isinstance(expected, str):
        raise ValueError(f"the test {str(item)[:80]} needs `input` and `output`, both as text")
    if item.get("testtype") not in (None, "stdin"):
        raise ValueError(f"write a {item['testtype']} test as `assert call == value`")
    return Test(typed, expected, is_call=False)


def _parse(source: str) -> list[ast.stmt]:
    for text in (source.strip(), "\n".join(map(str.strip, source.split("\n")))):
        try:
            return syntax.parse(text).body
        except _UNREADABLE:  # perhaps only because its lines are indented
            continue
    raise ValueError(f"the test {source[:80]!r} is not Python")


def _split_tests(source: list[ast.stmt], trusted: list[ast.stmt], entry: str) -> list[Test]:
    """`trusted` is code that the tests may use: imports, and a stub's other functions."""
    statements = [*_opened(source, entry)]
    program = [s for s in statements if not isinstance(s, (ast.Assert, _IMPORTS))]
    imports = _imports([*trusted, *statements])
    helpers = [s for s in trusted if isinstance(s, ast.FunctionDef) and s.name != entry]
    variables = _names_set(program)
    as_judge = _AsJudge(variables | {helper.name for helper in helpers}, _names_set(imports), entry)
    setup = "\n".join(map(ast.unparse, imports))

    def judged(checks: list[ast.stmt]) -> list[Test]:
        as_judge.calls.clear()
        body = [as_judge.visit(check) for check in checks]
        if not as_judge.calls:  # `assert True` tests nothing
            return []
        judge = "\n".join(map(ast.unparse, [*imports, *helpers, *body]))
        return [Test(as_judge.calls[0].replace("_VALUE_", "..."), "", judge=judge, setup=setup)]

    tests, rest = [], []
    for statement in statements:
        if isinstance(statement, _IMPORTS):
            continue
        if not isinstance(statement, ast.Assert) or variables & _names_read(statement):
            rest.append(statement)
        elif plain := _call_and_literal(statement.test):
            call, literal = plain
            tests.append(Test(call, literal, setup=setup))
        else:
            tests += judged([statement])
    if any(isinstance(node, ast.Assert) for statement in rest for node in ast.walk(statement)):
        tests += judged(rest)
    if tests and not as_judge.anchored and all(test.judge for test in tests):
        raise ValueError("its tests compare the solution only with itself")
    return tests


def _opened(statements: Iterable[ast.stmt], entry: str) -> Iterator[ast.stmt]:
    """With the bodies of `check(candidate)` and of `test_...()` in place of those functions."""
    for statement in statements:
        match statement:
            case ast.FunctionDef(name=name) if name == "check" or re.match("test_|test$", name):
                candidate = [argument.arg for argument in statement.args.args]
                if candidate and not entry:
                    raise ValueError(f"the test {name}() needs an entry_point column")
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and node.id in candidate:
                        node.id = entry
                yield from statement.body
            case ast.Expr(ast.Call(ast.Name(name))) if re.match("check$|test_|test$|print$", name):
                continue
            case ast.If(ast.Compare(ast.Name("__name__"))):
                yield from _opened(statement.body, entry)
            case ast.ClassDef(bases=bases) if "TestCase" in "".join(map(ast.unparse, bases)):
                raise ValueError("its tests are unittest's. Write them as asserts")
            case _:
                yield statement


def _imports(statements: list[ast.stmt]) -> list[ast.stmt]:
    """Those that are written, and the `math` of a `math.isclose` that nothing imports."""
    written = [
        s for s in statements if isinstance(s, _IMPORTS) and "__future__" not in ast.unparse(s)
    ]
    for module in re.findall(r"(?m)^(?:import|from) (\w+)", "\n".join(map(ast.unparse, written))):
        if module not in sys.stdlib_module_names:
            raise ValueError(f"its tests need {module}, which is not in the standard library")
    nodes = [node for statement in statements for node in ast.walk(statement)]
    owners = {ast.unparse(node.value) for node in nodes if isinstance(node, ast.Attribute)}
    missing = (owners & sys.stdlib_module_names) - _names_set(statements)
    return [*written, *(ast.Import([ast.alias(name)]) for name in sorted(missing))]


def _names_set(trees: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        match node:
            case (
                ast.Name(name, ast.Store())
                | ast.FunctionDef(name)
                | ast.ClassDef(name)
                | ast.arg(name)
            ):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name.partition(".")[0])
    return names


def _names_read(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _call_and_literal(test: ast.expr) -> tuple[str, str] | None:
    match test:
        case ast.Compare(left, [ast.Eq() | ast.Is()], [right]):
            for call, value in ((left, right), (right, left)):
                if _is_literal(value) and _names_read(call) and not _compares(call):
                    return ast.unparse(call), ast.unparse(value)
        case ast.Call() as call if not _compares(call):
            return f"bool({ast.unparse(call)})", "True"
        case ast.UnaryOp(ast.Not(), ast.Call() as call) if not _compares(call):
            return f"bool({ast.unparse(call)})", "False"
    return None


def _compares(call: ast.expr) -> bool:
    """As `math.isclose(f(1), 2.0)` does, with the expected value inside the call."""
    text = ast.unparse(call)
    inside = isinstance(call, ast.Compare) or re.match(r"(?:all|any|bool)\(.*[=<>]", text)
    return bool(inside or re.match(r"[\w.]*(?:isclose|allclose)\(|abs\(.* - ", text))


def _is_literal(node: ast.expr) -> bool:
    try:
        syntax.literal_eval(node)
    except _UNREADABLE:
        return False
    return True


class _AsJudge(ast.NodeTransformer):
    """Rewrites tests as a judge. A name that neither Python nor they define is the solution's."""

    def __init__(self, variables: set[str], modules: set[str], entry: str) -> None:
        self.variables = set(variables)
        self.modules = modules
        self.entry = entry
        self.results: set[str] = set()  # the variables that hold what the solution gave
        self.calls: list[str] = []
        self.anchored = False  # whether any assert holds a result against something else

    def is_theirs(self, node: ast.AST) -> bool:
        match node:
            case ast.Name(name):
                ours = name in self.variables or name in self.modules or hasattr(builtins, name)
                return name == self.entry or not ours
            case ast.Call(ast.Name(name), [argument], []) if name in _CONVERSIONS:
                return self.is_theirs(argument)  # a generator must become a list over there
            case ast.Call(inner) | ast.Attribute(inner) | ast.Subscript(inner):
                return self.is_theirs(inner)
        return False

    def visit(self, node: ast.AST) -> ast.AST:
        match node:
            case ast.Assert(test):
                sides = [test.left, *test.comparators] if isinstance(test, ast.Compare) else []
                self.anchored |= not (sides and all(map(self.is_theirs, sides)))
                self.variables |= _names_set([test])  # a comprehension's variables
                text = ast.unparse(test)
                condition = ast.unparse(self.visit(test))
                return syntax.parse(f"_assert(lambda: {condition}, {text!r})").body[0]
            case ast.Expr(ast.Call() as call) if self.is_theirs(call) or self.is_a_method(call):
                raise ValueError(
                    f"the test {ast.unparse(call)[:60]!r} changes an object, which cannot pass "
                    "between processes. Put it in a test_setup_code column"
                )
            case ast.Assign(targets, value) if self.is_theirs(value):
                self.results |= _names_set(targets)
            case ast.expr() if self.is_theirs(node):
                values = self.take_values(node)
                self.calls.append(ast.unparse(node))
                return ast.Call(ast.Name("_result"), [ast.Constant(self.calls[-1]), *values], [])
        return self.generic_visit(node)

    def is_a_method(self, call: ast.Call) -> bool:
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        return isinstance(owner, ast.Name) and owner.id in self.results

    def take_values(self, node: ast.expr) -> list[ast.expr]:
        """Arguments that use the tests' variables are worked out by the judge, and sent as data."""
        if isinstance(node, ast.Attribute | ast.Subscript):
            return self.take_values(node.value)
        if not isinstance(node, ast.Call):
            return []
        values = self.take_values(node.func)

        def sent(argument: ast.expr) -> ast.expr:
            if self.is_theirs(argument):
                values.extend(self.take_values(argument))
            elif (_names_read(argument) - _names_set([argument])) & self.variables:
                values.append(self.visit(argument))  # type: ignore[arg-type]
                return ast.Name("_VALUE_")
            return argument

        for place, argument in enumerate(node.args):
            if isinstance(argument, ast.Starred):
                argument.value = sent(argument.value)
            else:
                node.args[place] = sent(argument)
        for keyword in node.keywords:
            keyword.value = sent(keyword.value)
        return values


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
