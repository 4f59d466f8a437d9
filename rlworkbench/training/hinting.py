"""From a recipe to its hint selector and its gate."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from rlworkbench.adakp import cache
from rlworkbench.adakp.baselines import AtRandom, Fixed, Searched, by_css, by_leave_one_out
from rlworkbench.adakp.chooser import Chooser
from rlworkbench.adakp.gate import Gate, measure_gate
from rlworkbench.adakp.online import AdaKP
from rlworkbench.adakp.scoring import Proxy, Scored
from rlworkbench.adakp.subsets import Trials
from rlworkbench.errors import UserError
from rlworkbench.evaluation.accuracy import prompt_limit
from rlworkbench.folders import runs_folder
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.records import Problem
from rlworkbench.rewards.grader import Verifier
from rlworkbench.store import fingerprint
from rlworkbench.tasks.hint_sources import kept_hints
from rlworkbench.tasks.hints import distinct_hints
from rlworkbench.tasks.task import Task, find_verifier
from rlworkbench.training import assembly
from rlworkbench.training.hinted import Hinted
from rlworkbench.training.plugs import Shuffled
from rlworkbench.training.recipe import Recipe, RecipeLike, load_recipe

log = logging.getLogger(__name__)


def proxy_of(recipe: Recipe, policy: Policy) -> Proxy:
    path = runs_folder() / cache.FILE_NAME if recipe.score_cache else None
    sampler = assembly.sampler_of(recipe, policy)
    return Proxy(sampler, recipe.hinting, recipe.max_prompt_length, cache.Cache(path))


def trials_of(recipe: Recipe, policy: Policy, verifier: Verifier) -> Trials:
    sampler = assembly.sampler_of(recipe, policy)
    return Trials(sampler, verifier, recipe.sampling, recipe.hint_samples, recipe.max_prompt_length)


def selector_of(
    recipe: Recipe, task: Task, policy: Policy, verifier: Verifier, progress: bool
) -> Hinted | Shuffled:
    order = Shuffled(task.train, recipe.seed)
    if recipe.hints == "none":
        return order
    require_hints(task.train, recipe)
    limit = prompt_limit(policy, recipe.sampling, recipe.max_prompt_length)
    chooser = _chooser(recipe, task.train, policy, verifier, progress)
    return Hinted(order, chooser, lambda p: len(policy.chat.encode(p)) <= limit, recipe.withdraw_at)


def description(recipe: Recipe, task: Task) -> dict[str, str]:
    """So that a run cannot resume with other hints than its state was made for."""
    hints_of = kept_hints if recipe.hints == "file" else distinct_hints
    return (
        {} if recipe.hints == "none" else {"hint_lists": fingerprint([*map(hints_of, task.train)])}
    )


def require_hints(problems: Sequence[Problem], recipe: Recipe) -> None:
    if not sum(len(distinct_hints(problem)) for problem in problems):
        raise UserError(
            f"No problem of {recipe.data} has hints. Add a knowledge_points column, or name "
            "yours with --column knowledge_points=NAME."
        )


def _chooser(
    recipe: Recipe, problems: Sequence[Problem], policy: Policy, verifier: Verifier, progress: bool
) -> Chooser:
    if recipe.hints == "random":
        return AtRandom(recipe.hint_share)
    if recipe.hints == "all":
        return Fixed(distinct_hints)
    if recipe.hints == "file":
        for problem in problems:
            kept_hints(problem)  # a bad row is refused before the first step
        return Fixed(kept_hints)
    live = recipe.hints == "adakp" and recipe.proxy_model == "live"
    frozen = None if live else Reference(policy)

    def scorer() -> AbstractContextManager[Policy]:
        return frozen.active() if frozen else nullcontext(policy)

    def score(some: Sequence[Problem], seed: int) -> Iterator[Scored]:
        with scorer() as model:
            found = proxy_of(recipe, model).score(some, seed)
            yield from tqdm(found, "hints", len(some), leave=False, disable=not progress, delay=2)

    @contextmanager
    def trials() -> Iterator[Trials]:
        with scorer() as model:
            yield trials_of(recipe, model, verifier)

    if recipe.hints == "adakp":
        horizon = recipe.rescore_horizon or recipe.steps
        return AdaKP(problems, score, recipe.hinting, horizon, recipe.seed)
    if recipe.hints == "css":
        return Searched(by_css, trials)
    return Searched(by_leave_one_out, trials, recipe.hint_share)


def gate(recipe: RecipeLike, *, progress: bool = False, **overrides: Any) -> Gate:
    """Check the entropy proxy against leave-one-out accuracy, on a recipe's model and data."""
    settings = load_recipe(recipe, **overrides)
    task = assembly.task_of(settings)
    require_hints([*task.validation, *task.train], settings)
    verifier = find_verifier(assembly.verifier_of(settings, task))
    return gate_of(settings, task, assembly.policy_of(settings), verifier, progress)


def gate_of(
    recipe: Recipe, task: Task, policy: Policy, verifier: Verifier, progress: bool = False
) -> Gate:
    """On validation problems, and training problems where those are too few. Never on the test."""
    rng = random.Random(recipe.seed)
    problems = [p for some in (task.validation, task.train) for p in rng.sample(some, len(some))]
    with threads_for(policy.model):
        proxy, trials = proxy_of(recipe, policy), trials_of(recipe, policy, verifier)
        return measure_gate(problems, proxy, replace(trials, progress=progress), recipe.seed)


def preflight(
    recipe: Recipe, task: Task, policy: Policy, verifier: Verifier, progress: bool
) -> dict[str, Any]:
    """The gate's result for the run's description. Only a pass lets training start unasked."""
    if recipe.hints != "adakp" or recipe.gate == "skip":
        return {}
    found = gate_of(recipe, task, policy, verifier, progress)
    if not found.passed:
        if recipe.gate == "stop":
            raise UserError(f"{found!r} To train all the same, set gate=warn or gate=skip.")
        log.warning("%r Training all the same.", found)
    return {"gate": found.summary()}
