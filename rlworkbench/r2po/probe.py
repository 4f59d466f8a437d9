"""The causal probe: one policy and its episodes, shown to a critic in different ways."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd
from tqdm.auto import trange

from rlworkbench.core import folders, store
from rlworkbench.core.folders import known_folder, require_same, resumable
from rlworkbench.r2po.cases import bad_case, good_case, require_luck
from rlworkbench.r2po.choice import Choices
from rlworkbench.r2po.clients import find_answerer
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import Showing, evidence_pack
from rlworkbench.r2po.prompts import Answerer, Request, ask
from rlworkbench.r2po.salience import CONDITIONS, CONTROL, CONTROL_SHOWN_AS, Salience
from rlworkbench.r2po.settings import ChoiceSettings, ProbeSettings

VERSION = 1
INFO, CHOICE_INFO = "probe.json", "choice.json"
_MAY_CHANGE = {"cases", "timeout", "retries", "max_tokens", "device"}
Folder = str | os.PathLike[str] | None
Row = dict[str, Any]
Settings = TypeVar("Settings", bound=ProbeSettings)


def probe_salience(
    environment: str = "CartPole-v1",
    llm: str | Answerer = "simulation",
    *,
    out: Folder = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Salience:
    """Ask for edits, and play them. Each case is stored as it finishes, with its replies."""
    stored = _Stored(ProbeSettings, INFO, "salience", environment, settings, out, resume)
    answerer = find_answerer(llm, stored.how)
    rows = stored.rows(answerer.name, partial(_case, stored.how, answerer), progress)
    cases = pd.DataFrame(row | {"attempts": len(row["attempts"])} for row in rows)
    return Salience(cases, stored.how.environment, answerer.name, stored.folder)


def probe_choice(
    environment: str,
    llm: str,
    *,
    out: Folder = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Choices:
    """Ask a local model only whether to change each policy. Nothing is generated."""
    from rlworkbench.r2po.choosing import Chooser

    stored = _Stored(ChoiceSettings, CHOICE_INFO, "choice", environment, settings, out, resume)
    finished = stored.folder and _case_file(stored.folder, stored.how.cases - 1).exists()
    chooser = None if finished else Chooser(llm, stored.how)  # reading results needs no model
    rows = stored.rows(llm, lambda n: (chooser or Chooser(llm, stored.how)).case(n), progress)
    return Choices(pd.DataFrame(rows), stored.how.environment, llm, stored.folder)


class _Stored(Generic[Settings]):
    """A probe's folder. One that is resumed keeps the settings that are not given again."""

    def __init__(
        self,
        kind: type[Settings],
        info: str,
        prefix: str,
        environment: str,
        settings: Mapping[str, Any],
        out: Folder,
        resume: bool,
    ) -> None:
        self.how = kind.checked(environment=environment, **settings)
        require_luck(self.how.world(), self.how)
        self.name = f"{prefix}-{self.how.environment}-seed{self.how.seed}".lower()
        self.info, self.resume, self.then = info, resume, dict[str, Any]()
        self.folder = known_folder(out, self.name, info, resume)
        if self.folder and _case_file(self.folder, 0).exists():
            self.then = store.read_json(self.folder / info, VERSION)
            kept = {key: value for key, value in self.then.items() if key in kind.model_fields}
            self.how = kind.checked(**{**kept, **settings, "environment": environment})

    def rows(self, llm: str, case: Callable[[int], Iterable[Row]], progress: bool) -> list[Row]:
        """Every case's rows. Those that are not in the folder yet are made, and stored."""
        folder = self.folder = self.folder or folders.default_folder(self.name)
        rows = []
        with folders.claimed(folder, self.info, self.resume):
            now = self.how.model_dump() | {"llm": llm}
            require_same(folder, self.then, now, _MAY_CHANGE)
            store.write_json(folder / self.info, VERSION, now)
            for number in trange(self.how.cases, disable=not progress, leave=False):
                path = _case_file(folder, number)
                if not path.exists():
                    with resumable(number, "cases", folder):
                        store.write_rows(path, [*case(number)])
                rows += store.read_rows(path)
        return rows


def _case_file(folder: Path, number: int) -> Path:
    return folder / "cases" / f"{number:06d}.jsonl.gz"


def _case(how: ProbeSettings, answerer: Answerer, number: int) -> Iterator[Row]:
    good, bad = good_case(how.world(), how, number), bad_case(how.world(), how, number)
    asked = {name: (good, showing) for name, showing in CONDITIONS.items()}
    asked[CONTROL] = bad, CONDITIONS[CONTROL_SHOWN_AS]
    return revisions(how, answerer, number, asked)


def revisions(
    how: ProbeSettings, answerer: Answerer, number: int, asked: Mapping[str, tuple[Trial, Showing]]
) -> Iterator[Row]:
    """The critic's reply under each condition, and what its edit does on fresh episodes."""
    world = how.world()
    blank = Request(
        world, store.derive_seed(how.seed, "probe", number), steps_shown=how.steps_shown
    )
    packs = [evidence_pack(*pair, world.threshold) for pair in asked.values()]
    answers = ask(answerer, [replace(blank, evidence=pack) for pack in packs], how.retries)
    # Every policy meets the same fresh episodes, so one that was not edited changes by exactly 0.
    policies = [*{pack.params for pack in packs} | {a.params for a in answers if a.params}]
    seeds = seeds_for(how.fresh_episodes, how.seed, "fresh", number)
    fresh = {trial.params: trial.mean for trial in play(world, policies, seeds)}
    for (condition, (trial, _)), answer in zip(asked.items(), answers, strict=True):
        revised = answer.params
        yield {
            "case": number,
            "condition": condition,
            "policy": world.space.text(trial.params),
            "revision": revised and world.space.text(revised),
            "distance": revised and world.space.distance(trial.params, revised),
            "before": fresh[trial.params],
            "after": revised and fresh[revised],
            "simulated_episodes": answer.simulated_episodes,
            "attempts": [*map(asdict, answer.attempts)],
        }
