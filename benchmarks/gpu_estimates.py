"""The manual's table of the lessons' full-size cells: memory and minutes on four machines.

    python benchmarks/gpu_estimates.py

Nothing is run or downloaded. Memory is the planner's estimate. Time is the sum of the waves of
sampling and the passes of training that a cell makes, with the allowances below. They are guesses
at round figures, which `make test-gpu` replaces with a measurement of the card at hand.
"""

import math
import re
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import nbformat

import rlworkbench as rw
from rlworkbench.course.launch import lessons
from rlworkbench.course.lesson import CRITICS
from rlworkbench.policy.hardware import Machine, cache_bytes
from rlworkbench.policy.memory import size_of, text_config
from rlworkbench.r2po import local_model
from rlworkbench.recipe import Recipe
from rlworkbench.training.memory_planner import PRESETS, Resources, plan
from rlworkbench.training.methods import method_of
from rlworkbench.training.recipe_files import at_full_size, load_recipe

SHARE_OF_FLOPS, SHARE_OF_BANDWIDTH = 0.2, 0.6  # of the maker's figures
LAYER_SECONDS = 1.2e-3  # on the host, to launch a layer's kernels for the built-in sampler
VLLM_SECONDS = 8e-3, 6e-5  # on the host, for a token: once, and for each sequence
MEAN_LENGTH = 0.6  # of the limit. Every wave of sampling is taken to reach the limit
START_SECONDS, VLLM_START_SECONDS = 240, 180  # downloads, loading and saving
TEST_SECONDS = 0.15  # to run one program's tests
# A prompt's tokens, and the sizes of the test and validation splits.
DATA = {"gsm8k": (150, 1319, 100), "mbpp": (100, 500, 37), "code": (80, 19, 9)}
DATA |= {"debugging": (700, 59, 20)}


@dataclass(frozen=True)
class Card:
    machine: Machine
    flops: float  # dense, in the precision that it computes in
    bandwidth: float  # bytes a second


CARDS = {
    "T4": Card(PRESETS["16gb"].machine, 65e12, 320e9),
    "L4": Card(PRESETS["24gb"].machine, 121e12, 300e9),
    "H100": Card(PRESETS["80gb"].machine, 990e12, 3350e9),
    "Mac": Card(Machine("mps", 16 * 2 / 3, False, 16), 2.6e12, 68e9),
}


def full_size_cells() -> dict[str, str]:
    """Each lesson's last cell, by its number."""
    return {
        path.name.partition("_")[0]: cell.source
        for path in lessons()
        for cell in nbformat.read(path, 4).cells
        if "full-size" in cell.metadata.get("tags", ())
    }


def call_in(source: str) -> tuple[str, dict[str, Any]]:
    """The arguments of the one call that a cell makes at the gpu tier."""
    calls = []

    def record(first: str, **settings: Any) -> None:
        calls.append((first, {k: v for k, v in settings.items() if k != "resume"}))

    names = {
        "rw": SimpleNamespace(train=record, search_policy=record, probe_salience=record),
        "lesson": SimpleNamespace(
            has_a_gpu=lambda: True, critic=lambda: CRITICS["gpu"], settings={}
        ),
        "lab": SimpleNamespace(template=rw.RepromptTemplate),
    }
    exec(source, names | {"tier": "gpu", "seed": 0, "steps": None, "print": lambda _: None})
    (call,) = calls
    return call


def pass_seconds(model: str, card: Card, tokens: float) -> float:
    """Forward passes over so many tokens. Under LoRA a backward pass costs the same."""
    return 2 * size_of(model).parameters * tokens / (SHARE_OF_FLOPS * card.flops)


def sampling_seconds(
    recipe: Recipe, resources: Resources, card: Card, rows: int, prompt: int, tokens: int
) -> float:
    """A token takes the longest of its launches, its reading of memory and its sums."""
    config, uses_vllm = text_config(recipe.model), resources.sampler == "vllm"
    width = card.machine.width(recipe.dtype, config)
    waves = math.ceil(
        rows / (resources.vllm_sequences if uses_vllm else resources.generation_batch_size)
    )
    wide = rows / waves
    host = LAYER_SECONDS * config.num_hidden_layers
    if uses_vllm:
        host = VLLM_SECONDS[0] + VLLM_SECONDS[1] * wide
    a_row = cache_bytes(config, width) * (prompt + tokens / 2) + 64 * config.vocab_size
    read = width * size_of(recipe.model).parameters + MEAN_LENGTH * wide * a_row
    sums = pass_seconds(recipe.model, card, MEAN_LENGTH * wide)
    return waves * tokens * max(host, read / (SHARE_OF_BANDWIDTH * card.bandwidth), sums)


def training_seconds(recipe: Recipe, resources: Resources, card: Card) -> float:
    method = method_of(recipe)
    prompt, tested, validated = next(sizes for name, sizes in DATA.items() if name in recipe.data)
    limit, size = recipe.max_completion_length, recipe.num_generations
    turns = recipe.max_turns if recipe.reward == "tools" else 1
    runs_code = "gsm8k" not in recipe.data

    def sampled(problems: int, samples: int, tokens: int = limit) -> float:
        rows = problems * samples
        reading = pass_seconds(recipe.model, card, prompt * (problems if turns == 1 else rows))
        drawing = sampling_seconds(recipe, resources, card, rows, prompt, tokens)
        return turns * (reading + drawing) + runs_code * min(turns, 2) * rows * TEST_SECONDS

    rounds = 1 + recipe.max_resamples * method.dynamic_sampling
    step = rounds * sampled(recipe.prompts_per_step, size)
    if method.from_solutions:
        step, size = 0, 1
    tokens = recipe.prompts_per_step * (min(2, size) * prompt + size * turns * MEAN_LENGTH * limit)
    passes = recipe.num_iterations * (2.3 + resources.gradient_checkpointing)  # logits come twice
    passes += method.has_reference + (resources.sampler == "vllm") + 4 * method.footprint.rereads
    step += passes * pass_seconds(recipe.model, card, tokens)

    scorings = 2 + (turns > 1)  # an agent is also scored with its tools off
    total = recipe.steps * step + scorings * sampled(
        recipe.eval_problems or tested, recipe.eval_samples
    )
    if recipe.eval_every:
        total += recipe.steps // recipe.eval_every * sampled(validated, recipe.eval_samples)
    if method.footprint.rereads:  # the teacher answers now and then
        total += math.ceil(recipe.steps / 10) * sampled(recipe.prompts_per_step * size, 1)
    if recipe.hints == "adakp":  # six prompts for each problem: one without each hint, one with all
        total += sampled(6 * recipe.gate_problems, recipe.hint_samples)
        total += sampled(3 * recipe.gate_problems, 8)  # the gate's screening
        total += recipe.rescorings * sampled(6 * recipe.train_problems, 1, recipe.proxy_tokens)
    return total + START_SECONDS + VLLM_START_SECONDS * (resources.sampler == "vllm")


@dataclass(frozen=True)
class Entry:
    model: str
    memory: Any  # the planner's estimate
    minutes: list[float]  # with the built-in sampler, and then with vLLM if that is used

    def __str__(self) -> str:
        minutes = " / ".join(f"{each:.0f}" for each in self.minutes)
        return f"{self.memory.total:.1f} + {self.memory.host:.1f} GiB, {minutes} min"


def entry_for(source: str, card: Card) -> Entry:
    first, settings = call_in(source)
    if "llm" in settings:  # a search or a case reads about 4,000 tokens, in 12 passes
        model = local_model.largest_that_fits(settings["llm"], card.machine)
        each = pass_seconds(model, card, 4000) + 12 * LAYER_SECONDS * 36
        seconds = START_SECONDS + 2 * settings.get("iterations", settings.get("cases")) * each
        return Entry(model, local_model.estimate(model, card.machine), [seconds / 60])
    recipe = at_full_size(first, **settings)
    samplers = dict.fromkeys(["builtin", recipe.sampler])
    if card.machine.kind != "cuda":
        recipe, samplers = load_recipe(first, **settings, device="cpu"), {"builtin": None}
    plans = [plan(recipe.changed(sampler=s), card.machine, elsewhere=True) for s in samplers]
    used = {each.resources.sampler: each for each in plans}.values()
    minutes = [training_seconds(recipe, each.resources, card) / 60 for each in used]
    largest = max((each.estimate for each in used), key=lambda found: (not found.fits, found.total))
    return Entry(recipe.model, largest, minutes)


def entries() -> dict[str, dict[str, Entry]]:
    """By lesson and card."""
    return {
        number: {name: entry_for(source, card) for name, card in CARDS.items()}
        for number, source in full_size_cells().items()
    }


def table(found: dict[str, dict[str, Entry]]) -> str:
    def short(model: str) -> str:
        return re.sub(r".*/|-Instruct", "", model)

    alike: dict[str, list[str]] = {}
    for number, by_card in found.items():
        model = by_card["T4"].model
        cells = [
            f"{entry}" if entry.model == model else f"{short(entry.model)}: {entry}"
            for entry in by_card.values()
        ]
        alike.setdefault(" | ".join([short(model), *cells]), []).append(number)
    return "\n".join(f"| {', '.join(numbers)} | {row} |" for row, numbers in alike.items())


if __name__ == "__main__":
    print(table(entries()))
