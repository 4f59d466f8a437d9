"""Reading Python from any thread.

Python 3.11.7 counts a tree's depth in one place for all threads, so two that parse at once may
raise a SystemError. Here they take turns.
"""

import ast
import threading
from typing import Any

_TURN = threading.RLock()


def parse(source: str | bytes, filename: str = "<unknown>", mode: str = "exec") -> Any:
    """As `ast.parse`."""
    with _TURN:
        return ast.parse(source, filename, mode)


def literal_eval(source: str | ast.AST) -> Any:
    """As `ast.literal_eval`."""
    with _TURN:
        return ast.literal_eval(source)
