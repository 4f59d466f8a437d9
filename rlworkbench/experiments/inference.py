"""A recipe's model on that recipe's test split, with no training: sampled plainly, or searched."""

from typing import Any

from rlworkbench.errors import unknown
from rlworkbench.evaluation.accuracy import Evaluation
from rlworkbench.evaluation.search import Search, beam_search, best_of_n
from rlworkbench.policy.hardware import threads_for
from rlworkbench.records import Problem
from rlworkbench.tasks.task import find_verifier
from rlworkbench.training.assembly import evaluator_of, policy_of, sampler_of, task_of, verifier_of
from rlworkbench.training.heldout import score_task
from rlworkbench.training.recipe import RecipeLike, load_recipe


def sample_heldout(recipe: RecipeLike, **overrides: Any) -> Evaluation:
    settings = load_recipe(recipe, **overrides)
    return score_task(task_of(settings), settings)


def search_heldout(recipe: RecipeLike, method: str, n: int, width: int = 1) -> Search:
    """Answer with "best_of_n", guided by the verifier, or "beam", guided by `partial` credit."""
    if method not in (methods := ("best_of_n", "beam")):
        raise unknown("search method", method, methods)
    settings = load_recipe(recipe)
    task, policy = task_of(settings), policy_of(settings)
    sampler, sampling, seed = sampler_of(settings, policy), settings.sampling, settings.seed
    verifier = find_verifier(verifier_of(settings, task))
    evaluator = find_verifier(evaluator_of(settings, task))

    def step_score(text: str, problem: Problem) -> float:
        return task.process(text, problem)["partial"] + verifier(text, problem, True).score

    with threads_for(policy.model):
        if method == "best_of_n":
            return best_of_n(sampler, task.test, verifier, evaluator, sampling, n, seed)
        return beam_search(
            sampler, task.test, step_score, evaluator, sampling, n, width, task.step_end, seed
        )
