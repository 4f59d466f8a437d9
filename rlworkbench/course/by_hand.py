"""Receipts that a lesson writes out, as the records that training would make of them."""

from collections.abc import Iterable

from rlworkbench.policy.model import load_policy
from rlworkbench.records import Group, Problem
from rlworkbench.rewards.grader import Grader, find_rule
from rlworkbench.tasks import market
from rlworkbench.tasks.task import find_verifier


def graded_receipts(problem: Problem, responses: Iterable[str]) -> Group:
    """Tokenised for the pocket model, checked line by line, and paid 1 or 0."""
    chat = load_policy("pocket", device="cpu").chat
    grader = Grader(find_verifier("receipt"), find_rule("binary"), market.process)
    return grader.grade(Group(problem, tuple(chat.written(problem, text) for text in responses)))
