"""Which of a notebook's statements make up an answer, and whether they can run when it is marked.

A student's check and the marker both read a notebook through this, so that they agree.
"""

import ast
import site
import symtable
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import PathFinder
from itertools import zip_longest

from IPython.core.inputtransformer2 import TransformerManager

from rlworkbench.core import syntax

MAX_CELL = 100_000  # characters
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class Cells:
    """A notebook's code. `counts` are the cells' execution counts, if it has them."""

    def __init__(self, sources: Sequence[str], counts: Sequence[int | None] = ()) -> None:
        self.unreadable: list[tuple[str, str]] = []  # a cell, and what is wrong with it
        self.from_the_top: list[ast.stmt] = []
        by_count = defaultdict[int, list[ast.stmt]](list)
        for source, count in zip_longest(sources, counts):
            try:
                statements = _parse(source)
            except _UNREADABLE as error:
                self.unreadable.append((source, str(error) or "it is nested too deeply"))
                continue
            self.from_the_top += statements
            if isinstance(count, int):
                by_count[count] += statements
        self.as_run = [statement for count in sorted(by_count) for statement in by_count[count]]

    def readings(self, function: str) -> list["Definitions"]:
        """The readings that define the function. What its check saw comes first.

        Counts go stale and cells get edited, so the notebook is also read from the top: to the
        check, to the last `def`, and to the end.
        """
        orders = [
            _through_check(self.as_run, function),
            _through_check(self.from_the_top, function),
            _through_def(self.as_run, function),
            _through_def(self.from_the_top, function),
            self.from_the_top,
        ]
        return [reading for reading in map(Definitions, orders) if function in reading.setters]


class Definitions:
    """Statements in one order, and for each name the places of those that set it."""

    def __init__(self, statements: list[ast.stmt]) -> None:
        self.statements = statements
        imports = filter(_is_import, statements)
        modules = {name for statement in imports for name in _set_by(statement, set())}
        self.setters: dict[str, list[int]] = {}
        for place, statement in enumerate(statements):
            for name in _set_by(statement, modules):
                self.setters.setdefault(name, []).append(place)

    def names_used_at(self, place: int) -> list[str]:
        source = ast.unparse(self.statements[place])
        return list(_globals_in(symtable.symtable(source, "", "exec")))

    def objection(self, function: str) -> str:
        """Why the function could not run when it is marked, if it could not."""
        seen = set()
        wanted = [function]
        while wanted:
            if (name := wanted.pop()) in seen:
                continue
            seen.add(name)
            for place in reversed(self.setters.get(name, ())):
                statement = self.statements[place]
                for module in _imports_in(statement):
                    if not _is_there_when_marked(module):
                        return (
                            f"It needs {module}, which is absent when it is marked. Use its "
                            "arguments, your own code in this notebook, and installed libraries."
                        )
                wanted += self.names_used_at(place)
                if _replaces(statement, name):
                    break
        return ""


def library_folders() -> list[str]:
    if site.ENABLE_USER_SITE:
        return [*site.getsitepackages(), site.getusersitepackages()]
    return site.getsitepackages()


def _is_there_when_marked(module: str) -> bool:
    """Of the course's own packages, which know the right results, only the pocket model is."""
    top = module.partition(".")[0]
    if top in ("rlworkbench", "rlworkbench_instructor"):
        return module in ("rlworkbench.pocket", "rlworkbench.pocket.FOLDER")
    return top in sys.stdlib_module_names or bool(PathFinder.find_spec(top, library_folders()))


def _imports_in(statement: ast.stmt) -> Iterator[str]:
    for node in ast.walk(statement):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _replaces(statement: ast.stmt, name: str) -> bool:
    """Whether nothing that was done to the name before this statement matters after it."""
    if isinstance(statement, ast.Assign):
        is_whole = any(getattr(target, "id", "") == name for target in statement.targets)
        return is_whole and name not in _names_in(statement.value)
    return isinstance(statement, ast.FunctionDef | ast.ClassDef) or _is_import(statement)


def _names_in(*nodes: ast.expr) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}


def _through_check(statements: list[ast.stmt], exercise: str) -> list[ast.stmt]:
    """Up to the last `check("exercise", function)`, whatever that function is called."""
    for place, statement in reversed([*enumerate(statements)]):
        match statement:
            case ast.Expr(
                ast.Call(
                    ast.Name("check") | ast.Attribute(attr="check"),
                    [ast.Constant(name), answer, *_],
                )
            ) if name == exercise:
                checked = ast.unparse(answer)
                naming = [] if checked == exercise else _parse(f"{exercise} = {checked}")
                return statements[:place] + naming
    return []


def _through_def(statements: list[ast.stmt], function: str) -> list[ast.stmt]:
    ends = (
        end
        for end, statement in enumerate(statements, 1)
        if isinstance(statement, ast.FunctionDef) and statement.name == function
    )
    return statements[: max(ends, default=0)]


@lru_cache(maxsize=1024)  # a class's notebooks, and a master's edits, share most of their cells
def _parse(cell: str) -> list[ast.stmt]:
    """An import or `a, b = x, y` becomes several, so that an unused name cannot fail another."""
    if len(cell) > MAX_CELL:
        raise ValueError(f"it has over {MAX_CELL:,} characters")
    with warnings.catch_warnings(action="ignore"):
        tree = _tree(cell)
        symtable.symtable(ast.unparse(tree), "the cell", "exec")  # finds what parsing lets pass
    statements: list[ast.stmt] = []
    for statement in tree.body:
        match statement:
            case ast.ImportFrom(module="__future__"):
                pass
            case ast.ImportFrom(module, names, level):
                statements += [ast.ImportFrom(module, [name], level) for name in names]
            case ast.Import(names):
                statements += [ast.Import([name]) for name in names]
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if (
                len(targets) == len(values)
                and all(isinstance(target, ast.Name) for target in targets)
                and not _names_in(*targets) & _names_in(*values)
            ):
                pairs = zip(targets, values, strict=True)
                statements += [ast.Assign([target], value, lineno=0) for target, value in pairs]
            case _:
                statements.append(statement)
    return statements


def _tree(cell: str) -> ast.Module:
    source = TransformerManager().transform_cell(cell)
    return _WithoutTiming().visit(syntax.parse(source, "the cell"))


class _WithoutTiming(ast.NodeTransformer):
    """Puts the code that %time, %%time or %%capture runs in the magic's place."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | list[ast.stmt]:
        return _timed(node.value) or self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match _timed(node):
            case [ast.Expr(value)]:  # as in `x = %time f()`
                return value
        return self.generic_visit(node)


def _timed(node: ast.expr) -> list[ast.stmt]:
    match node:
        case ast.Call(
            ast.Attribute(attr="run_line_magic" | "run_cell_magic"),
            [ast.Constant("time" | "capture"), *_, ast.Constant(str(code))],
        ):
            with suppress(SyntaxError):  # which spoils only the magic, not its cell
                return _tree(code).body
    return []


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _set_by(statement: ast.stmt, modules: set[str]) -> set[str]:
    """The names that it assigns or deletes, or whose value it may change by an item or a method."""
    names: set[str] = set()
    nodes: list[ast.AST] = [statement]
    while nodes:
        match node := nodes.pop():
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
            ):
                names.add(name)
                continue
            case ast.alias(name=name, asname=other):
                names.add(other or name.partition(".")[0])
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                names.add(name)
            case (
                ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
            ) if name not in modules:
                names.add(name)
        nodes += ast.iter_child_nodes(node)
    return names


def _globals_in(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced())
    for inner in scope.get_children():
        yield from _globals_in(inner)
