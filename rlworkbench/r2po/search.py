"""A whole policy search: running it, resuming it, and playing it again from its records."""

import math
import os
from dataclasses import replace
from typing import Any

from tqdm.auto import trange

from rlworkbench.core import folders
from rlworkbench.core.errors import UserError
from rlworkbench.core.folders import known_folder, require_same, resumable
from rlworkbench.r2po.baselines import Baseline
from rlworkbench.r2po.clients import find_answerer
from rlworkbench.r2po.episodes import play
from rlworkbench.r2po.folder import INFO, Search, load_search, write_info, write_iteration
from rlworkbench.r2po.loop import Loop
from rlworkbench.r2po.prompts import Answerer, Malformed, read_params
from rlworkbench.r2po.settings import BASELINES, VARIANTS, SearchSettings, find_variant

# These may change on resuming: they are what one changes after a server has failed or refused.
_MAY_CHANGE = {"iterations", "timeout", "retries", "max_tokens", "history", "steps_shown", "device"}


def search_policy(
    environment: str,
    variant: str = "R2PO",
    llm: str | Answerer = "simulation",
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Search:
    """Search for a policy. Each iteration is stored as it finishes."""
    settings |= {"environment": environment, "variant": find_variant(variant)}
    how = SearchSettings.checked(**settings)
    if how.variant in BASELINES and llm != "simulation":
        raise UserError(f"{how.variant} uses no language model. Leave out --llm.")
    if how.adaptive and not (VARIANTS | BASELINES)[how.variant].showing.rule:
        raise UserError(f"{how.variant} has no revision rule to adapt. Use the variant R2PO.")
    how.world().space  # noqa: B018  (a missing extra is reported before a folder is made)
    name = f"{how.variant.replace('+', '-plus')}-{how.environment}-seed{how.seed}".lower()
    folder = known_folder(out, name, INFO, resume)
    if folder and (folder / INFO).exists():
        how = SearchSettings.checked(**vars(load_search(folder).settings) | settings)
    answerer = Baseline(how.variant) if how.variant in BASELINES else find_answerer(llm, how)
    folder = folder or folders.default_folder(name)
    search, loop = Search(folder, how, answerer.name, {}), Loop(how, answerer)
    with folders.claimed(folder, INFO, resume):
        if (folder / INFO).exists():
            _catch_up(loop, load_search(folder), search)
        write_info(search)
        for number in trange(loop.done + 1, how.iterations + 1, disable=not progress, leave=False):
            with resumable(loop.done, "iterations", folder):
                calls = loop.iterate()
                write_iteration(folder, number, calls)
            loop.remember(calls)
        search = replace(search, result=_result(loop))
        write_info(search)
    return search


def _catch_up(loop: Loop, old: Search, new: Search) -> None:
    then, now = ({**vars(s.settings), "llm": s.answered_by} for s in (old, new))
    for calls in old.iterations():
        loop.remember(calls)
    unasked = {"llm"} if loop.done < 1 else set()  # so that a mistyped name can be put right
    require_same(old.folder, then, now, _MAY_CHANGE | unasked)
    if loop.done > new.settings.iterations:
        raise UserError(f"{old.folder} already has {loop.done} iterations. Ask for more.")


def _result(loop: Loop) -> dict[str, Any]:
    fresh, world = loop.fresh(), loop.world
    result = {"best_return": fresh.mean, "best_params": fresh.params}
    result |= {"best_stored_mean": loop.best[0][1].mean}
    if world.space.whole:
        exact = world.transitions.expected_return
        result |= {"exact_return": exact(world.max_steps, fresh.params)}
        result |= {"optimal_return": exact(world.max_steps)}
    return result


def replay_search(search: Search) -> list[str]:
    """Read every stored reply and play its episodes again, with no model. Returns what differs."""
    world, differences = search.settings.world(), []
    for number, calls in enumerate(search.iterations()):
        for call in calls:
            if call.trial is None:
                continue
            params = call.trial.params
            if call.answer.attempts:
                try:
                    params = read_params(call.answer.attempts[-1].reply, world.space)
                except Malformed as error:
                    differences.append(f"iteration {number}, {call.role}: as a reply, {error}")
                    continue
            (again,) = play(world, [params], [episode.seed for episode in call.trial.episodes])
            same = all(map(math.isclose, again.returns, call.trial.returns))
            if params != call.trial.params or not same:
                differences.append(
                    f"iteration {number}, {call.role}: stored mean {call.trial.mean:g}, and "
                    f"{again.mean:g} from its reply now"
                )
    return differences
