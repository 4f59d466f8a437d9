"""Every way of saving memory gives the gradient of the plain path."""

import pytest
import torch

import rlworkbench as rw
from rlworkbench.core.records import Rollout
from rlworkbench.policy import scoring
from rlworkbench.policy.memory import activation_bytes
from rlworkbench.policy.scoring import chunk_size, token_logprobs
from rlworkbench.training.learner import Learner

ROLLOUTS = [Rollout((3, 4, 5), tuple(range(n, n + 40)), (), ()) for n in (5, 9, 9, 20)]


def kept_bytes(policy, rollouts):
    """What scoring these rollouts keeps for the backward pass, besides the weights."""
    sizes = {}

    def note(tensor):
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    token_logprobs(policy, rollouts[:1])  # a policy's first use runs some checks
    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        token_logprobs(policy, rollouts)
    weights = {weight.untyped_storage().data_ptr() for weight in policy.model.parameters()}
    return sum(size for address, size in sizes.items() if address not in weights)


def gradient(recipe, **settings):
    """Of the second step, where a teacher or a reference no longer equals the policy."""
    learner = Learner(rw.load_recipe(recipe, **settings))
    generator = torch.Generator().manual_seed(0)
    weights = learner.policy.trainable().values()
    for weight in weights:
        weight.data += 0.003 * torch.randn(weight.shape, generator=generator)
    learner.backward(
        learner.objective, learner.objective.prepare(learner.collector.collect(learner.selector))
    )
    return torch.cat([weight.grad.flatten() for weight in weights])


@pytest.mark.parametrize(
    "settings",
    [
        {"beta": 0.1, "temperature": 0.7},
        {"lora_rank": 4},
        {"method": "ppo"},
        {"method": "sdpo"},
        {"method": "sdpo", "distillation_mode": "sequence", "teacher_model_kind": "frozen"},
        {"method": "sdpo", "teacher_model_kind": "trust_region"},
    ],
    ids=str,
)
@pytest.mark.slow
def test_chunks_checkpoints_and_micro_batches_change_no_gradient(quick, settings, monkeypatch):
    plain = gradient(quick, **settings)
    monkeypatch.setattr(scoring, "CHUNK", 5000)
    thrifty = gradient(quick, **settings, gradient_checkpointing=True, micro_batch_tokens=150)
    assert plain.norm() > 0 and (plain - thrifty).norm() < 1e-3 * plain.norm()


@pytest.mark.parametrize("method", ["grpo", "sdpo"])
def test_no_tensor_holds_more_logits_than_a_chunk(quick, policy, method, monkeypatch):
    learner = Learner(rw.load_recipe(quick, method=method, beta=0.1))
    groups, vocabulary, rows = (
        learner.collector.collect(learner.selector),
        policy.config.vocab_size,
        [],
    )
    monkeypatch.setattr(scoring, "CHUNK", 16 * vocabulary)

    class Watch(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            if "softmax" in str(function) and result.shape[-1] == vocabulary:
                rows.append(result.numel() // vocabulary)
            return result

    with Watch():
        learner.backward(learner.objective, learner.objective.prepare(groups))
    assert max(rows) == 16


@pytest.mark.parametrize(
    ("architecture", "options", "chunks"),
    [
        ("gpt2", {}, True),
        ("gemma2", {"intermediate_size": 32, "num_key_value_heads": 2, "head_dim": 16}, False),
        ("granite", {"intermediate_size": 32, "logits_scaling": 4.0}, False),
    ],
)
def test_a_model_that_changes_its_logits_is_scored_whole(
    tiny_model, architecture, options, chunks, monkeypatch
):
    policy = rw.load_policy(tiny_model(architecture, **options), device="cpu")
    whole = token_logprobs(policy, ROLLOUTS)
    monkeypatch.setattr(scoring, "CHUNK", 5000)
    assert (chunk_size(policy, ROLLOUTS) is not None) == chunks
    assert torch.allclose(token_logprobs(policy, ROLLOUTS), whole, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("lora_rank", [0, 4])
def test_the_estimate_of_activations_is_near_what_autograd_keeps(tiny_model, dtype, lora_rank):
    shape = {
        "hidden_size": 96,
        "intermediate_size": 560,
        "num_attention_heads": 6,
        "num_key_value_heads": 1,
    }  # Qwen2.5-1.5B's ratios

    def kept(layers, tokens):
        folder = tiny_model("qwen2", **shape, num_hidden_layers=layers)
        policy = rw.load_policy(folder, device="cpu", dtype=dtype, lora_rank=lora_rank)
        return kept_bytes(policy, [Rollout((3,), (4,) * tokens, (), ())]), policy.config

    (a, config), (b, _), (c, _), (d, _) = (kept(n, t) for n in (3, 2) for t in (40, 20))
    estimate = activation_bytes(config, 4 if dtype == "float32" else 2, lora_rank)
    assert estimate == pytest.approx((a - b - c + d) / 20, rel=0.1)


def test_checkpointing_keeps_far_less():
    plain, thrifty = (
        rw.load_policy(device="cpu", gradient_checkpointing=on) for on in (False, True)
    )
    assert kept_bytes(thrifty, ROLLOUTS) < kept_bytes(plain, ROLLOUTS) / 3
