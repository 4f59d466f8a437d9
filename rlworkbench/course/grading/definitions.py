"""From a notebook, only the statements that one function needs.

Scratch work is never run, so it cannot crash or stall an answer that does not use it.
"""

import ast
import copy
import re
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

MAX_CELL = 100_000  # characters
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class Missing(Exception):
    """There is nothing to run. The message says why."""


class Definitions:
    def __init__(self, cells: Sequence[str], counts: Sequence[int | None] = ()) -> None:
        """`counts` are the cells' execution counts, if the notebook has them."""
        self.unreadable: list[tuple[str, str]] = []  # a cell, and what is wrong with it
        self.statements: list[ast.stmt] = []
        ran = defaultdict[int, list[ast.stmt]](list)
        for cell, count in zip_longest(cells, counts):
            try:
                statements = _parse(cell)
            except _UNREADABLE as error:
                self.unreadable.append((cell, str(error) or "it is nested too deeply"))
                continue
            self.statements += statements
            if isinstance(count, int):
                ran[count] += statements
        self.as_run = [statement for count in sorted(ran) for statement in ran[count]]
        self.setters = _setters(self.statements)

    def views(self, function: str) -> list["Definitions"]:
        """The different programs that may be the answer. What its check saw comes first.

        Counts go stale and cells get edited, so the notebook is also read from the top: to the
        check, to the last `def`, and to the end.
        """
        readings = [
            _through_check(self.as_run, function),
            _through_check(self.statements, function),
            _through_def(self.as_run, function),
            _through_def(self.statements, function),
            self.statements,
        ]
        found: dict[str, Definitions] = {}
        for statements in readings:
            view = copy.copy(self)
            view.statements, view.setters = statements, _setters(statements)
            if function in view.setters:
                found.setdefault(view.program_for(function), view)
        return [*found.values()] or [self]

    def is_blank(self, function: str) -> bool:
        """Whether it is still as it was handed out, so that there is no need to run it."""
        last = [self.statements[place] for place in self.setters.get(function, ())[-1:]]
        match last:
            case [ast.FunctionDef(body=[ast.Raise(exc=ast.Name(id="NotImplementedError"))])]:
                return True
        return False

    def objection(self, function: str) -> str:
        """Why it could not run when it is marked. A student's check and the marker both ask."""
        seen, wanted = set[str](), [function]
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
                wanted += _globals_in(symtable.symtable(ast.unparse(statement), "", "exec"))
                if _replaces(statement, name):
                    break
        return ""

    def program_for(self, function: str) -> str:
        """Each statement may fail by itself, as a cell may."""
        if function not in self.setters:
            for cell, reason in self.unreadable:
                if re.search(rf"\bdef\s+{function}\b", cell):
                    raise Missing(f"Its cell cannot be read as Python: {reason}.")
            raise Missing(f"The notebook does not define {function}. Was its cell deleted?")
        chosen, seen, wanted = set[int](), set[str](), [function, "*"]
        while wanted:
            if (name := wanted.pop()) not in seen:
                seen.add(name)
                for place in set(self.setters.get(name, ())) - chosen:
                    chosen.add(place)
                    wanted += _globals_in(
                        symtable.symtable(ast.unparse(self.statements[place]), "", "exec")
                    )
        ignore = [ast.ExceptHandler(None, None, [ast.Pass()])]
        tried = (ast.Try([self.statements[place]], ignore, [], []) for place in sorted(chosen))
        return "\n".join(map(ast.unparse, tried))

    def value_of(self, name: str) -> object:
        """The literal that the notebook last gave to a name, or None."""
        for place in reversed(self.setters.get(name, ())):
            match self.statements[place]:
                case ast.Assign(value=ast.Constant(value)):
                    return value
        return None


def library_folders() -> list[str]:
    return [*site.getsitepackages(), *[site.getusersitepackages()] * bool(site.ENABLE_USER_SITE)]


def _is_there_when_marked(module: str) -> bool:
    """Of this package, which holds the answers, only the pocket model is."""
    top = module.partition(".")[0]
    if top == "rlworkbench":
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
                    ast.Name("check") | ast.Attribute(attr="check"), [ast.Constant(name), given, *_]
                )
            ) if name == exercise:
                checked = ast.unparse(given)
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
    found: list[ast.stmt] = []
    for statement in tree.body:
        match statement:
            case ast.ImportFrom(module="__future__"):
                pass
            case ast.ImportFrom(module, names, level):
                found += [ast.ImportFrom(module, [name], level) for name in names]
            case ast.Import(names):
                found += [ast.Import([name]) for name in names]
            case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if (
                len(targets) == len(values)
                and all(isinstance(target, ast.Name) for target in targets)
                and not _names_in(*targets) & _names_in(*values)
            ):
                pairs = zip(targets, values, strict=True)
                found += [ast.Assign([target], value, lineno=0) for target, value in pairs]
            case _:
                found.append(statement)
    return found


def _tree(cell: str) -> ast.Module:
    return _WithoutTiming().visit(ast.parse(TransformerManager().transform_cell(cell), "the cell"))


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


def _setters(statements: list[ast.stmt]) -> dict[str, list[int]]:
    """For each name, the places of the statements that set it."""
    modules = {name for s in statements if _is_import(s) for name in _set_by(s, set())}
    found = defaultdict(list)
    for place, statement in enumerate(statements):
        for name in _set_by(statement, modules):
            found[name].append(place)
    return found


def _set_by(statement: ast.stmt, modules: set[str]) -> set[str]:
    """The names that it assigns or deletes, or whose value it may change by an item or a method."""
    found, nodes = set[str](), list[ast.AST]([statement])
    while nodes:
        match node := nodes.pop():
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
            ):
                found.add(name)
                continue
            case ast.alias(name=name, asname=other):
                found.add(other or name.partition(".")[0])
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()):
                found.add(name)
            case (
                ast.Subscript(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Attribute(value=ast.Name(id=name), ctx=ast.Store())
                | ast.Expr(value=ast.Call(func=ast.Attribute(value=ast.Name(id=name))))
            ) if name not in modules:
                found.add(name)
        nodes += ast.iter_child_nodes(node)
    return found


def _globals_in(scope: symtable.SymbolTable) -> Iterator[str]:
    yield from (s.get_name() for s in scope.get_symbols() if s.is_global() and s.is_referenced())
    for inner in scope.get_children():
        yield from _globals_in(inner)
