"""What a run measures on its test split, before its first step and after its last."""

import logging
from dataclasses import replace

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Status
from rlworkbench.rlvr.tool_use import conduct, expert_calls
from rlworkbench.training.checkpoint import Best
from rlworkbench.training.learner import Learner
from rlworkbench.training.setup import Parts
from rlworkbench.training.writer import Writer

log = logging.getLogger(__name__)


def record_start(untrained: Parts, writer: Writer, progress: bool) -> None:
    recipe = untrained.recipe
    if writer.info["heldout_before"] is None:
        _record(untrained, writer, "before", progress)
    if recipe.baseline_instruction and writer.info.get("heldout_prompt_only") is None:
        policy = untrained.policy  # the same weights, asked differently
        asked = replace(policy, chat=replace(policy.chat, instruction=recipe.baseline_instruction))
        _record(Parts(recipe, untrained.task, asked), writer, "prompt_only", progress)


def record_end(learner: Learner, writer: Writer, best: Best) -> None:
    recipe, every = learner.recipe, learner.recipe.eval_every
    if best.weights and (not every or learner.steps % every):
        # This stays out of the metrics and the checkpoint, so that going on later changes nothing.
        accuracy = learner.evaluate("validation")
        best.observe(learner.steps, accuracy, learner.policy)
        writer.update(validation_at_end=accuracy)
    if learner.agent:
        off = Parts(recipe.model_copy(update={"use_tools": False}), learner.task, learner.policy)
        off.sampler = learner.sampler
        _record(off, writer, "tools_off", learner.progress)
    _record(learner, writer, "after", learner.progress)
    if learner.steps and not learner.policy.version:
        lack = "a teacher" if recipe.settings.kind == "sdpo" else "an advantage other than 0"
        log.warning("No weight changed: no step had samples with %s.", lack)


def _record(parts: Parts, writer: Writer, name: str, progress: bool) -> None:
    result = parts.measure(parts.task.test, f"held-out ({name})" if progress else "")
    if result.rollouts and result.statuses[Status.infra_error] == len(result.rollouts):
        raise UserError(f"The evaluator never worked: {result.rollouts[0].verdict.evidence}")
    if parts.agent and name in ("before", "after"):
        found = conduct(result.groups)
        easy = [problem for problem in parts.task.validation if expert_calls(problem) == []]
        if easy and "needless_calls" not in found:  # every test problem needs a tool
            found = conduct(parts.measure(easy).groups) | found
        suffix = "_before" if name == "before" else ""
        kept = sorted(found.keys() & {"invalid_calls", "needless_calls"})
        writer.update(**{f"heldout_{figure}{suffix}": found[figure] for figure in kept})
    writer.evaluation(name, result)
    cut_off = sum(rollout.truncated for rollout in result.rollouts)
    if cut_off > 0.9 * len(result.rollouts) and name != "tools_off" and not _has_room(parts):
        limits = "max_completion_length or max_turns" if parts.agent else "max_completion_length"
        log.warning("Nearly all held-out replies were cut off. Raise %s.", limits)


def _has_room(parts: Parts) -> bool:
    """If every exact answer fits, a reply that is cut off is wrong already."""
    if parts.checks[1] not in ("exact", "command"):
        return False
    written = (parts.policy.chat.written(p, p.answer) for p in parts.task.test)
    return all(len(r.response_ids) <= parts.recipe.max_completion_length for r in written)
