"""Which selector, collector and objective a recipe plugs into the loop."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from rlworkbench.adakp.method import hint_selector
from rlworkbench.agents.method import Curriculum, SeparateCredit
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group
from rlworkbench.core.store import derive_seed
from rlworkbench.grpo.objective import PolicyGradient
from rlworkbench.grpo.supervised import Supervised
from rlworkbench.sdpo.method import Reprompted
from rlworkbench.tasks.task import question_of
from rlworkbench.training.collectors import Demonstrations, Shuffled, Stored
from rlworkbench.training.loop import Collector, Loop, Selector
from rlworkbench.training.methods import METHODS
from rlworkbench.training.optimiser import new_optimiser
from rlworkbench.training.resuming import has_same_reward
from rlworkbench.training.run import load_run
from rlworkbench.training.settings import OptimiserSettings
from rlworkbench.training.setup import Parts

if TYPE_CHECKING:
    from rlworkbench.training.learner import Learner


def loop_of(learner: "Learner") -> Loop:
    how, objective = learner.recipe.part(OptimiserSettings), _objective(learner)
    collector = _collector(learner)
    if objective.kind == "sdpo":
        collector = _reprompted(learner, collector, objective)
    optimiser = new_optimiser(objective.networks(), how)
    return Loop(
        _selector(learner), collector, objective, optimiser, how.num_iterations, how.max_grad_norm
    )


def imitating(parts: Parts, loop: Loop) -> Loop:
    how = METHODS["sft"], parts.recipe.sampling, parts.micro_batch_tokens
    return replace(loop, collector=_demonstrations(parts), objective=Supervised(parts.policy, *how))


def _selector(learner: "Learner") -> Selector:
    recipe, task = learner.recipe, learner.task
    if own := recipe.settings.selector:
        return _plug(own(learner), "select")
    if recipe.curriculum:
        every = recipe.curriculum_every
        return Curriculum(task.train, task.validation, learner.measure, every, recipe.seed)
    order = Shuffled(task.train, recipe.seed)
    return order if recipe.hints == "none" else hint_selector(learner, order, learner.progress)


def _collector(learner: "Learner") -> Collector:
    recipe = learner.recipe
    if own := recipe.settings.collector:
        return _plug(own(learner), "collect")
    if recipe.settings.kind == "sft":
        return _demonstrations(learner)
    return _stored(learner, recipe.rollouts_from) if recipe.rollouts_from else learner.fresh


def _objective(parts: Parts) -> PolicyGradient:
    recipe, method = parts.recipe, parts.recipe.settings
    kind = method.objective or (SeparateCredit if recipe.planner else PolicyGradient)
    own = [recipe.distillation] if method.kind == "sdpo" else []
    objective = kind(parts.policy, method, recipe.sampling, parts.micro_batch_tokens, *own)
    objective.teacher_model = parts.teacher
    if parts.uses_vllm and not isinstance(objective, Supervised) and not recipe.rollouts_from:
        objective.importance_cap = recipe.vllm_importance_sampling_cap
    return objective


def _plug(made: Any, needed: str) -> Any:
    if not hasattr(made, needed):
        raise UserError(f"The method's {needed}or should make an object with a {needed}() method.")
    return made


def _demonstrations(parts: Parts) -> Demonstrations:
    how = parts.recipe.sampling, parts.recipe.prompts_per_step, parts.recipe.seed
    return Demonstrations(parts.policy, parts.agent, parts.grader, *how)


def _reprompted(learner: "Learner", collector: Collector, objective: Any) -> Reprompted:
    recipe = learner.recipe
    for warning in recipe.template.warnings_for(learner.task.columns):
        logging.getLogger(__name__).warning("%s", warning)

    def teacher_is_right(groups: Sequence[Group]) -> list[bool]:
        """Now and then, the teacher answers each of its reprompts."""
        step, every = learner.steps + 1, recipe.teacher_eval_every
        if not every or (step > 1 and step % every):
            return []
        asked = [(g.problem, r.teacher_ids) for g in groups for r in g.rollouts if r.teacher_ids]
        prompts, seed = [ids for _, ids in asked], derive_seed(recipe.seed, "teacher", step)
        with objective.teacher.active() as teacher:
            answers = learner.sampler_for(teacher).sample(prompts, recipe.sampling, seed)
        return [learner.is_right(p, answer) for (p, _), answer in zip(asked, answers, strict=True)]

    return Reprompted(
        collector, learner.feedback, learner.reprompter, recipe.template, teacher_is_right
    )


def _stored(parts: Parts, folder: str) -> Stored:
    source, held_out = load_run(folder), set(map(question_of, parts.task.test))
    if not source.steps:
        objection = "has no steps"
    elif source.info["vocabulary"] != parts.policy.vocabulary:
        objection = "used another tokenizer"
    elif source.recipe["temperature"] != parts.recipe.temperature:
        objection = "used another temperature"
    elif not has_same_reward(source, parts):
        objection = "used another reward"
    elif held_out & set(map(question_of, source.problems("train"))):
        objection = "trained on test problems"
    else:
        return Stored(source)
    raise UserError(f"Cannot train on the rollouts of {source.folder}: that run {objection}.")
