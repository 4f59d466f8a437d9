"""SDPO's collector plug: another collector's groups, with feedback and the teacher's prompts."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from rlworkbench.core.records import Group
from rlworkbench.core.stats import mean_interval
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_functions import optional
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import sample_groups
from rlworkbench.sdpo.feedback import Feedback, with_feedback
from rlworkbench.sdpo.reprompter import Reprompter
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.tasks.task import is_built_in
from rlworkbench.training.recipe import Recipe
from rlworkbench.training.setup import Parts, some_of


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


PROBLEMS, SAMPLES = 32, 4
LITTLE_TO_LOSE = 0.1  # below this accuracy a reward says too little, and any teacher is kept


def why_not_to_distil(parts: Parts) -> str:
    """Empty, unless the recipe asks for this check and its teacher fails it."""
    recipe = parts.recipe
    distils = recipe.settings.kind == "sdpo" and recipe.distillation_weight
    if recipe.rate_without_teacher is None or not distils or is_built_in(recipe.data):
        return ""
    problems = some_of(parts.task.train, PROBLEMS, recipe.seed)
    seed = derive_seed(recipe.seed, "teacher check")
    with threads_for(parts.policy.model):
        sampled = sample_groups(parts.sampler, problems, SAMPLES, recipe.sampling, seed)
        groups = [parts.grader.grade(group) for group in sampled]
        student = [fmean(rollout.correct for rollout in group.rollouts) for group in groups]
        if fmean(student) < LITTLE_TO_LOSE:
            return ""
        reprompts = [_reprompt(parts, group) for group in groups]
        prompts = [ids for ids in reprompts for _ in range(SAMPLES)]
        answers = iter(parts.sampler.sample(prompts, recipe.sampling, seed + 1))
    teacher = [
        fmean(parts.is_right(problem, next(answers)) for _ in range(SAMPLES))
        for problem in problems
    ]
    if mean_interval(t - s for t, s in zip(teacher, student, strict=True)).low > 0:
        return ""
    return (
        f"On {len(problems)} training problems the teacher scores {fmean(teacher):.2f}, which is "
        f"not clearly above the student's {fmean(student):.2f}. So this run learns from the reward "
        f"alone, at rate {from_reward_alone(recipe).learning_rate:g}. To use that teacher all the "
        "same, set rate_without_teacher=null."
    )


def _reprompt(parts: Parts, group: Group) -> tuple[int, ...]:
    """What the teacher reads after a failure. Where there was none, after an empty reply."""
    failure = next((rollout for rollout in group.rollouts if not rollout.correct), None)
    failure = failure or parts.policy.chat.written(group.problem, "")
    group = parts.grader.grade(replace(group, rollouts=(failure, *group.rollouts)))
    taught = parts.reprompter.attach(parts.recipe.template, with_feedback(group, parts.feedback))
    return taught.rollouts[0].teacher_ids or failure.prompt_ids


def from_reward_alone(recipe: Recipe) -> Recipe:
    rate = min(recipe.learning_rate, recipe.rate_without_teacher or 0.0)
    changes = {"distillation_weight": 0.0, "learning_rate": rate}
    return recipe.model_copy(update=changes | {"num_generations": max(2, recipe.num_generations)})
