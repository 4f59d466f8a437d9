"""What a GPU would meet, on a CPU: mixed devices, kernel calls, waits for the host, float16."""

import random
import runpy
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import rlworkbench as rw
from rlworkbench import pocket
from rlworkbench.core.records import Sampling
from rlworkbench.policy.sampler import TransformersSampler
from rlworkbench.policy.scoring import token_logprobs

pretend_cuda = runpy.run_path(str(Path(__file__).with_name("pretend_cuda.py")))["pretend_cuda"]
QWEN = {"intermediate_size": 64, "num_key_value_heads": 1}
TEMPLATE = (pocket.FOLDER / "chat_template.jinja").read_text()
SHORT = {"steps": 2, "prompts_per_step": 2, "num_generations": 2, "max_completion_length": 9}
SHORT |= {"eval_problems": 1, "eval_samples": 1, "eval_every": 1, "sampler": "builtin"}
KEEP_ALL = {"dynamic_sampling": False, "mask_truncated_completions": False}
RECIPES = [
    ("grpo-gsm8k", {"beta": 0.04}),
    ("grpo-gsm8k", {"method": "ppo"}),
    ("dapo-gsm8k", KEEP_ALL),
    ("sft-gsm8k", {"warmup_steps": 0}),
    ("sdpo-code", {"data": "code"}),
    ("adakp-gsm8k", KEEP_ALL | {"train_problems": 2, "gate_problems": 2, "proxy_tokens": 9}),
    ("agent-debugging", {"data": "debugging-large", "sft_steps": 1, "max_turns": 4}),
]


def noise(response):
    return random.random()


def test_a_card_that_would_only_emulate_bfloat16_computes_in_float16(monkeypatch):
    with pretend_cuda(monkeypatch, has_bfloat16=False):
        policy = rw.load_policy("pocket", device="cuda", dtype="bfloat16", inference=True)
        assert policy.compute_dtype == torch.float16


def test_the_pretend_device_notices_mixing(monkeypatch):
    with pretend_cuda(monkeypatch, has_bfloat16=True):
        there, here = torch.ones(2, device="cuda"), torch.ones(2)
        assert (2 * there).device.type == "cuda" and (there.cpu() + here).device.type == "cpu"
        for mistake in (lambda: there + here, there.numpy, lambda: here[there.long()]):
            with pytest.raises((RuntimeError, TypeError), match="cuda:0"):
                mistake()


@pytest.mark.slow
@pytest.mark.parametrize(("recipe", "settings"), RECIPES, ids=str)
def test_each_full_size_recipe_trains_on_a_pretend_t4(tiny_model, monkeypatch, recipe, settings):
    model = tiny_model("qwen3", TEMPLATE, head_dim=16, **QWEN)
    settings = {"data": "word-problems", "gradient_checkpointing": True} | SHORT | settings
    with pretend_cuda(monkeypatch, has_bfloat16=False):
        run = rw.train(recipe, model=model, reward=noise, progress=False, **settings)
    assert (run.status, run.info["device"]) == ("finished", "cuda:0")
    assert (run.metrics["grad_norm"] > 0).all()


class Calls(TorchDispatchMode):
    """Operators that compute, and those whose result the host has to wait for."""

    WAITS = ("item", "_local_scalar", "is_nonzero", "nonzero", "unique", "equal", "masked_select")

    def __init__(self):
        super().__init__()
        self.kernels = self.waits = 0

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        name = function.__name__.removeprefix("_unique")
        masks = name.startswith("index") and isinstance(args[1], list | tuple)
        masks = masks and any(i is not None and i.dtype == torch.bool for i in args[1])
        self.waits += masks or name != function.__name__ or name.startswith(self.WAITS)
        is_a_view = function.is_view and isinstance(result, torch.Tensor)
        self.kernels += not (is_a_view and result.data_ptr() and self._shares(result, args[0]))
        return result

    @staticmethod
    def _shares(one, other):
        return one.untyped_storage().data_ptr() == other.untyped_storage().data_ptr()


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_token_takes_few_kernels_and_seldom_waits(tiny_model, dtype):
    folder = tiny_model("qwen2", num_hidden_layers=28, **QWEN)
    policy = rw.load_policy(folder, lora_rank=4, dtype=dtype, device="cpu")
    policy.stop_ids = frozenset()
    sampler, prompts = TransformersSampler(policy), [(5, 6, 7), (5, 6, 7), (8,)]
    sampler.sample(prompts, Sampling(2), 0)
    counts = []
    for tokens in (9, 25):
        with Calls() as calls:
            sampler.sample(prompts, Sampling(tokens), 0)
        counts.append(calls)
    kernels, waits = ((vars(counts[1])[n] - vars(counts[0])[n]) / 16 for n in ("kernels", "waits"))
    print(f"{kernels:.0f} kernels and {waits:.3f} waits for each token")
    assert 28 * 7 < kernels <= 1500 and 0 < waits <= 1 / 8


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_in_half_precision_the_sampler_follows_a_small_update(tiny_model, dtype, lora_rank):
    policy = rw.load_policy(
        tiny_model("qwen2", **QWEN), lora_rank=lora_rank, dtype=dtype, device="cpu"
    )
    TransformersSampler(policy).sample([(8,)], Sampling(9), 0)  # no copy may outlive this
    with torch.no_grad():
        before = policy.copy()
        torch.manual_seed(0)
        for weight in policy.trainable().values():
            weight += 0.03 * torch.randn_like(weight)
        rollouts = TransformersSampler(policy).sample([(5, 6, 7), (8,)] * 8, Sampling(40), 0)
        sampled = torch.tensor([p for r in rollouts for p in r.logprobs])

        def gap(scorer):
            rows = zip(token_logprobs(scorer, rollouts), rollouts, strict=True)
            return (torch.cat([row[: len(r.logprobs)] for row, r in rows]) - sampled).abs().mean()

        assert gap(policy) < 0.03 and gap(before) > 4 * gap(policy)


def gradient_of(learner, groups, loss_weight):
    batch = learner.objective.prepare(groups)
    batch.weights.mul_(loss_weight)
    learner.objective.backward(batch)
    return torch.cat([w.grad.flatten() for w in learner.policy.trainable().values()]) / loss_weight


@pytest.mark.parametrize("loss_weight", [1e-5, 1, 300], ids=["tiny", "usual", "overflowing"])
def test_float16_gives_float32s_gradient_only_with_loss_scaling(quick, loss_weight):
    full, half, unscaled = (
        rw.Learner(quick, dtype=dtype, data="market-staples")
        for dtype in ("float32", "float16", "float16")
    )
    unscaled.policy.loss_scale = 1.0
    groups = full.collector.collect(full.selector)
    wanted, found, plain = (
        gradient_of(each, groups, loss_weight) for each in (full, half, unscaled)
    )
    assert (found - wanted).norm() < 0.03 * wanted.norm()
    assert ((plain - wanted).norm() > 0.2 * wanted.norm()) == (loss_weight < 1)
    assert half.policy.loss_scale < full.policy.loss_scale or loss_weight <= 1


def test_a_loop_of_your_own_is_scaled_too(quick):
    norms = []
    batch = rw.Learner(quick, prompts_per_step=1).sample()
    for dtype in ("float32", "float16"):
        learner = rw.Learner(quick, dtype=dtype)
        norms.append(
            [learner.update(size * learner.logprobs(batch).mean()) for size in (1e-6, 1e3)]
        )
    assert norms[1] == pytest.approx(norms[0], rel=0.05)


@pytest.mark.slow
def test_float16_learns_as_float32_does(quick):
    how = {"data": "market-staples", "steps": 6, "prompts_per_step": 12, "learning_rate": 8e-4}
    how |= {"eval_problems": 60, "eval_every": 0, "checkpoint_every": 15, "progress": False}
    full, half = (rw.train(quick, dtype=dtype, **how) for dtype in ("float32", "float16"))
    assert half.heldout_after > half.heldout_before + 0.2
    assert half.heldout_after == pytest.approx(full.heldout_after, abs=0.1)
