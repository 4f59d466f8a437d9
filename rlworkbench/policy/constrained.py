"""Decoding that must end in a pattern: some free text, a fixed marker, and then only matches."""

import random
from collections.abc import Generator, Sequence
from typing import Any

import regex
import torch
from torch import Tensor

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids
from rlworkbench.policy.growing import reader_for
from rlworkbench.policy.model import Policy

Writer = Generator[Ids, Tensor, str]  # yields its tokens so far, is sent logits, returns its text


class Constrained:
    def __init__(self, policy: Policy, alphabet: str) -> None:
        """`alphabet` holds every character that a pattern can match."""
        self.policy, tokenizer = policy, policy.chat.tokenizer
        self.special = policy.stop_ids | set(tokenizer.get_added_vocab().values())
        # A token is decoded after another, since alone it may lose its leading space.
        anchor = tokenizer.encode(":", add_special_tokens=False)[-1:]
        tokens = range(min(len(tokenizer), policy.config.vocab_size))
        pairs = [[*anchor, token] for token in tokens]
        texts = tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)
        skip = len(policy.chat.decode(anchor))
        self.pieces = {
            token: text[skip:]
            for token, text in enumerate(texts)
            if text[skip:] and set(text[skip:]) <= set(alphabet) and token not in self.special
        }

    @torch.inference_mode()
    def complete(
        self,
        prompts: Sequence[Ids],
        seeds: Sequence[int],
        temperature: float,
        free_tokens: int,
        marker: str,
        pattern: str,
    ) -> list[str]:
        """Each reply depends on its own prompt and seed alone. Temperature 0 is greedy."""
        rule = regex.compile(pattern)
        writers = [
            self._write(prompt, random.Random(seed), temperature, free_tokens, marker, rule)
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]
        texts: dict[int, str] = {}
        replies: dict[int, Any] = dict.fromkeys(range(len(writers)))
        read = reader_for(self.policy)
        while replies:
            waiting = {}
            for row, logits in replies.items():
                try:
                    waiting[row] = writers[row].send(logits)
                except StopIteration as stop:
                    texts[row] = stop.value
            replies = dict(zip(waiting, read(waiting), strict=True)) if waiting else {}
        return [texts[row] for row in range(len(writers))]

    def _write(
        self, prompt: Ids, rng: random.Random, temperature: float, free: int, marker: str, rule: Any
    ) -> Writer:
        chat, said = self.policy.chat, tuple[int, ...]()
        for _ in range(free):
            token = _choose((yield prompt + said), temperature, rng)
            if token in self.special:
                break
            said += (token,)
            if marker in chat.decode(said):
                break
        reasons = chat.decode(said).partition(marker)[0].strip()
        opening, written = f"{reasons}\n{marker}".lstrip(), ""
        ids = prompt + tuple(chat.tokenizer.encode(opening, add_special_tokens=False))
        while not rule.fullmatch(written):
            allowed = [
                t for t, p in self.pieces.items() if rule.fullmatch(written + p, partial=True)
            ]
            if not allowed:
                raise UserError(
                    f"The model's tokenizer has no token to follow {marker + written!r}."
                )
            forced = len(allowed) == 1  # which saves a pass of the model
            token = allowed[0 if forced else _choose((yield ids)[allowed], temperature, rng)]
            ids, written = (*ids, token), written + self.pieces[token]
        return opening + written


def _choose(logits: Tensor, temperature: float, rng: random.Random) -> int:
    if logits.isnan().any():
        raise UserError("The model's logits are not numbers.")
    if temperature == 0:
        return int(logits.argmax())
    totals = (logits.cpu().double() / temperature).softmax(-1).cumsum(-1)
    return min(int(torch.searchsorted(totals, rng.random(), right=True)), len(totals) - 1)
