"""From a recipe to its hint selector and its gate."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from rlworkbench.adakp import proxy
from rlworkbench.adakp.baselines import AtRandom, Fixed, Searched, Trials, by_css, by_leave_one_out
from rlworkbench.adakp.gate import Gate, measure_gate
from rlworkbench.adakp.online import AdaKP
from rlworkbench.adakp.proxy import Proxy, Scored
from rlworkbench.adakp.selector import Chooser, HintSelector
from rlworkbench.core.errors import UserError
from rlworkbench.core.folders import runs_folder
from rlworkbench.core.records import Problem
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.tasks.hint_sources import kept_hints
from rlworkbench.tasks.hints import distinct_hints
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.recipe import RecipeLike, load_recipe
from rlworkbench.training.setup import Parts


def proxy_of(parts: Parts, policy: Policy) -> Proxy:
    how = parts.recipe.hinting
    scores = proxy.Cache(runs_folder() / proxy.FILE_NAME if how.score_cache else None)
    return Proxy(parts.sampler_for(policy), how, parts.recipe.max_prompt_length, scores)


def trials_of(parts: Parts, policy: Policy) -> Trials:
    recipe, sampler, verifier = parts.recipe, parts.sampler_for(policy), parts.grader.verifier
    return Trials(sampler, verifier, recipe.sampling, recipe.hint_samples, recipe.max_prompt_length)


def hint_selector(parts: Parts, order: Shuffled, progress: bool) -> HintSelector:
    require_hints(parts.task.train, parts.recipe.data)
    limit, encode = parts.prompt_limit, parts.policy.chat.encode
    chooser, withdraw_at = _chooser(parts, progress), parts.recipe.withdraw_at
    return HintSelector(order, chooser, lambda problem: len(encode(problem)) <= limit, withdraw_at)


def require_hints(problems: Sequence[Problem], data: str) -> None:
    if not sum(len(distinct_hints(problem)) for problem in problems):
        raise UserError(
            f"No problem of {data} has hints. Add a knowledge_points column, or name "
            "yours with --column knowledge_points=NAME."
        )


def _chooser(parts: Parts, progress: bool) -> Chooser:
    how, problems = parts.recipe.hinting, parts.task.train
    if how.hints == "random":
        return AtRandom(how.hint_share)
    if how.hints == "all":
        return Fixed(distinct_hints)
    if how.hints == "file":
        for problem in problems:
            kept_hints(problem)  # a bad row is refused before the first step
        return Fixed(kept_hints)
    live = how.hints == "adakp" and how.proxy_model == "live"
    frozen = None if live else Reference(parts.policy)

    def scorer() -> AbstractContextManager[Policy]:
        return frozen.active() if frozen else nullcontext(parts.policy)

    def score(some: Sequence[Problem], seed: int) -> Iterator[Scored]:
        with scorer() as model:
            found = proxy_of(parts, model).score(some, seed)
            yield from tqdm(found, "hints", len(some), leave=False, disable=not progress, delay=2)

    @contextmanager
    def trials() -> Iterator[Trials]:
        with scorer() as model:
            yield trials_of(parts, model)

    if how.hints == "adakp":
        horizon = how.rescore_horizon or parts.recipe.steps
        return AdaKP(problems, score, how, horizon, parts.recipe.seed)
    if how.hints == "css":
        return Searched(by_css, trials)
    return Searched(by_leave_one_out, trials, how.hint_share)


def gate(recipe: RecipeLike, *, progress: bool = False, **overrides: Any) -> Gate:
    """Check the entropy proxy against leave-one-out accuracy, on a recipe's model and data."""
    parts = Parts(load_recipe(recipe, **overrides))
    require_hints([*parts.task.validation, *parts.task.train], parts.recipe.data)
    return _gate(parts, progress)


def _gate(parts: Parts, progress: bool) -> Gate:
    """On validation problems, and training problems where those are too few. Never on the test."""
    rng, task, policy = random.Random(parts.recipe.seed), parts.task, parts.policy
    problems = [p for some in (task.validation, task.train) for p in rng.sample(some, len(some))]
    with threads_for(policy.model):
        trials = replace(trials_of(parts, policy), progress=progress)
        return measure_gate(problems, proxy_of(parts, policy), trials, parts.recipe.seed)


def preflight(parts: Parts, progress: bool) -> dict[str, Any]:
    """The gate's result for the run's description. Only a pass lets training start unasked."""
    how = parts.recipe.hinting
    if how.hints != "adakp" or how.gate == "skip":
        return {}
    found = _gate(parts, progress)
    if not found.passed:
        if how.gate == "stop":
            raise UserError(f"{found!r} To train all the same, set gate=warn or gate=skip.")
        logging.getLogger(__name__).warning("%r Training all the same.", found)
    return {"gate": found.summary()}
