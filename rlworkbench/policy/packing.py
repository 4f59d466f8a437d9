"""The tuned scoring path: rollouts as a prefix tree, so that shared tokens are computed once.

A group shares its prompt, groups share a system prompt, and samples often share their first
words. The tree is laid out depth first. Each token attends to its ancestors only, and its
position is its depth, so the logits equal those of `plain_logits`, with no padding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from torch import Tensor

from rlworkbench.core.records import Ids, Rollout
from rlworkbench.policy import small_llama
from rlworkbench.policy.model import Policy


@dataclass
class _Row:
    tokens: list[int] = field(default_factory=list)
    depths: list[int] = field(default_factory=list)
    ends: list[int] = field(default_factory=list)  # where each token's descendants stop


def attention_span(policy: Policy) -> int:
    """The longest row that every layer sees whole. Our mask knows no sliding windows."""
    names = ("sliding_window", "attention_chunk_size", "window_size")
    windows = [getattr(policy.config, name, None) for name in names]
    return min([policy.context_length, *(w for w in windows if isinstance(w, int) and w > 0)])


def packed_logits(
    policy: Policy, rollouts: Sequence[Rollout], hidden: bool = False
) -> tuple[Tensor, list[list[int]]]:
    """Logits, and for each rollout the rows of them that predict its response."""
    sequences = [r.prompt_ids + r.response_ids[:-1] for r in rollouts]
    rows, paths = _lay_out(sorted(set(sequences)), policy)
    needed: dict[tuple[int, int], int] = {}
    places = []
    for rollout, sequence in zip(rollouts, sequences, strict=True):
        row, path = paths[sequence]
        predicting = path[len(rollout.prompt_ids) - 1 :]
        places.append([needed.setdefault((row, column), len(needed)) for column in predicting])

    width = max(len(row.tokens) for row in rows)
    for tree in rows:
        padding = range(len(tree.tokens), width)
        tree.tokens += [0] * len(padding)
        tree.depths += [0] * len(padding)
        tree.ends += [column + 1 for column in padding]
    table = [(row.tokens, row.depths, row.ends) for row in rows]
    tokens, depths, ends = torch.tensor(table, device=policy.device).unbind(1)
    column = torch.arange(width, device=policy.device)
    sees = (column <= column[:, None]) & (column[:, None] < ends[:, None, :])
    mask = torch.where(sees, 0.0, torch.finfo(policy.compute_dtype).min).to(policy.compute_dtype)
    at = torch.tensor(list(needed), device=policy.device)
    if not hidden and small_llama.supports(policy):
        model = small_llama.SmallLlama(policy)
        return model.forward((at[:, 0], at[:, 1]), tokens, depths, mask[:, None])[0], places
    logits, _ = policy.forward(
        (at[:, 0], at[:, 1]),
        hidden=hidden,
        input_ids=tokens,
        attention_mask=mask[:, None],
        position_ids=depths,
        use_cache=False,
    )
    return logits, places


def _common_prefix(a: Ids, b: Ids) -> int:
    differences = (i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differences, min(len(a), len(b)))


def _lay_out(
    ordered: list[Ids], policy: Policy
) -> tuple[list[_Row], dict[Ids, tuple[int, list[int]]]]:
    """Rows of about equal width, and each sequence's row and columns."""
    shared = [0] + [_common_prefix(a, b) for a, b in pairwise(ordered)]
    total = sum(map(len, ordered)) - sum(shared)
    longest = max(map(len, ordered))
    # Attention costs the square of a row's width. Up to about this, the dense layers cost more.
    count = math.ceil(total / max(longest, 2 * policy.config.hidden_size))
    width = min(total // count + longest, attention_span(policy))
    rows = [_Row()]
    paths = {}
    path: list[int] = []
    for sequence, common in zip(ordered, shared, strict=True):
        if len(rows[-1].tokens) + len(sequence) - common > width:
            rows.append(_Row())
            common = 0
        row = rows[-1]
        start = len(row.tokens)
        row.tokens += sequence[common:]
        row.depths += range(common, len(sequence))
        row.ends += [0] * (len(sequence) - common)
        path = [*path[:common], *range(start, len(row.tokens))]
        for column in path:
            row.ends[column] = len(row.tokens)
        paths[sequence] = (len(rows) - 1, path)
    return rows, paths
