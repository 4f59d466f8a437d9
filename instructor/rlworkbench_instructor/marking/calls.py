"""Call a notebook's function in a limited process, which is never told the right answers."""

import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlworkbench import course, pocket
from rlworkbench.core import syntax
from rlworkbench.core.sandbox.programs import Limits, run_harness
from rlworkbench.course.definitions import library_folders

SECONDS, MEMORY = 10, 2**30
STAGE_SECONDS, TRAINING_SECONDS = 120, 600
_PROBES = Path(course.__file__).with_name("probes.py")  # importing it would import torch
_LARGE = re.compile(r"\b(?:import|from) .*\b(?:torch|transformers|numpy|scipy|pandas|matplotlib)\b")
# Importing these takes seconds, and reserves far more address space than it uses.
LARGE_SECONDS, LARGE_MEMORY = 30, 2**34
# What reading a line may raise, when the student's own code wrote it.
_GARBLED = (ValueError, SyntaxError, LookupError, TypeError, AttributeError)
_START = """from __future__ import annotations
import json as _json, os as _os, sys as _sys
_sys.path += {libraries!r}
_os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", HOME=".", USER="student")
_sys.stdout = _sys.stderr = open(_os.devnull, "w")
class _Ignored:  # a notebook has `display` and magics without importing them
    def __call__(self, *arguments, **options): return self
    def __getattr__(self, name): return lambda *arguments, **options: None
display = get_ipython = _Ignored()
def _as_json(value):
    return _json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else repr(v))
"""


@dataclass(frozen=True)
class Returned:
    """The results of the calls that ended, and why the next one did not."""

    values: list[Any]
    failure: str = ""
    timed_out: bool = False  # which a busy machine can cause too
    unwritten: bool = False  # it raised NotImplementedError


def call(program: str, function: str, inputs: Sequence[tuple[Any, ...]]) -> Returned:
    """Call a warm-up's function with each tuple of arguments."""
    is_large = _LARGE.search(program)
    limits = Limits(LARGE_SECONDS, LARGE_MEMORY) if is_large else Limits(SECONDS, MEMORY)
    return _evaluate(program, [f"{function}(*{arguments!r})" for arguments in inputs], limits)


def probe(program: str, stage: str, inputs: dict[str, Any], trains: bool) -> Returned:
    """An assignment's function is called by its probe, which may load the pocket model."""
    limits = Limits(TRAINING_SECONDS if trains else STAGE_SECONDS, LARGE_MEMORY)
    arguments = f"{inputs!r} | {{'pocket': str(__import__('rlworkbench.pocket').pocket.FOLDER)}}"
    observe = f"__import__('rlworkbench.probes').probes.observe({stage!r}, {stage}, {arguments})"
    return _evaluate(program, [observe], limits)


def _stand_in(package: Path) -> None:
    """All that an answer finds under the name rlworkbench: two pocket models, and the probes."""
    for model in (pocket.FOLDER, pocket.FOLDERS["pocket-agent"]):
        shutil.copytree(model, package / "pocket" / model.name)
    shutil.copy(pocket.__file__, package / "pocket")
    shutil.copy(_PROBES, package)
    (package / "__init__.py").touch()


def _evaluate(program: str, expressions: Sequence[str], limits: Limits) -> Returned:
    with tempfile.TemporaryDirectory() as folder:
        _stand_in(Path(folder, "rlworkbench"))
        libraries = [folder, *library_folders()]
        files = {
            "solution.py": _START.format(libraries=libraries) + program,
            "calls.json": json.dumps([f"_as_json({expression})" for expression in expressions]),
        }
        done = run_harness(files, limits, libraries)
    values: list[Any] = []
    for line in done.stdout.splitlines()[: len(expressions)]:
        try:
            if "error" in (reply := json.loads(line)):
                error = reply["error"].splitlines()[0]
                unwritten = error.startswith("NotImplementedError")
                return Returned(values, f"It raised {error}", unwritten=unwritten)
            values.append(json.loads(syntax.literal_eval(reply["value"])))
        except (*_GARBLED, RecursionError, MemoryError):
            break
    if len(values) == len(expressions):
        return Returned(values)
    if done.timed_out:
        return Returned(values, f"It was stopped after {limits.seconds} seconds.", timed_out=True)
    return Returned(values, "It wrote too much." if done.overflowed else "Its process ended early.")
