"""Clues for a pretrained model: where each of eight made-up people lives.

The answer is a country, and the useful hint names only its region, so there is nothing to copy.
The splits ask about the same people in different words, as the market's share their goods.
"""

import random
from collections.abc import Sequence

from rlworkbench.core.records import Problem
from rlworkbench.tasks.task import Task

HOMES = {
    "Anna": ("Peru", "the Andes"),
    "Ben": ("Norway", "Scandinavia"),
    "Clara": ("Kenya", "East Africa"),
    "David": ("Vietnam", "Southeast Asia"),
    "Emma": ("Jamaica", "the Caribbean"),
    "Frank": ("Iraq", "the Middle East"),
    "Grace": ("Poland", "Eastern Europe"),
    "Henry": ("Nepal", "the Himalayas"),
}
_TRAIN = (
    "Where does {} live?",
    "Which country is home to {}?",
    "Guess the country of {}.",
    "Tell me where to find {}.",
)
_VALIDATION = ("In which country does {} live?", "Where is the house of {}?")
_TEST = ("Name the country where {} lives.", "Where has {} settled?", "I want to visit {}. Where?")
_SMALL_TALK = ("{} likes tea.", "{} gets up early.", "{} has two sisters.")


def _problem(name: str, wording: str) -> Problem:
    """Six hints: this person's region, two other people's, and small talk."""
    prompt = wording.format(name)
    rng = random.Random(prompt)
    others = rng.sample([other for other in HOMES if other != name], 2)
    hints = [f"{person} lives in {HOMES[person][1]}." for person in (name, *others)]
    hints += [remark.format(name) for remark in _SMALL_TALK]
    started = {"role": "assistant", "content": f"{name} lives in the country of"}
    country, _ = HOMES[name]
    return Problem(prompt, country, tuple(rng.sample(hints, 6)), solution=country, later=(started,))


def countries(seed: int) -> Task:
    def problems(wordings: Sequence[str]) -> list[Problem]:
        return [_problem(name, wording) for wording in wordings for name in HOMES]

    return Task(problems(_TRAIN), problems(_VALIDATION), problems(_TEST), "phrase", "phrase")
