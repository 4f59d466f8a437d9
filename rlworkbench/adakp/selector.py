"""What the training loop asks of any way of choosing hints."""

import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import Any

import torch

from rlworkbench.adakp.hints import identity, that_fit, with_hints
from rlworkbench.adakp.mechanisms import top_share, withdraw
from rlworkbench.core.records import Group, Problem, Status
from rlworkbench.core.store import derive_seed
from rlworkbench.training.collectors import Shuffled


class Chooser:
    """A subclass scores hints, and the best `share` of them are shown."""

    share = 1.0
    tokens = 0  # generated so far in order to choose

    def begin_step(self, done: int) -> list[dict[str, Any]]:
        """Called once before each step. Returns a row for each hint that it scored."""
        return []

    def scores(self, problems: Sequence[Problem], seed: int) -> Sequence[Mapping[str, float]]:
        """For each problem, the hints that it may show. A higher score is more wanted."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class HintSelector:
    def __init__(
        self,
        order: Shuffled,
        chooser: Chooser,
        fits: Callable[[Problem], bool],
        withdraw_at: float | None,
    ) -> None:
        self.order, self.chooser, self.fits, self.withdraw_at = order, chooser, fits, withdraw_at
        self.steps = 0
        self.withdrawn: dict[str, list[str]] = {}  # by problem, oldest first
        self.scores: list[dict[str, Any]] = []  # the latest step's scoring pass, if it had one
        self.figures: dict[str, float] = {}
        self._drawn: list[tuple[list[str], bool]] = []  # this step's hints, and whether any was cut

    def select(self, count: int) -> list[Problem]:
        if not self._drawn:  # dynamic sampling asks several times in a step
            self.chooser.tokens = 0
            self.scores = self.chooser.begin_step(self.steps)
        problems = self.order.select(count)
        seed = derive_seed(self.order.seed, "hints", self.order.position)
        return list(map(self._show, problems, self.chooser.scores(problems, seed)))

    def _show(self, problem: Problem, scores: Mapping[str, float]) -> Problem:
        wanted = top_share(scores, self.chooser.share, self.withdrawn.get(identity(problem), ()))
        shown = that_fit(problem, wanted, self.fits)
        self._drawn.append((shown, shown != wanted))
        return with_hints(problem, shown)

    def observe(self, groups: Sequence[Group]) -> None:
        drawn = self._drawn[-len(groups) :]  # a loop of one's own may sample more than it grades
        for group, (shown, _) in zip(groups, drawn, strict=True):
            passed = [r.correct for r in group.rollouts if r.verdict.status != Status.infra_error]
            if passed and self.withdraw_at is not None:
                before = self.withdrawn.get(key := identity(group.problem), [])
                self.withdrawn[key] = withdraw(before, shown, fmean(passed), self.withdraw_at)
        self.figures = {
            "hints_shown": fmean(len(shown) for shown, _ in self._drawn),
            "hints_cut": fmean(cut for _, cut in self._drawn),
            "hint_tokens": self.chooser.tokens,
        }
        self.steps, self._drawn = self.steps + 1, []

    def tables(self) -> dict[str, list[dict[str, Any]]]:
        return {"hints": self.scores}

    def metrics(self) -> dict[str, float]:
        return self.figures

    def state_dict(self) -> dict[str, Any]:
        """Hints go in a tensor, compressed: a checkpoint's header has room for only 100 MB."""
        state = {"withdrawn": self.withdrawn, "chooser": self.chooser.state_dict()}
        packed = bytearray(zlib.compress(json.dumps(state).encode(), level=1))
        hints = torch.frombuffer(packed, dtype=torch.uint8)
        return self.order.state_dict() | {"steps": self.steps, "hints": hints}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.order.load_state_dict(state)
        hints = json.loads(zlib.decompress(state["hints"].numpy()))
        self.chooser.load_state_dict(hints["chooser"])
        self._drawn = []
        self.steps, self.withdrawn = state["steps"], hints["withdrawn"]
