"""The lessons' full-size cells on a CUDA GPU: each one's peak memory, beside its estimate.

    python benchmarks/full_size_cells.py 00 06 lab --card 16gb

A cell runs as it is written, for a step or two, in a process of its own. Its model has the real
architecture and random weights, so replies run to their limit and a hash stands for the reward.
Made-up questions near the prompt limit stand for GSM8K. Only SmolLM2's tokenizer is downloaded.
With --card, the planner is told of that card, and torch may take no more memory than it has.
"""

import argparse
import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from filelock import FileLock
from random_model import save_random_model
from transformers import AutoTokenizer

import rlworkbench as rw
from rlworkbench.course.launch import lessons
from rlworkbench.course.lesson import Lesson, start_lesson
from rlworkbench.policy import hardware, model
from rlworkbench.policy.hardware import GIB
from rlworkbench.policy.memory import Estimate
from rlworkbench.r2po import local_model
from rlworkbench.sdpo.bench import Bench
from rlworkbench.tasks.generated import word_problems
from rlworkbench.tasks.market import PRICES
from rlworkbench.training.memory_planner import PRESETS, plan
from rlworkbench_instructor.masters import code_of

CELLS = {path.name.partition("_")[0]: path for path in lessons()}
CONTEXT = 0.5  # GiB of a card that torch's allocator never sees


def noise(response: str) -> float:
    return zlib.crc32(response.encode()) / 2**32


def pretend(card: str) -> None:
    machine, whole = PRESETS[card].machine, hardware.machine().gib
    torch.cuda.set_per_process_memory_fraction(min(1.0, (machine.gib - CONTEXT) / whole))
    torch.cuda.is_bf16_supported = lambda **_: machine.bfloat16
    hardware.total_bytes = lambda _: int(machine.gib * GIB)
    real = hardware.machine
    hardware.machine = lambda *a, **k: replace(real(*a, **k), host_gib=machine.host_gib)


def use_random_weights(models: Path, tokenizer: str) -> None:
    """A model is made when it is first asked for. Another process does that, to keep our peaks."""
    load = model._load

    def load_random(name: str, dtype: torch.dtype) -> tuple[Any, Any]:
        with FileLock(models / f"{Path(name).name}.lock"):
            if not (models / name).exists():
                how = ["--make", "--models", models, "--tokenizer", tokenizer]
                subprocess.run([sys.executable, __file__, name, *how], check=True)
        return load(str(models / name), dtype)

    model._load = load_random


def write_questions(path: Path) -> Path:
    rng = random.Random(0)
    rows = [
        {
            "question": f"{' '.join(rng.choices([*PRICES], k=280))}. {problem.prompt}",
            "answer": problem.solution,
            "knowledge_points": problem.knowledge_points,
        }
        for problem in word_problems(400)
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def use_the_lab(lesson: Lesson) -> tuple[str, Estimate]:
    bench = Bench(lesson.on("sdpo"))
    bench.credit(rw.RepromptTemplate(), bench.groups(range(8))[0], 0)
    untrained = bench.recipe.changed(lora_rank=0, sampler="builtin")
    return bench.recipe.model, plan(untrained, hardware.machine(), "inference").estimate


def run_cell(name: str, folder: Path, settings: dict[str, Any]) -> tuple[str, Estimate]:
    """The model that ran, and the estimate for it."""
    small = {"steps": 1, "eval_problems": 8, "eval_samples": 1, "sampler": "builtin"} | settings
    if name == "lab":
        return use_the_lab(start_lesson("gpu", topic="sdpo", **small))
    (cell,) = [source for source in code_of(CELLS[name]) if "lesson.full_size" in source]
    if "gsm8k" in cell:
        small |= {"data": write_questions(folder / "questions.jsonl"), "reward": noise}
    if "adakp" in cell:
        small |= {"train_problems": 16, "gate": "warn", "gate_problems": 5, "hint_samples": 2}
    if "dapo" in cell or "adakp" in cell:  # every reply is wrong and cut off, so all would go
        small |= {"dynamic_sampling": False, "mask_truncated_completions": False}
    if "CartPole" in cell:
        small |= {"steps": 2}
    if "agent" in cell:
        small |= {"steps": 2, "sft_steps": 1}
    lab = SimpleNamespace(template=rw.RepromptTemplate)  # lesson 05 trains the lab's template
    names: dict[str, Any] = {"lesson": start_lesson("gpu", **small), "lab": lab}
    exec(cell, names)
    if "CartPole" in cell:
        llm = names["full_run"].summary()["answered_by"]
        return llm, local_model.estimate(llm, hardware.machine())
    run = names["full_run"]
    if run.status != "finished" or not run.metrics["grad_norm"].max() > 0:
        sys.exit(f"Cell {name} trained nothing.")
    recipe = rw.load_recipe(run.folder / "recipe.yaml")
    return recipe.model, plan(recipe, hardware.machine()).estimate


def measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    if options.card:
        pretend(options.card)
    use_random_weights(options.models, options.tokenizer)
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["RLWB_RUNS_DIR"] = folder
        ran, estimate = run_cell(name, Path(folder), options.set)
    return {
        "cell": name,
        "model": ran,
        "seconds": round(time.monotonic() - start),
        "estimate": round(estimate.total, 1),
        "tensors": round(torch.cuda.max_memory_allocated() / GIB, 1),
        "reserved": round(torch.cuda.max_memory_reserved() / GIB, 1),
        "host estimate": round(estimate.host, 1),
        "host": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", nargs="*", default=[*CELLS, "lab"], help="lesson numbers, or lab")
    parser.add_argument("--card", choices=PRESETS)
    parser.add_argument("--models", type=Path, default=Path("runs/random-models"))
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--set", type=json.loads, default={}, help="recipe settings, as JSON")
    parser.add_argument("--make", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not torch.cuda.is_available():
        sys.exit("This needs a CUDA GPU.")
    options.models.mkdir(parents=True, exist_ok=True)
    if options.make:
        for name in options.cells:
            folder = save_random_model(name, options.models / name, "cuda")
            AutoTokenizer.from_pretrained(options.tokenizer).save_pretrained(folder)
    elif len(options.cells) == 1:
        print(json.dumps(measure(options.cells[0], options)))
    else:
        flags = [word for word in sys.argv[1:] if word not in options.cells]
        ends = [subprocess.run([sys.executable, __file__, name, *flags]) for name in options.cells]
        sys.exit(any(end.returncode for end in ends))


if __name__ == "__main__":
    main()
