"""The tuned forward pass of a small Llama on a CPU, where calls cost more than their sums.

It gives the logits and the gradients that transformers gives, in fewer passes over the numbers.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention, silu

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Sampling
from rlworkbench.policy.model import Policy

WIDEST = 256  # hidden size. In a wider model the sums cost more
NOT_FINITE = "The model's logits are not finite. Lower the learning rate, or set dtype=float32."
_PLAIN_MODULES = ("torch.nn.modules.", "transformers.", "rlworkbench.policy.cpu_kernels")


def supports(policy: Policy) -> bool:
    """No layer is called, so nothing may have been added to one, such as LoRA or a hook."""
    config, model = policy.config, policy.model
    return (
        type(policy) is Policy
        and type(model).__name__ == "LlamaForCausalLM"
        and config.hidden_size <= WIDEST
        and policy.device.type == "cpu"
        and policy.compute_dtype == model.dtype == torch.float32
        and config.hidden_act == "silu"
        and config.rope_parameters["rope_type"] == "default"
        and config.num_key_value_heads == config.num_attention_heads
        and not config.mlp_bias
        and all(map(_is_plain, model.modules()))
    )


def _is_plain(module: Any) -> bool:
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    forward = getattr(module.forward, "func", module.forward)  # `speed_up` makes partials
    origins = (str(getattr(code, "__module__", "")) for code in (type(module), forward))
    return not hooked and all(origin.startswith(_PLAIN_MODULES) for origin in origins)


@dataclass(frozen=True)
class Layer:
    """Matrices that an input row multiplies. Each norm's gain is folded into those after it."""

    qkv: Float[Tensor, "hidden 3*heads"]
    qkv_bias: Float[Tensor, " 3*heads"]
    out: Float[Tensor, "heads hidden"]
    out_bias: Float[Tensor, " hidden"]
    gate: Float[Tensor, "hidden wide"]
    up: Float[Tensor, "hidden wide"]
    down: Float[Tensor, "wide hidden"]

    @classmethod
    def of(cls, layer: Any) -> "Layer":
        attention, mlp = layer.self_attn, layer.mlp
        projections = attention.q_proj, attention.k_proj, attention.v_proj

        def joined(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            size = attention.head_dim
            return torch.cat([_paired(q, size) * attention.scaling, _paired(k, size), v])

        return cls(
            _matrix(joined(*(p.weight for p in projections)) * layer.input_layernorm.weight),
            joined(*map(_bias, projections)),
            _matrix(attention.o_proj.weight),
            _bias(attention.o_proj),
            _matrix(mlp.gate_proj.weight * layer.post_attention_layernorm.weight),
            _matrix(mlp.up_proj.weight * layer.post_attention_layernorm.weight),
            _matrix(mlp.down_proj.weight),
        )


def _matrix(weight: Tensor) -> Tensor:
    """A product with few rows is quicker this way round."""
    return weight.T.contiguous()


def _bias(linear: Any) -> Tensor:
    return torch.zeros(len(linear.weight)) if linear.bias is None else linear.bias


def _paired(rows: Tensor, size: int) -> Tensor:
    """RoPE turns a head's number i with number i + half. Side by side, they are one complex."""
    return rows.unflatten(0, (-1, 2, size // 2)).transpose(1, 2).flatten(0, 2)


class SmallLlama:
    """The policy's weights as they are now. Make another after an update."""

    def __init__(self, policy: Policy) -> None:
        self.body, self.config = policy.model.model, policy.config
        self.layers = [*map(Layer.of, self.body.layers)]
        self.head = _matrix(policy.model.lm_head.weight * self.body.norm.weight)
        self.head_bias = _bias(policy.model.lm_head)  # PPO's critic has one

    def rotations(self, positions: Tensor) -> Tensor:
        """RoPE's rotations, as complex numbers."""
        angles = positions[..., None] * self.body.rotary_emb.inv_freq
        return torch.polar(torch.ones_like(angles), angles)

    @torch.autocast("cpu", enabled=False)
    def forward(
        self,
        at: tuple[Tensor, Tensor],
        tokens: Int[Tensor, "row column"],
        positions: Int[Tensor, "row column"],
        mask: Tensor,
    ) -> tuple[Float[Tensor, "place vocabulary"], list[tuple[Tensor, Tensor]]]:
        """Logits at the (row, column) places in `at`, and each layer's keys and values."""
        x = self.body.embed_tokens(tokens)
        rotations = self.rotations(positions)[:, :, None]
        cache = []
        for layer in self.layers:
            normed = self._normed(x)
            q, k, v = (
                (normed @ matrix + bias).unflatten(-1, (-1, self.config.head_dim))
                for matrix, bias in zip(layer.qkv.chunk(3, 1), layer.qkv_bias.chunk(3), strict=True)
            )
            q = _rotated(q, rotations).transpose(1, 2)
            k = _rotated(k, rotations).transpose(1, 2)
            v = v.transpose(1, 2)
            cache.append((k, v))
            read = scaled_dot_product_attention(q, k, v, mask, scale=1.0).transpose(1, 2).flatten(2)
            if layer is self.layers[-1]:  # nothing reads the other places any more
                x, read = x[at], read[at]
            x = x + read @ layer.out + layer.out_bias
            normed = self._normed(x)
            x = x + (silu(normed @ layer.gate) * (normed @ layer.up)) @ layer.down
        return self._normed(x) @ self.head + self.head_bias, cache

    def _normed(self, x: Tensor) -> Tensor:
        return x * ((x * x).mean(-1, keepdim=True) + self.config.rms_norm_eps).rsqrt()


def _rotated(heads: Tensor, rotations: Tensor) -> Tensor:
    pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * rotations).flatten(-2)


# The tuned sampling path for a small Llama on a CPU.
#
# It draws what `decoding.decode` draws. The cache is made once, and a row of it is
# copied only when its samples part ways.

OnStep = Callable[[int, Tensor, Tensor, Tensor], None]  # step, samples, their rows, log-probs
Decoded = tuple[list[list[int]], list[list[float]], list[int]]  # ids, log-probabilities, lengths


class _Rows:
    """The distinct sequences so far, each with its next logits."""

    def __init__(self, policy: Policy, prompts: Sequence[Ids], max_rows: int, tokens: int) -> None:
        self.model = model = SmallLlama(policy)
        self.embeddings = model.body.embed_tokens.weight.detach().numpy()
        self.width = width = max(map(len, prompts))
        self.rotations = model.rotations(torch.arange(width + tokens)).numpy()

        self.padding = np.array([width - len(prompt) for prompt in prompts])
        rows, columns = torch.arange(len(prompts)), torch.arange(width)
        positions = columns - torch.from_numpy(self.padding)[:, None]  # below 0 on the padding
        sees = (columns <= columns[:, None]) & (positions >= 0)[:, None, None]
        sees |= columns == columns[:, None]  # a softmax of nothing would be NaN
        ids = torch.tensor([(0,) * (width - len(p)) + p for p in prompts])
        self.logits, cache = model.forward((rows, torch.full_like(rows, -1)), ids, positions, sees)
        heads, size = model.config.num_attention_heads, model.config.head_dim
        self.cache = np.empty((max_rows, len(cache), 2, heads, width + tokens, size), np.float32)
        for depth, (keys, values) in enumerate(cache):
            self.cache[: len(prompts), depth, 0, :, :width] = keys.numpy()
            self.cache[: len(prompts), depth, 1, :, :width] = values.numpy()

    def extend(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        """Row i becomes row `parents[i]` followed by `tokens[i]`."""
        count, at = len(parents), self.width
        moved = np.flatnonzero(parents != np.arange(count))
        self.cache[moved, ..., :at, :] = self.cache[parents[moved], ..., :at, :]
        self.padding = self.padding[parents]
        self.width = at + 1
        mask = np.where(np.arange(at + 1) < self.padding[:, None], -np.inf, 0).astype(np.float32)
        rotations = self.rotations[at - self.padding][:, None, None]

        x = torch.from_numpy(self.embeddings[tokens])
        for depth, layer in enumerate(self.model.layers):
            qkv = torch.addmm(layer.qkv_bias, self.normed(x), layer.qkv).numpy()
            qkv = qkv.reshape(count, 3, -1, self.cache.shape[-1])
            qkv.view(np.complex64)[:, :2] *= rotations
            cache = self.cache[:count, depth, ..., : at + 1, :]
            cache[..., at, :] = qkv[:, 1:]
            scores = (cache[:, 0] @ qkv[:, 0, ..., None])[..., 0] + mask[:, None]
            shares = torch.from_numpy(scores).softmax(-1).numpy()
            read = torch.from_numpy((shares[:, :, None] @ cache[:, 1]).reshape(count, -1))
            normed = self.normed(x.addmm_(read, layer.out).add_(layer.out_bias))
            x.addmm_(silu(normed @ layer.gate, inplace=True).mul_(normed @ layer.up), layer.down)
        self.logits = torch.addmm(self.model.head_bias, self.normed(x), self.model.head)

    def normed(self, x: Tensor) -> Tensor:
        values, epsilon = x.numpy(), self.model.config.rms_norm_eps
        square = np.einsum("ij,ij->i", values, values) / values.shape[1] + epsilon
        return torch.from_numpy(values * (1 / np.sqrt(square))[:, None])


@torch.inference_mode()
def decode(
    policy: Policy,
    prompts: Sequence[Ids],
    uniforms: Tensor,
    sampling: Sampling,
    on_step: OnStep | None = None,
) -> Decoded:
    """Each sample's tokens and log-probabilities, both padded, and its length."""
    distinct = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
    rows = _Rows(policy, [*distinct], len(prompts), sampling.max_new_tokens)
    vocabulary = rows.logits.shape[1]
    draws = uniforms.numpy()
    goes_on = ~np.isin(np.arange(vocabulary), [*policy.stop_ids, *sampling.stop_ids])
    live = np.arange(len(prompts))  # the unfinished samples
    row = np.array([distinct[prompt] for prompt in prompts])  # each one's cache row
    tokens, chances = np.zeros(draws.shape, int), np.ones_like(draws)
    lengths = np.zeros_like(live)
    for step in range(sampling.max_new_tokens):
        scores = rows.logits / sampling.temperature
        chance = scores.softmax(-1)
        token = _draw(chance, row, draws[live, step])
        tokens[live, step], chances[live, step] = token, chance.numpy()[row, token]
        lengths[live] += 1
        if on_step:
            on_step(step, torch.from_numpy(live), torch.from_numpy(row), scores.log_softmax(-1))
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
    size = chance.shape[1]
    cdf = chance.flatten().cumsum(0, dtype=torch.float64).numpy()
    if not np.isfinite(cdf[-1]):
        raise UserError(NOT_FINITE)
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
