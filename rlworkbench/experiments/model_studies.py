"""Kinds of recorded study that only a pretrained model can answer."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from rlworkbench.experiments.hint_selection import Selection, try_selections
from rlworkbench.experiments.hints import HintBench
from rlworkbench.experiments.recording import Recorded, as_csv
from rlworkbench.folders import runs_folder
from rlworkbench.r2po.answerers import find_answerer
from rlworkbench.r2po.cases import good_case
from rlworkbench.r2po.choice_prompts import EVIDENCE, WORDINGS
from rlworkbench.r2po.choices import Choices
from rlworkbench.r2po.evidence import Showing
from rlworkbench.r2po.probe import probe_choice, revisions
from rlworkbench.r2po.settings import VARIANTS, ChoiceSettings
from rlworkbench.r2po.worlds.episodes import play
from rlworkbench.store import fingerprint
from rlworkbench.training.recipe import load_recipe


def _table(text: str) -> pd.DataFrame:
    """A token or a reply such as "NA" or "" stays text."""
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


@dataclass(frozen=True)
class SelectionStudy(Recorded):
    """Accuracy with the proxy's hints, and with other choices of them."""

    recipe: str
    count: int
    settings: Mapping[str, Any] = field(default_factory=dict)

    tables = ("accuracies", "hints", "entropies")

    def run(self) -> Selection:
        return try_selections(HintBench(load_recipe(self.recipe, **self.settings)), self.count)

    def definition(self) -> dict[str, Any]:
        recipe = load_recipe(self.recipe, **self.settings)
        return {"problems": self.count, "recipes": {"selection": recipe.to_dict()}}

    def measure(self) -> dict[str, Any]:
        found = self.run()
        return {name: as_csv(getattr(found, name)) for name in self.tables}

    def read(self, content: Mapping[str, Any], where: str) -> Selection:
        note = f"Recorded study '{self.name}': {where}."
        return Selection(**{name: _table(content[name]) for name in self.tables}, recorded=note)


@dataclass(frozen=True)
class ChoiceStudy(Recorded):
    """The forced choice. It is stored in the runs folder too, so it can be resumed."""

    llm: str
    settings: Mapping[str, Any]
    environment: str = "CartPole-v1"

    def run(self, **options: Any) -> Choices:
        return probe_choice(self.environment, self.llm, **self.settings, **options)

    def definition(self) -> dict[str, Any]:
        settings = ChoiceSettings.checked(
            environment=self.environment, **self.settings
        ).model_dump()
        prompts = fingerprint([EVIDENCE, WORDINGS])
        return {"llm": self.llm, "prompts": prompts, "recipes": {"probe": settings}}

    def measure(self) -> dict[str, Any]:
        """The evidence is left out, since the settings give the same episodes again."""
        found = self.run(out=runs_folder() / self.name, resume=True)
        return {"cases": as_csv(found.cases.drop(columns="evidence"))}

    def read(self, content: Mapping[str, Any], where: str) -> Choices:
        note = f"Recorded study '{self.name}': {where}."
        return Choices(_table(content["cases"]), self.environment, self.llm, recorded=note)


@dataclass(frozen=True)
class CritiqueStudy(Recorded):
    """Written critiques and edits: of the forced choice's policies, and of some named ones."""

    llm: str
    settings: Mapping[str, Any]
    policies: Mapping[str, tuple[float, ...]]  # each is shown R2PO's evidence pack

    def run(self) -> pd.DataFrame:
        how = ChoiceSettings.checked(**self.settings)
        world, critic = how.world(), find_answerer(self.llm, how)
        median, worst = (Showing((which,), statistics=True) for which in ("median", "worst"))
        trials = play(world, list(self.policies.values()), range(how.episodes))
        pack = VARIANTS["R2PO"].showing
        asked = {name: (trial, pack) for name, trial in zip(self.policies, trials, strict=True)}
        for number in range(how.cases):
            good = good_case(world, how, number)
            asked |= {f"median {number}": (good, median), f"worst {number}": (good, worst)}
        rows = list(revisions(how, critic, 0, asked))  # one batch, since decoding is slow
        last = [row.pop("attempts")[-1] for row in rows]
        texts = {"prompt": [a["prompt"] for a in last], "reply": [a["reply"]["text"] for a in last]}
        return pd.DataFrame(rows).drop(columns=["case", "simulated_episodes"]).assign(**texts)

    def definition(self) -> dict[str, Any]:
        settings = ChoiceSettings.checked(**self.settings).model_dump()
        return {"llm": self.llm, "policies": self.policies, "recipes": {"probe": settings}}

    def measure(self) -> dict[str, Any]:
        return {"critiques": self.run().round(3).to_dict("records")}

    def read(self, content: Mapping[str, Any], where: str) -> pd.DataFrame:
        found = pd.DataFrame(content["critiques"])
        found.attrs["recorded"] = f"Recorded study '{self.name}': {self.llm}, {where}."
        return found
