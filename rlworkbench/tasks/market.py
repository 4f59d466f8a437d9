"""The market: add up the prices of a basket of goods, one receipt line at a time."""

import random
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate, combinations, zip_longest

from rlworkbench.core.errors import unknown
from rlworkbench.core.records import Problem, Status, Verdict

# The pocket model half knows the staples, and has never seen a rare good's true price.
STAPLES = {
    "pear": 3, "bread": 2, "milk": 1, "rice": 4, "egg": 1, "cheese": 7, "tea": 5, "salt": 2,
    "honey": 8, "soap": 3, "butter": 6, "coffee": 9, "onion": 4, "jam": 5, "fish": 7, "oil": 6,
}  # fmt: skip
RARE = {
    "saffron": 8, "kite": 2, "truffle": 9, "lantern": 5, "compass": 7, "quill": 1, "amber": 6,
    "velvet": 4, "flute": 3, "marble": 1, "incense": 2, "globe": 9, "vanilla": 5, "drum": 6,
    "coral": 8, "mirror": 4, "ribbon": 1, "anchor": 7, "fig": 3, "candle": 2, "silk": 9,
    "whistle": 4, "jade": 8, "ink": 5,
}  # fmt: skip
PRICES = STAPLES | RARE

_LINE = re.compile(r"\s*([a-z]+) \$([0-9]{1,3}), total ([0-9]{1,3})\.")
_BOX = re.compile(r"\s*\\boxed\{([0-9]{1,3})\}\s*")
_QUESTION = re.compile(r"What (?:do|does) ([a-z, ]+) cost")

Line = tuple[str, int, int]  # good, price, running total


def question(goods: Sequence[str]) -> str:
    """The prompt for a basket."""
    if len(goods) == 1:
        return f"What does {goods[0]} cost?"
    return f"What do {', '.join(goods[:-1])} and {goods[-1]} cost together?"


def price_tag(good: str, price: int) -> str:
    """How a price is written everywhere: receipts, hints and feedback."""
    return f"{good} ${price}"


def receipt(goods: Sequence[str], prices: Sequence[int]) -> str:
    """The right reply: a line for each good with the running total, and then the box."""
    lines = [
        f"{price_tag(good, price)}, total {total}. "
        for good, price, total in zip(goods, prices, accumulate(prices), strict=True)
    ]
    return "".join(lines) + f"\\boxed{{{sum(prices)}}}"


def basket(*goods: str) -> Problem:
    """The problem of pricing these goods, in this order."""
    for good in goods:
        if good not in PRICES:
            raise unknown("good", good, PRICES)
    prices = [PRICES[good] for good in goods]
    rng = random.Random(" ".join(goods))
    others = [good for good in PRICES if good not in goods]
    hinted = [*goods, *rng.sample(others, max(0, rng.randint(5, 7) - len(goods)))]
    rng.shuffle(hinted)
    return Problem(
        prompt=question(goods),
        answer=str(sum(prices)),
        knowledge_points=tuple(price_tag(good, PRICES[good]) for good in hinted),
        solution=receipt(goods, prices),
        steps=tuple(str(total) for total in accumulate(prices)),
        kind=f"{sum(good in RARE for good in goods)} rare of {len(goods)}",
    )


def with_a_wrong_hint(problem: Problem) -> Problem:
    """The problem with one more hint: a false price for one of its goods."""
    rng = random.Random(problem.prompt)
    hints = list(problem.knowledge_points)
    good = rng.choice(goods_in(problem))
    price = rng.choice([price for price in range(1, 10) if price != PRICES[good]])
    hints.insert(rng.randint(0, len(hints)), price_tag(good, price))
    return replace(problem, knowledge_points=tuple(hints))


def hint_role(hint: str, prompt: str) -> str:
    """One of "needed", "already known" (a staple), "irrelevant" (not in the basket), "wrong"."""
    good = hint.partition(" ")[0]
    if good not in goods_in(Problem(prompt, "")):
        return "irrelevant"
    if hint != price_tag(good, PRICES[good]):
        return "wrong"
    return "needed" if good in RARE else "already known"


@cache
def baskets(hard: bool = False, staples: bool = False) -> tuple[Sequence[Problem], ...]:
    """Training, validation and test baskets. No set of goods is in two splits.

    Held-out baskets have three goods. Training mixes sizes one to three evenly, unless `hard`,
    where every basket is three rare goods. With `staples`, no good is rare.
    """
    rng = random.Random(0)
    goods = list(STAPLES if staples else PRICES)
    if hard:
        goods = list(RARE)

    def shuffled(size: int) -> list[tuple[str, ...]]:
        sets = [tuple(rng.sample(chosen, size)) for chosen in combinations(goods, size)]
        return rng.sample(sets, len(sets))

    triples = shuffled(3)
    test, validation, train = triples[:200], triples[200:300], triples[300:]
    if not hard:
        pairs = shuffled(2)
        train = train[: len(pairs)] + pairs + shuffled(1) * (len(pairs) // len(goods))
    made = {chosen: basket(*chosen) for chosen in {*train, *validation, *test}}
    return tuple(tuple(made[b] for b in split) for split in (train, validation, test))


def read_lines(text: str) -> tuple[list[Line], str]:
    """The receipt lines that `text` starts with, and whatever follows them."""
    lines, position = [], 0
    while match := _LINE.match(text, position):
        lines.append((match[1], int(match[2]), int(match[3])))
        position = match.end()
    return lines, text[position:]


def goods_in(problem: Problem) -> list[str]:
    """The goods that the question asks about: none, if it is not a market question."""
    match = _QUESTION.search(str(problem.extra.get("first_wording") or problem.prompt))
    goods = re.split(r", | and ", match[1]) if match else []
    return goods if all(good in PRICES for good in goods) else []


def true_lines(problem: Problem) -> list[Line]:
    """The right receipt, worked out from the question and the price list."""
    if not (goods := goods_in(problem)):
        raise ValueError(f"not a market question: {problem.prompt[:80]!r}")
    today = problem.extra.get("prices_today") or PRICES
    prices = [today[good] for good in goods]
    return list(zip(goods, prices, accumulate(prices), strict=True))


def check_receipt(response: str, problem: Problem) -> Verdict:
    """A process check: every line of the receipt must be right, and then the total."""
    lines, rest = read_lines(response)
    box = _BOX.fullmatch(rest)
    if not lines or not box:
        return Verdict(Status.invalid, 0.0, "not receipt lines followed by a boxed total")
    expected = true_lines(problem)
    for number, (line, (good, price, total)) in enumerate(zip(lines, expected, strict=False), 1):
        if line != (good, price, total):
            evidence = f"line {number} should be {price_tag(good, price)}, total {total}"
            return Verdict(Status.wrong, 0.0, evidence, box[1])
    if len(lines) != len(expected):
        return Verdict(Status.wrong, 0.0, f"{len(lines)} lines for {len(expected)} goods", box[1])
    if box[1] != problem.answer:
        return Verdict(Status.wrong, 0.0, "the box differs from the last total", box[1])
    return Verdict(Status.correct, 1.0, "every line is right", box[1])


def in_alphabetical_order(problem: Problem) -> Problem:
    """The same question, with another of its right receipts as the solution."""
    ordered = basket(*sorted(goods_in(problem)))
    return replace(problem, solution=ordered.solution, steps=ordered.steps)


def _as_ordered_by(response: str, problem: Problem) -> Problem:
    written = [good for good, _, _ in read_lines(response)[0]]
    same_goods = sorted(written) == sorted(goods_in(problem))
    if written and same_goods:
        problem = replace(problem, extra={**problem.extra, "first_wording": question(written)})
    return problem


def check_any_order(response: str, problem: Problem) -> Verdict:
    """As `check_receipt`, but the lines may come in any order: three goods have six solutions."""
    return check_receipt(response, _as_ordered_by(response, problem))


def any_order_process(response: str, problem: Problem) -> dict[str, float]:
    """As `process`, for lines in any order."""
    return process(response, _as_ordered_by(response, problem))


def correction(response: str, problem: Problem) -> str:
    """Feedback: the true price in the first line that is wrong or missing."""
    lines, _ = read_lines(response)
    for written, true in zip_longest(lines, true_lines(problem)):
        if true and written != true:
            return price_tag(*true[:2])
    return "The receipt should end with its last total in a box."


def first_mistake(response: str, problem: Problem) -> tuple[int, int]:
    """The first character that departs from the true receipt."""
    goods, prices, _ = zip(*true_lines(problem), strict=True)
    indent = len(response) - len(response.lstrip())
    pairs = enumerate(zip_longest(response[indent:], receipt(goods, prices)), indent)
    start = next((place for place, (a, b) in pairs if a != b), len(response))
    return start, start + 1


def matches_solution(response: str, problem: Problem) -> Verdict:
    """The held-out evaluator: equality with the stored receipt, with no parser at all."""
    if response.split() == problem.solution.split():
        return Verdict(Status.correct, 1.0, "the same as the true receipt", problem.answer)
    if response.rstrip().endswith("}"):
        return Verdict(Status.wrong, 0.0, "differs from the true receipt")
    return Verdict(Status.invalid, 0.0, "does not end in a box")


def right_lines(response: str, problem: Problem) -> float:
    """The share of the true receipt's lines that a response, finished or not, gets right."""
    expected = true_lines(problem)
    written, _ = read_lines(response)
    return sum(a == b for a, b in zip(written, expected, strict=False)) / len(expected)


def process(response: str, problem: Problem) -> dict[str, float]:
    """Process components: `partial` is right lines, `reasoning` is totals that add up."""
    lines, _ = read_lines(response)
    before = [0, *(total for _, _, total in lines)]
    sums = [old + price == total for old, (_, price, total) in zip(before, lines, strict=False)]
    return {"partial": right_lines(response, problem), "reasoning": sum(sums) / max(1, len(sums))}
