"""AdamW, and its learning rate at each step."""

import math
from collections.abc import Mapping
from typing import Any

import torch

from rlworkbench.policy.model import Policy
from rlworkbench.recipe import Recipe


def new_optimiser(networks: Mapping[str, Policy], recipe: Recipe) -> torch.optim.Optimizer:
    groups: list[dict[str, Any]] = []
    for name, network in networks.items():
        weights = list(network.trainable().values())
        if recipe.weight_decay:  # as in transformers, biases and norms do not decay
            groups.append({"params": [w for w in weights if w.ndim > 1], "network": name})
            vectors = [w for w in weights if w.ndim <= 1]
            groups.append({"params": vectors, "network": name, "weight_decay": 0.0})
        else:
            groups.append({"params": weights, "network": name})
    fused = networks["policy"].device.type != "mps"
    optimiser = torch.optim.AdamW(groups, weight_decay=recipe.weight_decay, fused=fused)
    set_rates(optimiser, recipe, done=0)
    return optimiser


def schedule(recipe: Recipe, done: int) -> float:
    """The share of the full rate after `done` steps: up from 0, then level, or down to 0."""
    if done < recipe.warmup_steps:
        return done / recipe.warmup_steps
    progress = min(1.0, (done - recipe.warmup_steps) / max(1, recipe.steps - recipe.warmup_steps))
    shares = {
        "constant": 1.0,
        "linear": 1 - progress,
        "cosine": (1 + math.cos(math.pi * progress)) / 2,
    }
    return shares[recipe.lr_scheduler_type]


def set_rates(optimiser: torch.optim.Optimizer, recipe: Recipe, done: int) -> float:
    """For the next step. Returns the policy's."""
    imitating = done < recipe.sft_steps
    own = {
        "policy": recipe.sft_learning_rate if imitating else None,
        "critic": recipe.critic_learning_rate,
    }
    for group in optimiser.param_groups:
        rate = own.get(group["network"])
        group["lr"] = (recipe.learning_rate if rate is None else rate) * schedule(recipe, done)
    return float(optimiser.param_groups[0]["lr"])
