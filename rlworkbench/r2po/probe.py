"""Running the two probes. Each shows a critic one policy's episodes in different ways."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import pandas as pd
from tqdm.auto import trange

from rlworkbench.core import store
from rlworkbench.core.errors import UserError
from rlworkbench.r2po.baselines import SIMULATION
from rlworkbench.r2po.choice import MAIN_CONDITIONS, Choices, case_evidence
from rlworkbench.r2po.clients import defaults_for, find_client
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import EvidenceSpec, evidence_pack
from rlworkbench.r2po.prompts import Client, Request, ask
from rlworkbench.r2po.salience import (
    CONDITIONS,
    CONTROL,
    CONTROL_SHOWN_AS,
    Salience,
    bad_case,
    good_case,
)
from rlworkbench.r2po.settings import ChoiceSettings, ProbeSettings

VERSION = 1  # a setting that is newer than a stored probe takes its default
_INFO = {"salience": "probe.json", "choice": "choice.json"}
_MAY_CHANGE = {"cases", "timeout", "retries", "max_tokens", "device"}
Folder = str | os.PathLike[str] | None
Row = dict[str, Any]
Settings = TypeVar("Settings", bound=ProbeSettings)


def probe_salience(
    environment: str = "CartPole-v1",
    llm: str | Client = SIMULATION,
    *,
    out: Folder = None,
    resume: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> Salience:
    """Ask for edits, and play them. Each case is stored as it finishes, with its replies."""
    overrides["environment"] = environment
    defaults = defaults_for(llm, overrides)
    stored = _StoredProbe("salience", ProbeSettings, overrides, out, resume, defaults)
    client = find_client(llm, stored.settings)
    rows = stored.rows(client.name, partial(_salience_case, stored.settings, client), progress)
    cases = pd.DataFrame(row | {"attempts": len(row["attempts"])} for row in rows)
    return Salience(cases, stored.settings.environment, client.name, stored.folder)


def _salience_case(settings: ProbeSettings, client: Client, number: int) -> Iterator[Row]:
    environment = settings.get_environment()
    good = good_case(environment, settings, number)
    conditions = {name: (good, spec) for name, spec in CONDITIONS.items()}
    conditions[CONTROL] = bad_case(environment, settings, number), CONDITIONS[CONTROL_SHOWN_AS]
    return revisions(settings, client, number, conditions)


def revisions(
    settings: ProbeSettings,
    client: Client,
    number: int,
    conditions: Mapping[str, tuple[Trial, EvidenceSpec]],
    keep_first: bool = False,
) -> Iterator[Row]:
    """The critic's reply under each condition, and what its edit does on fresh episodes."""
    environment = settings.get_environment()
    space = environment.space
    seed = store.derive_seed(settings.seed, "probe", number)
    packs = [
        evidence_pack(trial, spec, environment.threshold) for trial, spec in conditions.values()
    ]
    request = Request(
        environment,
        seed,
        steps_shown=settings.steps_shown,
        by_choices=settings.answers == "choices",
        keep_first=keep_first,
    )
    requests = [replace(request, evidence=pack) for pack in packs]
    answers = ask(client, requests, settings.retries)
    # Every policy meets the same fresh episodes, so one that was not edited changes by exactly 0.
    policies = {pack.params for pack in packs} | {a.params for a in answers if a.params}
    fresh_seeds = seeds_for(settings.fresh_episodes, settings.seed, "fresh", number)
    means = {trial.params: trial.mean for trial in play(environment, list(policies), fresh_seeds)}
    for condition, pack, answer in zip(conditions, packs, answers, strict=True):
        revised = answer.params
        yield {
            "case": number,
            "condition": condition,
            "policy": space.text(pack.params),
            "revision": revised and space.text(revised),
            "distance": revised and space.distance(pack.params, revised),
            "before": means[pack.params],
            "after": revised and means[revised],
            "simulated_episodes": answer.simulated_episodes,
            "attempts": [asdict(attempt) for attempt in answer.attempts],
        }


def probe_choice(
    environment: str,
    llm: str,
    *,
    out: Folder = None,
    resume: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> Choices:
    """Ask a local model only whether to change each policy. Nothing is generated."""
    from rlworkbench.r2po.local_model import Chooser  # which loads torch

    overrides["environment"] = environment
    stored = _StoredProbe("choice", ChoiceSettings, overrides, out, resume, {})
    settings = stored.settings
    chooser = cache(partial(Chooser, llm, settings))  # reading stored results needs no model
    if not stored.has_case(settings.cases - 1):
        chooser()  # so that a wrong name is refused before a folder is made

    def case(number: int) -> Iterator[Row]:
        evidence = case_evidence(settings, number)
        if settings.full_cases is not None and number >= settings.full_cases:
            evidence = {condition: evidence[condition] for condition in MAIN_CONDITIONS}
        for row in chooser().chances(evidence):
            yield {"case": number, **row, "evidence": evidence[row["condition"]]}

    rows = stored.rows(llm, case, progress)
    return Choices(pd.DataFrame(rows), settings.environment, llm, stored.folder)


class _StoredProbe(Generic[Settings]):
    """A probe's folder. One that is resumed keeps the settings that are not given again."""

    def __init__(
        self,
        kind: str,
        schema: type[Settings],
        overrides: Row,
        out: Folder,
        resume: bool,
        defaults: Row,
    ) -> None:
        self.settings = schema.checked(**defaults | overrides)
        _require_varying_returns(self.settings)
        self.name = f"{kind}-{self.settings.environment}-seed{self.settings.seed}".lower()
        self.info_file = _INFO[kind]
        self.resume = resume
        self.folder = store.known_folder(out, self.name, self.info_file, resume)
        self.stored_info: Row = {}
        if self.folder and self.has_case(0):
            self.stored_info = store.read_json(self.folder / self.info_file, VERSION)
            kept = {k: v for k, v in self.stored_info.items() if k in schema.model_fields}
            self.settings = schema.checked(**kept | overrides)

    def has_case(self, number: int) -> bool:
        return self.folder is not None and _case_file(self.folder, number).exists()

    def rows(self, llm: str, case: Callable[[int], Iterable[Row]], progress: bool) -> list[Row]:
        """Every case's rows. Those that are not in the folder yet are made, and stored."""
        folder = self.folder = self.folder or store.default_folder(self.name)
        rows = []
        with store.claimed(folder, self.info_file, self.resume):
            info = self.settings.model_dump() | {"llm": llm}
            store.require_same(folder, self.stored_info, info, _MAY_CHANGE)
            store.write_json(folder / self.info_file, VERSION, info)
            for number in trange(self.settings.cases, disable=not progress, leave=False):
                path = _case_file(folder, number)
                if not path.exists():
                    with store.resumable(number, "cases", folder):
                        store.write_rows(path, list(case(number)))
                rows += store.read_rows(path)
        return rows


def _case_file(folder: Path, number: int) -> Path:
    return folder / "cases" / f"{number:06d}.jsonl.gz"


def _require_varying_returns(settings: ProbeSettings) -> None:
    environment = settings.get_environment()
    deterministic = environment.space.is_table and environment.transitions.chance.shape[-1] == 1
    if deterministic or settings.episodes < 3:
        raise UserError("The probe needs at least 3 episodes, and an environment where they vary.")
