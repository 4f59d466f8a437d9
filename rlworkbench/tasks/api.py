"""Requests to be answered by calling a small API, whose keywords no model has been told.

`Book a flight to "Paris".` is `flight(goal="Paris")`. Only the API's errors name a keyword, and no
error shows a call. The city is in quotes in both, so that the reply can use the very same tokens.
"""

import ast
import random

from rlworkbench.core import syntax
from rlworkbench.core.records import Message, Messages, Problem, Status, Verdict
from rlworkbench.tasks.commands import CITIES

KEYWORDS = {"weather": "spot", "time": "zone", "hotel": "venue", "flight": "goal"}
WORDINGS = {
    "weather": ("Check the weather in {}.", "How is the weather in {}?", "I need the {} weather."),
    "time": ("Tell me the time in {}.", "What time is it in {}?", "I need the time in {}."),
    "hotel": ("Find me a hotel in {}.", "Which hotel is best in {}?", "I need a hotel in {}."),
    "flight": ("Book a flight to {}.", "Is there a flight to {}?", "I need a flight to {}."),
}
NOT_CALLED = "AssertionError: Expected '{}' to have been called."
MISSING = "TypeError: {}() missing 1 required keyword-only argument: '{}'"
BAD_VALUE = "ValueError: {}() needs the city of the request, and no more, in the argument: '{}'"
MAX_CHARACTERS = 1000  # of a call


def check_call(response: str, gold: str) -> Verdict:
    """As a unit test with a mock would. The call is parsed, never executed.

    It is checked from left to right, and the evidence is the error for the first fault.
    """
    call, wanted = response.strip(), gold.partition("(")[0]
    name, _, arguments = call.partition("(")
    if name != wanted:
        return _failed(NOT_CALLED.format(wanted))
    if arguments.partition("=")[0].strip() != KEYWORDS[name]:
        return _failed(MISSING.format(name, KEYWORDS[name]))
    if _argument(call) != _argument(gold):
        return _failed(BAD_VALUE.format(name, KEYWORDS[name]))
    return Verdict(Status.correct, 1.0, "the call does what was asked")


def _failed(error: str) -> Verdict:
    return Verdict(Status.wrong, 0.0, error)


def _argument(call: str) -> str | None:
    """The text that a call passes, if that is its one argument."""
    if len(call) > MAX_CHARACTERS:
        return None
    try:
        node = syntax.parse(call, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    match node:
        case ast.Call(ast.Name(), [], [ast.keyword(value=ast.Constant(str(text)))]):
            return text
    return None


def worked_errors() -> Messages:
    """Turns in which an assistant mends each kind of error, for functions of another API."""
    examples = [
        ("I need a doctor in {}.", "doctor", "city", "Accra", NOT_CALLED),
        ("Show me a map of {}.", "map", "area", "Quito", MISSING),
        ("Get me a taxi in {}.", "taxi", "stop", "Oslo", MISSING),
        ("What date is it in {}?", "date", "site", "Lyon", BAD_VALUE),
        ("Is there a bank in {}?", "bank", "target", "Perth", MISSING),
        ("Book a train to {}.", "train", "point", "Leeds", MISSING),
    ]
    turns = []
    for wording, name, keyword, city, error in examples:
        request = wording.format(f'"{city}"')
        turns.append(Message("user", f"{request}\n{error.format(name, keyword)}"))
        turns.append(Message("assistant", f'{name}({keyword}="{city}")'))
    return tuple(turns)


def _request(name: str, wording: str, city: str) -> Problem:
    call = f'{name}({KEYWORDS[name]}="{city}")'
    return Problem(wording.format(f'"{city}"'), call, solution=call, kind=name)


def requests() -> tuple[list[Problem], list[Problem], list[Problem]]:
    """Training, validation and test problems. No two splits share a city."""
    rng = random.Random(0)
    splits = []
    for cities in CITIES:
        problems = [
            _request(name, wording, city)
            for city in cities.split()
            for name, wordings in WORDINGS.items()
            for wording in wordings
        ]
        splits.append(rng.sample(problems, len(problems)))
    return splits[0], splits[1], splits[2]
