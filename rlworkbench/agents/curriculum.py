"""A curriculum: train on one stage of problems, until held-out ones pass that stage's gates."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Problem
from rlworkbench.rlvr.components import conduct
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.setup import Setup

AT_LEAST = {"success": 0.8, "tool_choice": 0.85}
AT_MOST = {"invalid_calls": 0.1, "steps_ratio": 1.5}  # the ratio is to the expert's steps


def closed_gates(figures: Mapping[str, float]) -> list[str]:
    """What keeps the agent at its stage. A figure that the problems cannot give is no gate."""
    too_low = [name for name, least in AT_LEAST.items() if figures.get(name, least) < least]
    too_high = [name for name, most in AT_MOST.items() if figures.get(name, most) > most]
    return too_low + too_high


def _by_stage(problems: Sequence[Problem]) -> dict[int, list[Problem]]:
    stages = defaultdict(list)
    for problem in problems:
        number = re.fullmatch(r"\s*(\d{1,9})(?:[.,]0*)?\s*", str(problem.column("stage")))
        if not number:
            raise UserError(
                f"A curriculum needs a stage column of whole numbers: see {problem.prompt[:60]!r}."
            )
        stages[int(number[1])].append(problem)
    return stages


class Curriculum:
    """A selector. A quarter of each step reviews earlier stages, so that none is forgotten."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.train = _by_stage(setup.task.train)
        self.validation = _by_stage(setup.task.validation)
        self.stages = sorted(self.train)
        for stage in self.stages[:-1]:
            if stage not in self.validation:
                raise UserError(
                    f"Stage {stage} has no validation problems for its gates. Add more."
                )
        self.steps = 0
        self.figures: dict[str, float] = {}
        self._enter(0)

    def _enter(self, place: int) -> None:
        self.place = place  # in self.stages
        earlier = [problem for stage in self.stages[:place] for problem in self.train[stage]]
        self.current = Shuffled(self.train[self.stages[place]], self.setup.recipe.seed)
        self.review = Shuffled(earlier, self.setup.recipe.seed) if earlier else self.current

    def select(self, count: int) -> list[Problem]:
        return self.current.select(count - count // 4) + self.review.select(count // 4)

    def observe(self, groups: Sequence[Group]) -> None:
        """Count a step. Now and then, try the gates."""
        self.steps += 1
        stage = self.stages[self.place]
        self.figures = {"stage": stage}
        if self.steps % self.setup.recipe.curriculum_every or stage == self.stages[-1]:
            return
        evaluation = self.setup.measure(self.validation[stage])
        measured = {"success": evaluation.accuracy} | conduct(evaluation.groups)
        self.figures |= {f"gate_{k}": v for k, v in measured.items() if k in AT_LEAST | AT_MOST}
        self.figures["gate_samples"] = len(evaluation.rollouts)
        if not closed_gates(measured):
            self._enter(self.place + 1)

    def metrics(self) -> dict[str, float]:
        return self.figures

    def state_dict(self) -> dict[str, Any]:
        positions = {"current": self.current.position, "review": self.review.position}
        return {"place": self.place, "steps": self.steps} | positions

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._enter(state["place"])
        self.steps = state["steps"]
        self.current.position, self.review.position = state["current"], state["review"]
