"""The tuned sampling path for a small Llama on a CPU, where calls cost more than their sums.

It draws what `TransformersSampler._decode` draws. Weights that read one input are joined, the
cache is made once, and a row of it is copied only when its samples part ways.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, silu

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Sampling
from rlworkbench.policy.model import Policy

WIDEST = 256  # hidden size. In a wider model the sums cost more


def suits(policy: Policy) -> bool:
    """No layer is called, so nothing may have been added to one, such as LoRA or a hook."""
    config, model = policy.config, policy.model
    return (
        type(policy) is Policy
        and type(model).__name__ == "LlamaForCausalLM"
        and config.hidden_size <= WIDEST
        and (policy.device.type, policy.compute_dtype, model.dtype) == ("cpu", *[torch.float32] * 2)
        and (config.hidden_act, config.rope_parameters["rope_type"]) == ("silu", "default")
        and config.num_key_value_heads == config.num_attention_heads
        and not config.mlp_bias
        and not any(m._forward_hooks or hasattr(m, "base_layer") for m in model.modules())
    )


@dataclass(frozen=True)
class _Layer:
    """Each norm's gain is folded into the matrix after it."""

    qkv: Tensor
    qkv_bias: Tensor
    out: Tensor
    out_bias: Tensor | None
    gate_up: Tensor
    down: Tensor

    @classmethod
    def of(cls, layer: Any) -> "_Layer":
        attention, mlp = layer.self_attn, layer.mlp
        q, k, v = (
            torch.column_stack([p.weight, torch.zeros(len(p.weight)) if p.bias is None else p.bias])
            for p in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        q, k = (_paired(m.T.unflatten(1, (-1, attention.head_dim))).flatten(1).T for m in (q, k))
        qkv = torch.cat([q * attention.scaling, k, v])
        gate_up = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        return cls(
            qkv[:, :-1] * layer.input_layernorm.weight,
            qkv[:, -1].contiguous(),
            attention.o_proj.weight,
            attention.o_proj.bias,
            gate_up * layer.post_attention_layernorm.weight,
            mlp.down_proj.weight,
        )


def _paired(head: Tensor) -> Tensor:
    """RoPE turns number i with number i + half. Side by side, they are one complex number."""
    return head.unflatten(-1, (2, -1)).transpose(-1, -2).flatten(-2)


class _Rows:
    """The distinct sequences so far, each with its next logits."""

    def __init__(self, policy: Policy, prompts: Sequence[Ids], most: int, tokens: int) -> None:
        body, self.config = policy.model.model, policy.config
        self.layers = [*map(_Layer.of, body.layers)]
        self.embeddings = body.embed_tokens.weight.detach().numpy()
        self.head = policy.model.lm_head.weight * body.norm.weight
        self.width = width = max(map(len, prompts))
        angles = torch.arange(width + tokens)[:, None] * body.rotary_emb.inv_freq
        self.turns = torch.polar(torch.ones_like(angles), angles).numpy()

        self.padding = np.array([width - len(prompt) for prompt in prompts])
        mask = torch.from_numpy(np.arange(width) >= self.padding[:, None]).long()
        rows = torch.arange(len(prompts))
        self.logits, cache = policy.forward(
            (rows, torch.full_like(rows, -1)),
            input_ids=torch.tensor([(0,) * (width - len(p)) + p for p in prompts]),
            attention_mask=mask,
            position_ids=(mask.cumsum(-1) - 1).clamp(min=0),
            use_cache=True,
        )
        heads, size = self.config.num_attention_heads, self.config.head_dim
        self.cache = np.empty((most, len(self.layers), 2, heads, width + tokens, size), np.float32)
        for depth, layer in enumerate(cache.layers):
            self.cache[: len(prompts), depth, 0, :, :width] = _paired(layer.keys).numpy()
            self.cache[: len(prompts), depth, 1, :, :width] = layer.values.numpy()

    def extend(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        """Row i becomes row `parents[i]` followed by `tokens[i]`."""
        count, at = len(parents), self.width
        moved = np.flatnonzero(parents != np.arange(count))
        self.cache[moved, ..., :at, :] = self.cache[parents[moved], ..., :at, :]
        self.padding, self.width = self.padding[parents], at + 1
        hidden = np.where(np.arange(at + 1) < self.padding[:, None], -np.inf, 0).astype(np.float32)
        turns = self.turns[at - self.padding][:, None, None]

        x = torch.from_numpy(self.embeddings[tokens])
        for depth, layer in enumerate(self.layers):
            qkv = linear(self.normed(x), layer.qkv, layer.qkv_bias).numpy()
            qkv = qkv.reshape(count, 3, -1, self.config.head_dim)
            qkv.view(np.complex64)[:, :2] *= turns
            cache = self.cache[:count, depth, ..., : at + 1, :]
            cache[..., at, :] = qkv[:, 1:]
            scores = (cache[:, 0] @ qkv[:, 0, ..., None])[..., 0] + hidden[:, None]
            shares = torch.from_numpy(scores).softmax(-1).numpy()
            read = torch.from_numpy((shares[:, :, None] @ cache[:, 1]).reshape(count, -1))
            x += linear(read, layer.out, layer.out_bias)
            gate, up = linear(self.normed(x), layer.gate_up).chunk(2, -1)
            x.addmm_(silu(gate).mul_(up), layer.down.T)
        self.logits = linear(self.normed(x), self.head)

    def normed(self, x: Tensor) -> Tensor:
        values = x.numpy()
        square = np.einsum("ij,ij->i", values, values) / values.shape[1] + self.config.rms_norm_eps
        return torch.from_numpy(values * (square**-0.5)[:, None])


@torch.inference_mode()
def decode(
    policy: Policy, prompts: Sequence[Ids], uniforms: Tensor, sampling: Sampling
) -> tuple[list[list[int]], list[list[float]], list[int]]:
    """Each sample's tokens and log-probabilities, both padded, and its length."""
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    rows = _Rows(policy, [*distinct], len(prompts), sampling.max_new_tokens)
    vocabulary, draws = rows.logits.shape[1], uniforms.numpy()
    goes_on = ~np.isin(np.arange(vocabulary), [*policy.stop_ids, *sampling.stop_ids])
    live, row = np.arange(len(prompts)), np.array([distinct[prompt] for prompt in prompts])
    tokens, chances = np.zeros(draws.shape, int), np.ones_like(draws)
    lengths = np.zeros_like(live)
    for step in range(sampling.max_new_tokens):
        chance = (rows.logits / sampling.temperature).softmax(-1)
        token = _draw(chance, row, draws[live, step])
        tokens[live, step], chances[live, step] = token, chance.numpy()[row, token]
        lengths[live] += 1
        going = goes_on[token]
        live = live[going]
        if len(live) == 0 or step + 1 == sampling.max_new_tokens:
            break
        branches, row = np.unique((row * vocabulary + token)[going], return_inverse=True)
        order = _moving_least(branches // vocabulary)
        row = order.argsort()[row]
        rows.extend(*np.divmod(branches[order], vocabulary))
    return tokens.tolist(), np.log(chances).tolist(), lengths.tolist()


def _draw(chance: Tensor, row: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Inverse-CDF sampling, with every row's CDF laid end to end."""
    size, cdf = chance.shape[1], chance.flatten().cumsum(0, dtype=torch.float64).numpy()
    if not np.isfinite(cdf[-1]):
        raise UserError("The model's logits are not finite. Lower the learning rate.")
    edges = np.concatenate([[0], cdf[size - 1 :: size]])
    place = cdf.searchsorted(edges[row] + uniforms * (edges[row + 1] - edges[row]), side="right")
    return np.minimum(place - row * size, size - 1)


def _moving_least(parents: np.ndarray) -> np.ndarray:
    """An order of the branches in which each parent's first child keeps its row, if it can."""
    stays = parents < len(parents)
    stays[1:] &= parents[1:] != parents[:-1]
    order = np.full(len(parents), -1)
    order[parents[stays]] = np.flatnonzero(stays)
    order[order < 0] = np.flatnonzero(~stays)
    return order
