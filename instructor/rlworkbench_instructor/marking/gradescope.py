"""Gradescope: the bundle that it builds an autograder from, and the results that it reads."""

import re
import shlex
import shutil
import sysconfig
import tempfile
from importlib.metadata import requires, version
from pathlib import Path
from typing import Any

import rlworkbench
import rlworkbench_instructor
from rlworkbench.core.errors import UserError
from rlworkbench.core.store import atomic
from rlworkbench_instructor.marking.marks import Submission
from rlworkbench_instructor.masters import MATERIAL, SOLUTIONS, find_masters

_SETUP = """#!/usr/bin/env bash
set -euo pipefail
cd /autograder/source
apt-get update && apt-get install -y bubblewrap python3-venv
python3 -m venv installer && installer/bin/pip install uv
installer/bin/uv venv --python {python} venv
installer/bin/uv pip install --python venv --torch-backend cpu -r requirements.txt
"""
_RUN = """#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"
export PYTHONPATH="$PWD/source:$PWD/source/instructor"{isolation}
rm -rf results/grades
source/venv/bin/python -m rlworkbench grade submission --gradescope {flags} --out results/grades
cp results/grades/results.json results/
"""


def results(student: Submission) -> dict[str, Any]:
    """Gradescope's results.json. Everything in it is shown as plain text."""
    tests = [
        {
            "name": mark.exercise,
            "score": int(mark.passed),
            "max_score": 1,
            "status": "passed" if mark.passed else "failed",
            "output": mark.reason,
        }
        for mark in student.marks
    ]
    formats = dict.fromkeys(["output_format", "test_output_format", "test_name_format"], "text")
    return {"output": "\n".join(student.notes), "tests": tests} | formats


def write_bundle(out: Path, lesson: str, cohort: int, sandbox: bool) -> None:
    """Both packages and the solutions, laid out as in a checkout, with Gradescope's two scripts."""
    (master,) = find_masters([lesson])
    if out.exists():
        raise UserError(f"{out} exists already. Choose another --out.")
    with tempfile.TemporaryDirectory() as name:
        source, clutter = Path(name, "source"), shutil.ignore_patterns("__pycache__", ".*", "runs")
        for package, place in [
            (rlworkbench, source),
            (rlworkbench_instructor, source / "instructor"),
        ]:
            shutil.copytree(package.__path__[0], place / package.__name__, ignore=clutter)
        shutil.copytree(SOLUTIONS, source / SOLUTIONS.relative_to(MATERIAL), ignore=clutter)
        (source / "requirements.txt").write_text(_requirements())
        isolation = "" if sandbox else "\nexport RLWB_SANDBOX=plain"
        flags = shlex.join(["--lesson", master.stem, "--cohort", str(cohort)])
        scripts = {
            "setup.sh": _SETUP.format(python=sysconfig.get_python_version()),
            "run_autograder": _RUN.format(isolation=isolation, flags=flags),
        }
        for file, text in scripts.items():
            (source / file).write_text(text, newline="\n")
            (source / file).chmod(0o755)
        with atomic(out) as scratch:
            shutil.copyfile(shutil.make_archive(f"{name}/bundle", "zip", source), scratch)


def _requirements() -> str:
    """At the versions installed here, so that a mark there agrees with a mark here."""
    needed = (line for line in requires("rlworkbench") or () if "extra ==" not in line)
    names = (re.split(r"[^\w.-]", line)[0] for line in needed)
    return "".join(f"{name}=={version(name).partition('+')[0]}\n" for name in names)
