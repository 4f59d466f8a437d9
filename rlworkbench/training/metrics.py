"""What one step's rollouts say, as numbers to log."""

from collections.abc import Sequence
from statistics import fmean

from rlworkbench.evaluation.accuracy import count_statuses
from rlworkbench.methods.objective import PolicyGradient
from rlworkbench.methods.sdpo.objective import SelfDistillation
from rlworkbench.records import Group, Status
from rlworkbench.rewards.grader import Verifier
from rlworkbench.rewards.tool_use import conduct
from rlworkbench.store import derive_seed
from rlworkbench.training.assembly import sampler_of
from rlworkbench.training.recipe import Recipe


def step_metrics(groups: Sequence[Group], written: bool = False) -> dict[str, float | None]:
    """Over everything sampled, dropped groups included, so that filtering cannot flatter them.

    `written` rollouts are demonstrations, which say nothing of how the model behaves.
    """
    rollouts = [rollout for group in groups for rollout in group.rollouts]
    surprise = [-p for r in rollouts for p, m in zip(r.logprobs, r.action_mask, strict=True) if m]
    shares = {
        "reward": [reward for group in groups for reward in group.rewards],
        "accuracy": [rollout.correct for rollout in rollouts],
        "flat_groups": [not group.mixed for group in groups],
        "length": [sum(rollout.action_mask) for rollout in rollouts],
        "truncated": [rollout.truncated for rollout in rollouts],
        "entropy": surprise,  # the mean of −log p over sampled tokens estimates it
    }
    if written:
        shares |= {name: [] for name in ("reward", "accuracy", "flat_groups", "entropy")}
    played = not written and any(rollout.is_episode for rollout in rollouts)
    return {
        **(conduct(groups) if played else {}),
        **{name: fmean(values) if values else None for name, values in shares.items()},  # type: ignore[arg-type]
        **count_statuses(rollouts),
        "dropped_groups": sum(bool(group.dropped) for group in groups),
        "samples": len(rollouts),
        "tokens_sampled": len(surprise),
    }


def teacher_metrics(
    groups: Sequence[Group],
    objective: PolicyGradient,
    verifier: Verifier,
    recipe: Recipe,
    step: int,
) -> dict[str, float]:
    """Who had a teacher, and now and then how often it is right when it answers the reprompts."""
    if not isinstance(objective, SelfDistillation):
        return {}
    prompts = [r.teacher for group in groups for r in group.rollouts if r.teacher]
    shares = {
        "with_teacher": [bool(p.ids) for p in prompts],
        "with_demonstration": [p.demonstration is not None for p in prompts],
        "with_feedback": [p.feedback for p in prompts],
        "reprompts_cut": [p.cut for p in prompts],
    }
    if recipe.teacher_eval_every and (step == 1 or step % recipe.teacher_eval_every == 0):
        asked = [(g.problem, r.teacher_ids) for g in groups for r in g.rollouts if r.teacher_ids]
        seed = derive_seed(recipe.seed, "teacher", step)
        with objective.teacher.active() as teacher:
            sampler = sampler_of(recipe, teacher)
            answers = sampler.sample([ids for _, ids in asked], recipe.sampling, seed)
        shares["teacher_accuracy"] = [
            verifier(answer.text, problem, answer.truncated).status is Status.correct
            for (problem, _), answer in zip(asked, answers, strict=True)
        ]
    return {name: fmean(values) for name, values in shares.items() if values}
