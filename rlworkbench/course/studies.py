"""Recorded studies: comparisons too slow for a lesson, shipped as the results of real runs.

Each result file also holds the study's recipes, seeds and hardware.
"""

import io
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from rlworkbench import pocket
from rlworkbench.core.errors import require_known
from rlworkbench.core.store import read_json, runs_folder

VERSION = 1
FOLDER = Path(__file__).with_name("recorded")
Content = dict[str, Any]


@dataclass(frozen=True)
class RecordedRun:
    """One long run, as tables."""

    steps: pd.DataFrame  # its metrics
    samples: pd.DataFrame  # each training sample's verdict, length and advantage
    heldout: pd.DataFrame  # each test reply, "before" and "after". The first few have their text
    recorded: str = ""


def load_study(name: str) -> Any:
    """A recorded study's results, as the function that ran it returned them."""
    require_known("study", [name], sorted(path.stem for path in FOLDER.glob("*.json")))
    content = read_json(FOLDER / f"{name}.json", VERSION)
    return _READERS[content["kind"]](content | {"name": name})


def _label(content: Content, model: str = "") -> str:
    where = [model, content["hardware"], content["date"]]
    return f"Recorded study '{content['name']}': {', '.join(filter(None, where))}."


def _table(csv: str, **options: Any) -> pd.DataFrame:
    return pd.read_csv(io.StringIO(csv), **options)


def _first_recipe(content: Content) -> dict[str, Any]:
    return next(iter(content["definition"]["recipes"].values()))


# Each reader imports its own topic, so that a lesson loads no other.


def _comparison(content: Content) -> Any:
    from rlworkbench.experiments.comparison import Comparison

    model = _first_recipe(content)["model"]
    label = _label(content, "pocket model" if model in pocket.FOLDERS else Path(model).name)
    results = pd.DataFrame(content["results"])
    replies = pd.DataFrame(content.get("replies"))
    return Comparison(results, _table(content["curves"]), {}, label, replies)


def _run(content: Content) -> RecordedRun:
    names = ("steps", "samples", "heldout")
    tables = {name: _table(content[name], keep_default_na=False) for name in names}
    model = Path(_first_recipe(content)["model"]).name
    return RecordedRun(**tables, recorded=_label(content, model))


def _ranking(content: Content) -> Any:
    from rlworkbench.sdpo.ranking import Ranking

    return Ranking(_table(content["scores"]), content["model"], _label(content))


def _gate(content: Content) -> Any:
    from rlworkbench.adakp.gate import decide

    gate = decide(_table(content["points"]), _first_recipe(content)["gate_threshold"])
    return replace(gate, **content["costs"], recorded=_label(content))


def _selection(content: Content) -> Any:
    from rlworkbench.adakp.bench import Selection

    names = ("accuracies", "hints", "entropies")
    tables = {name: _table(content[name], keep_default_na=False) for name in names}  # "NA" is text
    return Selection(**tables, recorded=_label(content))


def _searches(content: Content) -> Any:
    """The searches themselves are unpacked into the runs folder."""
    from rlworkbench.r2po.comparison import Searches
    from rlworkbench.r2po.folder import load_search

    root = runs_folder() / "recorded" / content["name"]
    shutil.unpack_archive(FOLDER / f"{content['name']}.zip", root)
    folders = content["folders"].items()
    runs = {arm: [load_search(root / name) for name in names] for arm, names in folders}
    return Searches(_table(content["results"]), _table(content["curves"]), runs, _label(content))


def _salience(content: Content) -> Any:
    from rlworkbench.r2po.salience import Salience

    environment = _first_recipe(content)["environment"]
    llm = content["definition"]["llm"]
    return Salience(_table(content["cases"]), environment, llm, recorded=_label(content))


def _choices(content: Content) -> Any:
    from rlworkbench.r2po.choice import Choices

    environment = _first_recipe(content)["environment"]
    llm = content["definition"]["llm"]
    return Choices(_table(content["cases"]), environment, llm, recorded=_label(content))


def _critiques(content: Content) -> pd.DataFrame:
    critiques = _table(content["critiques"])
    critiques.attrs["recorded"] = _label(content, content["definition"]["llm"])
    return critiques


_READERS = {
    "comparison": _comparison,
    "run": _run,
    "ranking": _ranking,
    "gate": _gate,
    "selection": _selection,
    "searches": _searches,
    "salience": _salience,
    "choices": _choices,
    "critiques": _critiques,
}
