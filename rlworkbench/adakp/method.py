"""Hints as a plug: the selector that a recipe's `hints` adds to any method, and its gate."""

import logging
import random
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from tqdm.auto import tqdm

from rlworkbench.adakp.baselines import AtRandom, Fixed, Searched, Trials, by_css, by_leave_one_out
from rlworkbench.adakp.gate import Gate, measure_gate
from rlworkbench.adakp.hints import distinct_hints, kept_hints
from rlworkbench.adakp.online import AdaKP
from rlworkbench.adakp.proxy import FILE_NAME, Cache, Proxy, Scored
from rlworkbench.adakp.selector import Chooser, HintSelector
from rlworkbench.core.errors import UserError
from rlworkbench.core.folders import runs_folder
from rlworkbench.core.records import Problem
from rlworkbench.core.store import fingerprint
from rlworkbench.grpo.method import Method
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.recipe import HINT_SETTINGS, Recipe
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.learner import Learner
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.setup import Setup


def with_hints(method: Method, recipe: Recipe) -> Method:
    if recipe.rollouts_from:
        raise UserError("rollouts_from replays another run's prompts, so it needs hints=none.")
    if recipe.curriculum or method.from_solutions or recipe.sft_steps:
        raise UserError("SFT and a curriculum both need hints=none.")
    if method.selector:
        raise UserError(f"{method.name} has its own selector, so it needs hints=none.")
    footprint = replace(method.footprint, frozen=method.footprint.frozen + _is_frozen(recipe))
    return replace(method, selector=Hinted, reads=method.reads + HINT_SETTINGS, footprint=footprint)


def _is_frozen(recipe: Recipe) -> bool:
    """Whether the initial weights choose the hints."""
    if recipe.hints == "adakp":
        return recipe.proxy_model == "frozen"
    return recipe.hints in ("leave_one_out", "css")


class Hinted(HintSelector):
    """The selector of a run: it is made from the learner, and passes the gate before it starts."""

    def __init__(self, learner: Learner) -> None:
        recipe, problems = learner.recipe, learner.task.train
        require_hints(problems, recipe.data)
        self.learner = learner
        limit, encode = learner.prompt_limit, learner.policy.chat.encode
        super().__init__(
            order=Shuffled(problems, recipe.seed),
            chooser=_chooser(learner, learner.progress),
            fits=lambda problem: len(encode(problem)) <= limit,
            withdraw_at=recipe.withdraw_at,
        )

    def describe(self) -> dict[str, Any]:
        hints_of = kept_hints if self.learner.recipe.hints == "file" else distinct_hints
        return {"hint_lists": fingerprint([hints_of(problem) for problem in self.order.problems])}

    def preflight(self) -> dict[str, Any]:
        """The gate's result, for the run's record. Only a pass lets training start unasked."""
        recipe = self.learner.recipe
        if recipe.hints != "adakp" or recipe.gate == "skip":
            return {}
        result = _gate(self.learner, self.learner.progress)
        if not result.passed:
            if recipe.gate == "stop":
                raise UserError(f"{result!r} To train all the same, set gate=warn or gate=skip.")
            logging.getLogger(__name__).warning("%r Training all the same.", result)
        return {"gate": result.summary()}


def proxy_of(setup: Setup, policy: Policy) -> Proxy:
    cache = Cache(runs_folder() / FILE_NAME if setup.recipe.score_cache else None)
    return Proxy(setup.sampler_for(policy), setup.recipe, cache)


def trials_of(setup: Setup, policy: Policy) -> Trials:
    recipe, sampler, verifier = setup.recipe, setup.sampler_for(policy), setup.grader.verifier
    return Trials(sampler, verifier, recipe.sampling, recipe.hint_samples, recipe.max_prompt_length)


def require_hints(problems: Sequence[Problem], data: str) -> None:
    if not sum(len(distinct_hints(problem)) for problem in problems):
        raise UserError(
            f"No problem of {data} has hints. Add a knowledge_points column, or name "
            "yours with --column knowledge_points=NAME."
        )


def _chooser(setup: Setup, progress: bool) -> Chooser:
    recipe, problems = setup.recipe, setup.task.train
    if recipe.hints == "random":
        return AtRandom(recipe.hint_share)
    if recipe.hints == "all":
        return Fixed(distinct_hints)
    if recipe.hints == "file":
        for problem in problems:
            kept_hints(problem)  # a bad row is refused before the first step
        return Fixed(kept_hints)
    frozen = Reference(setup.policy) if _is_frozen(recipe) else None

    def scorer() -> AbstractContextManager[Policy]:
        return frozen.active() if frozen else nullcontext(setup.policy)

    def score(some: Sequence[Problem], seed: int) -> Iterator[Scored]:
        with scorer() as model:
            found = proxy_of(setup, model).score(some, seed)
            yield from tqdm(found, "hints", len(some), leave=False, disable=not progress, delay=2)

    @contextmanager
    def trials() -> Iterator[Trials]:
        with scorer() as model:
            yield trials_of(setup, model)

    if recipe.hints == "adakp":
        return AdaKP(problems, score, recipe)
    if recipe.hints == "css":
        return Searched(by_css, trials)
    return Searched(by_leave_one_out, trials, recipe.hint_share)


def gate(recipe: RecipeLike, *, progress: bool = False, **overrides: Any) -> Gate:
    """Check the entropy proxy against leave-one-out accuracy, on a recipe's model and data."""
    setup = Setup(load_recipe(recipe, **overrides))
    require_hints([*setup.task.validation, *setup.task.train], setup.recipe.data)
    return _gate(setup, progress)


def _gate(setup: Setup, progress: bool) -> Gate:
    """On validation problems, and training problems where those are too few. Never on the test."""
    rng, task, policy = random.Random(setup.recipe.seed), setup.task, setup.policy
    problems = [p for some in (task.validation, task.train) for p in rng.sample(some, len(some))]
    with threads_for(policy.model):
        trials = replace(trials_of(setup, policy), progress=progress)
        return measure_gate(problems, proxy_of(setup, policy), trials, setup.recipe.seed)
