"""Fetching a hub model's weights in a process of its own, which a Stop button can end."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from huggingface_hub.constants import HF_HUB_CACHE
from huggingface_hub.errors import EntryNotFoundError
from tqdm import tqdm


def download(model: str, report: Callable[[str, int, int], None]) -> None:
    """`report` hears each file's bytes so far, and may raise. Loading will name any failure."""
    cache = Path(HF_HUB_CACHE, f"models--{model.replace('/', '--')}")
    of_others = set(cache.rglob("*.incomplete"))
    command = [sys.executable, "-P", "-m", __name__, model]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            for line in child.stdout or ():
                file, done, total = json.loads(line)
                report(f"Downloading {file}: {done / 1e9:.2f} of {total / 1e9:.2f} GB", done, total)
        finally:
            child.kill()
            child.wait()
            for part in set(cache.rglob("*.incomplete")) - of_others:  # the hub would not resume it
                part.unlink(missing_ok=True)


def _fetch(model: str) -> None:
    try:
        index = Path(hf_hub_download(model, "model.safetensors.index.json"))
        files = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    except EntryNotFoundError:
        files = ["model.safetensors"]

    class Printed(tqdm):
        def display(self, *_: Any, **__: Any) -> None:
            print(json.dumps([file, self.n, self.total or 0]), flush=True)

    for file in files:
        hf_hub_download(model, file, tqdm_class=Printed)


if __name__ == "__main__":
    _fetch(sys.argv[1])
