"""Call a notebook's function in a limited process, which is never told the right answers."""

import ast
import json
import re
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlworkbench import pocket
from rlworkbench.core.sandbox.programs import Limits, run_harness
from rlworkbench.course.grading.definitions import Definitions, Missing, library_folders

SECONDS, MEMORY = 10, 2**30
STAGE_SECONDS, TRAINING_SECONDS = 120, 600
_PROBES = Path(__file__).parents[1] / "keys" / "assignments" / "probes.py"
_LARGE = re.compile(r"\b(?:import|from) .*\b(?:torch|transformers|numpy|scipy|pandas|matplotlib)\b")
# Importing these takes seconds, and reserves far more address space than it uses.
_FOR_LARGE_LIBRARIES = 30, 2**34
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

    @property
    def unwritten(self) -> bool:
        return self.failure.startswith("It raised NotImplementedError")


def call(definitions: Definitions, function: str, inputs: Sequence[tuple[Any, ...]]) -> Returned:
    return _evaluate(definitions, function, [f"{function}(*{each!r})" for each in inputs])


def probe(definitions: Definitions, stage: str, given: dict[str, Any], trains: bool) -> Returned:
    """An assignment's function is called by its probe, which may load the pocket model."""
    limits = Limits(TRAINING_SECONDS if trains else STAGE_SECONDS, _FOR_LARGE_LIBRARIES[1])
    arguments = f"{given!r} | {{'pocket': str(__import__('rlworkbench.pocket').pocket.FOLDER)}}"
    observe = f"__import__('rlworkbench.probes').probes.observe({stage!r}, {stage}, {arguments})"
    return _evaluate(definitions, stage, [observe], limits)


def _stand_in(package: Path) -> None:
    """All that an answer finds under the name rlworkbench: the pocket model, and the probes."""
    shutil.copytree(pocket.FOLDER, package / "pocket" / pocket.FOLDER.name)
    shutil.copy(pocket.__file__, package / "pocket")
    shutil.copy(_PROBES, package)
    (package / "__init__.py").touch()


def _evaluate(
    definitions: Definitions,
    function: str,
    expressions: Sequence[str],
    limits: Limits | None = None,
) -> Returned:
    try:
        program = definitions.program_for(function)
    except Missing as reason:
        return Returned([], str(reason))
    if limits is None:
        limits = Limits(*(_FOR_LARGE_LIBRARIES if _LARGE.search(program) else (SECONDS, MEMORY)))
    with tempfile.TemporaryDirectory() as folder:
        _stand_in(Path(folder, "rlworkbench"))
        libraries = [folder, *library_folders()]
        files = {
            "solution.py": _START.format(libraries=libraries) + program,
            "calls.json": json.dumps([f"_as_json({expression})" for expression in expressions]),
        }
        done, values = run_harness(files, limits, libraries), list[Any]()
    for line in done.stdout.splitlines()[: len(expressions)]:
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
    if len(values) == len(expressions):
        return Returned(values)
    if done.timed_out:
        return Returned(values, f"It was stopped after {limits.seconds} seconds.", timed_out=True)
    return Returned(values, "It wrote too much." if done.overflowed else "Its process ended early.")
