"""A lesson's size: which recipe its experiments use, and what this machine can run."""

from __future__ import annotations

import os
import shlex
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.course.claims import note, skip
from rlworkbench.course.launch import instructor_module
from rlworkbench.sdpo.template import RepromptTemplate

if TYPE_CHECKING:
    from rlworkbench.r2po.folder import Search
    from rlworkbench.r2po.salience import Salience
    from rlworkbench.recipe import Recipe
    from rlworkbench.training.run import Run

TIERS = ("pocket", "laptop", "gpu")
RECIPES = {  # of each topic, at each tier
    "grpo": ("grpo-market", "grpo-arithmetic", "grpo-gsm8k"),
    "sft": ("sft-market", "sft-arithmetic", "sft-gsm8k"),
    "sdpo": ("sdpo-hard", "sdpo-arithmetic", "sdpo-code"),
    "adakp": ("adakp-clues", "adakp-words", "adakp-gsm8k"),
    "hacking": ("hack-market", "hack-market", "hack-market"),
    "agents": ("agent-market", "agent-smollm2", "agent-debugging"),
}
# Who answers a policy search at full size, and how many iterations or cases that tier can afford.
LLM_TIERS = {
    "laptop": ("HuggingFaceTB/SmolLM2-1.7B-Instruct", 8),
    "gpu": ("Qwen/Qwen3-4B", 100),
}
# Enough to tell arms apart at the pocket tier, in a fifth of a whole run.
_SHORT = {"steps": 36, "learning_rate": 8e-4, "eval_every": 0, "eval_samples": 2}
# SDPO needs no large groups, so most of lesson 06 runs on under a quarter of sdpo-hard's samples.
SMALL_SDPO = {
    "steps": 60,
    "prompts_per_step": 12,
    "num_generations": 4,
    "learning_rate": 1e-3,
    "eval_every": 0,
    "eval_samples": 1,
}
_TRAIN_OPTIONS = ("out", "resume", "accept_changed_code", "progress")  # they are not settings


@dataclass(frozen=True)
class Lesson:
    """What `start_lesson` returns: the recipes and full-size runs that suit a tier."""

    tier: str
    seed: int
    live_studies: bool
    overrides: dict[str, Any]

    @property
    def seeds(self) -> list[int]:
        """The three seeds of a comparison."""
        return [self.seed, self.seed + 1, self.seed + 2]

    def on(self, topic: str) -> Recipe:
        """The tier's recipe for a topic: grpo, sft, sdpo, adakp, hacking or agents."""
        require_known("topic", [topic], RECIPES)
        settings = self.overrides
        if topic == "hacking":  # its rewards are written for the market, at any tier
            settings = self.at_pocket_tier().overrides
        if topic == "sdpo" and self.tier == "pocket":
            settings = SMALL_SDPO | settings
        return self._fitted(RECIPES[topic][TIERS.index(self.tier)], settings)

    def recipe(self, short: bool = False) -> Recipe:
        """The tier's GRPO recipe. `short` is for comparisons, which train many times."""
        if short and self.tier == "pocket":
            return replace(self, overrides=_SHORT | self.overrides).on("grpo")
        return self.on("grpo")

    def _fitted(self, name: str, settings: dict[str, Any]) -> Recipe:
        """If the recipe overflows this GPU, it is cut down in ways that `settings` leave open."""
        from rlworkbench.policy import hardware
        from rlworkbench.training.memory_planner import plan, remedy
        from rlworkbench.training.recipe_files import load_recipe

        recipe = load_recipe(name, **settings, seed=self.seed)
        if self.tier != "gpu" or not recipe.check_memory:
            return recipe
        machine = hardware.machine(recipe.device)
        if machine.kind == "cpu" or plan(recipe, machine).estimate.fits:
            return recipe
        changes = remedy(recipe, machine)
        if not changes or changes.keys() & settings.keys():
            return recipe  # which is refused when it is loaded, with that advice
        _cut_down(recipe.model, changes)
        return load_recipe(recipe, **changes)

    def at_pocket_tier(self) -> Lesson:
        """For experiments that only the market makes checkable."""
        kept = {key: value for key, value in self.overrides.items() if key not in ("model", "data")}
        return replace(self, tier="pocket", overrides=kept)

    def market(self) -> Recipe:
        """The short pocket recipe at any tier, for experiments that need every step checkable."""
        return self.at_pocket_tier().recipe(short=True)

    def study(self, name: str) -> Any:
        """A recorded study's results, or the same study run now if `live_studies` is set."""
        from rlworkbench.course.studies import load_study

        if self.live_studies:
            return instructor_module("studies.catalogue", "live_studies").find_study(name).run()
        return load_study(name)

    def full_size(self, recipe: str, *, may_shrink: bool, **settings: Any) -> Run | None:
        """Train at the gpu tier. At any other, say what that needs, and return None.

        With `may_shrink`, a setting that only restates the recipe gives way on a small machine:
        to the recipe's trial where there is no CUDA GPU, and to a smaller model on a small one.
        """
        from rlworkbench.recipe import Recipe
        from rlworkbench.training.recipe_files import read_recipe

        if may_shrink:
            stated = dict(Recipe()) | read_recipe(recipe)
            settings = {k: v for k, v in settings.items() if k not in stated or v != stated[k]}
        if self.tier != "gpu":
            flags = [word for key, value in settings.items() for word in _flags(key, value)]
            command = shlex.join(["rlwb", "train", recipe, *flags])
            skip(f'this needs a CUDA GPU. On one, set tier = "gpu" above, or run: {command}')
            return None
        from rlworkbench.training.session import train
        from rlworkbench.ui import LivePlot

        settings |= self.overrides
        options = {name: settings.pop(name) for name in _TRAIN_OPTIONS if name in settings}
        fitted = self._fitted(recipe, settings)
        with LivePlot() as plot:
            run = train(fitted, callbacks=[plot], **options)
        if run.status == "finished":
            outcome = (
                f"held-out accuracy went from {run.heldout_before:.2f} to {run.heldout_after:.2f}, "
                f"on {run.summary()['test_problems']:,} problems."
            )
            note("Trained:", outcome, None, kind="result")
        return run

    def full_size_search(self, environment: str, **settings: Any) -> Search | None:
        """R2PO with the tier's language model. The pocket tier has none, and returns None."""
        from rlworkbench.r2po.search import search_policy

        if self.tier not in LLM_TIERS:
            _skip_without_a_model("r2po", environment)
            return None
        search = search_policy(environment, **self._with_a_model("iterations", settings))
        note("Result:", repr(search), None, kind="result")
        return search

    def full_size_probe(self, environment: str, **settings: Any) -> Salience | None:
        """The salience probe with the tier's language model. The pocket tier returns None."""
        from rlworkbench.r2po.probe import probe_salience

        if self.tier not in LLM_TIERS:
            _skip_without_a_model("salience", environment)
            return None
        salience = probe_salience(environment, **self._with_a_model("cases", settings))
        note("Result:", repr(salience), None, kind="result")
        return salience

    def _with_a_model(self, size_setting: str, settings: dict[str, Any]) -> dict[str, Any]:
        """`settings`, with the tier's model and size where they name none."""
        model, size = LLM_TIERS[self.tier]
        settings = {"seed": self.seed, size_setting: self.overrides.get("steps", size)} | settings
        if settings.get("llm") is None:
            settings["llm"] = self.overrides.get("model") or self._fitted_llm(model, settings)
        return settings

    def _fitted_llm(self, model: str, settings: dict[str, Any]) -> str:
        """The tier's model, or a smaller one if it overflows this GPU."""
        from rlworkbench.policy import hardware
        from rlworkbench.r2po.local_model import largest_that_fits

        machine = hardware.machine(settings.get("device", "auto"))
        if self.tier != "gpu" or machine.kind == "cpu":
            return model
        fitting = largest_that_fits(model, machine, settings.get("dtype", "auto")) or model
        if fitting != model:
            _cut_down(model, {"llm": fitting})
        return fitting


def _skip_without_a_model(command: str, environment: str) -> None:
    model = LLM_TIERS["laptop"][0]
    line = shlex.join(["rlwb", command, environment, "--llm", model, "--set", "answers=choices"])
    skip(f'this needs a language model. Set tier = "laptop" or "gpu" above, or run: {line}')


def _cut_down(model: str, changes: dict[str, Any]) -> None:
    listed = ", ".join(f"{name}={value}" for name, value in changes.items())
    note("Cut down:", f"{model} does not fit this GPU, so this uses {listed}.", None, kind="lesson")


def _flags(key: str, value: Any) -> list[str]:
    """A template is named by the file that the lab exports, unless it is the default."""
    if isinstance(value, RepromptTemplate):
        return [] if value == RepromptTemplate() else ["--set", f"{key}=rlworkbench.yaml"]
    return ["--set", f"{key}={value}"]


def start_lesson(
    tier: str = "pocket",
    seed: int = 0,
    live_studies: bool = False,
    *,
    llm: str | None = None,
    topic: str = "grpo",
    **overrides: Any,
) -> Lesson:
    """Choose a lesson's size, and show its set-up: the `topic`'s recipe, or the `llm` that answers.

    `overrides` are recipe settings, such as `model` and `data`. None leaves one alone.
    """
    import plotly.io

    require_known("tier", [tier], TIERS)
    overrides = {name: value for name, value in overrides.items() if value is not None}
    if tier == "gpu" and "model" not in overrides:
        from rlworkbench.policy.hardware import available_devices

        if available_devices() == ["cpu"]:
            raise UserError('The gpu tier needs a GPU. Use tier "laptop", or name a small model.')
    if "COLAB_RELEASE_TAG" not in os.environ:
        plotly.io.renderers.default = "plotly_mimetype"  # others store the library in the notebook
    lesson = Lesson(tier, seed, live_studies, overrides)
    if llm:
        setting = f"answers from {llm}"
    else:
        recipe = lesson.on(topic)
        setting = f"model {recipe.model}, task {recipe.data}"
    note("Set-up:", f"{setting}, seed {seed}.", None, kind="lesson")
    return lesson
