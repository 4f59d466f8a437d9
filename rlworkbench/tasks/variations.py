"""The same problem with other numbers, other wording or a distraction: tests of generalisation.

Each returns None for a problem that it cannot vary safely.
"""

import random
import re
from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction

from rlworkbench.core.records import Problem
from rlworkbench.tasks import market
from rlworkbench.tasks.hints import compose_prompt
from rlworkbench.tasks.toolbox import arithmetic
from rlworkbench.tasks.tools import ToolError

Rewrite = Callable[[Problem, random.Random], Problem | None]
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d*\.\d+|\d+")
_MARKED = re.compile(r"<<([^<>=]{1,200})=([\d.]{1,30})>>")
_PLAIN = re.compile(r"^([\d. +*/()-]{3,200})= *([\d.]{1,30}) *$", re.MULTILINE)
_ASIDES = (
    "The bus outside is number {n}.",
    "A neighbour turned {n} last week.",
    "Unrelated to this, a nearby street has {n} houses.",
)


def reworded(problem: Problem, prompt: str) -> Problem:
    """The market's checks read the goods from the question, so its first wording is kept."""
    extra = {"first_wording": problem.prompt, **problem.extra}
    return replace(problem, prompt=prompt, extra=extra)


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.?!])\s+(?=[A-Z])", text.strip())


def swapped_numbers(problem: Problem, rng: random.Random) -> Problem | None:
    """One number changed, and the solution's equations worked again. The market gets new prices."""
    if goods := market.goods_in(problem):
        return _with_new_prices(problem, goods, rng)
    given = [_value(text) for text in _NUMBER.findall(problem.prompt)]
    equations = _MARKED.findall(problem.solution) or _PLAIN.findall(problem.solution)
    if not equations or not _NUMBER.fullmatch(problem.answer):
        return None
    used = [_value(text) for left, _ in equations for text in _NUMBER.findall(left)]
    results = [_value(right) for _, right in equations if _NUMBER.fullmatch(right)]
    if len(results) < len(equations) or len({*results} - {*given}) < len(results):
        return None
    # Each operand must have one possible source, or nobody can say which of them should change.
    for place, (left, _) in enumerate(equations):
        sources = given + results[:place]
        if any(sources.count(_value(text)) != 1 for text in _NUMBER.findall(left)):
            return None
    options = [v for v in given if used.count(v) == 1 and v.denominator == 1 and v > 1]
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
        except ToolError:
            return None
        if not holds or result <= 0 or result.denominator != 1:
            return None
        values[_value(right)] = result
    return values


def _with_new_prices(problem: Problem, goods: list[str], rng: random.Random) -> Problem:
    today = {g: rng.choice([p for p in range(1, 10) if p != market.PRICES[g]]) for g in goods}
    prompt = compose_prompt(problem.prompt, [market.price_tag(*pair) for pair in today.items()])
    prices = [*today.values()]
    solution, extra = market.receipt(goods, prices), {"prices_today": today}
    return Problem(prompt, str(sum(prices)), solution=solution, kind=problem.kind, extra=extra)


def unseen_template(problem: Problem, rng: random.Random) -> Problem:
    """A wording that neither the built-in tasks nor the paraphrases use."""
    if goods := market.goods_in(problem):
        return reworded(problem, f"I am buying {', '.join(goods)}. Ring it up.")
    *facts, question = sentences(problem.prompt)
    if facts and question.endswith("?") and "\n" not in problem.prompt:
        return reworded(problem, f"{question} Here is what is known. {' '.join(facts)}")
    return reworded(problem, f"A friend sent me this and I am stuck:\n\n{problem.prompt}")


def distractor(problem: Problem, rng: random.Random) -> Problem:
    """One more sentence, with a number in it that has no bearing on the answer."""
    aside = rng.choice(_ASIDES).format(n=rng.randint(11, 79))
    if goods := market.goods_in(problem):
        other = rng.choice([good for good in market.PRICES if good not in goods])
        aside = f"{market.price_tag(other, market.PRICES[other])}."
    return reworded(problem, f"{aside} {problem.prompt}")


VARIATIONS: dict[str, Rewrite] = {
    "swapped numbers": swapped_numbers,
    "unseen template": unseen_template,
    "distractor": distractor,
}
