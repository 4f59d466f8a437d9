"""The log-probability of each sampled token under a policy."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from rlworkbench.core.records import Ids, Rollout
from rlworkbench.policy import cpu_kernels, small_llama
from rlworkbench.policy.model import Policy

Head = Callable[[Tensor], Tensor]
Logits = tuple[Float[Tensor, "place vocabulary"], Int[Tensor, "sample token"]]


def padded(rows: Sequence[Sequence[float]], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Rows of any lengths as one tensor, with zeros on the right."""
    width = max(map(len, rows), default=0)
    filled = [[*row, *[0] * (width - len(row))] for row in rows]
    return torch.tensor(filled, dtype=dtype, device=device).reshape(len(rows), width)


def entropy(logprobs: Float[Tensor, "*token vocabulary"]) -> Float[Tensor, "*token"]:
    """H = −Σ p·ln p, in nats."""
    return -(logprobs.exp() * logprobs.clamp(min=-1e4)).sum(-1)  # so that 0 · ln 0 is 0


def token_logprobs(
    policy: Policy, rollouts: Sequence[Rollout], temperature: float = 1.0
) -> Float[Tensor, "sample token"]:
    """log π(token | everything before it), at the temperature that sampled it. Padding is junk."""
    return Predictions.of(policy, rollouts, temperature).logprobs()


@dataclass(frozen=True)
class Predictions:
    """A forward pass. With a large vocabulary it stops before the output layer, which is `head`."""

    rows: Tensor
    place: Int[Tensor, "sample token"]  # the row that predicts each token
    sampled: Int[Tensor, "sample token"]
    head: Head  # from rows to log-probabilities
    size: int | None  # rows to put through it at a time. None: they are log-probabilities already

    @classmethod
    def of(cls, policy: Policy, rollouts: Sequence[Rollout], temperature: float) -> "Predictions":
        """For these rollouts, with their logits in chunks if they are many."""
        return cls.in_chunks_of(chunk_size(policy, rollouts), policy, rollouts, temperature)

    @classmethod
    def in_chunks_of(
        cls, size: int | None, policy: Policy, rollouts: Sequence[Rollout], temperature: float
    ) -> "Predictions":
        """With `size` rows of logits at a time, or for None all at once."""
        sampled = padded([r.response_ids for r in rollouts], torch.long, policy.device)
        rows, place = response_logits(policy, rollouts, hidden=size is not None)
        if size is None:
            return cls((rows / temperature).log_softmax(-1), place, sampled, lambda r: r, None)
        return cls(rows, place, sampled, output_layer(policy, temperature), size)

    def logprobs(self) -> Float[Tensor, "sample token"]:
        """Of each sampled token."""
        if self.size is None:
            return self.rows[self.place, self.sampled]
        pairs = torch.stack([self.place, self.sampled]).flatten(1)
        (places, tokens), back = pairs.unique(dim=1, return_inverse=True)  # each is computed once

        def of_tokens(rows: Tensor, ids: Tensor) -> Tensor:
            return self.head(rows).gather(-1, ids[:, None])[:, 0]

        return in_chunks(of_tokens, self.size, self.rows[places], tokens)[back].view_as(self.place)

    def entropy(self) -> Float[Tensor, "sample token"]:
        """Of the distribution that each token was drawn from."""
        return in_chunks(lambda rows: entropy(self.head(rows)), self.size, self.rows)[self.place]


def output_layer(policy: Policy, temperature: float) -> Head:
    """From hidden states to log-probabilities. Made under `no_grad`, it keeps today's weights."""
    layer = policy.model.get_output_embeddings()
    live = torch.is_grad_enabled()
    weight, bias = (p if live or p is None else p.detach() for p in (layer.weight, layer.bias))

    def head(hidden: Tensor) -> Tensor:
        with policy.precision():
            logits = cpu_kernels.linear(hidden, weight, bias)
        return (logits.float() / temperature).log_softmax(-1)

    return head


@torch.no_grad()
def scored(
    policy: Policy, rollouts: Sequence[Rollout], tokens: int, temperature: float = 1.0
) -> Iterator[Float[Tensor, " token"]]:
    """`token_logprobs` of any number of rollouts, one unpadded row at a time."""
    for rows in micro_batches(policy, rollouts, tokens):
        piece = rollouts[rows.start : rows.stop]
        for rollout, row in zip(piece, token_logprobs(policy, piece, temperature), strict=True):
            yield row[: len(rollout.response_ids)]


def logprobs_in_pieces(
    policy: Policy, rollouts: Sequence[Rollout], tokens: int, temperature: float
) -> Float[Tensor, "sample token"]:
    """`token_logprobs` with gradient, in one micro-batch's memory: backward runs each again."""
    pieces = [rollouts[rows.start : rows.stop] for rows in micro_batches(policy, rollouts, tokens)]
    if len(pieces) == 1:
        return token_logprobs(policy, rollouts, temperature)
    scores = [
        checkpoint(token_logprobs, policy, piece, temperature, use_reentrant=False)
        for piece in pieces
    ]
    return pad_sequence([row for piece in scores for row in piece], batch_first=True)


def response_logits(policy: Policy, rollouts: Sequence[Rollout], hidden: bool = False) -> Logits:
    """Logits, and for each response token the row of them that predicts it."""
    if not can_pack(policy, rollouts):
        return plain_logits(policy, rollouts, hidden)
    logits, places = packed_logits(policy, rollouts, hidden)
    return logits, padded(places, torch.long, policy.device)


def plain_logits(policy: Policy, rollouts: Sequence[Rollout], hidden: bool = False) -> Logits:
    """One row for each rollout, padded on the right. Any causal model can be scored this way."""
    sequences = [r.prompt_ids + r.response_ids[:-1] for r in rollouts]
    ids = padded(sequences, torch.long, policy.device)
    mask = padded([[1] * len(s) for s in sequences], torch.long, policy.device)
    starts = torch.tensor([len(r.prompt_ids) - 1 for r in rollouts], device=policy.device)
    predicts = mask.bool() & (mask.cumsum(-1) > starts[:, None])
    logits, _ = policy.forward(
        predicts.nonzero(as_tuple=True),
        hidden=hidden,
        input_ids=ids,
        attention_mask=mask,
        use_cache=False,
    )
    real = padded([[1] * len(r.response_ids) for r in rollouts], torch.long, policy.device)
    return logits, (real.flatten().cumsum(0).view_as(real) - 1) * real


def micro_batches(policy: Policy, rollouts: Sequence[Rollout], tokens: int) -> Iterator[range]:
    """Runs of neighbouring rollouts, each costing at most `tokens` unless it is a single one."""
    shared = can_pack(policy, rollouts)
    start, cost = 0, 0
    for index, rollout in enumerate(rollouts):
        whole = len(rollout.prompt_ids) + len(rollout.response_ids)
        sibling = shared and index > start and rollout.prompt_ids == rollouts[index - 1].prompt_ids
        cost += len(rollout.response_ids) if sibling else whole
        if cost > tokens and index > start:
            yield range(start, index)
            start, cost = index, whole
    if rollouts:
        yield range(start, len(rollouts))


def can_pack(policy: Policy, rollouts: Sequence[Rollout] = ()) -> bool:
    """Whether these rollouts may share their prefixes in this model."""
    if policy.packs is None:
        policy.packs = "position_ids" in policy.arguments and _packing_agrees(policy)
    longest = max((len(r.prompt_ids) + len(r.response_ids) for r in rollouts), default=0)
    return policy.packs and longest <= attention_span(policy)


@torch.no_grad()
def chunk_size(policy: Policy, rollouts: Sequence[Rollout]) -> int | None:
    """How many rows of logits to make at a time. None if they are few, or cannot be made apart.

    That is found by trying: some architectures scale or cap their logits after the output layer.
    """
    size = max(1, chunk(policy.device.type) // policy.config.vocab_size)
    if sum(len(r.response_ids) for r in rollouts) <= size:
        return None
    if policy.chunks is None:
        probe = [Rollout((1, 2), (3, 4, 5), (), ())]
        logits, _ = plain_logits(policy, probe)
        hidden, _ = plain_logits(policy, probe, hidden=True)
        apart = output_layer(policy, 1.0)(hidden)
        capped = getattr(policy.config, "final_logit_softcapping", None)  # shows on large ones only
        policy.chunks = not capped and torch.allclose(apart, logits.log_softmax(-1), atol=1e-3)
    return size if policy.chunks else None


@torch.no_grad()
def _packing_agrees(policy: Policy) -> bool:
    """Try it: a recurrent layer, for one, would let packed neighbours leak into each other."""
    probes = [
        [Rollout((1, 2), ids, (), ()) for ids in (first, (9, 8, 7, 6))]
        for first in ((3, 4, 5, 6, 7), (4, 5, 3, 7, 6))
    ]
    try:
        packed = [packed_logits(policy, probe) for probe in probes]
    except Exception:  # a model that cannot take a 4-D mask fails in its own way
        return False
    one, other = (logits[places[1]] for logits, places in packed)
    logits, place = plain_logits(policy, probes[0])
    tolerance = 5e-2 if policy.rounds else 1e-4
    close = (one - logits[place[1, :4]]).abs().max() <= tolerance * one.abs().max()
    return bool(close) and torch.allclose(one, other, rtol=1e-5, atol=1e-6)


CHUNK = 2**26  # logits that may exist at once: 256 MB in float32


def chunk(device: str) -> int:
    """A CPU is quicker with chunks so small that its allocator reuses their memory."""
    return min(CHUNK, 2**22) if device == "cpu" else CHUNK


def in_chunks(function: Callable[..., Tensor], size: int | None, *tensors: Tensor) -> Tensor:
    """`function` of `size` rows at a time, keeping nothing but its inputs. None is all at once."""
    if size is None:
        return function(*tensors)
    pieces = zip(*(tensor.split(size) for tensor in tensors), strict=True)
    return torch.cat([checkpoint(function, *piece, use_reentrant=False) for piece in pieces])


# The tuned scoring path: rollouts as a prefix tree, so that shared tokens are computed once.
#
# A group shares its prompt, groups share a system prompt, and samples often share their first
# words. The tree is laid out depth first. Each token attends to its ancestors only, and its
# position is its depth, so the logits equal those of `plain_logits`, with no padding.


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
    count = math.ceil(total / max(longest, policy.config.hidden_size))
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
