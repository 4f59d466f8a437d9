"""Spend samples at answer time instead of training: Best-of-N, and beam search over steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlworkbench.core.errors import unknown
from rlworkbench.core.records import Group, Problem, Rollout, Sampling
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import Sampler, sample_groups
from rlworkbench.rlvr.functions import Verifier
from rlworkbench.training.accuracy import Evaluation
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.setup import Setup


@dataclass(frozen=True)
class Search:
    chosen: Evaluation  # one response for each problem, judged by the evaluator
    tokens: int  # sampled in all, discarded ones included


def best_of_n(
    sampler: Sampler,
    problems: Sequence[Problem],
    verifier: Verifier,
    evaluator: Verifier,
    sampling: Sampling,
    n: int,
    seed: int = 0,
) -> Search:
    """Sample n whole responses, and keep the one that the verifier scores highest."""
    chosen, tokens = [], 0
    size = max(1, 4096 // n)
    for start in range(0, len(problems), size):
        chunk = problems[start : start + size]
        for group in sample_groups(sampler, chunk, n, sampling, derive_seed(seed, start)):
            tokens += sum(len(rollout.response_ids) for rollout in group.rollouts)
            ranked = sorted(verifier.judge(group).rollouts, key=lambda r: -r.verdict.score)
            chosen.append(evaluator.judge(replace(group, rollouts=tuple(ranked[:1]))))
    return Search(Evaluation(chosen), tokens)


def beam_search(
    sampler: Sampler,
    problems: Sequence[Problem],
    step_score: Callable[[str, Problem], float],
    evaluator: Verifier,
    sampling: Sampling,
    n: int,
    width: int = 1,
    step_end: str = "\n",
    seed: int = 0,
) -> Search:
    """Sample n next steps from the kept prefixes, keep the `width` best, and repeat.

    `step_score` judges an unfinished response. A step ends at a token that contains `step_end`.
    """
    chat = sampler.policy.chat
    ends = frozenset(i for i in range(len(chat.tokenizer)) if step_end in chat.decode([i]))
    one_step = replace(sampling, stop_ids=ends)
    beams = sample_groups(sampler, problems, n, one_step, derive_seed(seed, 0))
    tokens = Evaluation(beams).tokens

    def growing(rollout: Rollout) -> bool:
        return rollout.truncated and len(rollout.response_ids) < sampling.max_new_tokens

    for depth in range(1, sampling.max_new_tokens + 1):
        beams = [_keep_best(group, step_score, width) for group in beams]
        candidates = [[r for r in group.rollouts if not growing(r)] for group in beams]
        parents = [
            (index, rollout)
            for index, group in enumerate(beams)
            for rollout in filter(growing, group.rollouts)
            for _ in range(max(1, n // len(group.rollouts)))
        ]
        if not parents:
            break
        for used in sorted({len(rollout.response_ids) for _, rollout in parents}):
            alike = [pair for pair in parents if len(pair[1].response_ids) == used]
            prompts = [rollout.prompt_ids + rollout.response_ids for _, rollout in alike]
            rest = replace(one_step, max_new_tokens=sampling.max_new_tokens - used)
            steps = sampler.sample(prompts, rest, derive_seed(seed, depth, used))
            for (index, parent), step in zip(alike, steps, strict=True):
                tokens += len(step.response_ids)
                candidates[index].append(_extend(sampler, parent, step))
        beams = [replace(g, rollouts=tuple(c)) for g, c in zip(beams, candidates, strict=True)]
    best = [evaluator.judge(_keep_best(group, step_score, 1)) for group in beams]
    return Search(Evaluation(best), tokens)


def _keep_best(group: Group, score: Callable[[str, Problem], float], width: int) -> Group:
    distinct = {rollout.response_ids: rollout for rollout in group.rollouts}.values()
    ranked = sorted(distinct, key=lambda rollout: -score(rollout.text, group.problem))
    return replace(group, rollouts=tuple(ranked[:width]))


def _extend(sampler: Sampler, parent: Rollout, step: Rollout) -> Rollout:
    ids = parent.response_ids + step.response_ids
    return replace(
        parent,
        response_ids=ids,
        logprobs=parent.logprobs + step.logprobs,
        action_mask=parent.action_mask + step.action_mask,
        text=sampler.policy.chat.response_text(parent.prompt_ids, ids, not step.truncated),
        truncated=step.truncated,
    )


def sample_heldout(recipe: RecipeLike, **overrides: Any) -> Evaluation:
    setup = Setup(load_recipe(recipe, **overrides))
    return setup.measure(setup.task.test)


def search_heldout(recipe: RecipeLike, method: str, n: int, width: int = 1) -> Search:
    """Answer with "best_of_n", guided by the verifier, or "beam", guided by `partial` credit."""
    if method not in (methods := ("best_of_n", "beam")):
        raise unknown("search method", method, methods)
    setup = Setup(load_recipe(recipe))
    task, policy, sampler = setup.task, setup.policy, setup.sampler
    sampling, seed = setup.recipe.sampling, setup.recipe.seed
    verifier, evaluator = setup.grader.verifier, setup.evaluator

    def step_score(text: str, problem: Problem) -> float:
        return task.process(text, problem)["partial"] + verifier(text, problem, True).score

    with threads_for(policy.model):
        if method == "best_of_n":
            return best_of_n(sampler, task.test, verifier, evaluator, sampling, n, seed)
        return beam_search(
            sampler, task.test, step_score, evaluator, sampling, n, width, task.step_end, seed
        )
