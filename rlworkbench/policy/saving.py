"""Writing a model in float32, with any LoRA merged in, one shard at a time."""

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
            weight = getattr(layer.get_base_layer(), getattr(layer, "parameter_name", "weight"))
            adapters.setdefault(weight, []).append(layer)

    def merged(weight: Tensor) -> Tensor:
        whole = weight.to("cpu", torch.float32 if weight.is_floating_point() else weight.dtype)
        for layer in adapters.get(weight, ()):
            whole = whole + layer.get_delta_weight("default").cpu()
        return whole

    shards, files = _shards(model), dict[str, str]()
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


def _shards(model: Any) -> list[dict[str, Tensor]]:
    """Whole layers, under the names that they have without an adapter. A tied weight comes once."""
    names: dict[Tensor, str] = {}
    for name, weight in model.state_dict(keep_vars=True).items():
        if "lora_" not in name:
            names.setdefault(weight, name.replace(".base_layer", ""))
    shards, size = [dict[str, Tensor]()], 0
    for _, weights in groupby(names, lambda weight: re.findall(r"\.\d+\.", names[weight])[:1]):
        layer = {names[weight]: weight for weight in weights}
        more = 4 * sum(weight.numel() for weight in layer.values())
        if size and size + more > SHARD:
            shards.append({})
            size = 0
        shards[-1] |= layer
        size += more
    return shards
