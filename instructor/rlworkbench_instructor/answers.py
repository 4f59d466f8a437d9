"""From a notebook, only the statements that one function needs.

Scratch work is never run, so it cannot crash or stall an answer that does not use it.
"""

import ast
import re

from rlworkbench.course.definitions import Cells, Definitions


def program_for(reading: Definitions, function: str) -> str:
    """Each statement may fail by itself, as a cell may."""
    places: set[int] = set()
    wanted = [function, "*"]
    while wanted:
        for place in set(reading.setters.get(wanted.pop(), ())) - places:
            places.add(place)
            wanted += reading.names_used_at(place)
    ignore = [ast.ExceptHandler(None, None, [ast.Pass()])]
    tried = (ast.Try([reading.statements[place]], ignore, [], []) for place in sorted(places))
    return "\n".join(map(ast.unparse, tried))


def candidates(cells: Cells, function: str) -> dict[str, Definitions]:
    """The different programs that may be the answer, each with the first reading that gives it."""
    programs: dict[str, Definitions] = {}
    for reading in cells.readings(function):
        programs.setdefault(program_for(reading, function), reading)
    return programs


def is_blank(reading: Definitions, function: str) -> bool:
    """Whether it is still as it was handed out, so that there is no need to run it."""
    match reading.statements[reading.setters[function][-1]]:
        case ast.FunctionDef(body=[ast.Raise(exc=ast.Name(id="NotImplementedError"))]):
            return True
    return False


def why_undefined(cells: Cells, function: str) -> str:
    for source, reason in cells.unreadable:
        if re.search(rf"\bdef\s+{function}\b", source):
            return f"Its cell cannot be read as Python: {reason}."
    return f"The notebook does not define {function}. Was its cell deleted?"


def last_literal(cells: Cells, name: str) -> object:
    """The literal that the notebook last gave to a name, or None."""
    whole = Definitions(cells.from_the_top)
    for place in reversed(whole.setters.get(name, ())):
        match whole.statements[place]:
            case ast.Assign(value=ast.Constant(value)):
                return value
    return None
