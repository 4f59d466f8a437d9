"""One iteration of policy search: two calls, K episodes after each, and what is kept."""

import heapq
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from rlworkbench.core.store import derive_seed
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import calibrated_threshold, evidence_pack
from rlworkbench.r2po.policies import Params
from rlworkbench.r2po.prompts import Answer, Answerer, Request, Tried, ask
from rlworkbench.r2po.settings import BASELINES, VARIANTS, SearchSettings

_MEMORY = 20  # iterations. A rule stops the edits that would test it, so old evidence must expire.


@dataclass(frozen=True)
class Call:
    role: str  # "warm-up", "search", "again" or "critic"
    answer: Answer
    trial: Trial | None  # None if the call was skipped
    kept: bool = False
    threshold: float | None = None  # the τ_c in its prompt


def keep(calls: list[Call], rule: str) -> list[Call]:
    """Mark what enters the history. Keep-best is "better", and a tie goes to the first."""
    means = {index: call.trial.mean for index, call in enumerate(calls) if call.trial}
    ranked = sorted(means, key=lambda index: -means[index])
    kept = {"both": ranked, "better": ranked[:1], "second": [*means][-1:]}[rule]
    return [replace(call, kept=index in kept) for index, call in enumerate(calls)]


class Loop:
    """Its state follows from the finished iterations, so remembering them again resumes it."""

    def __init__(self, settings: SearchSettings, answerer: Answerer) -> None:
        self.settings, self.answerer, self.world = settings, answerer, settings.world()
        self.variant = (VARIANTS | BASELINES)[settings.variant]
        self.done = -1  # the warm-up is iteration 0
        self.kept = 0
        self.latest: deque[tuple[int, Trial]] = deque(maxlen=settings.history)
        self.best: list[tuple[int, Trial]] = []  # best first, and of equals the latest
        self.edits: deque[tuple[float, float] | None] = deque(maxlen=_MEMORY)

    def iterate(self) -> list[Call]:
        if self.done < 0:
            return self._warm_up()
        first = self._call(0, None)
        return keep([first, self._call(1, first.trial)], self.variant.keeps)

    def remember(self, calls: list[Call]) -> None:
        self.done += 1
        for trial in (call.trial for call in calls if call.kept and call.trial):
            self.kept += 1
            self.latest.append((self.kept, trial))
            entries = [*self.best, self.latest[-1]]
            self.best = heapq.nlargest(self.settings.history // 2, entries, _rank)
        before, after = calls[0].trial, calls[-1].trial
        if calls[-1].role == "critic":
            edited = before and after and before.params != after.params
            self.edits.append((before.mean, after.mean) if before and after and edited else None)

    def _call(self, place: int, first: Trial | None) -> Call:
        role, how, number = self.variant.calls[place], self.settings, self.done + 1
        knows = first if role == "again" or self.variant.keeps == "both" else None
        evidence = None
        if role == "critic":
            reviewed = first or (self.latest[-1][1] if self.variant.keeps == "both" else None)
            if reviewed is None:  # the search call was skipped
                return Call(role, Answer((), None), None)
            edits = [edit for edit in self.edits if edit]
            threshold = calibrated_threshold(edits) if how.adaptive else self.world.threshold
            evidence = evidence_pack(reviewed, self.variant.showing, threshold)
        request = Request(
            self.world,
            derive_seed(how.seed, "call", number, place),
            self._history(knows),
            evidence,
            self.variant.described,
            f"This is iteration {number} of {how.iterations}.",
            how.steps_shown,
        )
        (answer,) = ask(self.answerer, [request], how.retries)
        trial = self._trial(answer.params, number, place) if answer.params else None
        return Call(role, answer, trial, threshold=evidence.threshold if evidence else None)

    def _history(self, newest: Trial | None) -> tuple[Tried, ...]:
        """The best half of `history` entries, and the latest for the rest, oldest first."""
        shown = dict(self.best) | ({self.kept + 1: newest} if newest else {})
        for number, trial in reversed(self.latest):
            if len(shown) < self.settings.history:
                shown[number] = trial
        return tuple((shown[number].params, shown[number].mean) for number in sorted(shown))

    def _warm_up(self) -> list[Call]:
        """The same random policies for every variant. The best comes last, for CriticOnly."""
        rng = np.random.default_rng(derive_seed(self.settings.seed, "warm-up"))
        count = self.settings.warmup or self.world.warmup
        trials = [self._trial(self.world.space.random(rng), 0, place) for place in range(count)]
        trials.sort(key=lambda trial: trial.mean)
        return [Call("warm-up", Answer((), trial.params), trial, kept=True) for trial in trials]

    def _trial(self, params: Params, *place: int) -> Trial:
        seeds = seeds_for(self.settings.episodes, self.settings.seed, "episodes", *place)
        return play(self.world, [params], seeds)[0]

    def fresh(self) -> Trial:
        """The best policy on new episodes. Its stored mean won a contest, so it is too high."""
        seeds = seeds_for(self.settings.fresh_episodes, self.settings.seed, "fresh")
        return play(self.world, [self.best[0][1].params], seeds)[0]


def _rank(entry: tuple[int, Trial]) -> tuple[float, int]:
    return entry[1].mean, entry[0]
