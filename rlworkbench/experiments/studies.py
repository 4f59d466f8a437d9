"""Recorded studies: comparisons too slow for a lesson, shipped as the results of real runs."""

import hashlib
import io
import json
import platform
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import cpu_count

from rlworkbench import pocket, store
from rlworkbench.errors import unknown
from rlworkbench.experiments.comparison import Comparison
from rlworkbench.experiments.controls import coin_flip
from rlworkbench.experiments.seeds import compare
from rlworkbench.training.recipe import load_recipe

VERSION = 1
FOLDER = Path(__file__).parent / "recorded"
_CURVES = ["arm", "seed", "step", "accuracy", "flat_groups", "entropy", "clipped", "samples"]


@dataclass(frozen=True)
class Study:
    name: str
    recipe: str
    arms: Mapping[str, Mapping[str, Any]]
    settings: Mapping[str, Any] = field(default_factory=dict)
    seeds: tuple[int, ...] = (0, 1, 2, 3, 4)

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name}.json"

    def run(self, **options: Any) -> Comparison:
        return compare(self.recipe, self.arms, self.seeds, **{**self.settings, **options})

    def definition(self) -> dict[str, Any]:
        """All that the results depend on, besides the code."""
        recipes = {
            name: load_recipe(self.recipe, **{**self.settings, **arm})
            for name, arm in self.arms.items()
        }
        weights = (pocket.FOLDER / "model.safetensors").read_bytes()
        found = {
            "seeds": self.seeds,
            "pocket_sha256": hashlib.sha256(weights).hexdigest(),
            "recipes": {name: r.to_dict() | asdict(r.settings) for name, r in recipes.items()},
        }
        return dict(json.loads(json.dumps(found)))


def _one_at_a_time(*changes: tuple[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    arms, settings = {}, dict[str, Any]()
    for name, change in changes:
        arms[name] = settings = settings | change
    return arms


_SHORT = {"learning_rate": 5e-4, "eval_every": 0, "eval_samples": 2}
STUDIES = {
    study.name: study
    for study in (
        Study(
            "market",
            "grpo-market",
            {"GRPO": {}, "coin-flip reward": {"reward": coin_flip, "steps": 100}},
        ),
        Study(
            "dapo",
            "grpo-market",
            _one_at_a_time(
                ("GRPO with KL", {"beta": 0.04}),
                ("no KL", {"beta": 0.0}),
                ("+ clip-higher", {"epsilon_high": 0.28}),
                ("+ token-level loss", {"loss_type": "dapo"}),
                ("+ dynamic sampling", {"dynamic_sampling": True}),
                ("+ overlong handling", {"method": "dapo"}),
            ),
            # With one update for each batch, nothing would be clipped.
            _SHORT | {"steps": 150, "max_samples": 40 * 256, "num_iterations": 2},
        ),
        Study(
            "methods",
            "grpo-market",
            {
                "GRPO": {},
                "Dr. GRPO": {"method": "dr_grpo"},
                "RLOO": {"method": "rloo"},
                "PPO": {"method": "ppo"},
            },
            _SHORT | {"steps": 50},
        ),
    )
}


def find_study(name: str) -> Study:
    if name not in STUDIES:
        raise unknown("study", name, STUDIES)
    return STUDIES[name]


def record(study: Study) -> Comparison:
    """Run the study, and replace its result file."""
    with tempfile.TemporaryDirectory() as folder:
        found = study.run(out=folder)
    software = next(iter(found.runs.values()))[0].info["software"]
    content = {
        "date": date.today().isoformat(),
        "hardware": f"{cpu_count()} {platform.machine()} cores",
        "software": software,
        "definition": study.definition(),
        "results": found.results.round(5).to_dict("records"),
        "curves": found.curves[_CURVES].round(3).to_csv(index=False, lineterminator="\n"),
    }
    store.write_json(study.path, VERSION, content)
    return load_study(study)


def load_study(study: Study) -> Comparison:
    content = store.read_json(study.path, VERSION)
    note = f"Recorded study '{study.name}': pocket model, {content['hardware']}, {content['date']}."
    curves = pd.read_csv(io.StringIO(content["curves"]))
    return Comparison(pd.DataFrame(content["results"]), curves, recorded=note)


def changes_since_recording(study: Study) -> list[str]:
    """What no longer matches the result file. A setting that was added later is no change."""
    then, now = store.read_json(study.path, VERSION)["definition"], study.definition()
    changed = [key for key in ("seeds", "pocket_sha256") if then[key] != now[key]]
    if then["recipes"].keys() != now["recipes"].keys():
        return [*changed, "arms"]
    return changed + [
        f"{arm}: {name}"
        for arm, recipe in then["recipes"].items()
        for name, value in recipe.items()
        if now["recipes"][arm].get(name) != value
    ]
