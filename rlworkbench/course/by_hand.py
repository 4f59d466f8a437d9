"""Replies that a lesson writes out, as the records that training would make of them."""

from collections.abc import Iterable, Mapping
from typing import Any

from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import Episode
from rlworkbench.agents.play import play, scripted
from rlworkbench.core.records import Group, Problem
from rlworkbench.policy.model import load_policy
from rlworkbench.rlvr.functions import find_rule
from rlworkbench.rlvr.grader import Grader
from rlworkbench.rlvr.verifiers.tool_calls import Call
from rlworkbench.tasks import market
from rlworkbench.tasks.task import find_verifier


def graded_receipts(problem: Problem, responses: Iterable[str]) -> Group:
    """Tokenised for the pocket model, checked line by line, and paid 1 or 0."""
    grader = Grader(find_verifier("receipt"), find_rule("binary"), market.process)
    return grader.grade(_written(problem, responses))


def graded_programs(problem: Problem, responses: Iterable[str]) -> Group:
    """Likewise, but checked by the visible tests."""
    return Grader(find_verifier("code"), find_rule("binary")).grade(_written(problem, responses))


def _written(problem: Problem, responses: Iterable[str]) -> Group:
    chat = load_policy("pocket", device="cpu").chat
    return Group(problem, tuple(chat.written(problem, text) for text in responses))


def played_errand(problem: Problem, replies: Iterable[Mapping[str, Any] | str]) -> Group:
    """Calls, as `name` and `arguments`, and then an answer, in pocket-agent's tokens."""
    policy, episode = load_policy("pocket-agent", device="cpu"), Episode(problem)
    dialect, script = Dialect(policy), (r if isinstance(r, str) else Call(**r) for r in replies)
    actor = scripted(dialect, lambda _: next(script, ""))
    prompt = dialect.prompt(problem, episode.tools.values())
    played = play(actor, dialect, [episode], [prompt], policy.context_length)
    return Grader(find_verifier("number"), find_rule("tools")).grade(Group(problem, (*played,)))
