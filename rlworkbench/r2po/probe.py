"""The causal probe: one policy and its episodes, shown to a critic in different ways."""

import os
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm.auto import trange

from rlworkbench import folders, store
from rlworkbench.r2po.answerers import find_answerer
from rlworkbench.r2po.cases import bad_case, good_case, require_luck
from rlworkbench.r2po.evidence import evidence_pack
from rlworkbench.r2po.prompts import Request
from rlworkbench.r2po.replies import Answerer, ask
from rlworkbench.r2po.resuming import known_folder, require_same, resumable
from rlworkbench.r2po.salience import CONDITIONS, CONTROL, CONTROL_SHOWN_AS, Salience
from rlworkbench.r2po.settings import ProbeSettings
from rlworkbench.r2po.worlds.catalogue import World
from rlworkbench.r2po.worlds.episodes import play, seeds_for

VERSION = 1
INFO = "probe.json"
_MAY_CHANGE = {"cases", "timeout", "retries", "max_tokens", "device"}


def probe_salience(
    environment: str = "CartPole-v1",
    llm: str | Answerer = "simulation",
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Salience:
    """Each case is stored as it finishes, with its prompts and replies."""
    how = ProbeSettings.checked(environment=environment, **settings)
    require_luck(how.world(), how)
    name, then = f"salience-{how.environment}-seed{how.seed}".lower(), {}
    folder = known_folder(out, name, INFO, resume)
    if folder and _case_file(folder, 0).exists():
        then = store.read_json(folder / INFO, VERSION)
        stored = {key: then[key] for key in then.keys() & ProbeSettings.model_fields.keys()}
        how = ProbeSettings.checked(**stored | settings | {"environment": environment})
    answerer, world, rows = find_answerer(llm, how), how.world(), []
    folder = folder or folders.default_folder(name)
    with folders.claimed(folder, INFO, resume):
        now = how.model_dump() | {"llm": answerer.name}
        require_same(folder, then, now, _MAY_CHANGE)
        store.write_json(folder / INFO, VERSION, now)
        for number in trange(how.cases, disable=not progress, leave=False):
            path = _case_file(folder, number)
            if not path.exists():
                with resumable(number, "cases", folder):
                    store.write_rows(path, [*_case(world, how, answerer, number)])
            rows += [row | {"attempts": len(row["attempts"])} for row in store.read_rows(path)]
    return Salience(pd.DataFrame(rows), world.name, answerer.name, folder)


def _case_file(folder: Path, number: int) -> Path:
    return folder / "cases" / f"{number:06d}.jsonl.gz"


def _case(
    world: World, how: ProbeSettings, answerer: Answerer, number: int
) -> Iterator[dict[str, Any]]:
    good, bad = good_case(world, how, number), bad_case(world, how, number)
    asked = {name: (good, showing) for name, showing in CONDITIONS.items()}
    asked[CONTROL] = bad, CONDITIONS[CONTROL_SHOWN_AS]
    blank = Request(
        world, store.derive_seed(how.seed, "probe", number), steps_shown=how.steps_shown
    )
    packs = [evidence_pack(*pair, world.threshold) for pair in asked.values()]
    answers = ask(answerer, [replace(blank, evidence=pack) for pack in packs], how.retries)
    # Every policy meets the same fresh episodes, so one that was not edited changes by exactly 0.
    policies = [*{good.params, bad.params, *(a.params for a in answers if a.params)}]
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
