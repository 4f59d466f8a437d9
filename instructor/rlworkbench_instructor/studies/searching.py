"""Kinds of study about policy search. No opening asks a language model."""

import shutil
import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from rlworkbench.core.store import fingerprint, runs_folder
from rlworkbench.r2po.by_choices import VERDICT, reply_by_choices
from rlworkbench.r2po.choice import EVIDENCE, WORDINGS, Choices, case_evidence, choice_prompt
from rlworkbench.r2po.clients import defaults_for, find_client
from rlworkbench.r2po.comparison import Searches, compare_searches
from rlworkbench.r2po.episodes import play
from rlworkbench.r2po.evidence import EvidenceSpec
from rlworkbench.r2po.probe import probe_choice, probe_salience, revisions
from rlworkbench.r2po.prompts import Client, Reply, Request
from rlworkbench.r2po.salience import Salience, bad_case, good_case
from rlworkbench.r2po.settings import VARIANTS, ChoiceSettings, ProbeSettings, SearchSettings
from rlworkbench_instructor.studies.recording import Recorded, as_csv

_UNREAD = {"reason_tokens"}  # by a critic that writes no reasons
_CONTROLS = 8  # bad policies in the study of harm


class ByChance:
    """The control for a model that chooses: it always edits, and any option is as good to it."""

    name = "chance"

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        def chances(reply: str, options: Collection[str]) -> dict[str, float]:
            if reply == VERDICT:
                return {"changed": 1.0, "kept": 0.0}
            return dict.fromkeys(options, 1 / len(options))

        return [reply_by_choices(request, chances, temperature=1.0) for request in requests]


@dataclass(frozen=True)
class SearchStudy(Recorded):
    """Whole searches by a model that answers by choices. Their folders ship, in a zip file."""

    kind = "searches"
    llm: str
    settings: Mapping[str, Any]
    seeds: tuple[int, ...]

    variants = ("R2PO", "ProPS+", "ThreeTraj")

    @property
    def by_choices(self) -> SearchSettings:
        settings = {**self.settings, "answers": "choices"}
        return SearchSettings.checked(**defaults_for(self.llm, settings) | settings)

    def _arms(self, client: Client) -> dict[str, dict[str, Any]]:
        arms = {name: {"variant": name, "llm": client} for name in self.variants}
        arms["random edits"] = {"variant": "R2PO", "llm": ByChance()}
        arms = {name: arm | {"answers": "choices"} for name, arm in arms.items()}
        return arms | {"random search": {"variant": "random-search"}}

    def run(self, **options: Any) -> Searches:
        arms = self._arms(find_client(self.llm, self.by_choices))
        return compare_searches(arms, self.seeds, **self.settings, **options)

    def definition(self) -> dict[str, Any]:
        recipes = {"search": self.by_choices.model_dump()}
        return {"llm": self.llm, "seeds": [*self.seeds], "recipes": recipes}

    def opening(self, seed: int) -> pd.DataFrame:
        """What each variant is asked in two iterations, when chance answers."""
        with tempfile.TemporaryDirectory() as folder:
            short = {**self.settings, "iterations": 2, "out": folder, "progress": False}
            runs = compare_searches(self._arms(ByChance()), [seed], **short).runs
            calls = [call for (search,) in runs.values() for call in search.iteration(2)]
        return pd.DataFrame([[call.answer.attempts[0].prompt for call in calls]])

    def measure(self) -> dict[str, Any]:
        """The searches are kept in the runs folder too, so that the study can be resumed."""
        folder = runs_folder() / self.name
        searches = self.run(out=folder, resume=True)
        shutil.make_archive(str(self.path.with_suffix("")), "zip", folder)
        folders = {arm: [run.folder.name for run in runs] for arm, runs in searches.runs.items()}
        tables = {"results": as_csv(searches.results), "curves": as_csv(searches.curves)}
        return tables | {"folders": folders}


@dataclass(frozen=True)
class HarmStudy(Recorded):
    """A choosing critic's edits to good policies, after the median episode and after the worst."""

    kind = "critiques"
    llm: str
    settings: Mapping[str, Any]

    @property
    def by_choices(self) -> ProbeSettings:
        settings = {**self.settings, "answers": "choices"}
        return ProbeSettings.checked(**defaults_for(self.llm, settings) | settings)

    def run(self) -> pd.DataFrame:
        return _harm(self.by_choices, find_client(self.llm, self.by_choices))

    def definition(self) -> dict[str, Any]:
        return {"llm": self.llm, "recipes": {"probe": self.by_choices.model_dump()}}

    def opening(self, seed: int) -> pd.DataFrame:
        small = replace(self, settings={**self.settings, "cases": 2, "seed": seed})
        return _harm(small.by_choices, ByChance())

    def measure(self) -> dict[str, Any]:
        return {"critiques": as_csv(self.run())}


def _harm(settings: ProbeSettings, critic: Client) -> pd.DataFrame:
    """Each policy in both orders of the options. A bad policy is the positive control."""
    environment = settings.get_environment()
    median, worst = (EvidenceSpec((which,), statistics=True) for which in ("median", "worst"))
    rows = []
    for keep_first, number in tqdm([*product((False, True), range(settings.cases))]):
        good = good_case(environment, settings, number)
        shown = {"median": (good, median), "worst": (good, worst)}
        if number < _CONTROLS:
            shown["bad policy"] = bad_case(environment, settings, number), median
        for row in revisions(settings, critic, number, shown, keep_first):
            (attempt,) = row["attempts"]
            kept = {name: row[name] for name in ("case", "condition", "before", "after")}
            rows.append(
                kept
                | {"keep_first": keep_first, "edited": row["distance"] > 0}
                | {"chance_of_change": attempt["reply"]["choices"][0]["chances"]["changed"]}
                | {"prompt": attempt["prompt"] if number == 0 else ""}
                | {"reply": attempt["reply"]["text"].partition("\n")[0]}
            )
    return pd.DataFrame(rows)


@dataclass(frozen=True)
class ProbeStudy(Recorded):
    """The salience probe, on the simulated critic."""

    kind = "salience"
    settings: Mapping[str, Any]

    def run(self) -> Salience:
        return probe_salience(**self.settings)

    def definition(self) -> dict[str, Any]:
        settings = ProbeSettings.checked(**self.settings).model_dump(exclude=_UNREAD)
        return {"llm": "simulation", "recipes": {"probe": settings}}

    def opening(self, seed: int) -> pd.DataFrame:
        small = {**self.settings, "cases": 2, "fresh_episodes": 10, "seed": seed}
        with tempfile.TemporaryDirectory() as folder:
            return probe_salience(out=folder, progress=False, **small).cases

    def measure(self) -> dict[str, Any]:
        return {"cases": as_csv(self.run().cases.drop(columns=["policy", "revision"]))}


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
        recipes = {"probe": settings.model_dump(exclude=_UNREAD)}
        return {"llm": self.llm, "prompts": prompts, "recipes": recipes}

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
        texts["cut_off"] = [attempt["reply"]["cut_off"] for attempt in last]
        return pd.DataFrame(rows).drop(columns=["case", "simulated_episodes"]).assign(**texts)

    def definition(self) -> dict[str, Any]:
        settings = ChoiceSettings.checked(**self.settings).model_dump()
        return {"llm": self.llm, "policies": self.policies, "recipes": {"probe": settings}}

    def opening(self, seed: int) -> pd.DataFrame:
        return replace(
            self, llm="simulation", settings={**self.settings, "cases": 2, "seed": seed}
        ).run()

    def measure(self) -> dict[str, Any]:
        return {"critiques": as_csv(self.run())}
