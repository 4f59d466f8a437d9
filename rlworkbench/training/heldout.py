"""What a run measures on its test split, before its first step and after its last."""

import logging
from dataclasses import replace

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Status
from rlworkbench.core.user_functions import optional
from rlworkbench.training.checkpoint import Best
from rlworkbench.training.learner import Learner
from rlworkbench.training.setup import Setup
from rlworkbench.training.writer import Writer

log = logging.getLogger(__name__)


def record_start(untrained: Setup, writer: Writer, progress: bool) -> None:
    recipe = untrained.recipe
    if writer.info["heldout_before"] is None:
        _record(untrained, writer, "before", progress)
    if recipe.baseline_instruction and writer.info.get("heldout_prompt_only") is None:
        policy = untrained.policy  # the same weights, asked differently
        asked = replace(policy, chat=replace(policy.chat, instruction=recipe.baseline_instruction))
        _record(Setup(recipe, untrained.task, asked), writer, "prompt_only", progress)


def record_end(learner: Learner, writer: Writer, best: Best) -> None:
    recipe, every = learner.recipe, learner.recipe.eval_every
    if best.weights and (not every or learner.steps % every):
        # This stays out of the metrics and the checkpoint, so that going on later changes nothing.
        accuracy = learner.evaluate("validation")
        best.observe(learner.steps, accuracy, learner.policy)
        writer.update(validation_at_end=accuracy)
    for name, settings in learner.environment.controls.items():
        control = Setup(recipe.changed(**settings), learner.task, learner.policy)
        control.sampler = learner.sampler
        _record(control, writer, name, learner.progress)
    _record(learner, writer, "after", learner.progress)
    if learner.steps and not learner.policy.version:
        lack = learner.objective.needed_to_learn
        log.warning("No weight changed: no step had samples with %s.", lack)


def _record(setup: Setup, writer: Writer, name: str, progress: bool) -> None:
    result = setup.measure(setup.task.test, f"held-out ({name})" if progress else "")
    if result.rollouts and result.statuses[Status.infra_error] == len(result.rollouts):
        raise UserError(f"The evaluator never worked: {result.rollouts[0].verdict.evidence}")
    if name in ("before", "after"):
        figures = optional(setup.environment, "heldout_figures", setup, result)
        suffix = "_before" if name == "before" else ""
        writer.update(**{f"heldout_{figure}{suffix}": value for figure, value in figures.items()})
    writer.evaluation(name, result)
    is_control = name in setup.environment.controls
    cut_off = sum(rollout.truncated for rollout in result.rollouts)
    if cut_off > 0.9 * len(result.rollouts) and not is_control and not _has_room(setup):
        limits = (
            "max_completion_length or max_turns" if setup.has_tools else "max_completion_length"
        )
        log.warning("Nearly all held-out replies were cut off. Raise %s.", limits)


def _has_room(setup: Setup) -> bool:
    """If every exact answer fits, a reply that is cut off is wrong already."""
    if setup.checks[1] not in ("exact", "command"):
        return False
    written = (setup.policy.chat.written(p, p.answer) for p in setup.task.test)
    return all(len(r.response_ids) <= setup.recipe.max_completion_length for r in written)
