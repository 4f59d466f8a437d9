"""Writing a model in float32, with any LoRA merged in, and taking that out again."""

import copy
import json
import re
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor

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
