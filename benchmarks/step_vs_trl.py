"""A whole GRPO step (sample, reward, loss, update) on a CPU, beside TRL's GRPOTrainer.

    python benchmarks/step_vs_trl.py --json

Both take the model, prompts, verifier and settings of the grpo-arithmetic recipe, in float32, each
in a process of its own. TRL runs without gradient checkpointing or emulated bfloat16, which slow
it on a CPU, and at several micro-batch sizes. Speed is compared with its fastest setting, and peak
memory with that same setting.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from typing import Any

import rlworkbench as rw
from rlworkbench.training.assembly import task_of
from rlworkbench.training.plugs import Shuffled
from rlworkbench.training.recipe import Recipe


def ours(recipe: Recipe) -> tuple[list[float], list[float]]:
    """The time at which each step ended, and its mean completion length."""
    ends = []
    with tempfile.TemporaryDirectory() as folder:
        callbacks = [lambda _: ends.append(time.perf_counter())]
        run = rw.train(recipe, out=folder, callbacks=callbacks, progress=False)
        return ends, list(run.metrics["length"])


def trl(recipe: Recipe, micro_batch: int) -> tuple[list[float], list[float]]:
    from datasets import Dataset
    from peft import LoraConfig
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    from rlworkbench.tasks.task import final_number

    ends = []

    class Clock(TrainerCallback):
        def on_step_end(self, *_: Any, **__: Any) -> None:
            ends.append(time.perf_counter())

    def reward(completions: list, completion_ids: list, answer: list, **_: Any) -> list[float]:
        stop = trainer.processing_class.eos_token_id
        return [
            final_number(completion[0]["content"], gold, truncated=ids[-1] != stop).score
            for completion, ids, gold in zip(completions, completion_ids, answer, strict=True)
        ]

    selector = Shuffled(task_of(recipe).train, recipe.seed)
    problems = selector.select(recipe.steps * recipe.prompts_per_step)
    rows = [
        {"prompt": [{"role": "user", "content": p.prompt}], "answer": p.answer} for p in problems
    ]
    samples = recipe.prompts_per_step * recipe.num_generations
    with tempfile.TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            model_init_kwargs={"dtype": "float32"},
            per_device_train_batch_size=micro_batch,
            gradient_accumulation_steps=samples // micro_batch,
            num_generations=recipe.num_generations,
            max_completion_length=recipe.max_completion_length,
            temperature=recipe.temperature,
            learning_rate=recipe.learning_rate,
            lr_scheduler_type="constant",
            loss_type="grpo",
            beta=0.0,
            max_steps=recipe.steps,
            shuffle_dataset=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        rank = recipe.lora_rank
        trainer = GRPOTrainer(
            recipe.model,
            reward,
            config,
            Dataset.from_list(rows),
            callbacks=[Clock()],
            peft_config=LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear"),
        )
        trainer.train()
    history = trainer.state.log_history
    return ends, [log["completions/mean_length"] for log in history if "reward" in log]


def measure(side: str, options: argparse.Namespace) -> dict[str, float]:
    # At this learning rate both policies stay near the start, so both sample equally long replies.
    recipe = rw.load_recipe(
        "grpo-arithmetic",
        steps=options.steps + 1,  # the first step warms up, and is not timed
        learning_rate=1e-6,
        device="cpu",
        eval_problems=1,
        baseline_instruction="",
        checkpoint_every=1000,
        **({"model": options.model} if options.model else {}),
    )
    ends, lengths = ours(recipe) if side == "ours" else trl(recipe, int(side.partition("-")[2]))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": statistics.fmean(b - a for a, b in pairwise(ends)),
        "peak_gb": peak / (2**30 if sys.platform == "darwin" else 2**20),
        "completion_tokens": statistics.fmean(lengths[1:]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true", help="end with one line of JSON")
    parser.add_argument("--steps", type=int, default=3, help="timed steps")
    parser.add_argument("--model")
    parser.add_argument("--trl-micro-batches", type=int, nargs="+", default=[8, 32])
    parser.add_argument("--side", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.side, options)))
        return
    results = {}
    for side in ["ours", *(f"trl-{size}" for size in options.trl_micro_batches)]:
        command = [sys.executable, __file__, *sys.argv[1:], "--side", side]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        results[side] = json.loads(output.splitlines()[-1])
        print(f"{side:8}", *(f"{name} {value:.2f} " for name, value in results[side].items()))
    mine = results.pop("ours")
    best = min(results.values(), key=lambda result: result["seconds"])
    speedup, memory = best["seconds"] / mine["seconds"], mine["peak_gb"] / best["peak_gb"]
    if options.json:
        print(json.dumps({"speedup": speedup, "memory_ratio": memory}))
    else:
        print(f"{speedup:.1f} times TRL's speed, in {memory:.2f} of its peak memory")


if __name__ == "__main__":
    main()
