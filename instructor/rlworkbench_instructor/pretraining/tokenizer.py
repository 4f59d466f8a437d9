"""A word-level tokenizer with byte fallback, so that any text encodes and decodes exactly."""

import re
from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from rlworkbench.tasks.market import PRICES

SPECIAL = ["<|pad|>", "<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|' + message['role'] + '|>' + message['content'] + '<|end|>' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|assistant|>' }}{% endif %}"
)
OPENERS = "Here This The Your Now Use Please Try You Solve Feedback Correct Question".split()
WORDS = (
    "a an the is was are this that it of on in to for from with your you and here answer attempt "
    "solution feedback question original correct correctly earlier previous failed wrong right "
    "solve again use price prices line receipt final step by following above mistake helpful"
).split()
PRICE_TOKENS = [f" ${price}" for price in range(1, 10)]
RANGES = {
    f" ${lowest}-{lowest + width - 1}": range(lowest, lowest + width)
    for width in range(2, 6)
    for lowest in range(1, 11 - width)
}
NUMBERS = [str(number) for number in range(37)]
_JOINERS = [" do ", " does ", " and ", ", ", ". "]
_PHRASES = [", total ", "\\boxed{", "## Hint", "\n\n", "What", " cost", " together"]


def build_tokenizer(with_ranges: bool = False) -> PreTrainedTokenizerFast:
    """A good is one token wherever it stands, and its price is the very next token.

    A model this small learns to copy from its context only when the two are adjacent.
    """
    good = f"(?:{'|'.join(PRICES)})(?![A-Za-z])"
    pieces = [
        rf"(?: do| does| and|[,.])? (?={good}|\\boxed)",
        r", total |\\boxed\{|## Hint|\n\n",
        r" \$[1-9](?![0-9])",
        r"[0-9]+| ?[A-Za-z]+|[\s\S]",
    ]
    tokens = [
        *PRICES,
        *PRICE_TOKENS,
        *NUMBERS,
        *_JOINERS,
        *_PHRASES,
        *OPENERS,
        *(f" {word}" for word in WORDS),
    ]
    if with_ranges:  # for pocket-clues. They come last, so every other token keeps its id
        pieces.insert(0, "|".join(map(re.escape, RANGES)))
        tokens += RANGES
    return _tokenizer(SPECIAL, tokens, pieces, CHAT_TEMPLATE)


def phrase_tokenizer(phrases: Iterable[str], chat_template: str) -> PreTrainedTokenizerFast:
    """For pocket-agent: each phrase is one token, and the longest that fits wins."""
    tokens = [phrase for phrase in dict.fromkeys(phrases) if len(phrase) > 1]
    pieces = [*map(re.escape, sorted(tokens, key=len, reverse=True)), r"[\s\S]"]
    return _tokenizer([*SPECIAL, "<|tools|>", "<|tool|>"], tokens, pieces, chat_template)


def _tokenizer(
    special: list[str], words: list[str], pieces: list[str], chat_template: str
) -> PreTrainedTokenizerFast:
    tokens = [*special, *(f"<0x{byte:02X}>" for byte in range(256)), *words]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True, ignore_merges=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(pieces)), "isolated")
    tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    tokenizer.add_special_tokens(special)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<|pad|>",
        eos_token="<|end|>",
        chat_template=chat_template,
        clean_up_tokenization_spaces=False,
    )
