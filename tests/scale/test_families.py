"""Newer families, tiny and random: what vLLM is handed, and how long a context may be."""

from types import SimpleNamespace

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

from rlworkbench import load_policy
from rlworkbench.core.records import Rollout, Sampling
from rlworkbench.policy.hardware import choose_device
from rlworkbench.policy.sampler import prompt_limit
from rlworkbench.policy.scoring import scored
from rlworkbench.policy.vllm_sampler import VllmSampler, close_engine, why_unavailable
from rlworkbench_instructor.pretraining.tokenizer import build_tokenizer

SHAPE = {"hidden_size": 64, "intermediate_size": 64, "num_attention_heads": 2}
TEXT = SHAPE | {"num_hidden_layers": 2, "num_key_value_heads": 1, "head_dim": 64}
GEMMA = {
    "layer_types": ["sliding_attention", "full_attention"],
    "global_head_dim": 64,
    "hidden_size_per_layer_input": 16,
    "vocab_size_per_layer_input": 1024,
}
QWEN = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
FAMILIES = {  # the settings of the text model and of the vision model
    "gemma4": (GEMMA, SHAPE | {"num_hidden_layers": 1, "position_embedding_size": 16}),
    "qwen3_5": (QWEN, {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}),
}


def published(family, folder):
    """A checkpoint that also reads images, as these families are published."""
    tokenizer, (text, vision) = build_tokenizer(), FAMILIES[family]
    text = TEXT | text | {"vocab_size": len(tokenizer), "initializer_range": 0.1}
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, text_config=text, vision_config=vision)
    model = AutoModelForImageTextToText.from_config(config)
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.fill_(0.3)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("lora_rank", [0, 2])
@pytest.mark.parametrize("family", FAMILIES)
def test_what_vllm_is_handed_is_the_same_model(tmp_path, family, lora_rank):
    policy = load_policy(published(family, tmp_path / "hub"), device="cpu", lora_rank=lora_rank)
    VllmSampler(policy)._save_weights(tmp_path / "engine")
    again, report = AutoModelForCausalLM.from_pretrained(
        tmp_path / "engine", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert again.config.architectures == [type(again).__name__]
    ids = torch.arange(300, 312)[None]
    with torch.no_grad():
        torch.testing.assert_close(again(ids).logits, policy.model(ids).logits, atol=1e-4, rtol=0)


@pytest.mark.vllm
@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_real_engine_agrees(tmp_path, family, lacking):
    if reason := why_unavailable(choose_device("auto").type):
        lacking("vllm", reason)
    policy = load_policy(published(family, tmp_path), dtype="bfloat16")
    (rollout,) = VllmSampler(policy).sample([tuple(range(300, 312))], Sampling(20), 0)
    close_engine()
    (own,) = scored(policy, [rollout], 4096, 1.0)
    assert (own.cpu() - torch.tensor(rollout.logprobs)).abs().mean() < 0.1


def test_a_t4_gets_float16(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: False)
    assert VllmSampler(SimpleNamespace(device=torch.device("cuda")))._dtype() == torch.float16


def test_longrope_stays_within_the_length_at_which_rows_are_independent(tiny_model):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [8.0] * 8}
    lengths = {"max_position_embeddings": 128, "original_max_position_embeddings": 16}
    folder = tiny_model("phi3", intermediate_size=32, rope_parameters=rope, **lengths)
    policy = load_policy(folder, device="cpu")

    def shift_beside(length):
        short, other = (Rollout((9,), tuple(range(10, 9 + n)), (), ()) for n in (8, length))
        alone, beside = (
            next(scored(policy, rows, 4096, 1.0)) for rows in ([short], [short, other])
        )
        return (alone - beside).abs().max()

    assert shift_beside(policy.context_length) < 1e-4
    assert shift_beside(policy.context_length + 2) > 0.01
    assert prompt_limit(policy, Sampling(7)) == 16 - 7
