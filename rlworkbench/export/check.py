"""Does an export start? It is loaded by a fresh process, in another folder."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.records import Group, Status
from rlworkbench.export.environment import PACKAGE
from rlworkbench.export.job import Job
from rlworkbench.sdpo.method import feedback_of
from rlworkbench.training.setup import Setup

SECONDS = 600
ADVICE = (
    "Only Python files that your code imports are copied, so keep its data in a module or in a "
    "column of the problems."
)


def check_elsewhere(folder: Path, original: Setup) -> None:
    """A function that fails with the original recipe too, say for want of a key, is only named."""
    faults = _faults_elsewhere(folder)
    known = faults_of(original) if faults else {}
    if new := [f"its {role} fails ({why})" for role, why in faults.items() if role not in known]:
        advice = "" if faults.keys() == {"TRL config"} else f" {ADVICE}"
        raise UserError(f"The export cannot start, so nothing was written: {new[0]}.{advice}")
    for role, why in faults.items():
        logging.getLogger(__name__).warning("The %s fails with the recipe too: %s", role, why)


def _faults_elsewhere(folder: Path) -> dict[str, str]:
    environment = os.environ | {"PYTHONPATH": str(folder / PACKAGE)}  # the copy, and no other code
    with tempfile.TemporaryDirectory() as elsewhere:
        report = Path(elsewhere) / "faults.json"
        command = [sys.executable, "-B", "-m", __name__, str(folder), str(report)]
        try:
            done = subprocess.run(
                command,
                cwd=elsewhere,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=SECONDS,
            )
        except subprocess.TimeoutExpired:
            return {"loading": f"it took over {SECONDS} seconds"}
        if report.exists():
            return dict(json.loads(report.read_text("utf-8")))
    last_words = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return {"loading": last_words or f"exit status {done.returncode}"}


def faults_of(setup: Setup) -> dict[str, str]:
    """What breaks on the first problem's solution or on a wrong reply, and why."""
    problem = setup.task.train[0]
    faults = {}
    texts = (problem.solution or problem.answer, "I cannot tell.")
    group = Group(problem, tuple(setup.policy.chat.written(problem, text) for text in texts))
    graded = setup.grader.grade(group).rollouts
    for attempt in graded:
        if attempt.verdict.status is Status.infra_error:
            faults["verifier or reward"] = attempt.verdict.evidence
    for attempt in setup.evaluator.judge(group).rollouts:
        if attempt.verdict.status is Status.infra_error:
            faults["evaluator"] = attempt.verdict.evidence
    if setup.recipe.method == "sdpo":
        feedback = feedback_of(setup)
        for attempt in graded:
            feedback(attempt.text, problem, attempt.verdict)
        if feedback.errors:
            faults["feedback"] = feedback.errors[0]
    return faults


def _faults_here(folder: Path) -> dict[str, str]:
    try:
        faults = faults_of(Job(folder).setup)
    except UserError as error:
        return {"loading": str(error).replace(f"{folder}{os.sep}", "")}
    if (folder / "trl.yaml").exists() and find_spec("trl"):
        from rlworkbench.export.trl_job import arguments, read_settings

        try:
            arguments(read_settings(folder), Path.cwd(), on_gpu=False)
        except (TypeError, ValueError, ImportError) as error:
            faults["TRL config"] = one_line(error)
    return faults


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(_faults_here(Path(sys.argv[1]))), "utf-8")
