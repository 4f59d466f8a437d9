"""A causal language model as a policy: loading, one forward pass, a reference, saving."""

import copy
import inspect
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.utils import logging as transformers_logging

from rlworkbench import pocket
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.store import atomic, fingerprint
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.cpu_kernels import (
    group_attention,
    has_bfloat16,
    is_wide,
    speed_up,
    widen_on_use,
)
from rlworkbench.policy.hardware import choose_device, dtype_name, half_precision, out_of_memory


@dataclass(eq=False)
class Policy:
    """A model and its chat format. It stays in eval mode, so dropout is off in every pass."""

    model: Any  # a transformers model, with any LoRA layers injected
    chat: Chat
    adapter: Any = None  # the PEFT wrapper, under LoRA
    compute_dtype: torch.dtype = torch.float32
    version: int = 0  # optimiser steps taken
    loss_scale: float = 4.0**7  # in float16. It falls when a gradient overflows
    packs: bool | None = None  # whether scoring may share prefixes; found on first use
    caches: bool | None = None  # likewise, whether sampling may pad and use a cache
    chunks: bool | None = None  # and whether its logits are just its output layer's

    @property
    def device(self) -> torch.device:
        return torch.device(self.model.device)

    @cached_property
    def config(self) -> Any:
        return self.model.config.get_text_config()

    @cached_property
    def context_length(self) -> int:
        """The most tokens that a prompt and its response may have together."""
        rope = getattr(self.config, "rope_parameters", None) or {}
        if rope.get("rope_type") == "longrope":  # one longer row would rescale its whole batch
            return int(rope["original_max_position_embeddings"])
        return int(getattr(self.config, "max_position_embeddings", None) or 2**20)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        """All that is read from a checkpoint's generation config."""
        listed = getattr(self.model.generation_config, "eos_token_id", None)
        ids = {
            self.chat.tokenizer.eos_token_id,
            *(listed if isinstance(listed, list) else [listed]),
        }
        return frozenset(ids - {None} | self.chat.end_of_turn())

    @cached_property
    def arguments(self) -> frozenset[str]:
        """The names of the arguments that the model's `forward` takes."""
        return frozenset(inspect.signature(self.model.forward).parameters)

    @cached_property
    def vocabulary(self) -> str:
        """A hash. Models that share it can read each other's tokens."""
        return fingerprint(self.chat.tokenizer.get_vocab())

    @cached_property
    def rounds(self) -> bool:
        """Whether any of its products are in half precision."""
        is_half = any(w.dtype == torch.bfloat16 for w in self.model.parameters())
        return self.compute_dtype != torch.float32 or is_half

    def trainable(self) -> dict[str, Tensor]:
        """The weights that get a gradient, by name."""
        return {name: p for name, p in self.model.named_parameters() if p.requires_grad}

    def forward(
        self, at: tuple[Tensor, ...], cache: Any = None, hidden: bool = False, **inputs: Any
    ) -> tuple[Tensor, Any]:
        """Logits at the (row, column) places in `at` only, and the model's cache.

        The selection happens just before the output layer, so whatever the architecture does to
        its logits afterwards (scaling, soft-capping) still happens. With `hidden`, that layer's
        input is returned in place of the logits.
        """
        if "position_ids" not in self.arguments:
            inputs.pop("position_ids", None)
        cache_name = "cache" if "cache" in self.arguments else "past_key_values"  # by version
        if cache is not None:
            inputs[cache_name] = cache
        head = self.model.get_output_embeddings()
        chosen = []

        def select(_: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
            chosen.append(args[0][at])
            return (chosen[0][None, : 1 if hidden else None], *args[1:])

        hook = head.register_forward_pre_hook(select)
        try:
            with self.precision():
                output = self.model(**inputs)
        finally:
            hook.remove()
        return chosen[0] if hidden else output.logits[0].float(), getattr(output, cache_name, None)

    def precision(self) -> torch.autocast:
        """The context in which the model runs: autocast, unless it computes in float32."""
        if self.compute_dtype == torch.float32:
            return torch.autocast("cpu", enabled=False)
        return torch.autocast(self.device.type, self.compute_dtype)

    @property
    def adapter_is_on(self) -> bool:
        return not any(getattr(m, "disable_adapters", False) is True for m in self.model.modules())

    def copy(self) -> "Policy":
        """The same policy, with weights of its own."""
        return replace(self, model=copy.deepcopy(self.model), adapter=None)

    def fingerprint(self) -> str:
        """Tells checkpoints apart from a few weights of each tensor."""
        weights = (p for name, p in self.model.named_parameters() if "lora_" not in name)
        return fingerprint([p.detach().flatten()[:8].tolist() for p in weights])

    @torch.no_grad()
    def checksum(self) -> str:
        """Reads every weight that is in use, so an adapter counts only while it is on."""
        off = not self.adapter_is_on
        weights = (p for name, p in self.model.named_parameters() if not (off and "lora_" in name))
        sums = [torch.stack([p.float().sum(), p.float().norm()]).tolist() for p in weights]
        return fingerprint(
            [sums, self.config.to_diff_dict(), self.compute_dtype, sorted(self.stop_ids)]
        )

    def export(self, folder: Path) -> None:
        """Write `model/`, and `adapter/` under LoRA."""
        model = self.model
        if self.adapter is not None:
            with atomic(folder / "adapter") as scratch:
                self.adapter.save_pretrained(scratch, save_embedding_layers=False)
        with atomic(folder / "model") as scratch, _no_progress_bars():
            # A hub checkpoint's sampling defaults may fail the check that saving runs.
            model.generation_config = type(model.generation_config)(
                eos_token_id=sorted(self.stop_ids) or None,
                pad_token_id=self.chat.tokenizer.pad_token_id,
            )
            save_merged(model, scratch)
            self.chat.tokenizer.save_pretrained(scratch)


class Reference:
    """The policy as it was at the start. Under LoRA that is the adapter off, with no copy."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy if policy.adapter is not None else policy.copy()

    @contextmanager
    def active(self) -> Iterator[Policy]:
        """The reference, with no gradient. Under LoRA the adapter is off until this ends."""
        with torch.no_grad():
            if self.policy.adapter is None:
                yield self.policy
            else:
                with self.policy.adapter.disable_adapter():
                    yield self.policy


def load_policy(
    model: str | Path = "pocket",
    *,
    lora_rank: int = 0,
    device: str = "auto",
    dtype: str = "auto",
    system_prompt: str = "",
    instruction: str = "",
    chat_template_kwargs: Mapping[str, Any] | None = None,
    seed: int = 0,
    gradient_checkpointing: bool = False,
    hint_format: str = "block",
    inference: bool = False,
) -> Policy:
    """`model` is "pocket", a hub id, a Hugging Face folder or a run folder.

    With `inference` it will not be trained, so its weights are kept in `dtype`, with no gradient.
    """
    torch_device = choose_device(device)
    on_cpu = torch_device.type == "cpu"
    config = read_config(str(model))
    family = config.get_text_config().model_type
    compute_dtype = getattr(torch, dtype_name(dtype, half_precision(torch_device), family))
    # On a CPU only the frozen weights gain from bfloat16. By default they must be in it already.
    suits = dtype == "auto" and has_bfloat16() and config.dtype == torch.bfloat16
    frozen_in_bfloat16 = on_cpu and bool(lora_rank) and (suits or dtype == "bfloat16")
    if frozen_in_bfloat16 and is_wide(config.get_text_config()):
        compute_dtype = torch.float32
    # A weight in half precision cannot register a small update. So trained weights stay in
    # float32, and a merged adapter is taken out again before the rest is rounded.
    merged = adapter_merged_into(Path(source_of(str(model))))
    if merged and (lora_rank or not inference):
        compute_dtype = torch.float32
    stored_dtype = compute_dtype if lora_rank or inference else torch.float32
    network, tokenizer = _load(str(model), torch.float32 if merged else stored_dtype)
    adapter = None
    if merged and stored_dtype != torch.float32:
        adapter = take_adapter_out(network, merged, stored_dtype)
    if inference:
        network.requires_grad_(False)
    if lora_rank:
        from peft import LoraConfig, get_peft_model

        lora = LoraConfig(
            r=lora_rank,
            lora_alpha=2 * lora_rank,
            target_modules="all-linear",
            task_type="CAUSAL_LM",
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            adapter = get_peft_model(network, lora)
    if on_cpu and inference and stored_dtype == torch.bfloat16 and not has_bfloat16():
        widen_on_use(network)
        compute_dtype = torch.float32
    if on_cpu and compute_dtype == torch.float32:
        speed_up(network, frozen_in_bfloat16 and not merged)
    group_attention(network)
    if torch_device.type == "cuda":  # cuDNN's attention plans anew for each length
        torch.backends.cuda.enable_cudnn_sdp(False)
    if gradient_checkpointing:
        _checkpoint_layers(network)
    options = dict(chat_template_kwargs or {})
    if "chat_template" in options:  # on the tokenizer, so that it is saved with the weights
        tokenizer.chat_template = options.pop("chat_template")
    chat = Chat(tokenizer, system_prompt, instruction, options, hint_format)
    with out_of_memory("loading the model", "the model's size, or set lora_rank"):
        return Policy(network.to(torch_device).eval(), chat, adapter, compute_dtype)


def _checkpoint_layers(model: Any) -> None:
    """Keep only each layer's input. Transformers' own switch would also turn dropout on."""
    layers = [m for m in model.modules() if isinstance(m, GradientCheckpointingLayer)]
    if not layers:
        raise UserError("This architecture has no gradient checkpointing. Set that to false.")
    for layer in layers:
        kind: type = type(layer)
        layer.__class__ = _checkpointed(kind)


@lru_cache
def _checkpointed(kind: Any) -> type:
    """A subclass, since a function kept on the layer would refer to it, and so keep it alive."""

    def forward(layer: Any, *inputs: Any, **options: Any) -> Any:
        plain = partial(kind.forward, layer, **options)
        if not torch.is_grad_enabled():
            return plain(*inputs)
        return checkpoint(plain, *inputs, use_reentrant=False)

    return type(kind.__name__, (kind,), {"forward": forward})


def source_of(name: str) -> str:
    """The folder or hub id that holds a model."""
    path = pocket.FOLDERS.get(name) or Path(name).expanduser()
    if (path / "run.json").exists():
        path = path / "model"
    if path.resolve().name == "model":
        _require_current(path.resolve().parent)
    if (path / "adapter_config.json").exists():
        raise UserError(
            f"{path} is a LoRA adapter. Merge it into its model, or name the run folder."
        )
    local = path.exists() or path.is_absolute() or name.startswith(".") or len(path.parts) > 2
    if local and not (path / "config.json").exists():
        raise UserError(f"No model at {path}: there is no config.json.")
    return str(path) if local else name


def _require_current(folder: Path) -> None:
    """A run that was killed has the `model/` of an earlier stop, if it has any."""
    record = (folder.parent if folder.name == "best" else folder) / "run.json"
    with suppress(OSError, json.JSONDecodeError):
        info = json.loads(record.read_text("utf-8-sig"))
        if not info.get("model_is_current", info.get("status") != "running"):
            raise UserError(
                f"{record.parent} has not saved a model of its last steps: it is still training, "
                "or it was killed. Repeat its command with --resume."
            )


def read_config(name: str) -> Any:
    source = source_of(name)
    try:
        return AutoConfig.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # the hub client and each architecture have their own
        raise UserError(f"Cannot load the model {name!r} ({one_line(error)}).") from error


def _load(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
    """Only safetensors are read, and no code from a checkpoint is run."""
    source = source_of(name)
    try:
        with _no_progress_bars():
            network = AutoModelForCausalLM.from_pretrained(
                source, dtype=dtype, use_safetensors=True, trust_remote_code=False
            )
            return network, AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except Exception as error:  # the hub client and each architecture have their own
        raise UserError(f"Cannot load the model {name!r} ({one_line(error)}).") from error


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    shown = transformers_logging.is_progress_bar_enabled()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        if shown:
            transformers_logging.enable_progress_bar()


SHARD = 2**31  # bytes that are in host RAM at once, unless one layer is larger


@torch.no_grad()
def save_merged(model: Any, folder: Path) -> None:
    """The model is left as it was. In bfloat16 most of a small update would round away."""
    adapters: dict[Tensor, list[Any]] = {}
    for layer in model.modules():
        if hasattr(layer, "get_delta_weight"):
            adapters.setdefault(_adapted_weight(layer), []).append(layer)

    def merged(weight: Tensor) -> Tensor:
        whole = weight.to("cpu", torch.float32 if weight.is_floating_point() else weight.dtype)
        for layer in adapters.get(weight, ()):
            whole = whole + layer.get_delta_weight("default").cpu()
        return whole

    shards = _shards(model)
    files: dict[str, str] = {}  # of each weight, if there are several
    for number, shard in enumerate(shards, 1):
        part = folder / "part" if len(shards) > 1 else folder
        model.save_pretrained(part, state_dict={name: merged(w) for name, w in shard.items()})
        if len(shards) > 1:
            file = folder / f"model-{number:05}-of-{len(shards):05}.safetensors"
            (part / "model.safetensors").rename(file)
            with safe_open(file, "pt") as saved:
                files |= dict.fromkeys(saved.keys(), file.name)
            for other in part.iterdir():
                other.replace(folder / other.name)
            part.rmdir()
    if files:
        index = json.dumps({"metadata": {}, "weight_map": files}, indent=2)
        (folder / "model.safetensors.index.json").write_text(index, encoding="utf-8")
    config = copy.deepcopy(model.config)
    config.dtype = config.get_text_config().dtype = torch.float32
    config.save_pretrained(folder)


def adapter_merged_into(folder: Path) -> Path | None:
    """The adapter that was saved with these weights, by a run or by an exported TRL job."""
    folder = folder.resolve()
    adapter = {"model": folder.parent / "adapter", "merged": folder.parent}.get(folder.name)
    return adapter if adapter and (adapter / "adapter_model.safetensors").exists() else None


@torch.no_grad()
def take_adapter_out(model: Any, adapter: Path, dtype: torch.dtype) -> Any:
    """Undo `save_merged`: the base in `dtype` and the adapter beside it, as they were trained."""
    from peft import PeftModel

    wrapper = PeftModel.from_pretrained(model, adapter, torch_device="cpu")
    for layer in model.modules():
        if hasattr(layer, "get_delta_weight"):
            _adapted_weight(layer).sub_(layer.get_delta_weight("default"))
    for name, weight in model.named_parameters():
        if "lora_" not in name:
            weight.data = weight.data.to(dtype)
    return wrapper


def _adapted_weight(layer: Any) -> Tensor:
    return getattr(layer.get_base_layer(), getattr(layer, "parameter_name", "weight"))


def _shards(model: Any) -> list[dict[str, Tensor]]:
    """Whole layers, under the names that they have without an adapter. A tied weight comes once."""
    names: dict[Tensor, str] = {}
    for name, weight in model.state_dict(keep_vars=True).items():
        if "lora_" not in name:
            names.setdefault(weight, name.replace(".base_layer", ""))
    shards: list[dict[str, Tensor]] = [{}]
    size = 0
    for _, weights in groupby(names, lambda weight: re.findall(r"\.\d+\.", names[weight])[:1]):
        layer = {names[weight]: weight for weight in weights}
        layer_size = 4 * sum(weight.numel() for weight in layer.values())
        if size and size + layer_size > SHARD:
            shards.append({})
            size = 0
        shards[-1] |= layer
        size += layer_size
    return shards
