"""Next-token logits for several sequences, with no token computed twice."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from rlworkbench.core.records import Ids
from rlworkbench.policy.model import Policy
from rlworkbench.policy.scoring import attention_span, can_pack

CHUNK = 1024  # tokens in one pass, which bounds the mask
Reader = Callable[[Mapping[int, Ids]], list[Tensor]]  # sequences by number → their next logits


def reader_for(policy: Policy) -> Reader:
    """The quickest that suits this model. It remembers all that it has read."""
    windowed = attention_span(policy) < policy.context_length
    return SeparateCaches(policy) if windowed or not can_pack(policy) else PrefixTree(policy)


class PrefixTree:
    """One cache row holds a prefix tree, so prompts share what they begin with."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.cache = None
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
        chunks = (new[at : at + CHUNK] for at in range(0, len(new), CHUNK))
        return [logits for chunk in chunks for logits in self._extend(chunk, ends)]

    def _extend(self, new: list[tuple[int, list[int], int]], ends: list[int]) -> Tensor:
        policy = self.policy
        start = self.width
        self.width += len(new)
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


class SeparateCaches:
    """For any model: a cache for each sequence, which after its start takes a token at a time."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self.read: dict[int, tuple[Ids, Any]] = {}

    def __call__(self, sequences: Mapping[int, Ids]) -> list[Tensor]:
        return [self._next(number, ids) for number, ids in sequences.items()]

    def _next(self, number: int, ids: Ids) -> Tensor:
        known, cache = self.read.get(number, ((), None))
        if cache is not None and len(known) < len(ids) and ids[: len(known)] == known:
            chunks: list[Ids] = [(token,) for token in ids[len(known) :]]
        else:
            chunks, cache = [ids], None
        last_place = torch.tensor([0]), torch.tensor([-1])
        for chunk in chunks:
            tokens = torch.tensor([chunk], device=self.policy.device)
            logits, cache = self.policy.forward(last_place, cache, input_ids=tokens, use_cache=True)
        self.read[number] = ids, cache
        return logits[0]
