"""How hints plug in to the trainer: a selector that adds them to any method's problems."""

import json
import logging
import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch
from tqdm.auto import tqdm

from rlworkbench.adakp.baselines import AtRandom, Fixed, Searched, Trials, by_css, by_leave_one_out
from rlworkbench.adakp.gate import Gate, measure_gate
from rlworkbench.adakp.hints import (
    Chooser,
    distinct_hints,
    kept_hints,
    problem_key,
    require_hints,
    show_hints,
    that_fit,
)
from rlworkbench.adakp.online import AdaKP, top_share, withdraw
from rlworkbench.adakp.proxy import Proxy, Scored
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem, Status
from rlworkbench.core.store import derive_seed, fingerprint
from rlworkbench.grpo.method import Method
from rlworkbench.policy.model import Policy, Reference
from rlworkbench.recipe import HINT_SETTINGS, Recipe
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.learner import Learner
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.setup import Setup


def with_hints(method: Method, recipe: Recipe) -> Method:
    """The method, training on prompts that show the hints which `recipe.hints` chooses."""
    if recipe.rollouts_from:
        raise UserError("rollouts_from replays another run's prompts, so it needs hints=none.")
    if recipe.curriculum or method.from_solutions or recipe.sft_steps:
        raise UserError("SFT and a curriculum both need hints=none.")
    if method.selector:
        raise UserError(f"{method.name} has its own selector, so it needs hints=none.")
    footprint = method.footprint
    if _uses_initial_weights(recipe):
        footprint = replace(footprint, frozen=footprint.frozen + 1)
    reads = method.reads + HINT_SETTINGS
    return replace(method, selector=HintSelector, reads=reads, footprint=footprint)


def gate(recipe: RecipeLike, *, progress: bool = False, **overrides: Any) -> Gate:
    """Check the entropy proxy against leave-one-out accuracy, on a recipe's model and data."""
    setup = Setup(load_recipe(recipe, **overrides))
    require_hints([*setup.task.validation, *setup.task.train], setup.recipe.data)
    return measure_gate(setup, progress)


class HintSelector:
    """Takes the problems in a shuffled order, and shows the hints that a chooser wants."""

    def __init__(self, learner: Learner) -> None:
        require_hints(learner.task.train, learner.recipe.data)
        self.learner, self.recipe = learner, learner.recipe
        self.order = Shuffled(learner.task.train, self.recipe.seed)
        self.chooser = _chooser(learner)
        self.steps = 0
        self.withdrawn: dict[str, list[str]] = {}  # by problem, oldest first
        self.scoring_pass: list[dict[str, Any]] = []  # the latest step's, if it had one
        self.figures: dict[str, float] = {}
        self._drawn: list[tuple[list[str], bool]] = []  # this step's hints, and whether any was cut

    def preflight(self) -> dict[str, Any]:
        """The gate's result, for the run's record. Only a pass lets training start unasked."""
        if self.recipe.hints != "adakp" or self.recipe.gate == "skip":
            return {}
        result = measure_gate(self.learner, self.learner.progress)
        if not result.passed:
            if self.recipe.gate == "stop":
                raise UserError(f"{result!r} To train all the same, set gate=warn or gate=skip.")
            logging.getLogger(__name__).warning("%r Training all the same.", result)
        return {"gate": result.summary()}

    def select(self, count: int) -> list[Problem]:
        """The next problems, each showing its best hints that are not withdrawn and that fit."""
        if not self._drawn:  # dynamic sampling asks several times in a step
            self.chooser.tokens = 0
            self.scoring_pass = self.chooser.begin_step(self.steps)
        problems = self.order.select(count)
        seed = derive_seed(self.recipe.seed, "hints", self.order.position)
        encode, limit = self.learner.policy.chat.encode, self.learner.prompt_limit
        hinted = []
        for problem, scores in zip(problems, self.chooser.scores(problems, seed), strict=True):
            withdrawn = self.withdrawn.get(problem_key(problem), [])
            wanted = top_share(scores, self.chooser.share, withdrawn)
            shown = that_fit(problem, wanted, encode, limit)
            self._drawn.append((shown, shown != wanted))
            hinted.append(show_hints(problem, shown))
        return hinted

    def observe(self, groups: Sequence[Group]) -> None:
        """End the step: withdraw hints or give them back, by each group's pass rate."""
        threshold = self.recipe.withdraw_at
        drawn = self._drawn[-len(groups) :]  # a loop of one's own may sample more than it grades
        for group, (shown, _) in zip(groups, drawn, strict=True):
            passed = [r.correct for r in group.rollouts if r.verdict.status != Status.infra_error]
            if passed and threshold is not None:
                key = problem_key(group.problem)
                before = self.withdrawn.get(key, [])
                self.withdrawn[key] = withdraw(before, shown, fmean(passed), threshold)
        self.figures = {
            "hints_shown": fmean(len(shown) for shown, _ in self._drawn),
            "hints_cut": fmean(cut for _, cut in self._drawn),
            "hint_tokens": self.chooser.tokens,
        }
        self.steps += 1
        self._drawn = []

    def describe(self) -> dict[str, Any]:
        """A hash of the hints, so that a run does not resume with others."""
        hints_of = kept_hints if self.recipe.hints == "file" else distinct_hints
        return {"hint_lists": fingerprint([hints_of(problem) for problem in self.order.problems])}

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return {"hints": self.scoring_pass}

    def metrics(self) -> dict[str, float]:
        return self.figures

    def state_dict(self) -> dict[str, Any]:
        """Hints go in a tensor, compressed: a checkpoint's header has room for only 100 MB."""
        state = {"withdrawn": self.withdrawn, "chooser": self.chooser.state_dict()}
        packed = bytearray(zlib.compress(json.dumps(state).encode(), level=1))
        hints = torch.frombuffer(packed, dtype=torch.uint8)
        return self.order.state_dict() | {"steps": self.steps, "hints": hints}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        hints = json.loads(zlib.decompress(state["hints"].numpy()))
        self.order.load_state_dict(state)
        self.chooser.load_state_dict(hints["chooser"])
        self.steps = state["steps"]
        self.withdrawn = hints["withdrawn"]
        self._drawn = []


def _uses_initial_weights(recipe: Recipe) -> bool:
    if recipe.hints == "adakp":
        return recipe.proxy_model == "frozen"
    return recipe.hints in ("leave_one_out", "css")


def _chooser(learner: Learner) -> Chooser:
    recipe = learner.recipe
    frozen = Reference(learner.policy) if _uses_initial_weights(recipe) else None

    def scoring_policy() -> AbstractContextManager[Policy]:
        return frozen.active() if frozen else nullcontext(learner.policy)

    def score(problems: Sequence[Problem], seed: int) -> Iterator[Scored]:
        with scoring_policy() as policy:
            results = Proxy.of(learner, policy).score(problems, seed)
            quiet = not learner.progress
            yield from tqdm(results, "hints", len(problems), leave=False, disable=quiet, delay=2)

    @contextmanager
    def open_trials() -> Iterator[Trials]:
        with scoring_policy() as policy:
            yield Trials.of(learner, policy)

    match recipe.hints:
        case "adakp":
            return AdaKP(learner.task.train, score, recipe)
        case "random":
            return AtRandom(recipe.hint_share)
        case "leave_one_out":
            return Searched(by_leave_one_out, open_trials, recipe.hint_share)
        case "css":
            return Searched(by_css, open_trials)
        case "file":
            for problem in learner.task.train:
                kept_hints(problem)  # a bad row is refused before the first step
            return Fixed(kept_hints)
    return Fixed(distinct_hints)  # all
