"""Generated arithmetic and word problems, with their steps. They need no download."""

import operator
import random

from rlworkbench.core.records import Problem
from rlworkbench.tasks.hints import without_answer

_ITEMS = ["apples", "stamps", "pencils", "shells", "tickets", "beads", "cards", "buttons"]
_PLACES = ["A shop", "A school", "A club", "A stall", "A museum", "A library"]
_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_SENTENCES = {
    "+": ["It gets {n} more.", "A delivery brings {n} more {item}."],
    "-": ["It gives away {n}.", "Then {n} of the {item} are sold."],
    "*": ["Later it has {n} times as many.", "Its stock then grows to {n} times the size."],
    "/": ["It splits them into {n} equal piles and keeps one pile."],
}
_RULES = {
    "+": "Getting more of something means adding.",
    "-": "Giving away or selling means subtracting.",
    "*": "Some times as many means multiplying.",
    "/": "One of several equal piles means dividing.",
}


def _worked(left: int, sign: str, right: int) -> tuple[int, str]:
    result = _OPERATIONS[sign](left, right)
    return result, f"{left} {sign} {right} = {result}"


def sums() -> list[tuple[str, Problem]]:
    """Every sum of two numbers from 2 to 20, under a key that a + b shares with b + a."""
    keyed = []
    for a in range(2, 21):
        for b in range(2, 21):
            total, line = _worked(a, "+", b)
            problem = Problem(
                prompt=f"What is {a}+{b}?",
                answer=str(total),
                solution=f"{line}\n#### {total}",
                steps=(str(total),),
                kind="carry" if a % 10 + b % 10 > 9 else "no carry",
            )
            keyed.append((f"{min(a, b)}+{max(a, b)}", problem))
    return keyed


def word_problems(count: int = 2000, seed: int = 0) -> list[Problem]:
    """Stories of one to three steps, whose values are all positive whole numbers."""
    rng = random.Random(seed)
    return [_story(rng) for _ in range(count)]


def _story(rng: random.Random) -> Problem:
    item = rng.choice(_ITEMS)
    value = rng.randint(4, 30)
    story = [f"{rng.choice(_PLACES)} has {value} {item}."]
    lines, steps = [], []
    for _ in range(rng.randint(1, 3)):
        operands = {
            "+": range(2, 21),
            "-": range(2, min(value - 1, 21)),
            "*": range(2, 5) if value <= 30 else (),
            "/": [n for n in range(2, 6) if value % n == 0 and value > n],
        }
        sign = rng.choice([sign for sign, options in operands.items() if options])
        number = rng.choice(operands[sign])
        value, line = _worked(value, sign, number)
        story.append(rng.choice(_SENTENCES[sign]).format(n=number, item=item))
        lines.append(line)
        steps.append(str(value))
    solution = "\n".join([*lines, f"#### {value}"])
    worked = [*lines[:-1], f"The last step is {lines[-1].partition(' =')[0]}."]
    return Problem(
        prompt=" ".join([*story, f"How many {item} does it have now?"]),
        answer=str(value),
        knowledge_points=(*_RULES.values(), *without_answer(worked, str(value))),
        solution=solution,
        steps=tuple(steps),
        kind=f"{len(steps)}-step",
    )
