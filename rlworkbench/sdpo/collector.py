"""SDPO's collector plug: another collector's groups, with feedback and the teacher's prompts."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from rlworkbench.core.plugins import optional
from rlworkbench.core.records import Group
from rlworkbench.sdpo.context import Reprompter
from rlworkbench.sdpo.feedback import Feedback, with_feedback
from rlworkbench.sdpo.reprompt import RepromptTemplate


@dataclass
class Reprompted:
    collector: Any
    feedback: Feedback
    reprompter: Reprompter
    template: RepromptTemplate
    teacher_is_right: Callable[[Sequence[Group]], list[bool]]  # empty, on steps with no check
    groups: list[Group] = field(default_factory=list)  # the latest
    warned: bool = False

    def collect(self, selector: Any) -> list[Group]:
        groups = [with_feedback(g, self.feedback) for g in self.collector.collect(selector)]
        self._warn_if_successes_cannot_demonstrate(groups)
        self.groups = [self.reprompter.attach(self.template, group) for group in groups]
        return self.groups

    def _warn_if_successes_cannot_demonstrate(self, groups: Sequence[Group]) -> None:
        """A shaped reward may pay a correct sample less than 1. A higher threshold is meant."""
        paid = [r.reward.value or 0 for group in groups for r in group.rollouts if r.correct]
        if paid and min(paid) < self.template.success_reward_threshold <= 1 and not self.warned:
            self.warned = True
            logging.getLogger(__name__).warning(
                "A correct sample earned %.2f, too little to be a demonstration. "
                "Lower template.success_reward_threshold to use such samples.",
                min(paid),
            )

    def metrics(self) -> dict[str, float]:
        prompts = [r.teacher for group in self.groups for r in group.rollouts if r.teacher]
        shares = {
            "with_teacher": [bool(p.ids) for p in prompts],
            "with_demonstration": [p.demonstration is not None for p in prompts],
            "with_feedback": [p.feedback for p in prompts],
            "reprompts_cut": [p.cut for p in prompts],
            "teacher_accuracy": self.teacher_is_right(self.groups),
        }
        own = {name: fmean(values) for name, values in shares.items() if values}
        return optional(self.collector, "metrics") | own

    def state_dict(self) -> dict[str, Any]:
        return optional(self.collector, "state_dict")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        optional(self.collector, "load_state_dict", state)
