"""The sampler protocol on a vLLM engine, which always gets the weights that its policy has now.

Weights are compared before every batch. So an update, a resume, a rollback, a teacher and AdaKP's
frozen model all reach the engine, and none of them has to say so.
"""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Rollout, Sampling
from rlworkbench.core.store import derive_seed, fingerprint
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import TopLogprobs, as_rollout
from rlworkbench.policy.vllm_engine import BATCHED_TOKENS, MAX_SEQUENCES, Engine, engine_for

MAX_TOP = 1000  # the engine's own default is 20
_RANKS = (8, 16, 32, 64, 128, 256, 512)  # those that its LoRA kernels are built for


@dataclass
class VllmSampler:
    policy: Policy
    memory_share: float = 0.3
    max_length: int = 4096

    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: int) -> list[Rollout]:
        found = self._generate(prompts, sampling, seed, top=0)
        return [
            as_rollout(self.policy, prompt, tuple(each["ids"]), each["logprobs"])
            for prompt, each in zip(prompts, found, strict=True)
        ]

    def sample_with_top(
        self, prompts: Sequence[Ids], sampling: Sampling, seed: int, top: int
    ) -> list[TopLogprobs]:
        found = self._generate(prompts, sampling, seed, min(top, self.policy.config.vocab_size))
        return [TopLogprobs(tuple(each["ids"]), torch.tensor(each["top"])) for each in found]

    def _generate(
        self, prompts: Sequence[Ids], sampling: Sampling, seed: int, top: int
    ) -> list[dict[str, Any]]:
        if not prompts:
            return []
        policy, engine = self.policy, self._engine()
        needed = max(map(len, prompts)) + sampling.max_new_tokens
        if needed > engine.options["max_model_len"]:
            raise UserError(f"A sample may take {needed:,} tokens. Raise vllm_max_model_length.")
        base, lora = _weights(policy)
        steps = 0 if policy.adapter else policy.version
        weights = engine.written("weights", _signature(base.values(), steps), self._save_weights)
        adapter = None
        if lora and policy.adapter_is_on:
            signature = _signature(lora, policy.version)
            adapter = engine.written("adapter", signature, self._save_adapter)
        how = {
            "temperature": sampling.temperature,
            "max_tokens": sampling.max_new_tokens,
            "stop_token_ids": sorted(policy.stop_ids | sampling.stop_ids),
            "ignore_eos": True,  # ours are the only stops
            "detokenize": False,
            "logprobs": top,
        }
        seeds = [derive_seed(seed, place) for place in range(len(prompts))]
        request = {"weights": weights[1], "adapter": adapter, "sampling": how, "seeds": seeds}
        return engine.ask(request | {"prompts": prompts})

    def _dtype(self) -> torch.dtype:
        """LoRA's GPU kernels need half precision. So does a T4, for want of room."""
        policy = self.policy
        if policy.device.type != "cuda":
            return policy.compute_dtype
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16 if policy.adapter else policy.compute_dtype
        return torch.float16

    def _engine(self) -> Engine:
        policy, on_gpu = self.policy, self.policy.device.type == "cuda"
        options: dict[str, Any] = {
            "dtype": str(self._dtype()).removeprefix("torch."),
            "max_model_len": min(self.max_length, policy.context_length),
            "max_logprobs": min(MAX_TOP, policy.config.vocab_size),
            "logprobs_mode": "processed_logprobs",  # after the temperature, as the trainer scores
            "generation_config": "vllm",  # not the checkpoint's top-k and penalties
            "skip_tokenizer_init": True,
            "enable_prefix_caching": True,
            "enable_chunked_prefill": True,  # so that a prompt may be longer than one step
            "max_num_batched_tokens": BATCHED_TOKENS,
            "max_num_seqs": MAX_SEQUENCES,
            "enforce_eager": not on_gpu,
            "gpu_memory_utilization": self.memory_share,
        }
        if policy.config is not policy.model.config:  # it also reads images or sound
            options["language_model_only"] = True
        if policy.adapter:
            rank = policy.adapter.peft_config["default"].r
            options |= {"enable_lora": True, "max_cpu_loras": 1}
            options["max_lora_rank"] = next((size for size in _RANKS if size >= rank), rank)
        if on_gpu:
            torch.cuda.empty_cache()  # the engine is another process, and shares the card
        shape = {k: v for k, v in policy.config.to_dict().items() if not k.startswith("_")}
        return engine_for(options, fingerprint(shape), policy.device.index if on_gpu else None)

    def _save_weights(self, folder: Path) -> None:
        model, dtype, (base, _) = self.policy.model, self._dtype(), _weights(self.policy)
        config = copy.deepcopy(model.config)
        config.architectures = [type(model).__name__]  # the text half of a checkpoint has none
        weights = {name: p.to("cpu", dtype).contiguous() for name, p in base.items()}
        weights |= {name: b.to("cpu", copy=True) for name, b in _saved_buffers(model).items()}
        if (
            self.policy.device.type == "cpu"
            and not self.policy.adapter
            and "lm_head.weight" not in base
        ):
            # On a CPU the engine copies a tied output layer once, and a reload misses that copy.
            config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
            head = model.get_output_embeddings()
            weights["lm_head.weight"] = head.weight.detach().to(dtype, copy=True)
        config.save_pretrained(folder)
        save_file(weights, folder / "model.safetensors")

    def _save_adapter(self, folder: Path) -> None:
        self.policy.adapter.save_pretrained(folder, save_embedding_layers=False)


def _weights(policy: Policy) -> tuple[dict[str, Tensor], list[Tensor]]:
    """The model's own, under the names that a checkpoint has, and the adapter's."""
    named = {name: p.detach() for name, p in policy.model.named_parameters()}
    base = {name.replace(".base_layer", ""): p for name, p in named.items() if "lora_" not in name}
    return base, [p for name, p in named.items() if "lora_" in name]


def _saved_buffers(model: torch.nn.Module) -> dict[str, Tensor]:
    """Such as Gemma 4's layer scalars. vLLM does not notice when one is missing."""
    saved = model.state_dict()
    return {
        name.replace(".base_layer", ""): b for name, b in model.named_buffers() if name in saved
    }


def _signature(weights: Iterable[Tensor], version: int) -> str:
    norms = [
        torch.linalg.vector_norm(p, order, dtype=torch.float32) for p in weights for order in (1, 2)
    ]
    return fingerprint([version, torch.stack(norms).tolist()])
