"""A lesson's size: which recipes its experiments use, and whether its last cell can run here."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.store import runs_folder
from rlworkbench.course.claims import note, skip
from rlworkbench.course.launch import instructor_module

if TYPE_CHECKING:
    from rlworkbench.recipe import Recipe

TIERS = ("pocket", "laptop", "gpu")
RECIPES = {  # of each topic, at each tier
    "grpo": ("grpo-market", "grpo-arithmetic", "grpo-gsm8k"),
    "sft": ("sft-market", "sft-arithmetic", "sft-gsm8k"),
    "sdpo": ("sdpo-hard", "sdpo-arithmetic", "sdpo-code"),
    "adakp": ("adakp-clues", "adakp-words", "adakp-gsm8k"),
    "hacking": ("hack-market", "hack-market", "hack-market"),
    "agents": ("agent-market", "agent-smollm2", "agent-debugging"),
}
CRITICS = {"laptop": "HuggingFaceTB/SmolLM2-1.7B-Instruct", "gpu": "HuggingFaceTB/SmolLM3-3B"}
# SDPO needs no large groups, so most of lesson 06 runs on under a quarter of sdpo-hard's samples.
SMALL_SDPO = {
    "steps": 60,
    "prompts_per_step": 12,
    "num_generations": 4,
    "learning_rate": 1e-3,
    "eval_every": 0,
    "eval_samples": 1,
}
_FOR_COMPARING: dict[str, dict[str, Any]] = {
    # Enough to tell arms apart, in a fifth of a whole run.
    "grpo": {"steps": 36, "learning_rate": 8e-4, "eval_every": 0, "eval_samples": 2},
    "sdpo": SMALL_SDPO,
}
_DRIVE = Path("/content/drive")  # where Colab mounts it


@dataclass(frozen=True)
class Lesson:
    """What `start_lesson` returns: the recipes that suit a tier."""

    tier: str
    seed: int
    live_studies: bool
    overrides: dict[str, Any]

    @property
    def seeds(self) -> list[int]:
        """The three seeds of a comparison."""
        return [self.seed, self.seed + 1, self.seed + 2]

    @property
    def settings(self) -> dict[str, Any]:
        """The seed, and whatever else the lesson's parameters replace."""
        return self.overrides | {"seed": self.seed}

    def on(self, topic: str) -> Recipe:
        """The tier's recipe for a topic, for the lesson's one main run."""
        from rlworkbench.training.recipe_files import load_recipe

        require_known("topic", [topic], RECIPES)
        return load_recipe(RECIPES[topic][TIERS.index(self.tier)], **self.settings)

    def pocket(self, topic: str = "grpo", **changes: Any) -> Recipe:
        """A short recipe on a pocket model. Comparisons train many times, so they always use it."""
        from rlworkbench.training.recipe_files import load_recipe

        require_known("topic", [topic], RECIPES)
        kept = {name: v for name, v in self.settings.items() if name not in ("model", "data")}
        return load_recipe(RECIPES[topic][0], **_FOR_COMPARING.get(topic, {}) | kept | changes)

    def recipe(self, short: bool = False) -> Recipe:
        """GRPO's recipe for the main run, or with `short` for a comparison."""
        return self.pocket("grpo") if short else self.on("grpo")

    def study(self, name: str) -> Any:
        """A recorded study's results, or the same study run now if `live_studies` is set."""
        from rlworkbench.course.studies import load_study

        if self.live_studies:
            return instructor_module("studies.catalogue", "live_studies").find_study(name).run()
        return load_study(name)

    def has_a_gpu(self) -> bool:
        """Whether this is the gpu tier. If it is not, the reader is told what the cell needs."""
        if self.tier != "gpu":
            skip('this needs a CUDA GPU. On one, set tier = "gpu" above, or put it in a script.')
        return self.tier == "gpu"

    def critic(self) -> str | None:
        """The language model of a live policy search. At the pocket tier there is none."""
        if self.tier not in CRITICS:
            skip('this needs a language model. Set tier = "laptop" or "gpu" above.')
            return None
        from rlworkbench.policy import hardware
        from rlworkbench.r2po.local_model import largest_that_fits

        model, machine = CRITICS[self.tier], hardware.machine()
        if "model" in self.overrides or self.tier != "gpu" or machine.kind == "cpu":
            return self.overrides.get("model", model)
        fitting = largest_that_fits(model, machine) or model
        if fitting != model:
            note("Cut down:", f"{model} does not fit, so this uses {fitting}.", None, kind="lesson")
        return fitting


def keep_runs_on_drive() -> None:
    """In Colab, store runs in your Google Drive, so that they outlive the machine."""
    from google.colab import drive

    drive.mount(str(_DRIVE))
    os.environ["RLWB_RUNS_DIR"] = str(_DRIVE / "MyDrive" / "rlworkbench-runs")


def _advise_on_the_gpu(has_own_model: bool) -> None:
    from rlworkbench.policy.hardware import available_devices
    from rlworkbench.policy.vllm_sampler import why_unavailable

    devices = available_devices()
    if devices == ["cpu"] and not has_own_model:
        raise UserError('The gpu tier needs a GPU. Use tier "laptop", or name a small model.')
    if "cuda" in devices and (reason := why_unavailable("cuda")):
        note("Sampling will be slower:", f"{reason}.", None, kind="lesson")
    if "COLAB_RELEASE_TAG" in os.environ and not runs_folder().is_relative_to(_DRIVE):
        advice = "To keep them, run: from rlworkbench import course; course.keep_runs_on_drive()"
        note("Checkpoints end with this machine.", advice, None, kind="lesson")


def start_lesson(
    tier: str = "pocket",
    seed: int = 0,
    live_studies: bool = False,
    *,
    llm: str | None = None,
    **overrides: Any,
) -> Lesson:
    """Choose a lesson's size, and show its set-up. `llm` is a model that answers in this lesson.

    `overrides` are recipe settings, such as `model` and `data`. None leaves one alone.
    """
    import plotly.io

    require_known("tier", [tier], TIERS)
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if "COLAB_RELEASE_TAG" not in os.environ:
        plotly.io.renderers.default = "plotly_mimetype"  # others store the library in the notebook
    shown = {"tier": tier, "seed": seed} | overrides | ({"answers from": llm} if llm else {})
    listed = ", ".join(f"{name} {value}" for name, value in shown.items())
    note("Set-up:", f"{listed}.", None, kind="lesson")
    if tier == "gpu":
        _advise_on_the_gpu("model" in overrides)
    return Lesson(tier, seed, live_studies, overrides)
