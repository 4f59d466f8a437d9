"""The market with clues: hints that narrow a price, and leave the price itself to be learned.

`saffron $7-9` says that saffron costs 7, 8 or 9. The model `pocket-clues` reads such a range.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from rlworkbench.core.records import Problem
from rlworkbench.tasks import market
from rlworkbench.tasks.task import Task, load_task, with_each

NARROWING = (2, 2, 3)  # how many prices each of a basket's three clues leaves open
TELLING = (1, 1, 1)


def clue(good: str, price: int, width: int, rng: random.Random) -> str:
    """One of the ranges of `width` prices that hold `price`. A range of one is the price."""
    if width == 1:
        return market.price_tag(good, price)
    lowest = rng.randint(max(1, price - width + 1), min(price, 10 - width))
    return f"{good} ${lowest}-{lowest + width - 1}"


def prices_left(hint: str, prompt: str) -> int:
    """How many of the nine prices a hint leaves open. One about another good leaves them all."""
    good, _, prices = hint.partition(" $")
    if good not in market.goods_in(Problem(prompt, "")):
        return 9
    return int(prices[-1]) - int(prices[0]) + 1


def with_clues(problem: Problem, widths: Sequence[int], pool: int) -> Problem:
    """A clue for each good in the basket, and the rest of the pool for goods that are not."""
    rng = random.Random(problem.prompt)
    goods = market.goods_in(problem)
    others = rng.sample([good for good in market.PRICES if good not in goods], pool - len(goods))
    each_width = rng.sample(widths, len(goods)) + rng.choices(widths, k=len(others))
    hints = [
        clue(good, market.PRICES[good], width, rng)
        for good, width in zip(goods + others, each_width, strict=True)
    ]
    return replace(problem, knowledge_points=tuple(rng.sample(hints, pool)))


def _hard_baskets(widths: Sequence[int], pool: int) -> Task:
    return with_each(load_task("market-hard"), lambda problem: with_clues(problem, widths, pool))


def twelve_clues(seed: int) -> Task:
    return _hard_baskets(NARROWING, 12)


def four_clues(seed: int) -> Task:
    return _hard_baskets(NARROWING, 4)


def twelve_prices(seed: int) -> Task:
    return _hard_baskets(TELLING, 12)


def four_prices(seed: int) -> Task:
    return _hard_baskets(TELLING, 4)
