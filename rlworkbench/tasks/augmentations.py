"""More demonstrations from the same problems. Each is a rule, and no model is asked."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rlworkbench.core.errors import UserError, one_line, unknown
from rlworkbench.core.plugins import function_name
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_files import resolve
from rlworkbench.tasks import market
from rlworkbench.tasks.hints import compose_prompt
from rlworkbench.tasks.variations import Rewrite, reworded

_FRAMES = ("Please solve this. {}", "Question: {}", "Here is a problem for you.\n{}")
_MARKET_FRAMES = ("Please price {}.", "Your receipt for {}, please.", "The price of {} is what?")


def paraphrase(problem: Problem, rng: random.Random) -> Problem:
    """Another way to ask, with the same reply."""
    if goods := market.goods_in(problem):
        return reworded(problem, rng.choice(_MARKET_FRAMES).format(", ".join(goods)))
    return reworded(problem, rng.choice(_FRAMES).format(problem.prompt))


def difficulty(problem: Problem, rng: random.Random) -> Problem | None:
    """An easier version, which gives away the solution's first step."""
    first, *rest = re.split(r"\n|, total ", problem.solution)
    if len(rest) < 2 or "```" in problem.solution:  # one step would be the whole answer
        return None
    return reworded(problem, compose_prompt(problem.prompt, [re.sub("<<.*?>>", "", first)]))


def another_format(problem: Problem, rng: random.Random) -> Problem | None:
    """A request for the answer alone, and a reply that obeys it."""
    if not problem.solution or "```" in problem.solution:
        return None
    asked = reworded(problem, f"{problem.prompt}\n\nUse the final answer only.")
    return replace(asked, solution=f"\\boxed{{{problem.answer}}}", steps=())


def correction(problem: Problem, rng: random.Random) -> Problem | None:
    """A wrong reply, a complaint, and then the right one. The wrong one is not taught."""
    before, found, after = (problem.solution or problem.answer).rpartition(problem.answer)
    if not found or not re.fullmatch(r"-?[0-9]{1,30}", problem.answer):
        return None
    wrong = f"{before}{int(problem.answer) + rng.choice([-2, -1, 1, 2])}{after}"
    asked = {"role": "user", "content": problem.prompt}
    history = (*problem.history, asked, {"role": "assistant", "content": wrong, "weight": "0"})
    return replace(reworded(problem, "Your answer is wrong. Try again."), history=history)


AUGMENTATIONS: dict[str, Rewrite] = {
    "paraphrase": paraphrase,
    "difficulty": difficulty,
    "format": another_format,
    "correction": correction,
}


def augmented(
    problems: Sequence[Problem], specs: Sequence[str | Callable[..., Any]], seed: int = 0
) -> Sequence[Problem]:
    """The problems, and one more version of each from every augmentation that applies to it."""
    found = list(problems)
    for place, spec in enumerate(specs):
        rewrite, rng = _find(spec), random.Random(derive_seed(seed, "augment", place))
        if not (made := [new for problem in problems if (new := rewrite(problem, rng))]):
            name = spec if isinstance(spec, str) else function_name(spec)
            raise UserError(f"The augmentation {name} applies to none of these problems.")
        found += made
    return found if specs else problems


def _find(spec: str | Callable[..., Any]) -> Rewrite:
    function = resolve(spec)
    if isinstance(spec, str) and function is spec:
        if spec.lower() not in AUGMENTATIONS:
            raise unknown("augmentation", spec, AUGMENTATIONS)
        return AUGMENTATIONS[spec.lower()]

    def rewrite(problem: Problem, _: random.Random) -> Problem | None:
        try:
            new = function(problem)
            if not isinstance(new, Problem | str | None):
                raise TypeError("it should return a Problem, a new prompt or None")
        except Exception as error:
            raise UserError(f"{function_name(function)}() failed ({one_line(error)}).") from error
        return reworded(problem, new) if isinstance(new, str) else new

    return rewrite
