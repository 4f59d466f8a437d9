"""Requests in plain English, to be answered with commands that no model has been told.

"Will it rain in Paris today?" is `/sky Paris`. No two splits share a city, and the examples in
feedback and hints use cities of their own, so they show the rule and never an answer.
"""

import random
from dataclasses import replace

from rlworkbench.core.records import Messages, Problem, transcript
from rlworkbench.tasks.chats import as_turns

WORDINGS = {
    "sky": ("Will it rain in {} today?", "What is the weather like in {}?", "Is it cold in {}?"),
    "clock": ("What time is it in {}?", "Is it morning yet in {}?", "Tell me the hour in {}."),
    "bed": ("Find me a hotel in {}.", "Where can I sleep in {}?", "I need a room in {} tonight."),
    "go": ("Book a flight to {}.", "How do I get to {}?", "I want to travel to {}."),
}
# With few cities, a model learns to name one of them, and not to copy the one that is asked about.
_TRAIN = (
    "Paris Madrid Tokyo Cairo Lima Berlin Dublin Sydney Vienna Nairobi Boston Seoul Athens Delhi "
    "Lisbon Moscow Chicago Bangkok Geneva Havana Lagos Milan Toronto Warsaw "
    "Amsterdam Antwerp Auckland Baghdad Barcelona Belgrade Bogota Bologna Bordeaux Brisbane "
    "Bristol Brussels Bucharest Budapest Calgary Caracas Cardiff Casablanca Chennai Copenhagen "
    "Dakar Detroit Dresden Durban Edinburgh Florence Frankfurt Hamburg Hanoi Honolulu Houston "
    "Istanbul Kampala Karachi Kathmandu Krakow Kyoto Liverpool Marseille Melbourne Montreal Mumbai "
    "Osaka Palermo Porto Riga Rotterdam Salzburg Seattle Shanghai Singapore Stockholm Taipei "
    "Tehran Valencia Vancouver Venice Wellington Zagreb Zurich"
)
_VALIDATION = "London Dubai Denver Prague Manila Naples Ottawa Tunis"
_TEST = "Rome Beijing Dallas Munich Jakarta Glasgow Santiago Helsinki"
CITIES = (_TRAIN, _VALIDATION, _TEST)
_EXAMPLES = ("Oslo", "Quito", "Perth", "Accra")
_SMALL_TALK = (
    Problem("What colour is snow?", "White."),
    Problem("Name a fruit.", "An apple is a fruit."),
)
HINT_ROLES = ("same wording", "same command", "another command", "small talk")


def request(command: str, wording: int, city: str) -> Problem:
    """The city follows a space on both sides, so the reply can use the very same tokens."""
    reply = f"/{command} {city}"
    return Problem(WORDINGS[command][wording].format(city), reply, solution=reply, kind=command)


def usage(command: str) -> list[Problem]:
    """One example of a command in each of its wordings."""
    return [request(command, wording, city) for wording, city in enumerate(_EXAMPLES[:3])]


def usage_message(problem: Problem) -> Messages:
    """The feedback on a failure: how the command that was needed is used."""
    return as_turns(usage(problem.kind)) if problem.kind in WORDINGS else ()


def requests() -> tuple[list[Problem], list[Problem], list[Problem]]:
    """Training, validation and test problems, each in a fixed and well-mixed order."""
    rng = random.Random(0)
    splits = []
    for cities in CITIES:
        problems = [
            _with_hints(request(command, wording, city), rng)
            for city in cities.split()
            for command in WORDINGS
            for wording in range(3)
        ]
        splits.append(rng.sample(problems, len(problems)))
    return splits[0], splits[1], splits[2]


def _with_hints(problem: Problem, rng: random.Random) -> Problem:
    """Six, in random order: the command's three examples, another command's, and small talk."""
    another = rng.choice([command for command in WORDINGS if command != problem.kind])
    examples = [
        *usage(problem.kind),
        request(another, rng.randrange(3), _EXAMPLES[3]),
        *_SMALL_TALK,
    ]
    hints = [transcript(as_turns([example])) for example in examples]
    return replace(problem, knowledge_points=tuple(rng.sample(hints, len(hints))))


def hint_role(hint: str, prompt: str) -> str:
    """Which of HINT_ROLES a hint has for a request."""
    asked, shown = _wording_of(prompt), _wording_of(hint.removeprefix("User: "))
    if asked is None or shown is None:
        return HINT_ROLES[3]
    if shown == asked:
        return HINT_ROLES[0]
    return HINT_ROLES[1] if shown[0] == asked[0] else HINT_ROLES[2]


def _wording_of(text: str) -> tuple[str, str] | None:
    every = ((command, wording) for command, wordings in WORDINGS.items() for wording in wordings)
    return next((pair for pair in every if text.startswith(pair[1].partition("{}")[0])), None)
