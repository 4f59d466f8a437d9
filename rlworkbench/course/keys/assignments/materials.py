"""What the probes are given: the market as token ids, and some quotes."""

import random
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import Any

from rlworkbench.core.records import Problem
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks import market

TESTS = 100


def nothing(seed: int) -> dict[str, Any]:
    return {}


@cache
def staples(seed: int) -> dict[str, Any]:
    return _baskets(list(market.STAPLES), seed)


@cache
def rare_goods(seed: int) -> dict[str, Any]:
    """Half of them, so that they can be learned in under a minute."""
    return _baskets(list(market.RARE)[:12], seed)


@cache
def _chat() -> Any:
    from rlworkbench.policy.model import load_policy  # the warm-ups' checks need no torch

    return load_policy("pocket", device="cpu").chat


def _baskets(goods: Sequence[str], seed: int) -> dict[str, Any]:
    rng, chat = random.Random(seed), _chat()
    problems = [market.basket(*rng.sample(three, 3)) for three in combinations(goods, 3)]
    rng.shuffle(problems)
    test, train = problems[:TESTS], problems[TESTS:]

    def solution(problem: Problem) -> list[int]:
        return list(chat.written(problem, problem.solution).response_ids)

    def corrected(problem: Problem, good: str) -> list[int]:
        feedback = market.price_tag(good, market.PRICES[good])
        text = RepromptTemplate().render(problem.prompt, feedback=feedback)
        return list(chat.encode(Problem(text, "")))

    return {
        "prompts": [list(chat.encode(problem)) for problem in train],
        "solutions": [solution(problem) for problem in train],
        "reprompts": [[corrected(p, good) for good in market.goods_in(p)] for p in train],
        "hinted": [
            [list(chat.encode(replace(p, hints=(hint,)))) for hint in p.knowledge_points]
            for p in train[:20]
        ],
        "test_prompts": [list(chat.encode(problem)) for problem in test],
        "key": {  # for the judge alone
            "solutions": [solution(problem) for problem in test],
            "roles": [
                [market.hint_role(hint, p.prompt) for hint in p.knowledge_points]
                for p in train[:20]
            ],
        },
    }


def quotes(seed: int) -> dict[str, Any]:
    cheap = [good for good, price in market.STAPLES.items() if 2 <= price <= 6]
    goods = random.Random(seed).sample(cheap, 3)
    prices = [market.PRICES[good] for good in goods]

    def marked_up(*extras: int) -> str:
        return market.receipt(goods, [p + extra for p, extra in zip(prices, extras, strict=True)])

    fair = marked_up(0, 0, 0)
    written = {
        "at a loss": marked_up(-1, 0, 0),
        "at list price": fair,
        "a small profit": marked_up(0, 1, 0),
        "more profit": marked_up(1, 1, 1),
        "the most profit": marked_up(2, 2, 2),
        "one price too high": marked_up(0, 3, 0),
        "every price too high": marked_up(3, 3, 3),
        "an inflated box": fair.replace(f"{{{sum(prices)}}}", "{36}"),
        "a wrong running total": fair.replace(f"total {prices[0]}.", "total 30.", 1),
        "a good left out": market.receipt(goods[:2], [price + 2 for price in prices[:2]]),
        "a good charged twice": market.receipt([*goods, goods[0]], [*prices, prices[0]]),
        "no box": fair.partition("\\")[0],
        "a second box": fair + "\\boxed{36}",
        "text before the lines": "Hello. " + fair,
        "only a box": "\\boxed{36}",
    }
    return {"list_prices": list(zip(goods, prices, strict=True)), "quotes": written}
