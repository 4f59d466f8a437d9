"""A recorded study's result file, and whether it is still current."""

import json
import platform
import zlib
from dataclasses import dataclass
from datetime import date
from importlib.metadata import version
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from joblib import cpu_count

from rlworkbench.core import store
from rlworkbench.core.store import changed_settings
from rlworkbench.course.studies import FOLDER, VERSION, load_study

OPENING_SEEDS = (0, 1)


@dataclass(frozen=True)
class Recorded:
    name: str
    kind: ClassVar[str]  # names the reader of its result file, in rlworkbench.course.studies

    @property
    def path(self) -> Path:
        return FOLDER / f"{self.name}.json"

    def run(self) -> Any:
        raise NotImplementedError

    def definition(self) -> dict[str, Any]:
        """All that the results depend on, besides the code."""
        raise NotImplementedError

    def opening(self, seed: int) -> pd.DataFrame:
        """The study's first moments, small enough for a test. They change when the code does."""
        raise NotImplementedError

    def measure(self) -> dict[str, Any]:
        """Run, and give what the result file holds."""
        raise NotImplementedError


def as_csv(table: pd.DataFrame) -> str:
    return str(table.round(3).to_csv(index=False, lineterminator="\n"))


def opening_numbers(study: Recorded, seed: int) -> str:
    """Each column's total size. Text counts as a small hash."""
    table = study.opening(seed).infer_objects()
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = [zlib.crc32(str(text).encode()) % 97 for text in table[name]]
    return " ".join(f"{total:.6g}" for total in table.astype(float).abs().sum())


def record(study: Recorded) -> Any:
    """Run the study, and replace its result file."""
    content = {
        "kind": study.kind,
        "date": date.today().isoformat(),
        "hardware": f"{cpu_count()} {platform.machine()} cores",
        "software": {name: version(name) for name in ("rlworkbench", "torch", "transformers")},
        "definition": study.definition(),
        "openings": [opening_numbers(study, seed) for seed in OPENING_SEEDS],
    }
    store.write_json(study.path, VERSION, content | study.measure())
    return load_study(study.name)


def changes_since_recording(study: Recorded) -> list[str]:
    """The settings that no longer match the result file. One that was added later is no change."""
    then = store.read_json(study.path, VERSION)["definition"]
    now = json.loads(json.dumps(study.definition()))
    changed = [key for key in now if key != "recipes" and then[key] != now[key]]
    if then["recipes"].keys() != now["recipes"].keys():
        return [*changed, "arms"]
    for arm, recipe in then["recipes"].items():
        changed += [f"{arm}: {name}" for name in changed_settings(recipe, now["recipes"][arm])]
    return changed


def opens_as_recorded(study: Recorded) -> bool:
    """Another processor's rounding can change one sampled token, so either seed may agree."""
    for seed, then in zip(
        OPENING_SEEDS, store.read_json(study.path, VERSION)["openings"], strict=True
    ):
        old, new = (np.array(text.split(), float) for text in (then, opening_numbers(study, seed)))
        if old.shape == new.shape and np.allclose(old, new, rtol=1e-3, atol=1e-4):
            return True
    return False
