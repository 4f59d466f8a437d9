"""Random weights of a real architecture, for timing it with no download."""

from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from rlworkbench import pocket
from rlworkbench.policy.memory import config_of


def save_random_model(shape: str, folder: Path, device: str) -> Path:
    """It gets the pocket model's tokenizer."""
    with torch.device(device):
        AutoModelForCausalLM.from_config(config_of(shape)).bfloat16().save_pretrained(folder)
    AutoTokenizer.from_pretrained(pocket.FOLDER).save_pretrained(folder)
    return folder
