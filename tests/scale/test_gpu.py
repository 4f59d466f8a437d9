"""On a CUDA GPU: `make test-gpu`. Nothing here is downloaded."""

import warnings

import pytest
import torch

import rlworkbench as rw
from rlworkbench.core.records import Sampling
from rlworkbench.policy.sampler import TransformersSampler

pytestmark = [pytest.mark.gpu, pytest.mark.slow]


@pytest.fixture(autouse=True)
def _needs_a_gpu(lacking):
    if not torch.cuda.is_available():
        lacking("gpu", "no CUDA GPU")


@pytest.mark.parametrize(
    ("recipe", "dtype"),
    [
        ("grpo-market", "float16"),
        ("sdpo-hard", "auto"),
        ("adakp-hard", "auto"),
        ("agent-market", "auto"),
    ],
)
def test_the_pocket_recipes_learn(recipe, dtype):
    run = rw.train(recipe, device="cuda", dtype=dtype, eval_every=0, progress=False)
    assert run.heldout_after > run.heldout_before + 0.3


def test_the_sampler_seldom_waits_for_the_gpu(tiny_model):
    folder = tiny_model("qwen2", intermediate_size=64, num_key_value_heads=1)
    policy = rw.load_policy(folder, lora_rank=4, device="cuda")
    policy.stop_ids = frozenset()
    sampler, prompts = TransformersSampler(policy), [(5, 6, 7), (5, 6, 7), (8,)]
    sampler.sample(prompts, Sampling(2), 0)
    assert policy.caches
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            sampler.sample(prompts, Sampling(512), 0)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert 0 < sum("synchroniz" in str(warning.message) for warning in caught) <= 512 / 8
