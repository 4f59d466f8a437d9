"""A checkpoint is one safetensors file, so it is replaced atomically and holds no pickle."""

import json
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.store import atomic, check_version

VERSION = 1


def save_checkpoint(path: Path, state: dict[str, Any]) -> None:
    """Nested dictionaries of tensors and JSON values. The nesting goes in the file's header."""
    tensors: dict[str, Tensor] = {}

    def set_aside(tensor: Any) -> dict[str, str]:
        if not isinstance(tensor, Tensor):
            raise UserError(f"A state_dict() holds JSON values and tensors, not {tensor!r:.60}.")
        tensors[key := str(len(tensors))] = tensor.detach().cpu().contiguous()
        return {"__tensor__": key}

    header = json.dumps({"version": VERSION, **state}, default=set_aside)
    with atomic(path) as scratch:
        save_file(tensors, scratch, {"state": header})


def load_checkpoint(path: Path, tensors: bool = True) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:

            def fetch(node: dict[str, Any]) -> Any:
                wanted = tensors and "__tensor__" in node
                return file.get_tensor(node["__tensor__"]).clone() if wanted else node

            state: dict[str, Any] = json.loads(file.metadata()["state"], object_hook=fetch)
    except (SafetensorError, OSError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"The checkpoint {path} is damaged ({one_line(error)}).") from error
    check_version(state.get("version"), VERSION, path)
    return state
