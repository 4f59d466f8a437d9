"""AdamW, and its learning rate at each step."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from rlworkbench.policy.model import Policy
from rlworkbench.training.settings import OptimiserSettings


def new_optimiser(networks: Mapping[str, Policy], how: OptimiserSettings) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = []
    for name, network in networks.items():
        weights = list(network.trainable().values())
        if how.weight_decay:  # as in transformers, biases and norms do not decay
            groups.append({"params": [w for w in weights if w.ndim > 1], "network": name})
            vectors = [w for w in weights if w.ndim <= 1]
            groups.append({"params": vectors, "network": name, "weight_decay": 0.0})
        else:
            groups.append({"params": weights, "network": name})
    fused = networks["policy"].device.type != "mps"
    optimiser = torch.optim.AdamW(groups, weight_decay=how.weight_decay, fused=fused)
    set_rates(optimiser, how, done=0)
    return optimiser


def schedule(how: OptimiserSettings, done: int) -> float:
    """The share of the full rate after `done` steps: up from 0, then level, or down to 0."""
    if done < how.warmup_steps:
        return done / how.warmup_steps
    progress = min(1.0, (done - how.warmup_steps) / max(1, how.steps - how.warmup_steps))
    shares = {
        "constant": 1.0,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return shares[how.lr_scheduler_type]


def set_rates(optimiser: torch.optim.Optimizer, how: OptimiserSettings, done: int) -> float:
    """For the next step. Returns the policy's."""
    imitating = done < how.sft_steps
    own = {
        "policy": how.sft_learning_rate if imitating else None,
        "critic": how.critic_learning_rate,
    }
    for group in optimiser.param_groups:
        rate = own.get(group["network"])
        group["lr"] = (how.learning_rate if rate is None else rate) * schedule(how, done)
    return float(optimiser.param_groups[0]["lr"])
