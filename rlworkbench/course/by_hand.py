"""Replies for a lesson to look at: those that it writes out, and a model's held-out ones."""

from collections.abc import Iterable
from typing import Any

from rlworkbench.core.records import Group, Problem
from rlworkbench.rlvr.grader import Grader, find_rule
from rlworkbench.tasks import market
from rlworkbench.tasks.verifiers import find_verifier
from rlworkbench.training.metrics import Evaluation
from rlworkbench.training.recipe_files import RecipeLike, load_recipe


def sample_heldout(recipe: RecipeLike, **overrides: Any) -> Evaluation:
    """The untrained model's replies to the test problems, with the evaluator's verdicts."""
    from rlworkbench.training.setup import Setup  # here, as it imports torch

    setup = Setup(load_recipe(recipe, **overrides))
    return setup.measure(setup.task.test)


def graded_receipts(problem: Problem, responses: Iterable[str]) -> Group:
    """Written receipts, in the pocket model's tokens, checked line by line and paid 1 or 0."""
    grader = Grader(find_verifier("receipt"), find_rule("binary"), market.process)
    return grader.grade(_written(problem, responses))


def graded_programs(problem: Problem, responses: Iterable[str]) -> Group:
    """Written programs, in the pocket model's tokens, paid 1 if they pass the visible tests."""
    return Grader(find_verifier("code"), find_rule("binary")).grade(_written(problem, responses))


def _written(problem: Problem, responses: Iterable[str]) -> Group:
    from rlworkbench.policy.model import load_policy

    chat = load_policy("pocket", device="cpu").chat
    return Group(problem, tuple(chat.written(problem, text) for text in responses))
