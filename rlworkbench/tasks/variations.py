"""Rewrites of a problem. Each returns None for a problem that it cannot rewrite safely.

`VARIATIONS` test generalisation, with other numbers, other wording or a distraction.
`AUGMENTATIONS` add training examples for SFT.
"""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import Any

from rlworkbench.core.errors import UserError, one_line, unknown
from rlworkbench.core.records import Problem
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_functions import function_name, resolve
from rlworkbench.rlvr.verifiers.numbers import arithmetic
from rlworkbench.tasks import market
from rlworkbench.tasks.hints import compose_prompt

Rewrite = Callable[[Problem, random.Random], Problem | None]
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.\d+|\d+")
_MARKED = re.compile(r"<<([^<>=]{1,200})=([\d.]{1,30})>>")
_PLAIN = re.compile(r"^([\d. +*/()-]{3,200})= *([\d.]{1,30}) *$", re.MULTILINE)
_ASIDES = (
    "The bus outside is number {n}.",
    "A neighbour turned {n} last week.",
    "Unrelated to this, a nearby street has {n} houses.",
)

_FRAMES = ("Please solve this. {}", "Question: {}", "Here is a problem for you.\n{}")
_MARKET_FRAMES = ("Please price {}.", "Your receipt for {}, please.", "The price of {} is what?")


def _reworded(problem: Problem, prompt: str) -> Problem:
    """The market's checks read the goods from the question, so its first wording is kept."""
    extra = {"first_wording": problem.prompt, **problem.extra}
    return replace(problem, prompt=prompt, extra=extra)


def swapped_numbers(problem: Problem, rng: random.Random) -> Problem | None:
    """One number changed, and the solution's equations worked again. The market gets new prices."""
    if goods := market.goods_in(problem):
        return _with_new_prices(problem, goods, rng)
    stated = [_value(text) for text in _NUMBER.findall(problem.prompt)]
    equations = _MARKED.findall(problem.solution) or _PLAIN.findall(problem.solution)
    if not equations or not _NUMBER.fullmatch(problem.answer):
        return None
    used = [_value(text) for left, _ in equations for text in _NUMBER.findall(left)]
    results = [_value(right) for _, right in equations if _NUMBER.fullmatch(right)]
    if len(results) < len(equations) or len({*results} - {*stated}) < len(results):
        return None
    # Each operand must have one possible source, or nobody can say which of them should change.
    for place, (left, _) in enumerate(equations):
        sources = stated + results[:place]
        if any(sources.count(_value(text)) != 1 for text in _NUMBER.findall(left)):
            return None
    options = [v for v in stated if used.count(v) == 1 and v.denominator == 1 and v > 1]
    if not options or results[-1] != _value(problem.answer):
        return None
    for _ in range(50):
        old = rng.choice(options)
        new = Fraction(rng.randint(max(2, int(old) // 2), int(old) + max(5, int(old) // 2)))
        if (values := _worked_again(equations, {old: new})) and values[results[-1]] != results[-1]:
            steps = tuple(str(values[result]) for result in results)
            lines = [_swap(f"{left.strip()} = {right}", values) for left, right in equations]
            solution = "\n".join([*lines, f"#### {steps[-1]}"])
            prompt = _swap(problem.prompt, {old: new})
            return Problem(prompt, steps[-1], (), solution, steps, problem.kind, problem.history)
    return None


def _value(text: str) -> Fraction:
    return Fraction(text.replace(",", ""))


def _swap(text: str, values: dict[Fraction, Fraction]) -> str:
    return _NUMBER.sub(lambda match: str(values.get(_value(match[0]), match[0])), text)


def _worked_again(
    equations: list[tuple[str, str]], values: dict[Fraction, Fraction]
) -> dict[Fraction, Fraction] | None:
    """Old values to new. Every result must be a positive whole number, as counts of things are."""
    for left, right in equations:
        try:
            holds, result = arithmetic(left) == _value(right), arithmetic(_swap(left, values))
        except ValueError:
            return None
        if not holds or result <= 0 or result.denominator != 1:
            return None
        values[_value(right)] = result
    return values


def _with_new_prices(problem: Problem, goods: list[str], rng: random.Random) -> Problem:
    today = {g: rng.choice([p for p in range(1, 10) if p != market.PRICES[g]]) for g in goods}
    prompt = compose_prompt(problem.prompt, [market.price_tag(*pair) for pair in today.items()])
    prices = [*today.values()]
    solution = market.receipt(goods, prices)
    extra = {"prices_today": today}
    return Problem(prompt, str(sum(prices)), solution=solution, kind=problem.kind, extra=extra)


def unseen_template(problem: Problem, rng: random.Random) -> Problem:
    """A wording that neither the built-in tasks nor the paraphrases use."""
    if goods := market.goods_in(problem):
        return _reworded(problem, f"I am buying {', '.join(goods)}. Ring it up.")
    *facts, question = re.split(r"(?<=[.?!])\s+(?=[A-Z])", problem.prompt.strip())
    if facts and question.endswith("?") and "\n" not in problem.prompt:
        return _reworded(problem, f"{question} Here is what is known. {' '.join(facts)}")
    return _reworded(problem, f"A friend sent me this and I am stuck:\n\n{problem.prompt}")


def distractor(problem: Problem, rng: random.Random) -> Problem:
    """One more sentence, with a number in it that has no bearing on the answer."""
    aside = rng.choice(_ASIDES).format(n=rng.randint(11, 79))
    if goods := market.goods_in(problem):
        other = rng.choice([good for good in market.PRICES if good not in goods])
        aside = f"{market.price_tag(other, market.PRICES[other])}."
    return _reworded(problem, f"{aside} {problem.prompt}")


VARIATIONS: dict[str, Rewrite] = {
    "swapped numbers": swapped_numbers,
    "unseen template": unseen_template,
    "distractor": distractor,
}


def paraphrase(problem: Problem, rng: random.Random) -> Problem:
    """Another way to ask, with the same reply."""
    if goods := market.goods_in(problem):
        return _reworded(problem, rng.choice(_MARKET_FRAMES).format(", ".join(goods)))
    return _reworded(problem, rng.choice(_FRAMES).format(problem.prompt))


def difficulty(problem: Problem, rng: random.Random) -> Problem | None:
    """An easier version, which gives away the solution's first step."""
    first, *rest = re.split(r"\n|, total ", problem.solution)
    if len(rest) < 2 or "```" in problem.solution:  # one step would be the whole answer
        return None
    return _reworded(problem, compose_prompt(problem.prompt, [re.sub("<<.*?>>", "", first)]))


def another_format(problem: Problem, rng: random.Random) -> Problem | None:
    """A request for the answer alone, and a reply that obeys it."""
    if not problem.solution or "```" in problem.solution:
        return None
    asked = _reworded(problem, f"{problem.prompt}\n\nUse the final answer only.")
    return replace(asked, solution=f"\\boxed{{{problem.answer}}}", steps=())


def correction(problem: Problem, rng: random.Random) -> Problem | None:
    """A wrong reply, a complaint, and then the right one. The wrong one is not taught."""
    before, answer, after = (problem.solution or problem.answer).rpartition(problem.answer)
    if not answer or not re.fullmatch(r"-?[0-9]{1,30}", problem.answer):
        return None
    wrong = f"{before}{int(problem.answer) + rng.choice([-2, -1, 1, 2])}{after}"
    asked = {"role": "user", "content": problem.prompt}
    history = (*problem.history, asked, {"role": "assistant", "content": wrong, "weight": "0"})
    return replace(_reworded(problem, "Your answer is wrong. Try again."), history=history)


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
    extended = list(problems)
    for place, spec in enumerate(specs):
        rewrite = _find(spec)
        rng = random.Random(derive_seed(seed, "augment", place))
        if not (made := [new for problem in problems if (new := rewrite(problem, rng))]):
            name = spec if isinstance(spec, str) else function_name(spec)
            raise UserError(f"The augmentation {name} applies to none of these problems.")
        extended += made
    return extended if specs else problems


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
        return _reworded(problem, new) if isinstance(new, str) else new

    return rewrite
