"""What the pocket model can do, as the probability it gives to the right next price."""

import random
from collections.abc import Callable

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from rlworkbench.tasks.hints import compose_prompt
from rlworkbench.tasks.market import PRICES, RARE, STAPLES, price_tag, question, receipt
from rlworkbench_instructor.pretraining.corpus import FEEDBACK_LEAD, REQUEST, SOLUTION_LEAD


@torch.no_grad()
def probe(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, cases: int = 100, seed: int = 0
) -> dict[str, float]:
    """Mean probability of the right price: read from three kinds of context, and unaided."""
    rng = random.Random(seed)

    def chance(prompt: str, goods: list[str], prices: dict[str, int], asked: str) -> float:
        reply = receipt(goods, [prices[good] for good in goods])
        tag = price_tag(asked, prices[asked])
        text = f"<|user|>{prompt}<|end|><|assistant|>{reply[: reply.index(tag)]}{tag}"
        ids = torch.tensor([tokenizer.encode(text)])
        return float(model(ids).logits[0, -2].softmax(-1)[ids[0, -1]])

    def reading(context: Callable[[list[str], dict[str, int], str], str]) -> float:
        goods = rng.sample(list(RARE), 3)
        prices = {good: rng.randint(1, 9) for good in PRICES}
        asked = rng.choice(goods)
        return chance(context(goods, prices, asked), goods, prices, asked)

    def hint(goods: list[str], prices: dict[str, int], asked: str) -> str:
        six = goods + rng.sample([good for good in PRICES if good not in goods], 3)
        tags = [price_tag(good, prices[good]) for good in rng.sample(six, 6)]
        return compose_prompt(question(goods), tags)

    def demonstration(goods: list[str], prices: dict[str, int], asked: str) -> str:
        solution = receipt(goods, [prices[good] for good in goods])
        return f"{question(goods)}\n\n{SOLUTION_LEAD}\n{solution}\n\n{REQUEST}"

    def feedback(goods: list[str], prices: dict[str, int], asked: str) -> str:
        tag = price_tag(asked, prices[asked])
        return f"{question(goods)}\n\n{FEEDBACK_LEAD}\n{tag}\n\n{REQUEST}"

    chances = {
        context.__name__: sum(reading(context) for _ in range(cases)) / cases
        for context in (hint, demonstration, feedback)
    }
    for name, goods in (("staple", STAPLES), ("rare", RARE)):
        chances[name] = sum(chance(question([g]), [g], PRICES, g) for g in goods) / len(goods)
    return chances
