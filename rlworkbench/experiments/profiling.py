"""Where a training step's time and memory go, measured."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlworkbench import pocket
from rlworkbench.core.records import Rollout
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.memory import config_of
from rlworkbench.policy.model import Policy
from rlworkbench.policy.scoring import token_logprobs
from rlworkbench.recipe import Recipe
from rlworkbench.training.learner import Learner


def step_seconds(recipe: Recipe, steps: int = 3) -> dict[str, float]:
    """The mean time in each part of a step, after one step to warm up."""
    learner, spent = Learner(recipe), dict[str, float]()

    def clock() -> float:
        if learner.policy.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def timed(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any) -> Any:
            start, result = clock(), function(*arguments)
            spent[name] = spent.get(name, 0) + (clock() - start) / steps
            return result

        return run

    parts = {
        "sampling": (learner.sampler, "sample"),
        "grading": (learner.grader, "grade"),
        "advantages": (learner.objective, "prepare"),
        "forward and backward": (learner, "backward"),
        "optimiser": (learner.optimizer, "step"),
    }
    with threads_for(learner.policy.model):
        learner.step()
        for name, (owner, method) in parts.items():
            vars(owner)[method] = timed(name, getattr(owner, method))
        for _ in range(steps):
            learner.step()
    return {name: spent.get(name, 0.0) for name in parts}


def save_random_model(shape: str, folder: Path, device: str) -> Path:
    """Random weights and the pocket's tokenizer, for timing an architecture with no download."""
    with torch.device(device):
        AutoModelForCausalLM.from_config(config_of(shape)).bfloat16().save_pretrained(folder)
    AutoTokenizer.from_pretrained(pocket.FOLDER).save_pretrained(folder)
    return folder


def kept_bytes(policy: Policy, rollouts: Sequence[Rollout]) -> int:
    """What scoring these rollouts keeps for the backward pass, besides the weights."""
    weights = {p.untyped_storage().data_ptr() for p in policy.model.parameters()}
    kept = Counter[int]()

    def note(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    token_logprobs(policy, rollouts[:1])  # its first use tries things out
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        token_logprobs(policy, rollouts)
    return kept.total()
