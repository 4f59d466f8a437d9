"""A transformers model as the critic: writing a valid policy, or choosing between two letters."""

import random
import re
from collections.abc import Generator, Mapping, Sequence
from itertools import product
from typing import Any

import regex
import torch
from torch import Tensor

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Problem
from rlworkbench.policy import hardware, memory
from rlworkbench.policy.model import Policy, load_policy
from rlworkbench.policy.vllm_sampler import close_engine
from rlworkbench.r2po.choice import LETTERS, WORDINGS, choice_prompt
from rlworkbench.r2po.environments import PolicySpace
from rlworkbench.r2po.prompts import MARKER, Reply, Request
from rlworkbench.r2po.readers import CHUNK, Reader, reader_for
from rlworkbench.r2po.settings import CommonSettings

_ALPHABET = "0123456789-., []"  # every character that `list_pattern` can match
_CACHED_TOKENS = 12_288  # allowed for the prompts of one call, which share their start
_CHOICE_OPENING = "Answer:"  # written for the model, or it would often start a sentence

Writer = Generator[Ids, Tensor, Reply]  # yields its tokens so far, and is sent their next logits


class LocalModel:
    """The client that writes its reasons freely. If they do not end in a policy, one is required.

    Each reply depends on its own prompt and seed alone.
    """

    def __init__(self, model: str, settings: CommonSettings) -> None:
        self.name = model
        self.reason_tokens = settings.reason_tokens
        self.temperature = 1.0 if settings.temperature is None else settings.temperature
        require_memory(model, settings)
        self.policy = load_model(model, settings)
        added_tokens = self.policy.chat.tokenizer.get_added_vocab()
        self.special_tokens = self.policy.stop_ids | set(added_tokens.values())
        self.list_tokens = self._list_tokens()

    def _list_tokens(self) -> dict[int, str]:
        """The tokens that a list can hold, with their texts."""
        chat = self.policy.chat
        # A token is decoded after another, since alone it may lose its leading space.
        anchor = chat.tokenizer.encode(":", add_special_tokens=False)[-1:]
        skip = len(chat.decode(anchor))
        tokens = range(min(len(chat.tokenizer), self.policy.config.vocab_size))
        pairs = [[*anchor, token] for token in tokens]
        texts = chat.tokenizer.batch_decode(pairs, clean_up_tokenization_spaces=False)
        return {
            token: text
            for token, text in enumerate(pair[skip:] for pair in texts)
            if text and set(text) <= set(_ALPHABET) and token not in self.special_tokens
        }

    @torch.inference_mode()
    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = [self.policy.chat.encode(Problem(request.prompt, "")) for request in requests]
        space = requests[0].environment.space
        needed = max(map(len, prompts)) + self.reason_tokens + 6 * space.count + 16
        if needed > self.policy.context_length:
            raise UserError(
                f"A call needs {needed:,} tokens, and {self.name} holds "
                f"{self.policy.context_length:,}. Lower history or steps_shown."
            )
        pattern = regex.compile(list_pattern(space))
        writers = [
            self._write(prompt, random.Random(request.seed), pattern)
            for prompt, request in zip(prompts, requests, strict=True)
        ]
        return _run_together(writers, reader_for(self.policy))

    def _write(self, prompt: Ids, rng: random.Random, pattern: Any) -> Writer:
        chat = self.policy.chat
        free: Ids = ()
        while self.reason_tokens:
            token = _sample((yield prompt + free), self.temperature, rng)
            if token in self.special_tokens:
                break
            if len(free) == self.reason_tokens:  # what it was going to conclude is unknown
                return Reply(chat.decode(free), cut_off=True)
            free += (token,)
        reasons = chat.decode(free).strip()
        # Only a list that ends the reply is its answer. An earlier one may quote the old policy.
        _, marker, last = reasons.rpartition(MARKER)
        if marker and pattern.fullmatch(" " + last.strip(" *`.\n")):
            return Reply(reasons)
        opening = f"{reasons.removesuffix(MARKER).rstrip()}\n{MARKER}".lstrip()
        ids = prompt + tuple(chat.tokenizer.encode(opening, add_special_tokens=False))
        written = ""
        while not pattern.fullmatch(written):
            allowed = [
                token
                for token, text in self.list_tokens.items()
                if pattern.fullmatch(written + text, partial=True)
            ]
            if not allowed:
                raise UserError(
                    f"The model's tokenizer has no token to follow {MARKER + written!r}."
                )
            token = allowed[0]
            if len(allowed) > 1:  # a forced token needs no pass of the model
                logits = yield ids
                token = allowed[_sample(logits[allowed], self.temperature, rng)]
            ids += (token,)
            written += self.list_tokens[token]
        return Reply(opening + written)


def _run_together(writers: Sequence[Writer], read: Reader) -> list[Reply]:
    """Each writer's reply. Those that are waiting for logits share a pass of the model."""
    replies = [Reply("")] * len(writers)
    next_logits: dict[int, Any] = dict.fromkeys(range(len(writers)))  # None starts a generator
    while True:
        waiting = {}
        for row, logits in next_logits.items():
            try:
                waiting[row] = writers[row].send(logits)
            except StopIteration as stop:
                replies[row] = stop.value
        if not waiting:
            return replies
        next_logits = dict(zip(waiting, read(waiting), strict=True))


def _sample(logits: Tensor, temperature: float, rng: random.Random) -> int:
    if logits.isnan().any():
        raise UserError("The model's logits are not numbers.")
    if temperature == 0:
        return int(logits.argmax())
    cdf = (logits.cpu().double() / temperature).softmax(-1).cumsum(-1)
    return min(int(torch.searchsorted(cdf, rng.random(), right=True)), len(cdf) - 1)


def list_pattern(space: PolicySpace) -> str:
    """Exactly the valid lists. The bracket is not forced, since "[-" may be one token."""
    top = int(space.high)
    number = f"[0-{top}]" if space.is_table else rf"-?(?:[0-{top - 1}]\.[0-9]|{top}\.0)"
    return rf" \[(?:{number}, ){{{space.count - 1}}}{number}\]"


def require_local(llm: str) -> str:
    """The name without spaces around it, unless it is the simulation's or a server's."""
    if not isinstance(llm, str) or re.search(r"^(?:simulation)?$|://|@", llm.strip(), re.I):
        raise UserError(
            "A forced choice reads a model's logits, so it needs a local model's hub id or "
            "folder, such as HuggingFaceTB/SmolLM3-3B."
        )
    return llm.strip()


class Chooser:
    """The forced choice: the chance of changing a policy, from the logits of two letters."""

    def __init__(self, llm: str, settings: CommonSettings) -> None:
        self.environment = settings.get_environment()
        self.policy = load_model(require_local(llm), settings)
        encode = self.policy.chat.tokenizer.encode
        replies = [f"{_CHOICE_OPENING} {letter}" for letter in LETTERS]
        self.letters = [encode(reply, add_special_tokens=False)[-1] for reply in replies]

    @torch.inference_mode()
    def chances(self, evidence: Mapping[str, str]) -> list[dict[str, Any]]:
        """A row for each text, wording and order of the options."""
        chat = self.policy.chat
        questions = list(product(evidence, range(len(WORDINGS)), LETTERS))
        prompts = []
        for condition, wording, change_is in questions:
            text = choice_prompt(self.environment, evidence[condition], wording, change_is)
            prompts.append(chat.encode_prompt(chat.render(Problem(text, "")) + _CHOICE_OPENING))
        longest, limit = max(map(len, prompts)), self.policy.context_length
        if longest > limit:
            raise UserError(
                f"A prompt has {longest:,} tokens, and the model holds {limit:,}. Show less "
                "evidence, as with a lower steps_shown."
            )
        rows = []
        next_logits = reader_for(self.policy)(dict(enumerate(prompts)))
        for (condition, wording, change_is), logits in zip(questions, next_logits, strict=True):
            change = logits[self.letters].softmax(-1)[LETTERS.index(change_is)]
            on_letters = logits.softmax(-1)[self.letters].sum()
            key = {"condition": condition, "wording": wording, "change_is": change_is}
            rows.append(key | {"change": float(change), "on_letters": float(on_letters)})
        return rows


def load_model(model: str, settings: CommonSettings) -> Policy:
    """For reading and writing only, with its thinking switched off."""
    return load_policy(
        model,
        device=settings.device,
        dtype=settings.dtype,
        chat_template_kwargs={"enable_thinking": False},  # the replies are too short to think in
        inference=True,
    )


def estimate(model: str, machine: hardware.Machine, dtype: str = "auto") -> memory.Estimate:
    """The memory that `LocalModel` needs for this model."""
    config = memory.text_config(model)
    width = machine.width(dtype, config)
    weights = width * memory.size_of(model).parameters
    cache = _CACHED_TOKENS * hardware.cache_bytes(config, width)
    sampling = cache + CHUNK * memory.passing_bytes(config, width)
    return memory.Estimate.on(machine, {"weights": weights, "sampling": sampling}, 0, weights)


def largest_that_fits(model: str, machine: hardware.Machine, dtype: str = "auto") -> str | None:
    """This model, or else the largest smaller one that the machine can hold."""
    if estimate(model, machine, dtype).fits:
        return model
    smaller = memory.smaller_models(model)
    return next((other for other in smaller if estimate(other, machine, dtype).fits), None)


def require_memory(model: str, settings: CommonSettings) -> None:
    """Refuse a model that would overflow the GPU."""
    if hardware.machine(settings.device).kind == "cpu":
        return
    close_engine()
    memory.unload_models()
    machine = hardware.machine(settings.device, count_held=True)
    fitting = largest_that_fits(model, machine, settings.dtype)
    if fitting != model:
        changes = {"llm": fitting} if fitting else None
        anyway = f"the environment variable {memory.UNCHECKED}=1"
        memory.refuse(estimate(model, machine, settings.dtype), changes, anyway)
