"""A checkpoint is one safetensors file, so it is replaced atomically and holds no pickle."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlworkbench.errors import UserError, one_line
from rlworkbench.store import atomic, check_version

VERSION = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Nested dictionaries of tensors and JSON values. The nesting goes in the file's header."""
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Tensor) -> dict[str, str]:
        tensors[key := str(len(tensors))] = tensor.detach().cpu().contiguous()
        return {"__tensor__": key}

    header = json.dumps({"version": VERSION, **state}, default=set_aside)
    with atomic(path) as scratch:
        save_file(tensors, scratch, {"state": header})


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:

            def fetch(node: dict[str, Any]) -> Any:
                return file.get_tensor(node["__tensor__"]).clone() if "__tensor__" in node else node

            state: dict[str, Any] = json.loads(file.metadata()["state"], object_hook=fetch)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"The checkpoint {path} is damaged ({one_line(error)}).") from error
    check_version(state.get("version"), VERSION, path)
    return state
