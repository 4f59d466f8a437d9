"""The lessons' full-size cells on a CUDA GPU: rows for the manual, beside their estimates.

    python benchmarks/full_size_cells.py
    python benchmarks/full_size_cells.py 02 06 --card 16gb

A cell runs for a step or two, in a process of its own, and nothing is downloaded. Its model has the
real architecture, random weights and the pocket model's tokenizer. So replies run to their limit,
and the time is an upper bound. Noise stands for the reward, and built-in tasks for the hub's.
With --card, the planner is told of that card, and torch may take no more memory than it has.
It fails if a cell trains nothing, or takes more memory than was estimated.
"""

import argparse
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from gpu_estimates import call_in, full_size_cells
from random_model import save_random_model
from transformers import AutoTokenizer

import rlworkbench as rw
from rlworkbench import pocket
from rlworkbench.policy import hardware, memory, model
from rlworkbench.policy.hardware import GIB
from rlworkbench.policy.vllm_sampler import why_unavailable
from rlworkbench.r2po import local_model
from rlworkbench.training.memory_planner import PRESETS, plan
from rlworkbench.training.recipe_files import at_full_size

DISTINCT = ["02", "03", "04", "06", "08", "09", "12"]  # the others differ in a reward or a formula
WITH_VLLM = "13"
CONTEXT = 0.5  # GiB of a card that torch's allocator never sees


def noise(response: str) -> float:
    return random.random()


def pretend(card: str) -> None:
    machine, whole = PRESETS[card].machine, hardware.machine().gib
    torch.cuda.set_per_process_memory_fraction(min(1.0, (machine.gib - CONTEXT) / whole))
    torch.cuda.is_bf16_supported = lambda **_: machine.bfloat16
    hardware.total_bytes = lambda _: int(machine.gib * GIB)
    real = hardware.machine
    hardware.machine = lambda *a, **k: replace(real(*a, **k), host_gib=machine.host_gib)


def use_random_weights(models: Path) -> None:
    """A model is made when it is first asked for. Another process does that, to keep our peaks."""
    load = model._load

    def load_random(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
        with FileLock(models / f"{Path(name).name}.lock"):
            if not (models / name).exists():
                command = [sys.executable, __file__, name, "--make", "--models", str(models)]
                subprocess.run(command, check=True)
        network, _ = load(str(models / name), dtype)
        return network, AutoTokenizer.from_pretrained(pocket.FOLDER)  # not as Qwen's class reads it

    model._load, model.read_config = load_random, memory.config_of


def for_random_weights(recipe: str) -> dict[str, Any]:
    """The settings under which a step of the recipe has a gradient, with no download."""
    whole = at_full_size(recipe)
    settings = {"steps": 1, "eval_problems": 1, "eval_samples": 1, "reward": noise}
    if "gsm8k" in whole.data or "mbpp" in whole.data:
        settings["data"] = "word-problems" if "gsm8k" in whole.data else "code"
    if whole.method == "dapo":  # every reply is wrong and cut off, so all would go
        settings |= {"dynamic_sampling": False, "mask_truncated_completions": False}
    if whole.hints != "none":
        settings |= {"train_problems": 16, "gate_problems": 2, "hint_samples": 2}
    if whole.sft_steps:
        settings |= {"steps": 2, "sft_steps": 1}
    return settings


def run_cell(number: str) -> tuple[str, memory.Estimate, str]:
    """The model that ran, the estimate for it, and its pace."""
    first, settings = call_in(full_size_cells()[number])
    if "llm" in settings:
        start = time.monotonic()
        rw.search_policy(first, **settings | {"iterations": 2})
        pace = f"{time.monotonic() - start:.0f} s for two iterations, with loading"
        return settings["llm"], local_model.estimate(settings["llm"], hardware.machine()), pace
    settings |= for_random_weights(first)
    if number == WITH_VLLM:
        settings["steps"] = 2  # the engine learns of an update
    else:
        settings["sampler"] = "builtin"
    recipe = rw.load_recipe(first, **settings)
    estimate = plan(recipe, hardware.machine()).estimate
    last = rw.train(recipe, progress=False).metrics.iloc[-1]
    if not last["grad_norm"] > 0 or last.get("sampler_gap", 0) > 0.2:
        sys.exit(f"Cell {number} trained nothing, or its sampler disagrees with its trainer.")
    minutes = last["seconds"] * at_full_size(first).steps / 60
    return recipe.model, estimate, f"{last['seconds']:.0f} s a step, so {minutes:.0f} min of steps"


def measure(number: str, options: argparse.Namespace) -> None:
    if options.card:
        pretend(options.card)
    use_random_weights(options.models)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RLWB_RUNS_DIR"] = folder
        if not shutil.which("bwrap"):  # random weights write no program, so only our own are run
            os.environ.setdefault("RLWB_SANDBOX", "plain")
        name, estimate, pace = run_cell(number)
    peak = torch.cuda.max_memory_allocated() / GIB
    host = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    sizes = f"{peak:.1f} + {host:.1f} GiB | {estimate.total:.1f} + {estimate.host:.1f} GiB"
    print(f"| {number} | {Path(name).name} | {sizes} | {pace} |", flush=True)
    if peak > estimate.total:
        sys.exit(f"Cell {number} took more memory than was estimated.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", help="lesson numbers")
    parser.add_argument("--card", choices=PRESETS)
    parser.add_argument("--models", type=Path, default=Path("runs/random-models"))
    parser.add_argument("--make", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU.")
    options.models.mkdir(parents=True, exist_ok=True)
    if options.make:
        save_random_model(options.cells[0], options.models / options.cells[0], "cuda")
        return
    if len(options.cells) == 1:
        measure(options.cells[0], options)
        return

    def fails(number: str) -> bool:
        flags = [
            "--models",
            str(options.models),
            *(["--card", options.card] if options.card else []),
        ]
        return subprocess.run([sys.executable, __file__, number, *flags]).returncode != 0

    print(f"| Lesson | Model | Peak on {torch.cuda.get_device_name()} | Estimate | Pace |")
    print("|---|---|---|---|---|", flush=True)
    # A card with room for several small ones runs them side by side.
    jobs = int(hardware.machine().gib // PRESETS[options.card].machine.gib) if options.card else 1
    with ThreadPoolExecutor(max(1, jobs)) as pool:
        failures = list(pool.map(fails, options.cells or DISTINCT))
    if not options.cells and not why_unavailable("cuda"):  # alone, as vLLM measures free memory
        failures.append(subprocess.run([sys.executable, __file__, WITH_VLLM]).returncode != 0)
    sys.exit(any(failures))


if __name__ == "__main__":
    main()
