"""Call a notebook's function in a limited process, which is never told the right answers."""

import ast
import json
import re
import site
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlworkbench.core.sandbox.programs import Limits, run_harness
from rlworkbench.course.grading.definitions import Definitions, Missing

SECONDS, MEMORY = 10, 2**30
_LARGE = re.compile(r"\b(?:import|from) .*\b(?:torch|numpy|scipy|pandas)\b")
# Importing these takes seconds, and reserves far more address space than it uses.
_FOR_LARGE_LIBRARIES = 30, 2**34
_START = """from __future__ import annotations
import json as _json, os as _os, sys as _sys
_sys.path += {libraries!r}
_sys.modules["rlworkbench"] = None  # which holds the answers
_os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
_sys.stdout = _sys.stderr = open(_os.devnull, "w")
def _as_json(value):
    return _json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v))
"""


@dataclass(frozen=True)
class Returned:
    """The results of the calls that ended, and why the next one did not."""

    values: list[Any]
    failure: str = ""


def call(definitions: Definitions, function: str, inputs: Sequence[tuple[Any, ...]]) -> Returned:
    try:
        program = definitions.program_for(function)
    except Missing as reason:
        return Returned([], str(reason))
    seconds, memory = _FOR_LARGE_LIBRARIES if _LARGE.search(program) else (SECONDS, MEMORY)
    libraries = [
        *site.getsitepackages(),
        *([site.getusersitepackages()] if site.ENABLE_USER_SITE else []),
    ]
    files = {
        "solution.py": _START.format(libraries=libraries) + program,
        "calls.json": json.dumps([f"_as_json({function}(*{each!r}))" for each in inputs]),
    }
    done, values = run_harness(files, Limits(seconds, memory), libraries=libraries), list[Any]()
    for line in done.stdout.splitlines()[: len(inputs)]:
        try:
            if "error" in (reply := json.loads(line)):
                return Returned(values, f"It raised {reply['error'].splitlines()[0]}")
            values.append(json.loads(ast.literal_eval(reply["value"])))
        except (
            ValueError,
            SyntaxError,
            LookupError,
            TypeError,
            AttributeError,
            RecursionError,
            MemoryError,
        ):
            break
    if len(values) == len(inputs):
        return Returned(values)
    if done.timed_out:
        return Returned(values, f"It was stopped after {seconds} seconds. Does every loop end?")
    return Returned(values, "It wrote too much." if done.overflowed else "Its process ended early.")
