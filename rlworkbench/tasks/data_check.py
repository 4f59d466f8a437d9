"""The check before training: does the verifier pay each reference, and refuse a wrong answer?"""

import random
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from rlworkbench.core.records import Problem, Status
from rlworkbench.rlvr.functions import Verifier
from rlworkbench.rlvr.verifiers.code_tests import PASSES, fenced, tests_in

_NAMED = 5  # rows that a message lists
CODE_VERIFIERS = ("code", "all_tests")
_WRONG = (r"The answer is \boxed{none of these}.", "", "qz " * 200)


@dataclass
class DataCheck:
    """How a verifier graded a file's references, and wrong answers."""

    rows: int
    graded: int = 0
    paid: int = 0  # references
    unpaid: list[str] = field(default_factory=list)  # each row, with the verifier's reason
    doubted: list[str] = field(default_factory=list)  # its answer is paid, but not its solution
    pay_anything: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        untried = ""
        if self.graded < self.rows:
            untried = f" (of {self.rows:,}: the rest were not tried)"
        return (
            f"Tried on {self.graded:,} rows{untried}: it pays {self.paid:,} of "
            f"{self.paid + len(self.unpaid):,} references, and a wrong answer on "
            f"{len(self.pay_anything):,}."
        )

    @property
    def warnings(self) -> list[str]:
        kinds = {
            "The reference is not paid": self.unpaid,
            "The answer is paid, but not the solution,": self.doubted,
            "A wrong answer is paid": self.pay_anything,
        }
        return [
            f"{what} in {len(rows):,} of them: {'; '.join(rows[:_NAMED])}"
            for what, rows in kinds.items()
            if rows
        ]

    def fault(self, built_in: bool) -> str:
        """Why not to train. A user's verifier may want a format that no reference is in."""
        if len(self.pay_anything) > self.graded / 2:
            return (
                f"The verifier pays a wrong answer on {len(self.pay_anything):,} of "
                f"{self.graded:,} rows, such as {self.pay_anything[0]}, so there is nothing to "
                "learn. Mend the verifier or the tests."
            )
        if built_in and len(self.unpaid) > self.paid:
            return (
                f"The references of {len(self.unpaid):,} of {self.graded:,} rows are not paid, "
                f"such as {self.unpaid[0]}. Name the right column with --column answer=NAME, or "
                "choose a verifier: exact or phrase for text, code for tests, or file.py:function."
            )
        return ""


def check_up(
    problems: Sequence[Problem],
    verifier: Verifier,
    name: str,
    seconds: float,
    most: int | None = None,
) -> DataCheck:
    """`name` is the verifier's, if it is built in. Rows go in a seeded order, for `seconds`."""
    check = DataCheck(len(problems))
    deadline = time.monotonic() + seconds
    for problem in random.Random(0).sample(problems, min(most or len(problems), len(problems))):
        if time.monotonic() > deadline:
            break
        check.graded += 1
        row = repr(" ".join(problem.prompt.split())[:60])
        reasons: list[str] = []
        for reference in _references(problem, name):
            verdict = verifier(reference, problem, False)
            if verdict.status is Status.correct:
                check.paid += 1
                if reasons and problem.solution and name in ("answer", "mixed"):
                    check.doubted.append(f"{row} ({reasons[0]})")
                break
            reasons.append(f"given {reference[:120]!r}, {' '.join(verdict.evidence.split())[:120]}")
        else:
            if reasons:
                check.unpaid.append(f"{row} ({reasons[0]})")
        if all(verifier(w, problem, False).status is Status.correct for w in _wrong(problem, name)):
            check.pay_anything.append(row)
    return check


def _references(problem: Problem, verifier: str) -> list[str]:
    """Right responses. Any text equals itself in a box, so only a short answer is put in one."""
    answer = "" if problem.answer == PASSES else problem.answer
    written = [text for text in (problem.solution, answer) if text]
    if verifier in CODE_VERIFIERS:
        return [fenced(problem.solution)] if problem.solution else []
    if verifier == "reasoning_gym":
        return [problem.solution] if problem.solution else []
    is_short = len(re.findall(r"(?<![\\\w])[^\W\d]{2,}", answer)) <= 8
    if answer and is_short and not re.search(r"""\b(?:def|return|import) |\{\s*["']""", answer):
        written += [rf"\boxed{{{answer}}}", f"#### {answer}", f"<answer>{answer}</answer>"]
    return written


def _wrong(problem: Problem, verifier: str) -> Sequence[str]:
    if verifier not in CODE_VERIFIERS:
        return _WRONG
    names = re.findall(r"(\w+)\(", tests_in(problem.extra)[0][0].input)
    blank = f"def {names[-1]}(*args, **kwargs):\n    pass" if names else "pass"
    return [fenced(blank)]


def describe_choice(verifier: str, why: str, unused: Sequence[str]) -> str:
    """The line that says how a file will be graded."""
    return f"Verifier: {verifier}, because {why}. Columns not used: {', '.join(unused) or 'none'}."
