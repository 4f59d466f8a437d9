"""From a notebook, only the statements that one function needs.

Scratch work is never run, so it cannot crash or stall an answer that does not use it.
"""

import ast
import re
import symtable
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence

from IPython.core.inputtransformer2 import TransformerManager

MAX_CELL = 100_000  # characters
_UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)


class Missing(Exception):
    """There is nothing to run. The message says why."""


class Definitions:
    def __init__(self, cells: Sequence[str]) -> None:
        self.statements: list[ast.stmt] = []
        self.unreadable: list[tuple[str, str]] = []  # a cell, and what is wrong with it
        for cell in cells:
            try:
                self.statements += _parse(cell)
            except _UNREADABLE as error:
                self.unreadable.append((cell, str(error) or "it is nested too deeply"))
        imports = (s for s in self.statements if isinstance(s, ast.Import | ast.ImportFrom))
        modules = {name for statement in imports for name in _set_by(statement, set())}
        self.setters = defaultdict(list)
        for place, statement in enumerate(self.statements):
            for name in _set_by(statement, modules):
                self.setters[name].append(place)

    def is_blank(self, function: str) -> bool:
        """Whether it is still as it was handed out, so that there is no need to run it."""
        last = [self.statements[place] for place in self.setters.get(function, ())[-1:]]
        match last:
            case [ast.FunctionDef(body=[ast.Raise(exc=ast.Name(id="NotImplementedError"))])]:
                return True
        return False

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
        return "\n".join(
            ast.unparse(s if _imports_a_library(s) else ast.Try([s], ignore, [], []))
            for s in (self.statements[place] for place in sorted(chosen))
        )


def _parse(cell: str) -> list[ast.stmt]:
    if len(cell) > MAX_CELL:
        raise ValueError(f"it has over {MAX_CELL:,} characters")
    source = TransformerManager().transform_cell(re.sub(r"\A\s*%%(?:time|capture)\b.*", "", cell))
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(source, "the cell")
        symtable.symtable(ast.unparse(tree), "the cell", "exec")  # finds what parsing lets pass
    return [s for s in tree.body if getattr(s, "module", "") != "__future__"]


def _imports_a_library(statement: ast.stmt) -> bool:
    """Its failure is the reason to report, and not the missing name that would follow."""
    return isinstance(statement, ast.Import | ast.ImportFrom) and statement.names[0].name != "*"


def _set_by(statement: ast.stmt, modules: set[str]) -> set[str]:
    """The names that it assigns, or whose value it may change by an item or a method."""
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
            case ast.Name(id=name, ctx=ast.Store()):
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
