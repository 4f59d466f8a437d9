"""The tuned forward pass of a small Llama on a CPU, where calls cost more than their sums.

It gives the logits and the gradients that transformers gives, in fewer passes over the numbers.
"""

from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention, silu

from rlworkbench.policy.model import Policy

WIDEST = 256  # hidden size. In a wider model the sums cost more
_OWN = ("torch.nn.modules.", "transformers.", "rlworkbench.policy.cpu_kernels")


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
        and all(map(_is_plain, model.modules()))
    )


def _is_plain(module: Any) -> bool:
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    forward = getattr(module.forward, "func", module.forward)  # `speed_up` makes partials
    homes = (str(getattr(code, "__module__", "")) for code in (type(module), forward))
    return not hooked and all(home.startswith(_OWN) for home in homes)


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

    def turns(self, positions: Tensor) -> Tensor:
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
        x, turns, cache = self.body.embed_tokens(tokens), self.turns(positions)[:, :, None], []
        for layer in self.layers:
            normed = self._normed(x)
            q, k, v = (
                (normed @ matrix + bias).unflatten(-1, (-1, self.config.head_dim))
                for matrix, bias in zip(layer.qkv.chunk(3, 1), layer.qkv_bias.chunk(3), strict=True)
            )
            q, k, v = (each.transpose(1, 2) for each in (_turned(q, turns), _turned(k, turns), v))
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


def _turned(heads: Tensor, turns: Tensor) -> Tensor:
    pairs = torch.view_as_complex(heads.unflatten(-1, (-1, 2)))
    return torch.view_as_real(pairs * turns).flatten(-2)
