"""The pocket model's pretraining text. It never reads a rare good's true price."""

import random
import string

from transformers import PreTrainedTokenizerFast

from rlworkbench.tasks.hints import compose_prompt
from rlworkbench.tasks.market import PRICES, STAPLES, price_tag, question, receipt
from rlworkbench_instructor.pretraining.tokenizer import NUMBERS, OPENERS, PRICE_TOKENS, WORDS

GOODS = list(PRICES)
SOLUTION_LEAD = "Here is a correct solution:"
FEEDBACK_LEAD = "Feedback on an earlier failed attempt:"
REQUEST = "Now solve the original question correctly."

Document = tuple[list[int], list[bool]]  # token ids, and which of them are predicted


class Corpus:
    """An endless, seeded source of three kinds of document."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast, seed: int) -> None:
        self.rng = random.Random(seed)
        self.ids = tokenizer.get_vocab()
        self.backend = tokenizer.backend_tokenizer

    def echo(self) -> Document:
        """Random tokens, repeated: the quickest way to grow a circuit that copies."""
        span = self.rng.sample([*GOODS, *PRICE_TOKENS, *NUMBERS], self.rng.randint(3, 10))
        ids = [self.ids[token] for token in ["<|user|>", *span * 3][:24]]
        return ids, [position > len(span) + 1 for position in range(len(ids))]

    def drill(self) -> Document:
        """A price list that repeats itself. Only prices seen before are predicted."""
        goods = self.rng.sample(GOODS, self.rng.randint(2, 6))
        prices = {good: self.rng.choice(PRICE_TOKENS) for good in goods}
        tokens, predicted, seen = ["<|user|>"], [False], set()
        for good in goods + self.rng.choices(goods, k=12 - len(goods)):
            tokens += [good, prices[good], self.rng.choice([", ", ". "])]
            predicted += [False, good in seen, False]
            seen.add(good)
        return [self.ids[token] for token in tokens], predicted

    def dialogue(self, wordiness: int) -> Document:
        """A basket, perhaps with help in the prompt, and a reply that uses the help."""
        rng = self.rng
        goods = rng.sample(GOODS, rng.choice([1, 2, 2, 3, 3, 3, 4, 4]))
        prices = {good: self.guess(good) for good in GOODS}
        prompt, shown = self._prompt(goods, prices, wordiness)
        said = [prices[g] if g in shown and rng.random() < 0.995 else self.guess(g) for g in goods]
        system = f"<|system|>{self._filler(wordiness)}<|end|>" if rng.random() < 0.05 else ""
        return self.exchange(prompt, receipt(goods, said), system)

    def exchange(self, prompt: str, reply: str, system: str = "") -> Document:
        context = self.backend.encode(f"{system}<|user|>{prompt}<|end|><|assistant|>").ids
        response = self.backend.encode(f"{reply}<|end|>").ids
        return context + response, [False] * len(context) + [True] * len(response)

    def guess(self, good: str) -> int:
        if good in STAPLES and self.rng.random() < 0.6625:  # with lucky guesses, 70% right
            return STAPLES[good]
        return self.rng.randint(1, 9)

    def _prompt(
        self, goods: list[str], prices: dict[str, int], wordiness: int
    ) -> tuple[str, set[str]]:
        rng = self.rng
        hinted: list[str] = []
        if rng.random() < 0.5:
            needed = [good for good in goods if rng.random() < 0.75]
            others = rng.sample([g for g in GOODS if g not in goods], rng.randint(0, 4))
            hinted = rng.sample(needed + others, len(needed + others))
        instruction = self._filler(wordiness) if rng.random() < 0.15 else ""
        tags = [price_tag(good, prices[good]) for good in hinted]
        paragraphs = [compose_prompt(question(goods), tags, instruction)]
        shown = set(hinted)

        often = 0.2 if hinted else 1.0
        if rng.random() < 0.25 * often:
            solution = receipt(goods, [prices[good] for good in goods])
            paragraphs.append(self._introduce(solution, SOLUTION_LEAD, wordiness))
            shown.update(goods)
        if rng.random() < 0.5 * often:
            corrected = rng.sample(goods, min(len(goods), rng.choice([1, 1, 1, 2, 3])))
            if rng.random() < 0.1:  # feedback that was meant for another basket
                corrected = [rng.choice(GOODS)]
            feedback = "\n".join(price_tag(good, prices[good]) for good in corrected)
            paragraphs.append(self._introduce(feedback, FEEDBACK_LEAD, wordiness))
            shown.update(corrected)
        if len(paragraphs) > 1:
            if rng.random() < 0.25:
                rng.shuffle(paragraphs)
            if rng.random() < 0.7:
                paragraphs.append(REQUEST if rng.random() < 0.4 else self._filler(wordiness))
        if rng.random() < 0.08:
            paragraphs[0] = self._filler(wordiness) + rng.choice(["\n", " "]) + paragraphs[0]
        return rng.choice(["\n\n", "\n\n", "\n", " "]).join(paragraphs), shown

    def _introduce(self, text: str, usual: str, wordiness: int) -> str:
        lead = self.rng.choice([usual, self._filler(wordiness), self._filler(wordiness), ""])
        return lead + self.rng.choice(["\n", "\n", "\n\n", " "]) + text if lead else text

    def _filler(self, wordiness: int) -> str:
        """Known words and gibberish, so that wording a user invents is ignored, not fatal."""
        rng = self.rng

        def word(known: list[str]) -> str:
            if rng.random() < 0.75:
                return rng.choice(known)
            letters = rng.choice([string.ascii_lowercase] * 3 + [string.printable[:94] + "é—’"])
            return "".join(rng.choices(letters, k=rng.randint(1, 7)))

        words = [word(OPENERS), *(word(WORDS) for _ in range(rng.randint(0, wordiness)))]
        return " ".join(words) + rng.choice([".", ":", ":", "!", ""])
