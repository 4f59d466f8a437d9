"""Kinds of study about policy search. No opening asks a language model."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from rlworkbench.core.store import fingerprint, runs_folder
from rlworkbench.r2po.choice import EVIDENCE, WORDINGS, Choices, case_evidence, choice_prompt
from rlworkbench.r2po.clients import find_client
from rlworkbench.r2po.comparison import Searches, compare_searches
from rlworkbench.r2po.episodes import play
from rlworkbench.r2po.evidence import EvidenceSpec
from rlworkbench.r2po.probe import probe_choice, probe_salience, revisions
from rlworkbench.r2po.salience import Salience, good_case
from rlworkbench.r2po.settings import VARIANTS, ChoiceSettings, ProbeSettings, SearchSettings
from rlworkbench_instructor.studies.recording import Recorded, as_csv


@dataclass(frozen=True)
class SearchStudy(Recorded):
    """Policy searches by the simulation: every arm with every seed."""

    kind = "searches"
    arms: Mapping[str, Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    curves: bool = True

    def run(self) -> Searches:
        return compare_searches(self.arms, self.seeds, keep=False, **self.settings)

    def definition(self) -> dict[str, Any]:
        arms = {n: SearchSettings.checked(**{**self.settings, **a}) for n, a in self.arms.items()}
        return {
            "seeds": [*self.seeds],
            "recipes": {n: settings.model_dump() for n, settings in arms.items()},
        }

    def opening(self, seed: int) -> pd.DataFrame:
        small = {
            "iterations": 3,
            "episodes": 6,
            "warmup": 15,
            "fresh_episodes": 20,
            "max_steps": 40,
        }
        arms = {name: {**self.settings, **arm, **small} for name, arm in self.arms.items()}
        results = compare_searches(arms, [seed], keep=False, progress=False).results
        return results[["best_return", "mean_return", "simulated_episodes"]].T

    def measure(self) -> dict[str, Any]:
        searches = self.run()
        curves = searches.curves if self.curves else searches.curves.head(0)
        return {"results": as_csv(searches.results), "curves": as_csv(curves)}


@dataclass(frozen=True)
class ProbeStudy(Recorded):
    """The salience probe. It is stored in the runs folder too, so a slow one can be resumed."""

    kind = "salience"
    settings: Mapping[str, Any]
    llm: str = "simulation"

    def run(self, **options: Any) -> Salience:
        return probe_salience(llm=self.llm, **self.settings, **options)

    def definition(self) -> dict[str, Any]:
        settings = ProbeSettings.checked(**self.settings).model_dump()
        return {"llm": self.llm, "recipes": {"probe": settings}}

    def opening(self, seed: int) -> pd.DataFrame:
        small = {**self.settings, "cases": 2, "fresh_episodes": 10, "seed": seed}
        with tempfile.TemporaryDirectory() as folder:
            return probe_salience(out=folder, progress=False, **small).cases

    def measure(self) -> dict[str, Any]:
        if self.llm == "simulation":
            return {"cases": as_csv(self.run().cases.drop(columns=["policy", "revision"]))}
        return {"cases": as_csv(self.run(out=runs_folder() / self.name, resume=True).cases)}


@dataclass(frozen=True)
class ChoiceStudy(Recorded):
    """The forced choice on CartPole. It is stored in the runs folder too, so it can be resumed."""

    kind = "choices"
    llm: str
    settings: Mapping[str, Any]

    environment = "CartPole-v1"

    def run(self, **options: Any) -> Choices:
        return probe_choice(self.environment, self.llm, **self.settings, **options)

    def definition(self) -> dict[str, Any]:
        settings = ChoiceSettings.checked(environment=self.environment, **self.settings)
        prompts = fingerprint([EVIDENCE, WORDINGS])
        return {"llm": self.llm, "prompts": prompts, "recipes": {"probe": settings.model_dump()}}

    def opening(self, seed: int) -> pd.DataFrame:
        """What the model reads of the first policy."""
        settings = ChoiceSettings.checked(environment=self.environment, seed=seed, **self.settings)
        shown = case_evidence(settings, 0).values()
        return pd.DataFrame(
            [[choice_prompt(settings.get_environment(), text, 0, "A") for text in shown]]
        )

    def measure(self) -> dict[str, Any]:
        """The evidence is left out, since the settings give the same episodes again."""
        choices = self.run(out=runs_folder() / self.name, resume=True)
        return {"cases": as_csv(choices.cases.drop(columns="evidence"))}


@dataclass(frozen=True)
class CritiqueStudy(Recorded):
    """Written critiques and edits: of the forced choice's policies, and of some named ones."""

    kind = "critiques"
    llm: str
    settings: Mapping[str, Any]
    policies: Mapping[str, tuple[float, ...]]  # each is shown R2PO's evidence pack

    def run(self) -> pd.DataFrame:
        settings = ChoiceSettings.checked(**self.settings)
        world = settings.get_environment()
        critic = find_client(self.llm, settings)
        median, worst = (EvidenceSpec((which,), statistics=True) for which in ("median", "worst"))
        trials = play(world, list(self.policies.values()), range(settings.episodes))
        pack = VARIANTS["R2PO"].evidence_spec
        asked = {name: (trial, pack) for name, trial in zip(self.policies, trials, strict=True)}
        for number in range(settings.cases):
            good = good_case(world, settings, number)
            asked |= {f"median {number}": (good, median), f"worst {number}": (good, worst)}
        rows = list(revisions(settings, critic, 0, asked))  # one batch, since decoding is slow
        last = [row.pop("attempts")[-1] for row in rows]
        texts = {"prompt": [a["prompt"] for a in last], "reply": [a["reply"]["text"] for a in last]}
        return pd.DataFrame(rows).drop(columns=["case", "simulated_episodes"]).assign(**texts)

    def definition(self) -> dict[str, Any]:
        settings = ChoiceSettings.checked(**self.settings).model_dump()
        return {"llm": self.llm, "policies": self.policies, "recipes": {"probe": settings}}

    def opening(self, seed: int) -> pd.DataFrame:
        return replace(
            self, llm="simulation", settings={**self.settings, "cases": 2, "seed": seed}
        ).run()

    def measure(self) -> dict[str, Any]:
        return {"critiques": self.run().round(3).to_dict("records")}
