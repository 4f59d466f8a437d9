"""Policy search. An iteration is two calls, K episodes after each, and a choice of what to keep."""

import heapq
import math
import os
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from tqdm.auto import trange

from rlworkbench.core import store
from rlworkbench.core.errors import UserError
from rlworkbench.core.store import derive_seed
from rlworkbench.r2po.baselines import SIMULATION, Baseline
from rlworkbench.r2po.clients import defaults_for, find_client
from rlworkbench.r2po.environments import Params
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import evidence_pack
from rlworkbench.r2po.folder import INFO, Call, Search, load_search
from rlworkbench.r2po.prompts import (
    Answer,
    Client,
    MalformedReply,
    Request,
    ScoredPolicy,
    ask,
    read_params,
)
from rlworkbench.r2po.settings import BASELINES, VARIANTS, SearchSettings, find_variant

# These may change on resuming: they are what one changes after a server has failed or refused.
_MAY_CHANGE = {"iterations", "timeout", "retries", "max_tokens", "history", "steps_shown", "device"}
_EDITS_REMEMBERED = 20  # a rule stops the edits that would test it, so old ones must expire


def keep(calls: list[Call], rule: str) -> list[Call]:
    """Mark what enters the history. Keep-best is "better", and a tie goes to the second."""
    means = {index: call.trial.mean for index, call in enumerate(calls) if call.trial}
    ranked = sorted(means, key=lambda index: (means[index], index), reverse=True)
    kept = {"both": ranked, "better": ranked[:1], "second": list(means)[-1:]}[rule]
    return [replace(call, kept=index in kept) for index, call in enumerate(calls)]


class SearchLoop:
    """Its state follows from the finished iterations, so remembering them again resumes it."""

    def __init__(self, settings: SearchSettings, client: Client) -> None:
        self.settings = settings
        self.client = client
        self.environment = settings.get_environment()
        self.variant = (VARIANTS | BASELINES)[settings.variant]
        self.iteration = 0  # the next one. The warm-up is 0
        self.kept_count = 0  # which numbers the policies in `latest` and `best`
        self.latest: deque[tuple[int, Trial]] = deque(maxlen=settings.history)
        self.best: list[tuple[int, Trial]] = []  # best first, and of equals the latest
        self.edits: deque[tuple[float, float] | None] = deque(maxlen=_EDITS_REMEMBERED)
        self.chosen: Counter[tuple[str, str]] = Counter()  # by a model that answers by choices

    def iterate(self) -> list[Call]:
        """The next iteration's calls. Nothing changes until they are remembered."""
        if self.iteration == 0:
            return self._warm_up()
        first = self._call(0, None)
        second = self._call(1, first)
        return keep([first, second], self.variant.keeps)

    def remember(self, calls: list[Call]) -> None:
        """Add a finished iteration to the history."""
        self.iteration += 1
        for call in calls:
            self.chosen.update(call.answer.chosen)
            if call.kept and call.trial:
                self.kept_count += 1
                self.latest.append((self.kept_count, call.trial))
                candidates = [*self.best, self.latest[-1]]
                self.best = heapq.nlargest(self.settings.history // 2, candidates, _rank)
        if calls[-1].role == "critic":
            before, after = calls[0].trial, calls[-1].trial
            if before and after and before.params != after.params:
                self.edits.append((before.mean, after.mean))
            else:
                self.edits.append(None)

    def result(self) -> dict[str, Any]:
        """The best policy on new episodes. Its stored mean won a contest, so it is too high."""
        environment = self.environment
        _, best = self.best[0]
        seeds = seeds_for(self.settings.fresh_episodes, self.settings.seed, "fresh")
        (fresh,) = play(environment, [best.params], seeds)
        result = {
            "best_return": fresh.mean,
            "best_params": best.params,
            "best_stored_mean": best.mean,
        }
        if environment.space.is_table:
            exact = environment.transitions.expected_return
            result["exact_return"] = exact(environment.max_steps, best.params)
            result["optimal_return"] = exact(environment.max_steps)
        return result

    def _call(self, place: int, before: Call | None) -> Call:
        """The first or second call. The second may know of the episodes of the one `before`."""
        first = before.trial if before else None
        settings, role = self.settings, self.variant.calls[place]
        keeps_both = self.variant.keeps == "both"
        evidence = None
        if role == "critic":
            if first is None and not keeps_both:  # the search call was skipped
                return Call(role, Answer((), None), None)
            reviewed = first or self.latest[-1][1]
            evidence = evidence_pack(reviewed, self.variant.evidence_spec, self._threshold())
        request = Request(
            self.environment,
            seed=derive_seed(settings.seed, "call", self.iteration, place),
            history=self._history(first if role == "again" or keeps_both else None),
            evidence=evidence,
            described=self.variant.described,
            progress=f"This is iteration {self.iteration} of {settings.iterations}.",
            steps_shown=settings.steps_shown,
            by_choices=settings.answers == "choices",
            chosen=self.chosen + before.answer.chosen if before else self.chosen,
        )
        (answer,) = ask(self.client, [request], settings.retries)
        trial = self._play(answer.params, place) if answer.params else None
        return Call(role, answer, trial, threshold=evidence.threshold if evidence else None)

    def _threshold(self) -> float | None:
        if self.settings.adaptive:
            return calibrated_threshold([edit for edit in self.edits if edit])
        return self.environment.threshold

    def _history(self, newest: Trial | None) -> tuple[ScoredPolicy, ...]:
        """The best half of `history` entries, and the latest for the rest, oldest first."""
        shown = dict(self.best)
        if newest:
            shown[self.kept_count + 1] = newest
        for number, trial in reversed(self.latest):
            if len(shown) < self.settings.history:
                shown[number] = trial
        return tuple((shown[number].params, shown[number].mean) for number in sorted(shown))

    def _warm_up(self) -> list[Call]:
        """The same random policies for every variant. The best comes last, for CriticOnly."""
        rng = np.random.default_rng(derive_seed(self.settings.seed, "warm-up"))
        count = self.settings.warmup or self.environment.warmup
        trials = [self._play(self.environment.space.random(rng), place) for place in range(count)]
        trials.sort(key=lambda trial: trial.mean)
        return [Call("warm-up", Answer((), trial.params), trial, kept=True) for trial in trials]

    def _play(self, params: Params, place: int) -> Trial:
        settings = self.settings
        seeds = seeds_for(settings.episodes, settings.seed, "episodes", self.iteration, place)
        return play(self.environment, [params], seeds)[0]


def _rank(entry: tuple[int, Trial]) -> tuple[float, int]:
    number, trial = entry
    return trial.mean, number


def calibrated_threshold(edits: Sequence[tuple[float, float]]) -> float | None:
    """Not in the paper. The τ_c that would have saved most, from (mean before, mean after) pairs.

    A rule at τ would have stopped the edits of policies at or above τ, and it takes three such
    edits to judge it. None means no rule.
    """
    lost = {
        level: sum(before - after for before, after in edits if before >= level)
        for level, _ in edits
        if sum(before >= level for before, _ in edits) >= 3
    }
    best = max(lost, key=lambda level: (lost[level], level), default=None)
    return best if best is not None and lost[best] > 0 else None


def search_policy(
    environment: str,
    variant: str = "R2PO",
    llm: str | Client = SIMULATION,
    *,
    out: str | os.PathLike[str] | None = None,
    resume: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> Search:
    """Search for a policy. Each iteration is stored as it finishes.

    `llm` is "simulation", MODEL@URL, or a local model's hub id or folder. `overrides` are fields
    of `SearchSettings`. On resuming, those that are left out keep their stored values.
    """
    variant = find_variant(variant)
    overrides |= {"environment": environment, "variant": variant}
    settings = SearchSettings.checked(**defaults_for(llm, overrides) | overrides)
    if variant in BASELINES and llm != SIMULATION:
        raise UserError(f"{variant} uses no language model. Leave out --llm.")
    if settings.adaptive and not (VARIANTS | BASELINES)[variant].evidence_spec.rule:
        raise UserError(f"{variant} has no revision rule to adapt. Use the variant R2PO.")
    settings.get_environment().make()  # so that a missing extra is reported before a folder is made
    name = f"{variant.replace('+', '-plus')}-{settings.environment}-seed{settings.seed}".lower()
    folder = store.known_folder(out, name, INFO, resume)
    if folder and (folder / INFO).exists():
        settings = SearchSettings.checked(**vars(load_search(folder).settings) | overrides)
    client = Baseline(variant) if variant in BASELINES else find_client(llm, settings)
    folder = folder or store.default_folder(name)
    search = Search(folder, settings, client.name, result={})
    loop = SearchLoop(settings, client)
    with store.claimed(folder, INFO, resume):
        if (folder / INFO).exists():
            _catch_up(loop, load_search(folder))
        search.write_info()
        end = settings.iterations + 1
        for number in trange(loop.iteration, end, disable=not progress, leave=False):
            with store.resumable(number - 1, "iterations", folder):
                calls = loop.iterate()
                search.write_iteration(number, calls)
            loop.remember(calls)
        search = replace(search, result=loop.result())
        search.write_info()
    return search


def _catch_up(loop: SearchLoop, stored: Search) -> None:
    for calls in stored.iterations():
        loop.remember(calls)
    finished = loop.iteration - 1
    then = vars(stored.settings) | {"llm": stored.answered_by}
    now = vars(loop.settings) | {"llm": loop.client.name}
    # Until a model has answered, a mistyped name can be put right.
    may_change = _MAY_CHANGE if finished > 0 else _MAY_CHANGE | {"llm"}
    store.require_same(stored.folder, then, now, may_change)
    if finished > loop.settings.iterations:
        raise UserError(f"{stored.folder} already has {finished} iterations. Ask for more.")


def replay_search(search: Search) -> list[str]:
    """Read every stored reply and play its episodes again, with no model. Returns what differs."""
    environment = search.settings.get_environment()
    differences = []
    for number, calls in enumerate(search.iterations()):
        for call in calls:
            if call.trial is None:
                continue
            where = f"iteration {number}, {call.role}"
            params = call.trial.params
            if call.answer.attempts:
                try:
                    params = read_params(call.answer.attempts[-1].reply, environment.space)
                except MalformedReply as error:
                    differences.append(f"{where}: as a reply, {error}")
                    continue
            (again,) = play(
                environment, [params], [episode.seed for episode in call.trial.episodes]
            )
            same_returns = all(map(math.isclose, again.returns, call.trial.returns))
            if params != call.trial.params or not same_returns:
                means = f"stored mean {call.trial.mean:g}, and {again.mean:g} from its reply now"
                differences.append(f"{where}: {means}")
    return differences
