"""A whole step (sample, reward, loss, update), beside TRL's trainer with transformers generation.

    python benchmarks/step_vs_trl.py --json
    python benchmarks/step_vs_trl.py --case no-flat-groups

Each side has a process of its own. TRL gets the recipe's settings as `rlwb export` writes them,
with no gradient checkpointing. It is tried at several micro-batch sizes, and in bfloat16 too where
the processor has it. Speed is compared with its fastest setting, and peak memory with its leanest.
The lines above give every setting. `matmul_share` is the part of our step on a CPU that is matrix
products: at 1, only a faster processor or a narrower type could help.
"""

import argparse
import json
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zlib
from importlib import import_module
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from random_model import save_random_model

import rlworkbench as rw
from rlworkbench.core.records import Group, Rollout
from rlworkbench.export.configs import trl_settings
from rlworkbench.policy.cpu_kernels import has_bfloat16
from rlworkbench.policy.hardware import half_precision
from rlworkbench.policy.model import source_of
from rlworkbench.recipe import Recipe
from rlworkbench.tasks.market import PRICES
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.setup import Setup

CASES = {
    "arithmetic": "the grpo-arithmetic recipe, as it runs by default on the CPU",
    "no-flat-groups": "the same with a noisy reward, so that no sample can be skipped",
    "long-prompts": "the same, with 100 words of its own before each question",
    "sdpo": "SDPO from correct siblings, where a coin decides what is correct",
    "pocket": "the grpo-market recipe: every weight of the pocket model, 256 samples a step",
    "gpu": "Qwen2.5-1.5B's shape with random weights, in half precision, 32 replies of 512 tokens",
}

PRECISIONS = {  # of TRL: its weights' type, and whether it runs under autocast
    "float32": ("float32", False),
    "bfloat16": ("bfloat16", False),
    "bfloat16+autocast": ("bfloat16", True),
    "float16+autocast": ("float16", True),
}
PRODUCTS = ("mkldnn::_linear_pointwise", "aten::mm", "aten::addmm", "aten::addmm_", "aten::bmm")


def noise(response: str) -> float:
    return zlib.crc32(response.encode()) / 2**32


def coin(response: str) -> bool:
    return noise(response) < 0.5


def recipe_for(options: argparse.Namespace, folder: Path) -> Recipe:
    # At this learning rate both policies stay near the start, so both sample equally long replies.
    how: dict[str, Any] = {"learning_rate": 1e-6, "device": "cpu", "dtype": options.dtype}
    how |= {"steps": options.steps + 1}  # the first step warms up, and is not timed
    how |= {"eval_problems": 1, "baseline_instruction": "", "checkpoint_every": 1000}
    if options.case == "no-flat-groups":
        how |= {"reward": noise}
    if options.case == "sdpo":
        how |= {"method": "sdpo", "verifier": coin, "feedback": "none", "teacher_eval_every": 0}
    if options.case == "long-prompts":
        rng, problems = random.Random(0), Setup(rw.load_recipe("grpo-arithmetic")).task.train
        rows = [
            (f"{' '.join(rng.choices([*PRICES], k=100))}. {p.prompt}", p.answer) for p in problems
        ]
        pd.DataFrame(rows, columns=["question", "answer"]).to_csv(folder / "long.csv", index=False)
        how |= {"data": folder / "long.csv", "reward": noise}
    if options.case == "gpu":
        how |= {
            "device": "cuda",
            "dtype": "auto",
            "max_completion_length": 512,
            "reward": noise,
        }
        how |= {"model": options.model or save_random_model("Qwen2.5-1.5B", folder / "m", "cuda")}
    name = "grpo-market" if options.case == "pocket" else "grpo-arithmetic"
    return rw.load_recipe(name, **how | ({"model": options.model} if options.model else {}))


def ours(recipe: Recipe, folder: Path) -> tuple[list[float], list[float]]:
    """The time at which each step ended, and its mean completion length."""
    ends = []
    callbacks = [lambda _: ends.append(time.perf_counter())]
    run = rw.train(recipe, out=folder / "run", callbacks=callbacks, progress=False)
    return ends, list(run.metrics["length"])


def matmul_share(recipe: Recipe) -> float:
    """Of one more step, under torch's profiler. That slows the rest, so this is a lower bound."""
    learner = rw.Learner(recipe)
    learner.step()
    with torch.profiler.profile() as profile:
        seconds = learner.step()[2]["seconds"]
    products = [event for event in profile.key_averages() if event.key in PRODUCTS]
    spent = sum(event.self_cpu_time_total for event in products)
    return spent / 1e6 / seconds


def trl(
    recipe: Recipe, folder: Path, micro_batch: int, precision: str
) -> tuple[list[float], list[float]]:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback

    parts, ends, lengths = Setup(recipe), [], []
    task, grader = parts.task, parts.grader
    problems = Shuffled(task.train, recipe.seed).select(recipe.steps * recipe.prompts_per_step)

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    def reward(completions: list, completion_ids: list, number: list, **_: Any) -> list[float]:
        stop, paid = trainer.processing_class.eos_token_id, []
        lengths.append(statistics.fmean(map(len, completion_ids)))
        for reply, ids, n in zip(completions, completion_ids, number, strict=True):
            rollout = Rollout(
                (), (*ids,), (), (1,) * len(ids), reply[0]["content"], ids[-1] != stop
            )
            paid += grader.grade(Group(problems[n], (rollout,))).rewards
        return paid

    rows = [
        {"prompt": [{"role": "user", "content": p.prompt}], "number": n}
        for n, p in enumerate(problems)
    ]
    settings = trl_settings(recipe, source_of(recipe.model))
    dtype, autocast = PRECISIONS[precision]
    config = settings["config"] | {
        "model_init_kwargs": {"dtype": dtype if recipe.lora_rank else "float32"},
        "bf16": autocast and dtype == "bfloat16",
        "fp16": autocast and dtype == "float16",
        "per_device_train_batch_size": micro_batch,
        "gradient_accumulation_steps": recipe.prompts_per_step
        * recipe.num_generations
        // micro_batch,
        "shuffle_dataset": False,
        "save_strategy": "no",
        "disable_tqdm": True,
    }
    kind, module = settings["trainer"], import_module(settings["module"])
    trainer = getattr(module, f"{kind}Trainer")(
        settings["model"],
        reward,
        getattr(module, f"{kind}Config")(str(folder), **config),
        Dataset.from_list(rows),
        callbacks=[Clock()],
        peft_config=LoraConfig(**settings["lora"]) if recipe.lora_rank else None,
    )
    trainer.train()
    return ends, lengths


def measure(side: str, options: argparse.Namespace) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as name:
        recipe = recipe_for(options, folder := Path(name))
        if recipe.device == "cuda":
            torch.backends.cuda.enable_cudnn_sdp(False)  # we do, so TRL gets the same help
            torch.cuda.reset_peak_memory_stats()
        if side == "ours":
            ends, lengths = ours(recipe, folder)
        else:
            _, micro_batch, precision = side.split("-")
            ends, lengths = trl(recipe, folder, int(micro_batch), precision)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        peak *= 1 if sys.platform == "darwin" else 1024
        if recipe.device == "cuda":
            peak = torch.cuda.max_memory_allocated()
        profiled = side == "ours" and recipe.device == "cpu"
        return {
            "seconds": statistics.fmean(b - a for a, b in pairwise(ends)),
            "peak_gb": peak / 2**30,
            "completion_tokens": statistics.fmean(lengths[1:]),
            **({"matmul_share": matmul_share(recipe)} if profiled else {}),
        }


def precisions_worth_trying(case: str) -> list[str]:
    """Emulated bfloat16 is several times slower than float32."""
    if case == "gpu":
        return [f"{half_precision(torch.device('cuda'))}+autocast"]
    return ["float32", "bfloat16", "bfloat16+autocast"] if has_bfloat16() else ["float32"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    parser.add_argument("--case", choices=CASES, default="arithmetic", help=str(CASES))
    parser.add_argument("--steps", type=int, default=3, help="timed steps")
    parser.add_argument("--model")
    parser.add_argument("--trl-micro-batches", type=int, nargs="+", default=[4, 8, 32])
    parser.add_argument("--trl-precisions", choices=PRECISIONS, nargs="+")
    parser.add_argument("--dtype", default="auto", help="ours, on the CPU")
    parser.add_argument("--at-least", type=float, default=0, help="exit 1 below this speed-up")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.side, options)))
        return
    results = {}
    precisions = options.trl_precisions or precisions_worth_trying(options.case)
    sides = [f"trl-{size}-{name}" for name in precisions for size in options.trl_micro_batches]
    for side in ["ours", *sides]:
        command = [sys.executable, __file__, *sys.argv[1:], "--side", side]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        results[side] = json.loads(output.splitlines()[-1])
        print(f"{side:26}", *(f"{name} {value:.2f} " for name, value in results[side].items()))
    mine = results.pop("ours")
    speedup = min(result["seconds"] for result in results.values()) / mine["seconds"]
    memory = mine["peak_gb"] / min(result["peak_gb"] for result in results.values())
    if options.json:
        share = mine.get("matmul_share")
        print(json.dumps({"speedup": speedup, "memory_ratio": memory, "matmul_share": share}))
    else:
        print(f"{speedup:.1f} times TRL's fastest setting, in {memory:.2f} of its leanest's memory")
    sys.exit(speedup < options.at_least)


if __name__ == "__main__":
    main()
