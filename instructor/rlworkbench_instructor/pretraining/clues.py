"""pocket-clues: the pocket model, taught to read a range of prices as well as a price."""

from pathlib import Path

import torch
from transformers import LlamaForCausalLM, PreTrainedTokenizerFast

from rlworkbench import pocket
from rlworkbench.adakp.clues import clue
from rlworkbench.tasks.hints import compose_prompt
from rlworkbench.tasks.market import RARE, question, receipt
from rlworkbench_instructor.pretraining.build import BATCH, pretrain, require_new
from rlworkbench_instructor.pretraining.corpus import GOODS, Corpus, Document
from rlworkbench_instructor.pretraining.probes import probe
from rlworkbench_instructor.pretraining.tokenizer import RANGES, build_tokenizer

WIDTHS = range(1, 6)
MOST_HINTS = 12  # as many as a pool holds, so that showing them all is nothing new to the model


def build_clues(out: Path, steps: int, seed: int = 0) -> dict[str, float]:
    """Go on from pocket-v1, save a Hugging Face folder at `out`, and return the probes' results."""
    require_new(out)
    torch.manual_seed(seed)
    tokenizer = build_tokenizer(with_ranges=True)
    model, corpus = _with_range_tokens(tokenizer), Corpus(tokenizer, seed)

    def batch(step: int) -> list[Document]:
        """A quarter are pocket-v1's dialogues, so that it forgets nothing."""
        return [corpus.dialogue(4) if row % 4 == 0 else _dialogue(corpus) for row in range(BATCH)]

    pretrain(model, batch, steps, learning_rate=1e-3)
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    return probe(model, tokenizer, cases=300) | _chance_inside(model, corpus)


def _with_range_tokens(tokenizer: PreTrainedTokenizerFast) -> LlamaForCausalLM:
    """A range starts as the mean of its prices."""
    model: LlamaForCausalLM = LlamaForCausalLM.from_pretrained(pocket.FOLDER)
    model.resize_token_embeddings(len(tokenizer))
    ids, embeddings = tokenizer.get_vocab(), model.model.embed_tokens.weight.data
    for token, prices in RANGES.items():
        embeddings[ids[token]] = embeddings[[ids[f" ${price}"] for price in prices]].mean(0)
    return model


def _dialogue(corpus: Corpus) -> Document:
    """The reply takes any price of a good's range, each as often as the others."""
    rng = corpus.rng
    goods = rng.sample(GOODS, rng.choice([2, 3, 3, 3, 4]))
    hinted = [good for good in goods if rng.random() < 0.75]
    others = [good for good in GOODS if good not in goods]
    hinted += rng.sample(others, rng.randint(0, MOST_HINTS - len(hinted)))
    said = {good: corpus.guess(good) for good in goods}
    hints = []
    for good in rng.sample(hinted, len(hinted)):
        hints.append(clue(good, rng.randint(1, 9), rng.choice(WIDTHS), rng))
        said[good] = rng.choice(_prices_in(hints[-1]))
    reply = receipt(goods, [said[good] for good in goods])
    return corpus.exchange(compose_prompt(question(goods), hints), reply)


def _prices_in(hint: str) -> range:
    prices = hint.partition(" $")[2]
    return range(int(prices[0]), int(prices[-1]) + 1)


@torch.no_grad()
def _chance_inside(model: LlamaForCausalLM, corpus: Corpus, cases: int = 300) -> dict[str, float]:
    """The mean probability of a price inside the first good's range, by the number of hints."""
    rng, chances = corpus.rng, {}
    for count in (3, MOST_HINTS):
        total = 0.0
        for _ in range(cases):
            goods = rng.sample(list(RARE), count)
            hints = [clue(good, rng.randint(1, 9), rng.choice(WIDTHS[1:]), rng) for good in goods]
            prompt = compose_prompt(question(goods[:3]), rng.sample(hints, count))
            ids, _ = corpus.exchange(prompt, goods[0])
            next_token = model(torch.tensor([ids[:-1]])).logits[0, -1].softmax(-1)
            total += sum(float(next_token[corpus.ids[f" ${p}"]]) for p in _prices_in(hints[0]))
        chances[f"range among {count}"] = total / cases
    return chances
