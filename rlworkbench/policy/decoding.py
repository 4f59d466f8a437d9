"""The built-in sampler's loop, which draws one token at a time from any causal model.

A GPU works ahead of the program that feeds it, until the program reads a result. So the loop looks
at what it has drawn only now and then, and the layers are made ready once for all its tokens.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear, rms_norm
from transformers.cache_utils import DynamicLayer

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Sampling
from rlworkbench.policy import cpu_kernels
from rlworkbench.policy.hardware import total_bytes
from rlworkbench.policy.model import Policy
from rlworkbench.policy.scoring import attention_span, can_pack
from rlworkbench.policy.small_llama import NOT_FINITE, WIDEST, Decoded, OnStep

LOOK_EVERY = 16  # tokens. Until the next look, a sample that has ended is still computed
_MANY_TOKENS = 8  # fewer do not repay a copy of the weights
_PLAIN_NORMS = ("LlamaRMSNorm", "Qwen2RMSNorm", "Qwen3RMSNorm")


@torch.inference_mode()
def decode(
    policy: Policy,
    prompts: Sequence[Ids],
    uniforms: Tensor,
    sampling: Sampling,
    cached: bool,
    on_step: OnStep | None = None,
) -> Decoded:
    """Each sample's tokens and log-probabilities, both padded, and its length."""
    device = policy.device
    # For a wide model on a CPU, a look is free and every row is dear. There the loop looks at each
    # token, and samples that agree so far share one row of the cache.
    shares_rows = device.type == "cpu" and policy.config.hidden_size > WIDEST
    look_every = 1 if shares_rows else LOOK_EVERY
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    rows = _Rows(policy, [*distinct], sampling.max_new_tokens, cached)
    stops = torch.tensor([*policy.stop_ids, *sampling.stop_ids], dtype=torch.long, device=device)

    uniforms = uniforms.to(device)
    live = torch.arange(len(prompts), device=device)  # the samples that are being computed
    row = torch.tensor([distinct[prompt] for prompt in prompts], device=device)  # of each of them
    tokens, logprobs = torch.zeros_like(uniforms, dtype=torch.long), torch.zeros_like(uniforms)
    lengths, going = torch.zeros_like(live), torch.ones_like(live, dtype=torch.bool)
    for step in range(sampling.max_new_tokens):
        scores = (rows.next_logits() / sampling.temperature).log_softmax(-1)
        token = _draw(scores, row, uniforms[live, step])
        tokens[live, step] = token * going
        logprobs[live, step] = torch.where(going, scores[row, token], 0.0)
        lengths[live] += going
        if on_step:
            on_step(step, live, row, scores)
        going &= (token[:, None] != stops).all(-1)
        if step + 1 == sampling.max_new_tokens:
            break
        if step % look_every == 0:
            kept = going.nonzero()[:, 0]  # this is the look: its length is a result
            if len(kept) == 0:
                break
            live, going, parents, token = live[kept], going[kept], row[kept], token[kept]
            row = torch.arange(len(kept), device=device)
            if shares_rows:
                vocabulary = scores.shape[-1]
                branches, row = (parents * vocabulary + token).unique(return_inverse=True)
                parents, token = branches // vocabulary, branches % vocabulary
            if not (shares_rows and parents.tolist() == [*range(len(scores))]):
                rows.keep(parents)
        rows.append(token)
    if logprobs.isnan().any():
        raise UserError(NOT_FINITE)
    return tokens.tolist(), logprobs.tolist(), lengths.tolist()


def _draw(logprobs: Tensor, row: Tensor, uniforms: Tensor) -> Tensor:
    """Inverse-CDF sampling: one uniform number picks one token."""
    cdf = logprobs.exp().cumsum(-1)[row]
    token = torch.searchsorted(cdf, uniforms[:, None] * cdf[:, -1:], right=True)
    return token[:, 0].clamp(max=cdf.shape[-1] - 1)


class _Rows:
    """Sequences that grow side by side, padded on the left."""

    def __init__(self, policy: Policy, prompts: Sequence[Ids], tokens: int, cached: bool) -> None:
        self.policy, self.cached = policy, cached
        width = max(map(len, prompts))
        ids = [(0,) * (width - len(prompt)) + prompt for prompt in prompts]
        mask = [[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts]
        self.unread = torch.tensor(ids, device=policy.device)
        self.mask = torch.tensor(mask, device=policy.device)
        self.cache: Any = None
        # Transformers reads a padding mask to see if it is needed. A finished mask it just uses.
        self.takes_whole_mask = can_pack(policy) and width + tokens <= attention_span(policy)

    def next_logits(self) -> Tensor:
        policy, mask = self.policy, self.mask
        positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -self.unread.shape[1] :]
        if self.cache is not None and self.takes_whole_mask:
            lowest = torch.finfo(policy.compute_dtype).min
            mask = torch.where(mask > 0, 0.0, lowest).to(policy.compute_dtype)[:, None, None]
        rows = torch.arange(len(mask), device=mask.device)
        logits, cache = policy.forward(
            (rows, torch.full_like(rows, -1)),
            self.cache,
            input_ids=self.unread,
            attention_mask=mask,
            position_ids=positions,
            use_cache=self.cached,
        )
        if self.cached and self.cache is None:
            for depth, layer in enumerate(getattr(cache, "layers", ())):
                if type(layer) is DynamicLayer and layer.is_initialized:
                    cache.layers[depth] = _RoomyLayer(layer)
        self.cache = cache if self.cached else None
        return logits

    def keep(self, parents: Tensor) -> None:
        """Row i becomes a copy of row `parents[i]`."""
        self.unread, self.mask = self.unread[parents], self.mask[parents]
        if self.cache is not None:
            self.cache.reorder_cache(parents)

    def append(self, tokens: Tensor) -> None:
        newest = tokens[:, None]
        self.mask = torch.cat([self.mask, torch.ones_like(newest)], dim=1)
        self.unread = torch.cat([self.unread, newest], dim=1) if self.cache is None else newest


class _RoomyLayer(DynamicLayer):
    """A layer's keys and values, with room for some more tokens, which are written in place.

    Transformers' dynamic cache is copied at every token, and its static one is read whole.
    """

    def __init__(self, layer: Any) -> None:
        self.__dict__.update(vars(layer))
        self.rooms: list[Tensor] = [layer.keys, layer.values]

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        length = self.get_seq_length()
        if length == self.rooms[0].shape[2]:
            self.rooms = [torch.nn.functional.pad(r, (0, 0, 0, LOOK_EVERY)) for r in self.rooms]
        for room, newest in zip(self.rooms, (keys, values), strict=True):
            room[:, :, length : length + 1] = newest
        return self._show(length + 1)

    def reorder_cache(self, parents: Tensor) -> None:
        self.rooms = [room.index_select(0, parents) for room in self.rooms]
        self._show(self.get_seq_length())

    def _show(self, length: int) -> tuple[Tensor, Tensor]:
        self.keys, self.values = (room[:, :, :length] for room in self.rooms)
        return self.keys, self.values


@contextmanager
def ready_to_decode(policy: Policy, tokens: int) -> Iterator[None]:
    """For this many tokens, layers use weights that are cast, merged or laid out only once."""
    forwards = dict(_quicker_forwards(policy)) if tokens >= _MANY_TOKENS else {}
    earlier = {layer: vars(layer).get("forward") for layer in forwards}
    try:
        for layer, forward in forwards.items():
            layer.forward = forward
        yield
    finally:
        for layer, own in earlier.items():
            vars(layer).pop("forward", None)
            if own:
                layer.forward = own


def _quicker_forwards(policy: Policy) -> Iterator[tuple[Any, Callable[[Tensor], Tensor]]]:
    dtype = policy.compute_dtype
    spare = total_bytes(torch.device("cpu")) // 8  # layers that do not fit are read as they are
    adapted = set()
    for layer in policy.model.modules():
        if type(layer).__name__ in _PLAIN_NORMS and layer.weight.dtype == dtype:
            yield layer, partial(_norm, layer)
        base = getattr(layer, "base_layer", layer)
        if type(base) is not torch.nn.Linear or layer in adapted:
            continue
        has_adapter = layer is not base and not layer.disable_adapters and not layer.merged
        if has_adapter:
            adapted.update(layer.modules())
        elif layer is not base:
            continue  # it only calls its base layer, which comes next
        adapter = _adapter_of(layer, dtype) if has_adapter else ()
        weight = base.weight.detach()
        product: Callable[..., Tensor] = linear
        if cpu_kernels.is_tuned(layer):
            product = cpu_kernels.linear
            if weight.nbytes <= spare:
                spare -= weight.nbytes
                # Merging is exact enough only in float32: half precision loses a small update.
                if adapter and weight.dtype == torch.float32:
                    weight, adapter = weight.addmm(adapter[1].T, adapter[0].T), ()
                weight = cpu_kernels.laid_out(weight)
        elif "forward" in vars(layer):
            continue  # someone has given it a forward of its own
        else:
            weight = weight.to(dtype)
        quicker = partial(_product, product, weight, base.bias, adapter)
        yield layer, partial(_unless_off, layer, layer.forward, quicker) if has_adapter else quicker


def _adapter_of(layer: Any, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """The two matrices that an input row multiplies in turn."""
    down = layer.lora_A.default.weight.detach().T
    up = layer.lora_B.default.weight.detach().T * layer.scaling["default"]
    return down.to(dtype), up.to(dtype)


def _product(
    product: Callable[..., Tensor], weight: Tensor, bias: Any, adapter: Sequence[Tensor], x: Tensor
) -> Tensor:
    rows = x.flatten(end_dim=-2)
    y = product(rows, weight, bias)
    if adapter:
        y.addmm_(rows @ adapter[0], adapter[1])
    return y.view(*x.shape[:-1], -1)


def _unless_off(layer: Any, plain: Any, quicker: Any, x: Tensor) -> Tensor:
    """A trust-region teacher switches the adapter off for every other pass."""
    return plain(x) if layer.disable_adapters else quicker(x)


def _norm(layer: Any, x: Tensor) -> Tensor:
    """One kernel on a GPU, where transformers has eight."""
    with torch.autocast(x.device.type, enabled=False):
        return rms_norm(x, layer.weight.shape, layer.weight, layer.variance_epsilon)
