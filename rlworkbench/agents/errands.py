"""Errands at the market, for agents. Its prices change daily, so they have to be looked up."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, wraps
from typing import Any, NamedTuple

from rlworkbench.agents import tools
from rlworkbench.agents.tools import Tool, ToolError, Workspace, as_tool
from rlworkbench.core.records import Problem
from rlworkbench.core.sandbox.programs import NoSandbox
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


class Errand(NamedTuple):
    """A kind of question, and the calls that answer it."""

    question: str
    steps: tuple[tuple[str, str], ...]  # a tool and its argument; {0}, {1} are earlier results


class Stage(NamedTuple):
    """The kinds of errand that a stage sets, and the tools that it offers."""

    kinds: Sequence[str]
    tools: Sequence[str]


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
_BASIC = ("search", "calculator", "python")
STAGES = {  # stage 0 is the plain `errands` task, and no part of the curriculum
    0: Stage(("given", "price", "product", "series", "multiple"), _BASIC),
    1: Stage(("given", "price"), ("search",)),
    2: Stage(("product",), ("calculator",)),
    3: Stage(("multiple",), ("search", "calculator")),
    4: Stage(("pair", "worth", "series"), (*_BASIC, "stock")),
    5: Stage(
        ("given", "price", "multiple", "pair", "worth", "fact"),
        sorted([*_BASIC, "archive", *FACTS, *IRRELEVANT, *BROKEN]),
    ),
}
LAST_STAGE = max(STAGES)


def _figure(problem: Problem, fact: str, good: str) -> int:
    """A good's price, weight or the like, on the day that the problem was drawn for."""
    if good not in PRICES:
        raise ToolError(NO_GOOD)
    slots = problem.extra["slots"]
    if (problem.kind, fact, good) == ("given", "price", slots["a"]):
        return int(slots["n"])
    return 10 + derive_seed(problem.extra["draw"], fact, good) % 90


def _search_is_down(problem: Problem) -> bool:
    return problem.extra["stage"] == LAST_STAGE and derive_seed(problem.extra["draw"]) % 3 == 0


def search(query: str, workspace: Workspace) -> str:
    """Look up the price of one good, by its name."""
    if _search_is_down(workspace.problem):
        raise ToolError(DOWN)
    return archive(query, workspace)


def archive(good: str, workspace: Workspace) -> str:
    """Look up the price of one good when search is down."""
    good = good.strip().lower()
    return price_tag(good, _figure(workspace.problem, "price", good))


@wraps(tools.python)
@lru_cache(4096)  # siblings and later steps run the same few programs, and each starts a process
def _python(code: str) -> str:
    """The one program that errands need is worked out, so they can be played with no sandbox."""
    if series := re.fullmatch(r"print\(sum\(range\(([1-9][0-9]{0,5})\)\)\)", code):
        return str(sum(range(int(series[1]))))
    try:
        return tools.python(code)
    except NoSandbox:
        raise ToolError("that program cannot be run here.") from None


@cache
def _tool(name: str) -> Tool:
    def look_up(good: str, workspace: Workspace) -> str:
        if name in BROKEN:
            raise ToolError(DOWN)
        figure = _figure(workspace.problem, name, good.strip().lower())
        return str(figure) if name in FACTS else NOTHING

    look_up.__doc__ = f"The {name} of one good."
    named: dict[str, Callable[..., str]]
    named = {
        "search": search,
        "archive": archive,
        "calculator": tools.calculator,
        "python": _python,
    }
    return as_tool(named.get(name, look_up), name)


def tools_for(problem: Problem) -> list[Tool]:
    """The tools that an errand's stage offers."""
    return [_tool(name) for name in STAGES[problem.extra["stage"]].tools]


def is_errand(problem: Problem) -> bool:
    """Whether `errand` made it."""
    return problem.kind in ERRANDS and "slots" in problem.extra


def call_of(tool: str, argument: str) -> dict[str, Any]:
    """A call, as a problem's `calls` column has it."""
    return {"name": tool, "arguments": {ARGUMENTS.get(tool, "good"): argument}}


def on_a_new_day(problem: Problem, draw: int) -> Problem:
    """The errand with new prices, and the answer and the expert's calls that follow from them."""
    problem = replace(problem, extra={**problem.extra, "draw": draw})
    slots = problem.extra["slots"]
    calls = []
    results: list[int] = []
    for step in ERRANDS[problem.kind].steps:
        tool, argument = (text.format(*results, **slots) for text in step)
        calls.append(call_of(tool, argument))
        if tool == "search" and _search_is_down(problem):
            calls.append(call_of("archive", argument))
        if tool == "calculator":
            results.append(int(tools.arithmetic(argument)))
        elif tool == "python":
            results.append(sum(range(slots["n"])))
        else:
            results.append(_figure(problem, "price" if tool == "search" else tool, argument))
    answer = str(results[-1] if results else slots["n"])
    extra = {**problem.extra, "calls": calls}
    return replace(problem, answer=answer, solution=f"\\boxed{{{answer}}}", extra=extra)


def errand(kind: str, stage: int, rng: random.Random) -> Problem:
    """A random errand of one kind, with the tools of one stage."""
    a, b = rng.sample(list(PRICES), 2)
    slots = {"a": a, "b": b, "n": rng.randint(10, 99), "m": rng.randint(10, 99)}
    slots |= {"day": rng.choice(DAYS), "fact": rng.choice(FACTS)}
    extra = {"stage": stage, "slots": slots}
    problem = Problem(ERRANDS[kind].question.format(**slots), "", kind=kind, extra=extra)
    return on_a_new_day(problem, rng.getrandbits(32))


def last_stage(problems: Sequence[Problem]) -> list[Problem]:
    """The hardest of these errands."""
    return [problem for problem in problems if problem.extra["stage"] == LAST_STAGE]


@cache
def errands(staged: bool) -> tuple[Sequence[Problem], ...]:
    """Training, validation and test errands, with every kind equally often in each.

    A question belongs to one split, whatever its stage. Test errands all need tools, and when
    `staged` they are the last stage's.
    """
    rng = random.Random(0)
    splits: dict[str, list[Problem]] = {"train": [], "validation": [], "test": []}
    split_by_hash = ("train", "train", "train", "validation", "test")
    for stage in range(1, LAST_STAGE + 1) if staged else [0]:
        kinds = STAGES[stage].kinds
        for kind in kinds:
            missing = {
                "train": 600 // len(kinds),
                "validation": (60 if staged else 150) // len(kinds),
                "test": 50 if stage in (0, LAST_STAGE) and kind != "given" else 0,
            }
            while any(missing.values()):
                problem = errand(kind, stage, rng)
                split = split_by_hash[derive_seed(problem.prompt) % 5]
                if missing[split]:
                    missing[split] -= 1
                    splits[split].append(problem)
    return tuple(splits.values())
