"""The log-probability of each sampled token under a policy."""

from collections.abc import Callable, Iterator, Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from rlworkbench.policy import cpu_kernels, packing, saving_memory
from rlworkbench.policy.model import Policy
from rlworkbench.policy.saving_memory import in_chunks
from rlworkbench.records import Rollout

Head = Callable[[Tensor], Tensor]
Logits = tuple[Float[Tensor, "place vocabulary"], Int[Tensor, "sample token"]]


def padded(rows: Sequence[Sequence[float]], dtype: torch.dtype, device: torch.device) -> Tensor:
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
    sampled = padded([r.response_ids for r in rollouts], torch.long, policy.device)
    size = chunk_size(policy, rollouts)
    if size is None:
        rows, place = next_token_logprobs(policy, rollouts, temperature)
        return rows[place, sampled]
    hidden, place = response_logits(policy, rollouts, hidden=True)
    return picked(output_layer(policy, temperature), size, hidden, place, sampled)


def picked(head: Head, size: int, hidden: Tensor, place: Tensor, sampled: Tensor) -> Tensor:
    """head(hidden)[place, sampled], with each distinct pair computed once."""
    pairs, back = torch.stack([place, sampled]).flatten(1).unique(dim=1, return_inverse=True)
    values = in_chunks(
        lambda h, ids: head(h).gather(-1, ids)[:, 0], size, hidden[pairs[0]], pairs[1, :, None]
    )
    return values[back].view_as(place)


def output_layer(policy: Policy, temperature: float) -> Head:
    """From hidden states to log-probabilities. Made under `no_grad`, it keeps today's weights."""
    layer = policy.model.get_output_embeddings()
    live = torch.is_grad_enabled()
    weight, bias = (p if live or p is None else p.detach() for p in (layer.weight, layer.bias))

    tuned = policy.compute_dtype == torch.float32 and cpu_kernels.suits(weight)
    linear = cpu_kernels.linear if tuned else torch.nn.functional.linear

    def head(hidden: Tensor) -> Tensor:
        with policy.precision():
            logits = linear(hidden, weight, bias)
        return (logits.float() / temperature).log_softmax(-1)

    return head


def next_token_logprobs(
    policy: Policy, rollouts: Sequence[Rollout], temperature: float = 1.0
) -> Logits:
    """As `response_logits`, with each row made a distribution."""
    logits, place = response_logits(policy, rollouts)
    return (logits / temperature).log_softmax(-1), place


@torch.no_grad()
def scored(
    policy: Policy, rollouts: Sequence[Rollout], tokens: int, temperature: float = 1.0
) -> Iterator[Float[Tensor, " token"]]:
    """`token_logprobs` of any number of rollouts, one unpadded row at a time."""
    for rows in micro_batches(policy, rollouts, tokens):
        part = rollouts[rows.start : rows.stop]
        for rollout, row in zip(part, token_logprobs(policy, part, temperature), strict=True):
            yield row[: len(rollout.response_ids)]


def response_logits(policy: Policy, rollouts: Sequence[Rollout], hidden: bool = False) -> Logits:
    """Logits, and for each response token the row of them that predicts it."""
    if not can_pack(policy, rollouts):
        return plain_logits(policy, rollouts, hidden)
    logits, places = packing.packed_logits(policy, rollouts, hidden)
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
    if policy.packs is None:
        policy.packs = "position_ids" in policy.arguments and _packing_agrees(policy)
    longest = max((len(r.prompt_ids) + len(r.response_ids) for r in rollouts), default=0)
    return policy.packs and longest <= packing.reach(policy)


@torch.no_grad()
def chunk_size(policy: Policy, rollouts: Sequence[Rollout]) -> int | None:
    """How many rows of logits to make at a time. None if they are few, or cannot be made apart.

    That is found by trying: some architectures scale or cap their logits after the output layer.
    """
    size = max(1, saving_memory.chunk(policy.device.type) // policy.config.vocab_size)
    if sum(len(r.response_ids) for r in rollouts) <= size:
        return None
    if policy.chunks is None:
        probe = [Rollout((1, 2), (3, 4, 5), (), ())]
        (logits, _), (hidden, _) = (plain_logits(policy, probe, flag) for flag in (False, True))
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
        packed = [packing.packed_logits(policy, probe) for probe in probes]
    except Exception:  # a model that cannot take a 4-D mask fails in its own way
        return False
    one, other = (logits[places[1]] for logits, places in packed)
    logits, place = plain_logits(policy, probes[0])
    tolerance = 1e-4 if policy.compute_dtype == torch.float32 else 5e-2
    close = (one - logits[place[1, :4]]).abs().max() <= tolerance * one.abs().max()
    return bool(close) and torch.allclose(one, other, rtol=1e-5, atol=1e-6)
