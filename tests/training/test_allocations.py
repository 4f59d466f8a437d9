"""Real tensors on the CPU: the planner's counts, and what is freed and saved."""

import gc
import weakref
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from transformers import AutoModelForCausalLM

import rlworkbench as rw
from rlworkbench.core.records import Rollout, Sampling
from rlworkbench.policy import hardware, memory, model
from rlworkbench.policy.hardware import GIB, Machine
from rlworkbench.policy.memory import sampling_bytes
from rlworkbench.policy.sampler import TransformersSampler
from rlworkbench.policy.scoring import token_logprobs
from rlworkbench.sdpo.bench import Bench, lab_recipe
from rlworkbench.training.memory_planner import Resources, estimate

# Qwen3-4B's proportions: its heads are together wider than the model.
QWEN = {"hidden_size": 80, "intermediate_size": 304, "num_attention_heads": 8, "head_dim": 16}
QWEN |= {"num_key_value_heads": 2, "num_hidden_layers": 12, "tie_word_embeddings": True}


class Peak(TorchDispatchMode):
    """The most bytes that tensors made inside it held at once."""

    def __init__(self):
        super().__init__()
        self.live, self.most = {}, 0

    def __torch_dispatch__(self, function, _, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        given = self._storages((args, kwargs))
        for key, storage in self._storages(result).items():
            if key not in given and key not in self.live:
                self.live[key] = storage.nbytes()
                weakref.finalize(storage, self.live.pop, key, None)
        self.most = max(self.most, sum(self.live.values()))
        return result

    @staticmethod
    def _storages(values):
        found = [t.untyped_storage() for t in tree_leaves(values) if isinstance(t, torch.Tensor)]
        return {storage.data_ptr(): storage for storage in found}


@pytest.fixture
def qwen(tiny_model, monkeypatch):
    monkeypatch.setattr(model, "speed_up", lambda *_: None)  # a GPU has none of the CPU's kernels
    monkeypatch.setattr(model, "is_wide", lambda _: False)
    return str(tiny_model("qwen3", **QWEN))


def rows(count, length):
    return [*map(tuple, torch.randint(2, 200, (count, length)).tolist())]


@pytest.mark.parametrize(
    ("lora_rank", "checkpointing", "dtype"),
    [(0, False, "float32"), (4, True, "float32"), (4, False, "bfloat16")],
)
@pytest.mark.slow
def test_a_training_step_takes_what_was_counted(qwen, lora_rank, checkpointing, dtype):
    how = {"lora_rank": lora_rank, "dtype": dtype}
    policy = rw.load_policy(qwen, device="cpu", gradient_checkpointing=checkpointing, **how)
    policy.packs = False
    optimiser = torch.optim.AdamW(policy.trainable().values(), fused=True)
    rollouts = [Rollout(ids[:16], ids[16:], (), ()) for ids in rows(8, 64)]
    with Peak() as peak:
        token_logprobs(policy, rollouts[:1]).sum().backward()
        optimiser.step()
        token_logprobs(policy, rollouts).sum().backward()
    real = peak.most + sum(weight.nbytes for weight in policy.model.parameters())
    sizes = {"max_prompt_length": 16, "max_completion_length": 48}
    recipe = rw.load_recipe({"model": qwen, "beta": 0}, **how | sizes)
    found = estimate(recipe, Resources(512, 1, checkpointing), Machine("cuda", 1, True, 1))
    ratio = (found.total - memory.RUNTIME) * GIB / real
    assert 0.95 < ratio < 1.3


@pytest.mark.parametrize(("prompt", "reply"), [(64, 2), (12, 12)])
def test_sampling_takes_what_was_counted(qwen, prompt, reply):
    policy = rw.load_policy(qwen, device="cpu", inference=True)
    policy.caches, policy.stop_ids = True, frozenset()
    with Peak() as peak:
        TransformersSampler(policy).sample(rows(8, prompt), Sampling(reply), seed=0)
    ratio = sampling_bytes(policy.config, 4, 8, prompt, reply) / peak.most
    assert 0.95 < ratio < 1.3


@pytest.mark.parametrize(
    ("architecture", "shape", "dtype"),
    [
        ("qwen3", QWEN, "bfloat16"),
        ("gpt2", {}, "float32"),
        ("qwen3_moe", {"num_experts": 2, "num_experts_per_tok": 1}, "float32"),
    ],
)
def test_saving_merges_in_shards_as_peft_would(
    tiny_model, tmp_path, monkeypatch, architecture, shape, dtype
):
    monkeypatch.setattr(model, "SHARD", 2**16)
    policy = rw.load_policy(
        tiny_model(architecture, **shape), lora_rank=2, dtype=dtype, device="cpu"
    )
    for weight in policy.trainable().values():
        weight.data.normal_(std=0.01)
    with Peak() as peak:
        policy.export(tmp_path)
    saved = AutoModelForCausalLM.from_pretrained(tmp_path / "model").state_dict()
    expected = policy.adapter.float().merge_and_unload().state_dict()
    torch.testing.assert_close(saved, expected, atol=1e-7, rtol=0)
    assert len([*tmp_path.glob("model/*.safetensors")]) > 1
    if shape is QWEN:
        share = peak.most / sum(weight.nbytes for weight in saved.values())
        assert share < 0.2


@pytest.fixture
def loaded(monkeypatch):
    """A weak reference to the last layer of each model that is loaded, with the collector off."""
    layers, load = [], model._load

    def watched(*arguments):
        network, tokenizer = load(*arguments)
        layers.append(weakref.ref(network.model.layers[-1]))
        return network, tokenizer

    monkeypatch.setattr(model, "_load", watched)
    gc.disable()
    yield layers
    gc.enable()


def test_checkpointing_keeps_no_layer_alive(qwen, loaded):
    rw.load_policy(qwen, device="cpu", gradient_checkpointing=True)
    assert loaded[0]() is None


def test_a_run_loads_one_model_and_frees_it(finished, loaded, monkeypatch):
    scores = iter([0.9, 0.85])
    monkeypatch.setattr(rw.Learner, "evaluate", lambda *_: next(scores))
    small = {"steps": 2, "eval_every": 1, "eval_problems": 1, "prompts_per_step": 1}
    run = rw.train("sdpo-hard", model=finished.model_dir, lora_rank=2, progress=False, **small)
    assert run.best_model_dir != run.model_dir and [layer() for layer in loaded] == [None]


def test_the_lab_only_reads_and_leaves_the_gpu_to_a_run(quick, loaded, monkeypatch):
    gpu = replace(hardware.machine("cpu"), kind="cuda", gib=22)
    monkeypatch.setattr(hardware, "machine", lambda *_, **__: gpu)
    monkeypatch.setenv("RLWB_VLLM_PYTHON", "no-such-python")
    bench = Bench(lab_recipe(sampler="vllm", dtype="bfloat16"))
    assert bench.model.policy.model.model.layers[0].mlp.up_proj.weight.dtype == torch.bfloat16
    assert not bench.model.policy.trainable()
    before = bench.attempts(bench.problems[:1], "same")
    rw.Learner(quick)
    assert loaded[0]() is None
    assert bench.attempts(bench.problems[:1], "same") == before
