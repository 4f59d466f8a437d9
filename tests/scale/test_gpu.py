"""On a CUDA GPU: `make test-gpu`. Nothing here is downloaded."""

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import rlworkbench as rw
from rlworkbench import pocket
from rlworkbench.policy.memory import config_of

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.fixture(autouse=True)
def _needs_a_gpu(lacking):
    if not torch.cuda.is_available():
        lacking("gpu", "no CUDA GPU")


@pytest.mark.parametrize("recipe", ["grpo-market", "sdpo-hard", "adakp-hard", "agent-market"])
def test_the_pocket_recipes_learn(recipe):
    run = rw.train(recipe, device="cuda", eval_every=0, progress=False)
    assert run.heldout_after > run.heldout_before + 0.3


@pytest.mark.parametrize(
    "settings", [{}, {"gradient_checkpointing": True}, {"method": "sdpo"}], ids=str
)
def test_a_full_size_architecture_trains_in_the_estimated_memory(tmp_path, settings):
    """Its weights are random, so its replies run to the limit, and a hash stands for a reward."""
    folder, config = tmp_path / "model", config_of("Qwen2.5-1.5B")
    with torch.device("cuda"):
        AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(folder)
    AutoTokenizer.from_pretrained(pocket.FOLDER).save_pretrained(folder)
    how = {"model": folder, "data": "market", "sampler": "builtin", "steps": 2, "eval_problems": 2}
    recipe = rw.load_recipe(
        "grpo-gsm8k",
        reward=lambda response: hash(response) % 2,
        max_prompt_length=64,
        **how | settings,
    )
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    run = rw.train(recipe, progress=False)
    assert run.metrics["length"].min() > 500 and run.metrics["grad_norm"].min() > 0
    estimate = rw.estimate_memory(recipe)
    peak = torch.cuda.max_memory_allocated() / 2**30
    assert estimate.total - estimate.parts["runtime"] == pytest.approx(peak, rel=0.2)
