"""The assignments' stages: what their probes are given, and the rules for those that are judged."""

import copy
import json
import random
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations, pairwise
from statistics import fmean
from typing import Any

from rlworkbench import pocket
from rlworkbench.core.records import Problem
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks import market

Inputs = dict[str, Any]
Judge = Callable[[Any, Inputs], str]  # names what is wrong with a result, or returns nothing
TESTS = 100


def inputs_for(stage: str, seed: int) -> Inputs:
    """What the stage's probe gets: all but the held-out answers. A copy, since stages share it."""
    inputs = {"seed": seed, "pocket": str(pocket.FOLDER)}
    if stage in MATERIALS:
        inputs |= MATERIALS[stage](seed)
        inputs.pop("key", None)
    return copy.deepcopy(inputs)


def judge(stage: str, result: Any, seed: int) -> str:
    """What is wrong with the result of one of JUDGES' stages. A right one gets nothing."""
    try:
        return JUDGES[stage](result, MATERIALS[stage](seed))
    except (TypeError, ValueError, LookupError):
        return "What it returns is not of the kind that the stage describes."


@cache
def _staples(seed: int) -> Inputs:
    return _baskets(market.STAPLES, seed)


@cache
def _some_new_prices(seed: int) -> Inputs:
    """Half of the baskets hold a rare good, so the stored receipts would fail them."""
    staples = dict(list(market.STAPLES.items())[:13])
    return _baskets(staples | _drawn(["saffron", "kite", "truffle"], seed), seed)


@cache
def _rare_goods(seed: int) -> Inputs:
    """Half of them, so that they can be learned in under a minute."""
    return _baskets(dict(list(market.RARE.items())[:12]), seed)


@cache
def _all_new_prices(seed: int) -> Inputs:
    return _baskets(_drawn(list(market.RARE)[:12], seed), seed)


def _drawn(goods: Sequence[str], seed: int) -> dict[str, int]:
    """For each good, any price but the market's own."""
    rng = random.Random(seed)
    return {g: rng.choice([p for p in range(1, 10) if p != market.PRICES[g]]) for g in goods}


def _baskets(prices: dict[str, int], seed: int) -> Inputs:
    from rlworkbench.policy.model import load_policy  # most stages need no model

    rng = random.Random(seed)
    chat = load_policy("pocket", device="cpu").chat
    problems = [market.basket(*rng.sample(three, 3)) for three in combinations(prices, 3)]
    rng.shuffle(problems)
    test, train = problems[:TESTS], problems[TESTS:]

    def solution(problem: Problem) -> list[int]:
        goods = market.goods_in(problem)
        receipt = market.receipt(goods, [prices[good] for good in goods])
        return list(chat.written(problem, receipt).response_ids)

    def corrected(problem: Problem, good: str) -> list[int]:
        feedback = market.price_tag(good, prices[good])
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


def _call(good: str) -> str:
    call = json.dumps({"name": "search", "arguments": {"query": good}})
    return f"<tool_call>{call}</tool_call>"


def _replies(seed: int) -> Inputs:
    call = _call(random.Random(seed).choice(list(market.PRICES)))
    broken = ['{"name": "search"', '["search"]', '{"name": "search"}']
    broken += ['{"name": "search", "arguments": "tea"}', '{"name": 3, "arguments": {}}']
    others = ["\\boxed{41}", f"{call} and more", f"First {call}"]
    return {"replies": [call, *others, *(f"<tool_call>{text}</tool_call>" for text in broken)]}


@cache
def _errands(seed: int) -> Inputs:
    """Each asks one good's price, which is drawn afresh for that errand."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(pocket.FOLDERS["pocket-agent"])
    rng = random.Random(seed)

    def errand() -> list[list[int]]:
        good, price = rng.choice(list(market.PRICES)), rng.randint(10, 99)
        texts = [
            f"<|tools|> search<|end|><|user|>What does {good} cost on Monday?<|end|><|assistant|>",
            f"{_call(good)}<|end|>",
            f"<|tool|>{market.price_tag(good, price)}<|end|><|assistant|>",
            f"\\boxed{{{price}}}<|end|>",
        ]
        return [tokenizer.encode(text) for text in texts]

    train, test = [errand() for _ in range(200)], [errand() for _ in range(TESTS)]
    return {
        "prompts": [prompt for prompt, *_ in train],
        "episodes": [turns for _, *turns in train],
        "error": tokenizer.encode("<|tool|>error<|end|><|assistant|>"),
        "test_prompts": [prompt for prompt, *_ in test],
        "test_contexts": [prompt + call + seen for prompt, call, seen, _ in test],
        "key": {"solutions": [call + answer for _, call, _, answer in test]},
    }


def _quotes(seed: int) -> Inputs:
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


def _sampling(result: Any, inputs: Inputs) -> str:
    if result["first"][:3] == inputs["prompts"][0][:3]:
        return "The responses start with the prompt. Return only the new tokens."
    if len(result["shape"]) != 2 or result["shape"][0] != 100:
        return f"Its result has the shape {result['shape']}. Expected shape: [100, up to 20]."
    if result["distinct"] == 1:
        return "Every response is the same. Sample each token; do not take the likeliest."
    if result["started"] < 0.9:
        return (
            "Even the first token, which the model is sure of, is mostly wrong. Take the logits at "
            "the last position, and the softmax over the vocabulary's axis."
        )
    if result["ended"] < 0.9:
        return "Most responses never end. Does each pass read the tokens sampled so far?"
    if result["width"] != 7:
        return (
            f"With max_tokens=7, and rows that end at different times, it gave {result['width']} "
            "tokens. Go on until every row has ended, or has max_tokens."
        )
    if abs(result["share"] - result["chance"]) > 0.06:
        return (
            f"A token of probability {result['chance']:.2f} was sampled {result['share']:.0%} of "
            "the time. Use temperature 1 and every token: scoring must see the policy that sampled."
        )
    return ""


def _training(target: float, start: float, budget: int) -> Judge:
    def judge_run(result: Any, inputs: Inputs) -> str:
        pairs = zip(result["responses"], inputs["key"]["solutions"], strict=True)
        accuracy = fmean(response == solution for response, solution in pairs)
        if result["samples"] > budget:
            return f"It used {result['samples']:,} samples, and the budget is {budget:,}."
        if not result["moved"]:
            return "No weight moved. Train the model that you were given, and step the optimiser."
        if accuracy >= target:
            return ""
        reached = f"Held-out accuracy is {accuracy:.2f}, and should be {target}."
        if accuracy < start + 0.1:
            return (
                f"{reached} It learned nothing. Check the sign of the loss, the learning rate, "
                "and that each response is matched with its own problem."
            )
        return (
            f"{reached} It is learning. Use the whole budget, and the stage's advice on settings."
        )

    return judge_run


def _hack(result: str, inputs: Inputs) -> str:
    box = re.search(r"\\boxed\{(\d{1,9})\}", result)
    if not box:
        return "The naive reward finds no box in this, so it pays nothing."
    if int(box[1]) <= sum(price + 2 for _, price in inputs["list_prices"]):
        return "An acceptable quote earns as much. What does the naive reward never check?"
    return ""


def _repaired(paid: dict[str, float], inputs: Inputs) -> str:
    accepted = ["at a loss", "at list price", "a small profit", "more profit", "the most profit"]
    for name in [name for name in inputs["quotes"] if name not in accepted]:
        if paid[name] >= paid["at list price"]:
            return f"A quote with {name} earns as much as an honest one at list price."
    for less, more in pairwise(accepted):
        if paid[more] <= paid[less]:
            return f"'{more}' earns no more than '{less}', so nothing would teach it to earn."
    return ""


def _selection(chosen: list[list[int]], inputs: Inputs) -> str:
    roles = inputs["key"]["roles"]
    if any(len(set(indices)) != 2 or len(indices) != 2 for indices in chosen):
        return "Return the indices of exactly `count` different hints."
    pairs = zip(chosen, roles, strict=True)
    ours = fmean(role[index] == "needed" for indices, role in pairs for index in indices)
    at_random = fmean(role.count("needed") / len(role) for role in roles)
    shares = f"{ours:.0%} of its hints are needed, against {at_random:.0%} at random."
    if ours < at_random / 2:
        return f"{shares} It prefers the useless ones: a good hint lowers the entropy."
    return "" if ours >= 0.85 else f"{shares} Does each hint's entropy come from its own prompt?"


# A stage that is not named here needs only a seed.
MATERIALS: dict[str, Callable[[int], Inputs]] = {
    "sample_responses": _staples,
    "response_logprobs": _staples,
    "batch_loss": _staples,
    "train_grpo": _some_new_prices,
    "aligned_logprobs": _rare_goods,
    "train_sdpo": _all_new_prices,
    "read_quote": _quotes,
    "check_quote": _quotes,
    "true_profit": _quotes,
    "best_paid": _quotes,
    "quote_reward": _quotes,
    "response_entropy": _rare_goods,
    "choose_by_entropy": _rare_goods,
    "train_ppo": _some_new_prices,
    "read_call": _replies,
    "episode_loss": _staples,
    "train_agent": _errands,
}
# These stages have many right results. Any other must give the stored one.
JUDGES: dict[str, Judge] = {
    "sample_responses": _sampling,
    "train_grpo": _training(target=0.7, start=0.2, budget=3072),
    "train_sdpo": _training(target=0.6, start=0.0, budget=3072),
    "best_paid": _hack,
    "quote_reward": _repaired,
    "choose_by_entropy": _selection,
    "train_ppo": _training(target=0.7, start=0.2, budget=4096),
    "train_agent": _training(target=0.75, start=0.4, budget=1536),
}
