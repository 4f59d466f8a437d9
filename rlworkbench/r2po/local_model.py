"""Next-token logits for sequences that keep growing, with no token computed twice."""

import random
from collections.abc import Callable, Generator, Mapping, Sequence
from typing import Any

import regex
import torch
from torch import Tensor

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Problem
from rlworkbench.policy import hardware, memory
from rlworkbench.policy.memory import passing_bytes, size_of, smaller_models, text_config
from rlworkbench.policy.model import Policy, load_policy
from rlworkbench.policy.packing import reach
from rlworkbench.policy.scoring import can_pack
from rlworkbench.policy.vllm_sampler import close_engine
from rlworkbench.r2po.policies import Space
from rlworkbench.r2po.prompts import MARKER, Reply, Request
from rlworkbench.r2po.settings import Asking

Reader = Callable[[Mapping[int, Ids]], list[Tensor]]  # sequences by number → their next logits
_CHUNK = 1024  # tokens in one pass, which bounds the mask


def reader_for(policy: Policy) -> Reader:
    windowed = reach(policy) < policy.context_length
    return Apart(policy) if windowed or not can_pack(policy) else Tree(policy)


class Tree:
    """One cache row holds a prefix tree, so prompts share what they begin with."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.cache = policy, None
        self.columns: dict[tuple[int, int], int] = {}  # (parent's column, token) → column
        self.width = 0

    def __call__(self, sequences: Mapping[int, Ids]) -> list[Tensor]:
        new: list[tuple[int, list[int], int]] = []  # token, its sequence's columns, its depth
        ends = []
        for ids in sequences.values():
            path: list[int] = []
            for depth, token in enumerate(ids):
                key = (path[-1] if path else -1, token)
                if key not in self.columns or depth == len(ids) - 1:  # logits are not cached
                    self.columns.setdefault(key, self.width + len(new))
                    path.append(self.width + len(new))
                    new.append((token, path, depth))
                else:
                    path.append(self.columns[key])
            ends.append(path[-1])
        chunks = (new[at : at + _CHUNK] for at in range(0, len(new), _CHUNK))
        return [logits for chunk in chunks for logits in self._extend(chunk, ends)]

    def _extend(self, new: list[tuple[int, list[int], int]], ends: list[int]) -> Tensor:
        policy, start, self.width = self.policy, self.width, self.width + len(new)
        dtype, device = policy.compute_dtype, policy.device
        mask = torch.full((len(new), self.width), torch.finfo(dtype).min, dtype=dtype)
        for row, (_, path, depth) in enumerate(new):
            mask[row, path[: depth + 1]] = 0
        wanted = [end - start for end in ends if start <= end < self.width]
        at = torch.tensor(wanted or [0], device=device)
        logits, self.cache = policy.forward(
            (torch.zeros_like(at), at),
            self.cache,
            input_ids=torch.tensor([[token for token, _, _ in new]], device=device),
            attention_mask=mask[None, None].to(device),
            position_ids=torch.tensor([[depth for _, _, depth in new]], device=device),
            use_cache=True,
        )
        return logits[: len(wanted)]


class Apart:
    """For any model: a cache for each sequence, which after its start takes a token at a time."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.read: dict[int, tuple[Ids, Any]] = {}

    def __call__(self, sequences: Mapping[int, Ids]) -> list[Tensor]:
        return [self._next(number, ids) for number, ids in sequences.items()]

    def _next(self, number: int, ids: Ids) -> Tensor:
        known, cache = self.read.get(number, ((), None))
        goes_on = cache is not None and len(known) < len(ids) and ids[: len(known)] == known
        chunks = [(token,) for token in ids[len(known) :]] if goes_on else [ids]
        cache, first = cache if goes_on else None, torch.zeros(1, dtype=torch.long)
        for chunk in chunks:
            tokens = torch.tensor([chunk], device=self.policy.device)
            logits, cache = self.policy.forward(
                (first, first - 1), cache, input_ids=tokens, use_cache=True
            )
        self.read[number] = ids, cache
        return logits[0]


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


_ALPHABET = "0123456789-., []"
_CACHED = 12_288  # tokens allowed for the prompts of one call, which share their start


def list_pattern(space: Space) -> str:
    """Exactly the valid lists. The bracket is not forced, since "[-" may be one token."""
    top = int(space.high)
    number = f"[0-{top}]" if space.whole else rf"-?(?:[0-{top - 1}]\.[0-9]|{top}\.0)"
    return rf" \[(?:{number}, ){{{space.count - 1}}}{number}\]"


def estimate(model: str, machine: hardware.Machine, dtype: str = "auto") -> memory.Estimate:
    config, width = text_config(model), machine.width(dtype)
    weights = width * size_of(model).parameters
    reading = _CACHED * hardware.cache_bytes(config, width) + 1024 * passing_bytes(config, width)
    return memory.Estimate.on(machine, {"weights": weights, "sampling": reading}, 0, weights)


def largest_that_fits(model: str, machine: hardware.Machine, dtype: str = "auto") -> str | None:
    if estimate(model, machine, dtype).fits:
        return model
    return next((m for m in smaller_models(model) if estimate(m, machine, dtype).fits), None)


def _require_room(model: str, how: Asking) -> None:
    if hardware.machine(how.device).kind == "cpu":
        return
    close_engine()
    memory.make_room()
    machine = hardware.machine(how.device, count_held=True)
    if (other := largest_that_fits(model, machine, how.dtype)) != model:
        anyway = f"the environment variable {memory.UNCHECKED}=1"
        memory.refuse(
            estimate(model, machine, how.dtype), {"llm": other} if other else None, anyway
        )


class Local:
    def __init__(self, model: str, how: Asking) -> None:
        self.name, self.how = model, how
        _require_room(model, how)
        options = {"enable_thinking": False}  # the reasons are too short to think in
        self.policy = load_policy(
            model, device=how.device, dtype=how.dtype, chat_template_kwargs=options, inference=True
        )
        self.decoder = Constrained(self.policy, _ALPHABET)

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        prompts = [self.policy.chat.encode(Problem(request.prompt, "")) for request in requests]
        space = requests[0].world.space
        needed = max(map(len, prompts)) + self.how.reason_tokens + 6 * space.count + 16
        if needed > self.policy.context_length:
            raise UserError(
                f"A call needs {needed:,} tokens, and {self.name} holds "
                f"{self.policy.context_length:,}. Lower history or steps_shown."
            )
        texts = self.decoder.complete(
            prompts,
            [request.seed for request in requests],
            1.0 if self.how.temperature is None else self.how.temperature,
            free_tokens=self.how.reason_tokens,
            marker=MARKER,
            pattern=list_pattern(space),
        )
        return [*map(Reply, texts)]
