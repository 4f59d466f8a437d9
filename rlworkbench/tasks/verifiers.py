"""The verifiers that a recipe can name, and the check that one pays a file's own references."""

import random
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from rlworkbench.core.errors import unknown
from rlworkbench.core.records import Problem, Status, Verdict
from rlworkbench.core.user_functions import resolve
from rlworkbench.rlvr.grader import Verifier
from rlworkbench.rlvr.verifiers.answer import check_answer, gold_answer, stated_number
from rlworkbench.rlvr.verifiers.code import all_tests, visible_tests
from rlworkbench.rlvr.verifiers.code_tests import PASSES, fenced, tests_in
from rlworkbench.rlvr.verifiers.numbers import read_number
from rlworkbench.rlvr.verifiers.phrases import check_exact, check_json, check_phrase, is_json
from rlworkbench.rlvr.verifiers.schema import ANY, check_schema
from rlworkbench.rlvr.verifiers.tool_calls import check_tool_call
from rlworkbench.rlvr.verifiers.values import option_of
from rlworkbench.tasks import api, gym, market

MAX_WORDS = 8  # of an answer in words. A longer text is a solution, which has no one wording
_FORMULA = re.compile(r"[\\^=<>+*α-ω]|\d[a-z]|\w\(|^\[")
_NO_WORD = re.compile(
    r"\b(?:and|or|to|[ap]\.?m|pi|sqrt|sin|cos|tan|log|exp|[b-df-hj-np-tv-z]+|[a-zA-Z])\b"
)
TEXT_VERIFIERS = ("exact", "phrase", "ordered", "json", "json_schema", "mixed")

_NAMED = 5  # rows that a message lists
CODE_VERIFIERS = ("code", "all_tests")
_WRONG = (r"The answer is \boxed{none of these}.", "", "qz " * 200)


def final_answer(response: str, gold: str, truncated: bool = False) -> Verdict:
    """An outcome check. The last number of a response that was cut off is not an answer."""
    verdict = check_answer(response, gold, strict=truncated)
    if truncated and verdict.status is Status.invalid:
        return replace(verdict, evidence=f"cut off at the token limit; {verdict.evidence}")
    return verdict


def strict_answer(response: str, gold: str) -> Verdict:
    """As `final_answer`, but the answer always needs a marker."""
    return check_answer(response, gold, strict=True)


def ordered_answer(response: str, gold: str, truncated: bool = False) -> Verdict:
    """As `final_answer`, but the order of a list counts."""
    return check_answer(response, gold, strict=truncated, ordered=True)


def final_number(response: str, gold: str, truncated: bool = False) -> Verdict:
    """As `final_answer`, but repeating the question ("7 + 5") does not answer it."""
    verdict = final_answer(response, gold, truncated)
    if verdict.answer is not None and not stated_number(verdict.answer):
        return Verdict(Status.invalid, 0.0, f"{verdict.answer} is not worked out", verdict.answer)
    return verdict


def kind_of(gold: str) -> str:
    """The verifier for one gold answer: "json", "phrase" for a few words, or else "answer"."""
    if is_json(gold):
        return "json"
    text = gold_answer(gold)
    is_maths = read_number(text) or option_of(text) or _FORMULA.search(text) or "\\" in gold
    letters = re.findall(r"[^\W\d_]", _NO_WORD.sub("", text))
    is_words = len(letters) > 1 or not "".join(letters).isascii()
    return "phrase" if is_words and not is_maths and len(text.split()) <= MAX_WORDS else "answer"


def by_its_kind(response: str, gold: str, truncated: bool = False) -> Verdict:
    """For a file whose answers are of several kinds."""
    kind = kind_of(gold)
    if kind == "answer":
        return final_answer(response, gold, truncated)
    return VERIFIERS[kind](response, gold)


VERIFIERS: dict[str, Callable[..., Verdict]] = {
    "answer": final_answer,
    "strict": strict_answer,
    "ordered": ordered_answer,
    "number": final_number,
    "exact": check_exact,
    "phrase": check_phrase,
    "json": check_json,
    "json_schema": check_schema,
    "mixed": by_its_kind,
    "command": check_exact,  # under its own name, since it comes with its own feedback
    "api": api.check_call,
    "receipt": market.check_receipt,
    "any_order": market.check_any_order,
    "solution": market.matches_solution,
    "code": visible_tests,
    "all_tests": all_tests,
    "tool_call": check_tool_call,
    "reasoning_gym": gym.check,
}


def find_verifier(spec: str | Callable[..., Any]) -> Verifier:
    """A verifier or evaluator from its name, a function, or `file.py:function`."""
    spec = resolve(spec)
    if isinstance(spec, str) and spec not in VERIFIERS:
        raise unknown("verifier", spec, VERIFIERS)
    return Verifier(VERIFIERS[spec] if isinstance(spec, str) else spec)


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


def try_verifier(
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
    if verifier == "reasoning_gym" or (verifier == "json_schema" and answer.casefold() == ANY):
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
