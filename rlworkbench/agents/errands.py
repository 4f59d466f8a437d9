"""Errands at the market, for agents. Its prices change daily, so they have to be looked up."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, wraps
from typing import Any

from rlworkbench.agents import tools
from rlworkbench.agents.tools import Tool, ToolError, Workspace, as_tool
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed
from rlworkbench.tasks.market import PRICES, price_tag

DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday".split()
FACTS = "stock weight height width depth age rating shelf aisle discount".split()
IRRELEVANT = (
    "weather translate horoscope rhyme recipe poem joke news map music photo video email calendar "
    "alarm timer spell define synonym colour flag anthem tide moon sunrise traffic"
).split()
BROKEN = "fax telex pager modem radar sonar scanner printer camera radio beacon relay".split()
ARGUMENTS = {"search": "query", "calculator": "expression", "python": "code"}  # others: "good"
DOWN, NO_GOOD, NOTHING = "this tool is down.", "the market has no such good.", "Nothing useful."

Step = tuple[str, str]  # a tool, and its argument. {0}, {1} ... are the results of earlier steps


@dataclass(frozen=True)
class Errand:
    question: str
    steps: tuple[Step, ...]


_PRICE = "What does {a} cost on {day}?"
ERRANDS = {
    "given": Errand("{a} ${n}. " + _PRICE, ()),
    "price": Errand(_PRICE, (("search", "{a}"),)),
    "product": Errand("What is {n} times {m}?", (("calculator", "{n}*{m}"),)),
    "series": Errand(
        "What is the sum of the numbers below {n}?", (("python", "print(sum(range({n})))"),)
    ),
    "multiple": Errand(
        "What do {n} of {a} cost on {day}?", (("search", "{a}"), ("calculator", "{n}*{0}"))
    ),
    "pair": Errand(
        "What do {a} and {b} cost together on {day}?",
        (("search", "{a}"), ("search", "{b}"), ("calculator", "{0}+{1}")),
    ),
    "worth": Errand(
        "What is all the {a} worth on {day}?",
        (("stock", "{a}"), ("search", "{a}"), ("calculator", "{0}*{1}")),
    ),
    "fact": Errand("What is the {fact} of {a} on {day}?", (("{fact}", "{a}"),)),
}
_THREE = ("search", "calculator", "python")
# The errands of each stage, and the tools on offer. Stage 0 is no part of the curriculum.
STAGES: dict[int, tuple[Sequence[str], Sequence[str]]] = {
    0: (("given", "price", "product", "series", "multiple"), _THREE),
    1: (("given", "price"), _THREE[:1]),
    2: (("product",), _THREE[1:2]),
    3: (("multiple",), _THREE[:2]),
    4: (("pair", "worth", "series"), (*_THREE, "stock")),
    5: (
        ("given", "price", "multiple", "pair", "worth", "fact"),
        sorted([*_THREE, "archive", *FACTS, *IRRELEVANT, *BROKEN]),
    ),
}


def _figure(problem: Problem, fact: str, good: str) -> int:
    """A good's price, weight or the like, on the day that the problem was drawn for."""
    if good not in PRICES:
        raise ToolError(NO_GOOD)
    slots = problem.extra["slots"]
    if (problem.kind, fact, good) == ("given", "price", slots["a"]):
        return int(slots["n"])
    return 10 + derive_seed(problem.extra["draw"], fact, good) % 90


def _search_is_down(problem: Problem) -> bool:
    return problem.extra["stage"] == 5 and derive_seed(problem.extra["draw"]) % 3 == 0


def search(query: str, workspace: Workspace) -> str:
    """Look up the price of one good, by its name."""
    if _search_is_down(workspace.problem):
        raise ToolError(DOWN)
    return archive(query, workspace)


def archive(good: str, workspace: Workspace) -> str:
    """Look up the price of one good when search is down."""
    good = good.strip().lower()
    return price_tag(good, _figure(workspace.problem, "price", good))


def _other_tool(name: str) -> Tool:
    def tool(good: str, workspace: Workspace) -> str:
        if name in BROKEN:
            raise ToolError(DOWN)
        found = _figure(workspace.problem, name, good.strip().lower())
        return str(found) if name in FACTS else NOTHING

    tool.__doc__ = f"The {name} of one good."
    return as_tool(tool, name)


@cache
def _tool(name: str) -> Tool:
    # Siblings and later steps run the same few programs, and each run starts a process.
    python = wraps(tools.python)(lru_cache(4096)(tools.python))
    known: list[Callable[..., Any]] = [search, archive, tools.calculator, python]
    return next((as_tool(f) for f in known if f.__name__ == name), None) or _other_tool(name)


def tools_for(problem: Problem) -> list[Tool]:
    return [_tool(name) for name in STAGES[problem.extra["stage"]][1]]


def is_errand(problem: Problem) -> bool:
    return problem.kind in ERRANDS and "slots" in problem.extra


def call_of(tool: str, argument: str) -> dict[str, Any]:
    return {"name": tool, "arguments": {ARGUMENTS.get(tool, "good"): argument}}


def on_a_new_day(problem: Problem, draw: int) -> Problem:
    """The errand with new prices, and the answer and the expert's calls that follow from them."""
    problem = replace(problem, extra={**problem.extra, "draw": draw})
    slots, results, calls = problem.extra["slots"], list[int](), []
    for step in ERRANDS[problem.kind].steps:
        tool, argument = (text.format(*results, **slots) for text in step)
        calls.append(call_of(tool, argument))
        if tool == "search" and _search_is_down(problem):
            calls.append(call_of("archive", argument))
        if tool == "calculator":
            results.append(int(tools.arithmetic(argument)))
        elif tool == "python":
            results.append(slots["n"] * (slots["n"] - 1) // 2)
        else:
            results.append(_figure(problem, "price" if tool == "search" else tool, argument))
    answer = str(results[-1] if results else slots["n"])
    extra = {**problem.extra, "calls": calls}
    return replace(problem, answer=answer, solution=f"\\boxed{{{answer}}}", extra=extra)


def errand(kind: str, stage: int, rng: random.Random) -> Problem:
    a, b = rng.sample(list(PRICES), 2)
    slots = {"a": a, "b": b, "n": rng.randint(10, 99), "m": rng.randint(10, 99)}
    slots |= {"day": rng.choice(DAYS), "fact": rng.choice(FACTS)}
    extra = {"stage": stage, "slots": slots}
    problem = Problem(ERRANDS[kind].question.format(**slots), "", kind=kind, extra=extra)
    return on_a_new_day(problem, rng.getrandbits(32))


def last_stage(problems: Sequence[Problem]) -> list[Problem]:
    return [problem for problem in problems if problem.extra["stage"] == max(STAGES)]


@cache
def errands(staged: bool) -> tuple[Sequence[Problem], ...]:
    """Training, validation and test errands, with every kind equally often in each.

    A question belongs to one split, whatever its stage. Test errands all need tools, and when
    `staged` they are the last stage's.
    """
    rng, splits = random.Random(0), (list[Problem](), list[Problem](), list[Problem]())
    for stage in range(1, 6) if staged else [0]:
        kinds = STAGES[stage][0]
        for kind in kinds:
            tested = stage in (0, 5) and kind != "given"
            wanted = [600 // len(kinds), (60 if staged else 150) // len(kinds), 50 * tested]
            while any(wanted):
                problem = errand(kind, stage, rng)
                place = (0, 0, 0, 1, 2)[derive_seed(problem.prompt) % 5]
                if wanted[place]:
                    wanted[place] -= 1
                    splits[place].append(problem)
    return splits
