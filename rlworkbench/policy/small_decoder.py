"""The tuned sampling path for a small Llama on a CPU.

It draws what `TransformersSampler._decode` draws. The cache is made once, and a row of it is copied
only when its samples part ways.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Sampling
from rlworkbench.policy.model import Policy
from rlworkbench.policy.small_llama import SmallLlama

Watcher = Callable[[int, Tensor, Tensor, Tensor], None]  # step, samples, their rows, log-probs


class _Rows:
    """The distinct sequences so far, each with its next logits."""

    def __init__(self, policy: Policy, prompts: Sequence[Ids], most: int, tokens: int) -> None:
        self.model = model = SmallLlama(policy)
        self.embeddings = model.body.embed_tokens.weight.detach().numpy()
        self.width = width = max(map(len, prompts))
        self.turns = model.turns(torch.arange(width + tokens)).numpy()

        self.padding = np.array([width - len(prompt) for prompt in prompts])
        rows, columns = torch.arange(len(prompts)), torch.arange(width)
        positions = columns - torch.from_numpy(self.padding)[:, None]  # below 0 on the padding
        sees = (columns <= columns[:, None]) & (positions >= 0)[:, None, None]
        sees |= columns == columns[:, None]  # a softmax of nothing would be NaN
        ids = torch.tensor([(0,) * (width - len(p)) + p for p in prompts])
        self.logits, cache = model.forward((rows, torch.full_like(rows, -1)), ids, positions, sees)
        heads, size = model.config.num_attention_heads, model.config.head_dim
        self.cache = np.empty((most, len(cache), 2, heads, width + tokens, size), np.float32)
        for depth, (keys, values) in enumerate(cache):
            self.cache[: len(prompts), depth, 0, :, :width] = keys.numpy()
            self.cache[: len(prompts), depth, 1, :, :width] = values.numpy()

    def extend(self, parents: np.ndarray, tokens: np.ndarray) -> None:
        """Row i becomes row `parents[i]` followed by `tokens[i]`."""
        count, at = len(parents), self.width
        moved = np.flatnonzero(parents != np.arange(count))
        self.cache[moved, ..., :at, :] = self.cache[parents[moved], ..., :at, :]
        self.padding, self.width = self.padding[parents], at + 1
        hidden = np.where(np.arange(at + 1) < self.padding[:, None], -np.inf, 0).astype(np.float32)
        turns = self.turns[at - self.padding][:, None, None]

        x = torch.from_numpy(self.embeddings[tokens])
        for depth, layer in enumerate(self.model.layers):
            qkv = torch.addmm(layer.qkv_bias, self.normed(x), layer.qkv).numpy()
            qkv = qkv.reshape(count, 3, -1, self.cache.shape[-1])
            qkv.view(np.complex64)[:, :2] *= turns
            cache = self.cache[:count, depth, ..., : at + 1, :]
            cache[..., at, :] = qkv[:, 1:]
            scores = (cache[:, 0] @ qkv[:, 0, ..., None])[..., 0] + hidden[:, None]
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
    watch: Watcher | None = None,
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
        scores = rows.logits / sampling.temperature
        chance = scores.softmax(-1)
        token = _draw(chance, row, draws[live, step])
        tokens[live, step], chances[live, step] = token, chance.numpy()[row, token]
        lengths[live] += 1
        if watch:
            watch(step, torch.from_numpy(live), torch.from_numpy(row), scores.log_softmax(-1))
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
