import json
import math

import pytest
import torch
from tokenizers.processors import TemplateProcessing

from rlworkbench import Problem, UserError, check_answer, load_policy
from rlworkbench.core.records import Rollout, Sampling
from rlworkbench.policy import cpu_kernels, decoding, scoring, small_llama
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.sampler import TransformersSampler

PROMPTS = [(5, 6, 7, 8, 9, 10)] * 3 + [(5, 6, 30)] * 3 + [(11,)] * 2
SMALL = {"intermediate_size": 64, "num_key_value_heads": 1}
ARCHITECTURES = {
    "gpt2": ({"resid_pdrop": 0.5, "attn_pdrop": 0.5}, True),
    "qwen3": (SMALL | {"head_dim": 16}, True),
    "gemma2": (SMALL | {"head_dim": 16, "final_logit_softcapping": 2.0}, True),
    "mistral": (SMALL | {"sliding_window": 9}, False),
    "bloom": ({}, False),
    "mamba": ({"state_size": 4}, False),
}


def with_logits(policy, logits):
    """Makes the model give these logits, over tokens 10, 11, ..., at every position."""
    row = torch.full((policy.config.vocab_size,), -1e9)
    row[10 : 10 + len(logits)] = torch.tensor(logits)
    policy.model.lm_head.register_forward_hook(lambda _, __, out: out * 0 + row)
    return policy


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_sampler_and_scorer_equal_an_unpadded_pass(tiny_model, architecture):
    options, packs = ARCHITECTURES[architecture]
    policy = load_policy(tiny_model(architecture, **options), device="cpu")
    rollouts = TransformersSampler(policy).sample(
        PROMPTS, Sampling(8, 0.7, frozenset(range(0, 400, 7))), 0
    )
    assert len({len(r.response_ids) for r in rollouts}) > 1
    scored = scoring.token_logprobs(policy, rollouts, 0.7)
    assert scoring.can_pack(policy, rollouts) == packs
    assert policy.caches or architecture == "mamba"
    for r, row in zip(rollouts, scored, strict=True):
        logits = policy.model(torch.tensor([r.prompt_ids + r.response_ids])).logits[0]
        logprobs = (logits[len(r.prompt_ids) - 1 : -1] / 0.7).log_softmax(-1)
        alone = logprobs[range(len(r.response_ids)), r.response_ids].tolist()
        assert row[: len(alone)].tolist() == pytest.approx(alone, abs=1e-5)
        assert r.logprobs == pytest.approx(alone, abs=2e-5)


@pytest.fixture(params=["pocket", "pocket-agent", "with biases", "without biases"])
def small(request, tiny_model, seed):
    model = request.param
    if "biases" in model:
        model = tiny_model("llama", intermediate_size=64, attention_bias=model == "with biases")
    policy = load_policy(model, device="cpu")
    torch.manual_seed(seed)
    if request.param == "with biases":  # as PPO's critic has
        policy.model.lm_head.bias = torch.nn.Parameter(torch.zeros(policy.config.vocab_size))
    for weight in policy.model.parameters():
        if weight.ndim == 1:  # biases start at 0 and gains at 1, where a mistake would not show
            weight.data += 0.1 * torch.randn_like(weight)
    assert small_llama.supports(policy)
    return policy


@pytest.mark.parametrize("seed", range(3))
def test_the_small_decoder_draws_what_the_plain_sampler_draws(small, seed):
    sampling = Sampling(12, 0.3 + seed / 2, frozenset(range(0, 400, 7)))
    prompts, uniforms = PROMPTS * 3, torch.rand(3 * len(PROMPTS), 12)
    ids, logprobs, lengths = small_llama.decode(small, prompts, uniforms, sampling)
    plain = decoding.decode(small, prompts, uniforms, sampling, True)
    assert (ids, lengths) == (plain[0], plain[2])
    assert len(set(lengths)) > 1
    torch.testing.assert_close(logprobs, plain[1], atol=2e-4, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_the_small_decoder_shows_the_same_distributions(small, monkeypatch, seed):
    sampler, how = TransformersSampler(small), (PROMPTS, Sampling(6, 0.7), seed, 5)
    tuned = sampler.sample_with_top(*how)
    assert small.caches  # or the plain sampler drew those too
    monkeypatch.setattr(small_llama, "WIDEST", 0)
    for ours, plain in zip(tuned, sampler.sample_with_top(*how), strict=True):
        torch.testing.assert_close(vars(ours), vars(plain), atol=2e-4, rtol=0)


@pytest.mark.parametrize(
    "change", ["hook", "hook before", "forward", "operator", "LoRA", "checkpoints", "shared keys"]
)
def test_changed_layers_are_left_to_transformers(tiny_model, change):
    policy = load_policy(
        tiny_model("llama", **SMALL) if change == "shared keys" else "pocket",
        lora_rank=4 * (change == "LoRA"),
        gradient_checkpointing=change == "checkpoints",
        device="cpu",
    )
    if change == "hook":
        policy.model.lm_head.register_forward_hook(lambda *_: None)
    if change == "hook before":
        policy.model.model.layers[0].mlp.register_forward_pre_hook(lambda *_: None)
    if change == "operator":  # whose `__module__` is None
        policy.model.model.layers[0].mlp.forward = torch.ones(1).mul
    if change == "forward":
        policy.model.model.layers[0].mlp.forward = lambda x: 0 * x
    assert not small_llama.supports(policy)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("widest", [small_llama.WIDEST, 0], ids=["tuned", "transformers"])
def test_packed_and_plain_gradients_are_equal(small, monkeypatch, widest, seed):
    monkeypatch.setattr(small_llama, "WIDEST", widest)
    policy, generator = small, torch.Generator().manual_seed(seed)

    def ids():  # from few tokens, so that prefixes and whole sequences repeat
        length = int(torch.randint(1, 9, (), generator=generator))
        return tuple(torch.randint(270, 273, (length,), generator=generator).tolist())

    rollouts = [Rollout(prompt, ids(), (), ()) for prompt in [ids() for _ in range(12)] * 6]
    lengths = torch.tensor([len(r.response_ids) for r in rollouts])
    weights = torch.randn(72, 8, generator=generator) * (torch.arange(8) < lengths[:, None]) / 72
    gradients = []
    for policy.packs in (True, False):
        loss = (scoring.token_logprobs(policy, rollouts) * weights).sum()
        gradients.append(torch.autograd.grad(loss, list(policy.model.parameters())))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("length", [5, 60])
def test_the_cpu_linear_layers_equal_pefts(tiny_model, monkeypatch, length):
    shape = {"hidden_size": 128, "intermediate_size": 128, "attention_bias": True}
    folder, ids = tiny_model("llama", **shape), torch.arange(2 * length).view(2, -1)
    tuned = load_policy(folder, lora_rank=4, device="cpu")
    monkeypatch.setattr("rlworkbench.policy.model.speed_up", lambda *_: None)
    plain, results = load_policy(folder, lora_rank=4, device="cpu"), []
    for policy in (tuned, tuned.copy(), plain):
        torch.manual_seed(0)
        weights = [torch.nn.init.normal_(w, std=0.05) for w in policy.trainable().values()]
        loss = policy.model(ids, labels=ids).loss
        results.append([loss, *torch.autograd.grad(loss, weights)])
    torch.testing.assert_close(results[:2], [results[2]] * 2, atol=1e-4, rtol=1e-4)
    with tuned.adapter.disable_adapter(), plain.adapter.disable_adapter():
        torch.testing.assert_close(
            tuned.model(ids).logits, plain.model(ids).logits, atol=1e-3, rtol=0
        )
    with torch.autocast("cpu"):
        assert tuned.model(ids).logits.dtype == torch.bfloat16
    torch.testing.assert_close(
        *(p.model.double()(ids).logits for p in (tuned, plain)), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("operator", ["_product", "_laid_out"])
@pytest.mark.parametrize("fault", [lambda *_: torch.ops.mkldnn.gone(), lambda x, *_: x * 0])
def test_without_the_private_operators_the_public_route_agrees(
    tiny_model, monkeypatch, request, operator, fault
):
    def sampled_and_scored():
        policy = load_policy(folder, lora_rank=4, device="cpu")
        rollouts = TransformersSampler(policy).sample([(5, 6, 7)] * 2, Sampling(12), 0)
        return [r.response_ids for r in rollouts], scoring.token_logprobs(policy, rollouts)

    folder = tiny_model("llama", hidden_size=128, intermediate_size=128)
    monkeypatch.setattr("rlworkbench.policy.scoring.CHUNK", 5000)
    tuned = sampled_and_scored()
    monkeypatch.setattr(cpu_kernels, operator, fault)
    cpu_kernels.has_onednn.cache_clear()
    request.addfinalizer(cpu_kernels.has_onednn.cache_clear)
    assert not cpu_kernels.has_onednn()
    torch.testing.assert_close(sampled_and_scored(), tuned, atol=1e-4, rtol=0)


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_the_tuned_path_samples_and_learns_as_the_plain_one(tiny_model, monkeypatch, lora_rank):
    """Tuned kernels, merged LoRA, shared prefixes and chunks, against one padded pass."""
    folder = tiny_model("llama", hidden_size=128, intermediate_size=128)
    tuned = load_policy(folder, lora_rank=lora_rank, device="cpu")
    monkeypatch.setattr("rlworkbench.policy.model.speed_up", lambda *_: None)
    monkeypatch.setattr("rlworkbench.policy.scoring.CHUNK", 5000)
    plain = load_policy(folder, lora_rank=lora_rank, device="cpu")
    for policy in (tuned, plain):
        TransformersSampler(policy).sample([(5,)], Sampling(8), 0)  # no copy may outlive this
        torch.manual_seed(0)
        for weight in policy.trainable().values():
            weight.data += 0.05 * torch.randn_like(weight)
    rollouts = TransformersSampler(tuned).sample([(5, 6, 7)] * 4, Sampling(12), 0)
    logits, place = scoring.plain_logits(plain, rollouts)
    ids, sampled, mask = (
        scoring.padded([getattr(r, name) for r in rollouts], torch.float32, "cpu")
        for name in ("response_ids", "logprobs", "action_mask")
    )
    expected = logits.log_softmax(-1)[place, ids.long()] * mask
    torch.testing.assert_close(sampled, expected, atol=1e-4, rtol=0)
    found = scoring.token_logprobs(tuned, rollouts) * mask
    a, b = (
        torch.autograd.grad(x.sum(), [*p.trainable().values()])
        for x, p in [(found, tuned), (expected, plain)]
    )
    torch.testing.assert_close(a, b, atol=1e-3, rtol=1e-3)


def test_a_checkpoints_generation_config_does_not_leak(tiny_model):
    folder = tiny_model("llama", **SMALL)
    (folder / "generation_config.json").write_text(json.dumps({"top_k": 1, "do_sample": True}))
    policy = with_logits(load_policy(folder, device="cpu"), [0.0] * 4)
    rollouts = TransformersSampler(policy).sample([(5,)] * 100, Sampling(1), 0)
    assert {r.response_ids for r in rollouts} == {(10,), (11,), (12,), (13,)}


def test_sampling_and_scoring_use_one_temperature(policy):
    with_logits(policy, [0.0, math.log(3)])
    rollouts = TransformersSampler(policy).sample([(5,)] * 4000, Sampling(1, 0.5), 0)
    likely = [r for r in rollouts if r.response_ids == (11,)]
    assert len(likely) / 4000 == pytest.approx(0.9, abs=0.02)
    assert likely[0].logprobs[0] == pytest.approx(-0.1054, abs=1e-4)
    assert scoring.token_logprobs(policy, likely[:1], 0.5).item() == pytest.approx(
        -0.1054, abs=1e-4
    )


def test_samples_do_not_depend_on_the_batch_size(policy):
    whole, pieces = (TransformersSampler(policy, n).sample(PROMPTS, Sampling(6), 3) for n in (8, 3))
    assert [r.response_ids for r in whole] == [r.response_ids for r in pieces]


def test_stop_tokens_are_a_set_and_the_first_is_kept(tiny_model):
    folder = tiny_model("llama", **SMALL, eos_token_id=[10, 11], pad_token_id=10)
    policy = with_logits(load_policy(folder, device="cpu"), [0.0, 0.0, 1.0])
    rollouts = TransformersSampler(policy).sample([(5,)] * 50, Sampling(4), 0)
    assert {r.response_ids[-1] for r in rollouts} == {10, 11, 12}
    for r in rollouts:
        assert set(r.response_ids[:-1]) <= {12} and r.action_mask == (1,) * len(r.response_ids)
        assert r.truncated == (r.response_ids[-1] == 12)


def test_sampled_ids_are_scored_as_sampled_not_as_their_text(policy):
    spelled = tuple(policy.chat.tokenizer.convert_tokens_to_ids([f"<0x{b:02X}>" for b in b"tea"]))
    assert len(policy.chat.tokenizer.encode(policy.chat.decode(spelled))) == 1
    assert scoring.token_logprobs(policy, [Rollout((3,), spelled, (), (), "tea")]).shape == (1, 3)


@pytest.mark.parametrize("template", [None, "<|pad|>{{ messages[-1]['content'] }}"])
def test_exactly_one_bos(policy, template):
    tokenizer = policy.chat.tokenizer
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        "<|pad|> $A", special_tokens=[("<|pad|>", 0)]
    )
    tokenizer.chat_template = template
    ids = Chat(tokenizer).encode(Problem("tea", ""))
    assert ids[0] == 0 and ids.count(0) == 1


def test_a_thinking_template_its_options_and_a_system_prompt(policy):
    tokenizer = policy.chat.tokenizer
    tokenizer.chat_template += (
        "{% if add_generation_prompt and enable_thinking %}<think>\n{% endif %}"
    )
    for thinking, status in ((True, "invalid"), (False, "correct")):
        chat = Chat(tokenizer, "Be brief.", "Box it.", {"enable_thinking": thinking})
        assert chat.render(Problem("q", "")).startswith(
            "<|system|>Be brief.<|end|><|user|>q\n\nBox it."
        )
        reply = [*tokenizer.encode(r"hm \boxed{5}"), 1]
        text = chat.response_text(chat.encode(Problem("q", "")), reply, stopped=True)
        assert check_answer(text, "5").status == status


def test_pickled_weights_are_refused(tiny_model):
    folder = tiny_model("llama", **SMALL)
    torch.save(load_policy(folder).model.state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(UserError, match="safetensors"):
        load_policy(folder)


@pytest.mark.slow
def test_smollm_prompts_stop_and_score_as_transformers_has_them(smollm):
    policy = load_policy(smollm, lora_rank=4, device="cpu")
    chat = [{"role": "user", "content": "What is 2+2?"}]
    expected = policy.chat.tokenizer.apply_chat_template(chat, add_generation_prompt=True)[
        "input_ids"
    ]
    prompt = policy.chat.encode(Problem("What is 2+2?", "4"))
    assert list(prompt) == expected
    assert policy.stop_ids == {policy.chat.tokenizer.convert_tokens_to_ids("<|im_end|>")}
    (cold,) = TransformersSampler(policy).sample([prompt], Sampling(8, 1e-4), 0)
    greedy = policy.model.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)
    assert list(cold.response_ids) == greedy[0, len(prompt) :].tolist()


@pytest.mark.parametrize("widest", [0, 1000], ids=["shared rows", "few looks"])
def test_long_replies_equal_an_unpadded_pass(tiny_model, monkeypatch, widest):
    monkeypatch.setattr(decoding, "WIDEST", widest)
    policy = load_policy(tiny_model("qwen2", **SMALL), lora_rank=2, device="cpu")
    for weight in policy.trainable().values():
        weight.data.normal_(std=0.1)
    sampling = Sampling(40, 0.5, frozenset(range(0, 400, 19)))
    rollouts = TransformersSampler(policy).sample(PROMPTS * 3, sampling, 0)
    lengths = [len(r.response_ids) for r in rollouts]
    assert min(lengths) < decoding.LOOK_EVERY and max(lengths) > 2 * decoding.LOOK_EVERY
    for r in rollouts:
        logits = policy.model(torch.tensor([r.prompt_ids + r.response_ids])).logits[0]
        logprobs = (logits[len(r.prompt_ids) - 1 : -1] / 0.5).log_softmax(-1)
        alone = logprobs[range(len(r.response_ids)), r.response_ids].tolist()
        assert r.logprobs == pytest.approx(alone, abs=1e-4)
        assert not (sampling.stop_ids | policy.stop_ids) & set(r.response_ids[:-1])


@pytest.mark.parametrize("native", [True, False], ids=["oneDNN", "emulated"])
def test_frozen_weights_in_bfloat16_give_nearly_float32s_gradient(tiny_model, monkeypatch, native):
    if native and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has no bfloat16 on this processor")
    monkeypatch.setattr(cpu_kernels, "has_bfloat16", lambda: native)
    monkeypatch.setattr("rlworkbench.policy.model.has_bfloat16", lambda: True)
    folder = tiny_model("llama", hidden_size=128, intermediate_size=128)
    assert not load_policy(folder, lora_rank=4, device="cpu").rounds  # its weights are float32
    model = load_policy(folder, device="cpu").model
    for weight in model.parameters():
        weight.data *= 0.2 if weight.ndim == 2 else 1
    model.bfloat16().save_pretrained(folder)
    half, full = (
        load_policy(folder, lora_rank=4, device="cpu", dtype=d) for d in ("auto", "float32")
    )
    assert half.model.model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
    assert half.fingerprint() == full.fingerprint() and (half.rounds, full.rounds) == (True, False)
    for policy in (half, full):
        torch.manual_seed(0)
        for weight in policy.trainable().values():
            weight.data.normal_(std=0.05)
    rollouts = TransformersSampler(half).sample([(5, 6, 7)] * 4, Sampling(12), 0)
    assert half.caches and scoring.can_pack(half)
    scores = [scoring.token_logprobs(policy, rollouts) for policy in (half, full)]
    assert scores[1][0].tolist()[:12] == pytest.approx(rollouts[0].logprobs, abs=0.03)
    found, wanted = (
        torch.cat([g.flatten() for g in torch.autograd.grad(x.sum(), [*p.trainable().values()])])
        for x, p in zip(scores, (half, full), strict=True)
    )
    assert 0 < (found - wanted).norm() < 0.02 * wanted.norm()


def test_a_layer_whose_adapter_is_switched_off_while_decoding_leaves_it_out(tiny_model):
    policy = load_policy(tiny_model("llama", hidden_size=128, intermediate_size=128), lora_rank=2)
    ids = torch.arange(5, 9, device=policy.device)[None]
    with torch.no_grad():
        initial = policy.model(ids).logits
        for weight in policy.trainable().values():
            weight.normal_(std=0.1)
        with decoding.ready_to_decode(policy, 99):
            assert not torch.allclose(policy.model(ids).logits, initial, atol=0.01)
            with policy.adapter.disable_adapter():
                torch.testing.assert_close(policy.model(ids).logits, initial, atol=1e-3, rtol=0)
