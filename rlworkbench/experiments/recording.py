"""Recorded studies: what one is, and its result file. `studies` lists those that ship."""

import hashlib
import io
import json
import platform
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import cpu_count

from rlworkbench import pocket, store
from rlworkbench.adakp.gate import Gate, decide
from rlworkbench.experiments.comparison import Comparison
from rlworkbench.experiments.ranking import Ranking, rank_templates
from rlworkbench.experiments.searches import Searches, compare_searches
from rlworkbench.experiments.seeds import compare
from rlworkbench.folders import runs_folder
from rlworkbench.r2po.probe import probe_salience
from rlworkbench.r2po.salience import Salience
from rlworkbench.r2po.settings import ProbeSettings, SearchSettings
from rlworkbench.reprompt import RepromptTemplate
from rlworkbench.training.hinting import gate
from rlworkbench.training.recipe import is_unchanged, load_recipe

VERSION = 1
FOLDER = Path(__file__).parent / "recorded"


@dataclass(frozen=True)
class Recorded:
    name: str

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name}.json"

    def run(self) -> Any:
        raise NotImplementedError

    def definition(self) -> dict[str, Any]:
        """All that the results depend on, besides the code."""
        raise NotImplementedError

    def measure(self) -> dict[str, Any]:
        """Run, and give what the result file holds."""
        raise NotImplementedError

    def read(self, content: Mapping[str, Any], where: str) -> Any:
        """What `run` returned, from the result file."""
        raise NotImplementedError


@dataclass(frozen=True)
class Study(Recorded):
    """Training runs: every arm with every seed."""

    recipe: str
    arms: Mapping[str, Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    metrics: tuple[str, ...] = ("accuracy", "flat_groups", "entropy", "clipped", "samples")

    def run(self, **options: Any) -> Comparison:
        return compare(self.recipe, self.arms, self.seeds, **{**self.settings, **options})

    def definition(self) -> dict[str, Any]:
        recipes = {
            name: load_recipe(self.recipe, **{**self.settings, **arm})
            for name, arm in self.arms.items()
        }
        found: dict[str, Any] = {"seeds": self.seeds}
        if folder := pocket.FOLDERS.get(load_recipe(self.recipe).model):
            weights = (folder / "model.safetensors").read_bytes()
            found["pocket_sha256"] = hashlib.sha256(weights).hexdigest()
        return found | {
            "recipes": {n: r.to_dict() | asdict(r.settings) for n, r in recipes.items()}
        }

    def measure(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            found = self.run(out=folder)
            replies = found.replies.to_dict("records")
        curves = found.curves.reindex(columns=["arm", "seed", "step", *self.metrics])
        results = found.results.round(5).to_dict("records")
        return {"results": results, "curves": as_csv(curves), "replies": replies}

    def read(self, content: Mapping[str, Any], where: str) -> Comparison:
        model = load_recipe(self.recipe).model
        model = "pocket model" if model in pocket.FOLDERS else model.rpartition("/")[2]
        note = f"Recorded study '{self.name}': {model}, {where}."
        curves = pd.read_csv(io.StringIO(content["curves"]))
        replies = pd.DataFrame(content.get("replies"))
        return Comparison(pd.DataFrame(content["results"]), curves, {}, note, replies)


@dataclass(frozen=True)
class RankingStudy(Recorded):
    """Templates, ranked on a recipe's model and problems. The controls follow the first."""

    recipe: str
    count: int
    templates: Mapping[str, RepromptTemplate]
    samples: int = 4

    def run(self) -> Ranking:
        return rank_templates(
            self.templates, recipe=self.recipe, count=self.count, samples=self.samples
        )

    def definition(self) -> dict[str, Any]:
        recipes = {
            name: load_recipe(self.recipe, template=template).to_dict()
            for name, template in self.templates.items()
        }
        return {"problems": self.count, "samples": self.samples, "recipes": recipes}

    def measure(self) -> dict[str, Any]:
        found = self.run()
        return {"model": found.model, "scores": as_csv(found.scores)}

    def read(self, content: Mapping[str, Any], where: str) -> Ranking:
        scores = pd.read_csv(io.StringIO(content["scores"]))
        return Ranking(scores, content["model"], f"Recorded study '{self.name}': {where}.")


@dataclass(frozen=True)
class GateStudy(Recorded):
    """AdaKP's gate, on a recipe's model and problems."""

    recipe: str
    settings: Mapping[str, Any] = field(default_factory=dict)

    def run(self) -> Gate:
        return gate(self.recipe, progress=True, **self.settings)

    def definition(self) -> dict[str, Any]:
        return {"recipes": {"gate": load_recipe(self.recipe, **self.settings).to_dict()}}

    def measure(self) -> dict[str, Any]:
        found = self.run()
        return {
            "costs": found.costs,
            "points": found.points.to_csv(index=False, lineterminator="\n"),
        }

    def read(self, content: Mapping[str, Any], where: str) -> Gate:
        threshold = content["definition"]["recipes"]["gate"]["gate_threshold"]
        found = decide(pd.read_csv(io.StringIO(content["points"])), threshold)
        return replace(
            found, **content["costs"], recorded=f"Recorded study '{self.name}': {where}."
        )


@dataclass(frozen=True)
class SearchStudy(Recorded):
    """Policy searches by the simulation: every arm with every seed."""

    arms: Mapping[str, Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)
    curves: bool = True

    def run(self) -> Searches:
        return compare_searches(self.arms, self.seeds, keep=False, **self.settings)

    def definition(self) -> dict[str, Any]:
        arms = {n: SearchSettings.checked(**{**self.settings, **a}) for n, a in self.arms.items()}
        return {"seeds": [*self.seeds], "recipes": {n: how.model_dump() for n, how in arms.items()}}

    def measure(self) -> dict[str, Any]:
        found = self.run()
        curves = found.curves if self.curves else found.curves.head(0)
        return {"results": as_csv(found.results), "curves": as_csv(curves)}

    def read(self, content: Mapping[str, Any], where: str) -> Searches:
        results, curves = (pd.read_csv(io.StringIO(content[key])) for key in ("results", "curves"))
        return Searches(results, curves, recorded=f"Recorded study '{self.name}': {where}.")


@dataclass(frozen=True)
class ProbeStudy(Recorded):
    """The salience probe. It is stored in the runs folder too, so a slow one can be resumed."""

    settings: Mapping[str, Any]
    llm: str = "simulation"

    def run(self, **options: Any) -> Salience:
        return probe_salience(llm=self.llm, **self.settings, **options)

    def definition(self) -> dict[str, Any]:
        settings = ProbeSettings.checked(**self.settings).model_dump()
        return {"llm": self.llm, "recipes": {"probe": settings}}

    def measure(self) -> dict[str, Any]:
        simulated = self.llm == "simulation"
        cases = self.run(
            out=None if simulated else runs_folder() / self.name, resume=not simulated
        ).cases
        return {"cases": as_csv(cases.drop(columns=["policy", "revision"] * simulated))}

    def read(self, content: Mapping[str, Any], where: str) -> Salience:
        cases, note = (
            pd.read_csv(io.StringIO(content["cases"])),
            f"Recorded study '{self.name}': {where}.",
        )
        return Salience(cases, self.settings["environment"], self.llm, recorded=note)


def as_csv(table: pd.DataFrame) -> str:
    return str(table.round(3).to_csv(index=False, lineterminator="\n"))


def record(study: Recorded) -> Any:
    """Run the study, and replace its result file."""
    content = {
        "date": date.today().isoformat(),
        "hardware": f"{cpu_count()} {platform.machine()} cores",
        "software": {name: version(name) for name in ("rlworkbench", "torch", "transformers")},
        "definition": study.definition(),
    }
    store.write_json(study.path, VERSION, content | study.measure())
    return load_study(study)


def load_study(study: Recorded) -> Any:
    """What the study's `run` returned."""
    content = store.read_json(study.path, VERSION)
    return study.read(content, f"{content['hardware']}, {content['date']}")


def changes_since_recording(study: Recorded) -> list[str]:
    """What no longer matches the result file. A setting that was added later is no change."""
    then = store.read_json(study.path, VERSION)["definition"]
    now = json.loads(json.dumps(study.definition()))
    changed = [key for key in now if key != "recipes" and then[key] != now[key]]
    if then["recipes"].keys() != now["recipes"].keys():
        return [*changed, "arms"]
    return changed + [
        f"{arm}: {name}"
        for arm, recipe in then["recipes"].items()
        for name, value in recipe.items()
        if not is_unchanged(name, value, now["recipes"][arm].get(name))
    ]
