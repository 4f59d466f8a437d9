"""A lesson's size: which recipe its experiments use, and what this machine can run."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.course.claims import note, skip
from rlworkbench.sdpo.template import RepromptTemplate

if TYPE_CHECKING:
    from rlworkbench.r2po.folder import Search
    from rlworkbench.r2po.salience import Salience
    from rlworkbench.recipe import Recipe
    from rlworkbench.training.run import Run

TIERS = {"pocket": "grpo-market", "laptop": "grpo-arithmetic", "gpu": "grpo-gsm8k"}
SDPO_TIERS = {"pocket": "sdpo-hard", "laptop": "sdpo-arithmetic", "gpu": "sdpo-code"}
ADAKP_TIERS = {"pocket": "adakp-hard", "laptop": "adakp-words", "gpu": "adakp-gsm8k"}
TOPICS = {
    "sft": {"pocket": "sft-market", "laptop": "sft-arithmetic", "gpu": "sft-gsm8k"},
    "hacking": dict.fromkeys(TIERS, "hack-market"),
    "agents": {"pocket": "agent-market", "laptop": "agent-smollm2", "gpu": "agent-debugging"},
}
# Who answers a policy search at full size, and how many iterations or cases that tier can afford.
LLM_TIERS = {
    "laptop": ("HuggingFaceTB/SmolLM2-360M-Instruct", 5),
    "gpu": ("Qwen/Qwen3-4B", 100),
}
# Enough to tell arms apart at the pocket tier, in a fifth of a whole run.
_SHORT = {"steps": 36, "learning_rate": 8e-4, "eval_every": 0, "eval_samples": 2}
_OF_TRAIN = ("out", "resume", "accept_changed_code", "progress")  # arguments that are no settings


@dataclass(frozen=True)
class Lesson:
    tier: str
    seed: int
    live_studies: bool
    overrides: dict[str, Any]

    @property
    def seeds(self) -> list[int]:
        return [self.seed, self.seed + 1, self.seed + 2]

    def recipe(self, short: bool = False) -> Recipe:
        """The tier's recipe. `short` is for comparisons, which train many times."""
        shorter = _SHORT if short and self.tier == "pocket" else {}
        return self._fitted(TIERS[self.tier], shorter | self.overrides)

    def sdpo(self) -> Recipe:
        """The tier's SDPO recipe. At the pocket tier it is small enough to train many times."""
        from rlworkbench.course.studies.catalogue import SMALL_SDPO

        smaller = SMALL_SDPO if self.tier == "pocket" else {}
        return self._fitted(SDPO_TIERS[self.tier], smaller | self.overrides)

    def adakp(self) -> Recipe:
        """The tier's AdaKP recipe."""
        return self._fitted(ADAKP_TIERS[self.tier], self.overrides)

    def on(self, topic: str) -> Recipe:
        """The tier's recipe for one of TOPICS. Hacks are written for the market, at any tier."""
        if topic not in TOPICS:
            raise unknown("topic", topic, TOPICS)
        overrides = (self.at_pocket_tier() if topic == "hacking" else self).overrides
        return self._fitted(TOPICS[topic][self.tier], overrides)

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
        from rlworkbench.course.studies.catalogue import find_study
        from rlworkbench.course.studies.recording import load_study

        study = find_study(name)
        return study.run() if self.live_studies else load_study(study)

    def full_size(self, recipe: str, *, may_shrink: bool = False, **settings: Any) -> Run | None:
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
        how = {name: settings.pop(name) for name in _OF_TRAIN if name in settings}
        fitted = self._fitted(recipe, settings)
        with LivePlot() as plot:
            run = train(fitted, callbacks=[plot], **how)
        if run.status == "finished":
            found = (
                f"held-out accuracy went from {run.heldout_before:.2f} to {run.heldout_after:.2f}, "
                f"on {run.summary()['test_problems']:,} problems."
            )
            note("Trained:", found, None, kind="result")
        return run

    def full_size_search(self, environment: str, **settings: Any) -> Search | None:
        """R2PO with the tier's language model. The pocket tier has none, and returns None."""
        from rlworkbench.r2po.search import search_policy

        return self._with_a_model(search_policy, "r2po", "iterations", environment, settings)

    def full_size_probe(self, environment: str, **settings: Any) -> Salience | None:
        """The salience probe, likewise."""
        from rlworkbench.r2po.probe import probe_salience

        return self._with_a_model(probe_salience, "salience", "cases", environment, settings)

    def _with_a_model(
        self, run: Callable[..., Any], command: str, size: str, environment: str, settings: Any
    ) -> Any:
        if self.tier not in LLM_TIERS:
            line = shlex.join(["rlwb", command, environment, "--llm", LLM_TIERS["laptop"][0]])
            skip(f'this needs a language model. Set tier = "laptop" or "gpu" above, or run: {line}')
            return None
        model, count = LLM_TIERS[self.tier]
        given = {"seed": self.seed, size: self.overrides.get("steps", count)} | settings
        if given.get("llm") is None:
            given["llm"] = self.overrides.get("model") or self._answerer(model, settings)
        found = run(environment, **given)
        note("Result:", repr(found), None, kind="result")
        return found

    def _answerer(self, model: str, settings: dict[str, Any]) -> str:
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
    sdpo: bool = False,
    adakp: bool = False,
    llm: str | None = None,
    topic: str | None = None,
    **overrides: Any,
) -> Lesson:
    """`overrides` are recipe settings, such as `model` and `data`. None leaves one alone.

    With `sdpo`, `adakp` or a `topic`, the note on the set-up describes the tier's recipe for it.
    With `llm`, it names who answers a policy search.
    """
    import plotly.io

    if tier not in TIERS:
        raise unknown("tier", tier, TIERS)
    given = {name: value for name, value in overrides.items() if value is not None}
    if tier == "gpu" and "model" not in given:
        from rlworkbench.policy.hardware import available_devices

        if available_devices() == ["cpu"]:
            raise UserError('The gpu tier needs a GPU. Use tier "laptop", or name a small model.')
    if "COLAB_RELEASE_TAG" not in os.environ:
        plotly.io.renderers.default = "plotly_mimetype"  # others store the library in the notebook
    lesson = Lesson(tier, seed, live_studies, given)
    if llm:
        setting = f"answers from {llm}"
    else:
        recipe = lesson.sdpo() if sdpo else lesson.adakp() if adakp else lesson.recipe()
        recipe = lesson.on(topic) if topic else recipe
        setting = f"model {recipe.model}, task {recipe.data}"
    note("Set-up:", f"{setting}, seed {seed}.", None, kind="lesson")
    return lesson
