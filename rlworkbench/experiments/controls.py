"""Rewards that should teach nothing."""

from rlworkbench.store import derive_seed


def coin_flip(response: str, prompt: str) -> float:
    """0 or 1 by a hash of the text: as varied as a real reward, and unrelated to being right."""
    return float(derive_seed(prompt, response) % 2)
