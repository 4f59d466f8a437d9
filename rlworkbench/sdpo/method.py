"""SDPO as a `Method`, the plugs behind `teacher="reprompt"`, and a check of the teacher."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Ids, Status, Verdict
from rlworkbench.core.stats import mean_interval
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_functions import optional
from rlworkbench.grpo.method import Footprint, Method
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import sample_groups
from rlworkbench.recipe import SDPO_SETTINGS, Recipe
from rlworkbench.sdpo.feedback import Feedback, find_feedback, with_feedback
from rlworkbench.sdpo.losses import sdpo_loss
from rlworkbench.sdpo.objective import SelfDistillation
from rlworkbench.sdpo.reprompts import Reprompter
from rlworkbench.tasks.task import is_built_in
from rlworkbench.training.learner import Learner
from rlworkbench.training.setup import Setup, some_of

CHECK_PROBLEMS, CHECK_SAMPLES = 32, 4
LITTLE_TO_LOSE = 0.1  # below this accuracy a reward says too little, and any teacher is kept
_TEACHER_SETTINGS = (
    "template", "feedback", "teacher_model_kind", "teacher_update_rate", "teacher_eval_every",
)  # fmt: skip
_TOP_K = ("distillation_topk", "distillation_add_tail")
_SETTINGS_BEHIND = {  # what a token loss asks for
    "divergence": (*_TOP_K, "distillation_mode", "distillation_alpha"),
    "topk_logp": _TOP_K,
    "teacher_topk_logp": _TOP_K,
}
log = logging.getLogger(__name__)


def feedback_of(setup: Setup) -> Feedback:
    """The recipe's feedback. It is tried on one failure, so a misnamed argument fails early."""
    task = setup.task
    feedback = find_feedback(setup.functions["feedback"], setup.checks[0], task.train)
    feedback("", (task.train or task.test)[0], Verdict(Status.invalid, evidence="empty"))
    feedback.calls, feedback.errors = 0, []
    return feedback


def reprompter_of(setup: Setup) -> Reprompter:
    """The reprompter for the recipe's model and problems."""
    return Reprompter(setup.policy, setup.recipe.max_completion_length, setup.task.columns)


class Reprompted:
    """The plain collector's groups, with feedback and with what each sample's teacher reads."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.collector = learner.plain_collector()
        self.template = learner.recipe.template
        self.feedback = feedback_of(learner)
        self.reprompter = reprompter_of(learner)
        self.groups: list[Group] = []  # the latest
        self.warned = False
        for warning in self.template.warnings_for(learner.task.columns):
            log.warning("%s", warning)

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
            log.warning(
                "A correct sample earned %.2f, too little to be a demonstration. "
                "Lower template.success_reward_threshold to use such samples.",
                min(paid),
            )

    def _teacher_is_right(self) -> list[bool]:
        """Now and then, the teacher answers each of its reprompts."""
        learner, recipe = self.learner, self.learner.recipe
        step, every = learner.steps + 1, recipe.teacher_eval_every
        if not every or (step > 1 and step % every):
            return []
        asked = [
            (g.problem, r.teacher_ids) for g in self.groups for r in g.rollouts if r.teacher_ids
        ]
        prompts = [ids for _, ids in asked]
        seed = derive_seed(recipe.seed, "teacher", step)
        assert isinstance(learner.objective, SelfDistillation)
        with learner.objective.teacher.active() as teacher:
            answers = learner.sampler_for(teacher).sample(prompts, recipe.sampling, seed)
        return [learner.is_right(p, answer) for (p, _), answer in zip(asked, answers, strict=True)]

    def metrics(self) -> dict[str, float]:
        prompts = [r.teacher for group in self.groups for r in group.rollouts if r.teacher]
        shares = {
            "with_teacher": [bool(p.ids) for p in prompts],
            "with_demonstration": [p.demonstration is not None for p in prompts],
            "with_feedback": [p.feedback for p in prompts],
            "reprompts_cut": [p.cut for p in prompts],
            "teacher_accuracy": self._teacher_is_right(),
        }
        own = {name: fmean(values) for name, values in shares.items() if values}
        return optional(self.collector, "metrics") | own

    def state_dict(self) -> dict[str, Any]:
        return optional(self.collector, "state_dict")

    def load_state_dict(self, state: dict[str, Any]) -> None:
        optional(self.collector, "load_state_dict", state)


def check_teacher(learner: Learner) -> None:
    """On a user's data, leave out a teacher that is no better than the student it could harm."""
    recipe, highest_rate = learner.recipe, learner.recipe.rate_without_teacher
    if highest_rate is None or not recipe.distillation_weight or is_built_in(recipe.data):
        return
    problems = some_of(learner.task.train, CHECK_PROBLEMS, recipe.seed)
    seed = derive_seed(recipe.seed, "teacher check")
    with threads_for(learner.policy.model):
        sampled = sample_groups(learner.sampler, problems, CHECK_SAMPLES, recipe.sampling, seed)
        groups = [learner.grader.grade(group) for group in sampled]
        student = [fmean(rollout.correct for rollout in group.rollouts) for group in groups]
        if fmean(student) < LITTLE_TO_LOSE:
            return
        prompts = [ids for ids in _after_a_failure(learner, groups) for _ in range(CHECK_SAMPLES)]
        answers = iter(learner.sampler.sample(prompts, recipe.sampling, seed + 1))
    teacher = [
        fmean(learner.is_right(problem, next(answers)) for _ in range(CHECK_SAMPLES))
        for problem in problems
    ]
    if mean_interval(t - s for t, s in zip(teacher, student, strict=True)).low > 0:
        return
    rate = min(recipe.learning_rate, highest_rate)
    size = max(2, recipe.num_generations)
    learner.use_recipe(
        recipe.changed(distillation_weight=0.0, learning_rate=rate, num_generations=size),
        f"On {len(problems)} training problems the teacher scores {fmean(teacher):.2f}, which is "
        f"not clearly above the student's {fmean(student):.2f}. So this run learns from the reward "
        f"alone, at rate {rate:g}. To use that teacher all the same, set "
        "rate_without_teacher=null.",
    )


def _after_a_failure(setup: Setup, groups: Sequence[Group]) -> list[Ids]:
    """What the teacher reads in each group. Where nothing failed, an empty reply stands in."""
    feedback, reprompter = feedback_of(setup), reprompter_of(setup)
    prompts = []
    for group in groups:
        failures = [rollout for rollout in group.rollouts if not rollout.correct]
        failure = failures[0] if failures else setup.policy.chat.written(group.problem, "")
        graded = setup.grader.grade(replace(group, rollouts=(failure, *group.rollouts)))
        taught = reprompter.attach(setup.recipe.template, with_feedback(graded, feedback))
        prompts.append(taught.rollouts[0].teacher_ids or failure.prompt_ids)
    return prompts


def with_reprompts(method: Method, recipe: Recipe) -> Method:
    """What `teacher="reprompt"` adds to a method: the reprompts, and the teacher's pass."""
    if method.collector or method.objective or method.from_solutions:
        raise UserError(f'teacher="reprompt" is the collector and the objective of {method.name}.')
    teacher = recipe.teacher_model_kind
    footprint = Footprint(
        frozen=int(teacher in ("frozen", "trust_region")),
        averaged=int(teacher == "ema"),
        rereads=True,
        blends=teacher == "trust_region",
    )
    reads = {*method.reads, *_TEACHER_SETTINGS, "rollouts_from"}
    for name in method.needs:
        reads |= {name} & set(SDPO_SETTINGS) | set(_SETTINGS_BEHIND.get(name, ()))
    return replace(
        method,
        collector=Reprompted,
        objective=SelfDistillation,
        footprint=footprint,
        reads=tuple(sorted(reads)),
    )


def _reads_rewards_if_hybrid(method: Method, recipe: Recipe) -> Method:
    return replace(method, ignores_rewards=recipe.distillation_weight == 1)


SDPO = Method(
    "sdpo",
    token_loss=sdpo_loss,
    teacher="reprompt",
    configure=_reads_rewards_if_hybrid,
    start=check_teacher,
    reads=("rate_without_teacher",),
    loss_type="dapo",
    beta=0.0,
)
