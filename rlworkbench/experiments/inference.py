"""A recipe's model on that recipe's test split, with no training: sampled plainly, or searched."""

from typing import Any

from rlworkbench.core.errors import unknown
from rlworkbench.core.records import Problem
from rlworkbench.evaluation.accuracy import Evaluation
from rlworkbench.evaluation.search import Search, beam_search, best_of_n
from rlworkbench.policy.hardware import threads_for
from rlworkbench.training.parts import Parts
from rlworkbench.training.recipe import RecipeLike, load_recipe


def sample_heldout(recipe: RecipeLike, **overrides: Any) -> Evaluation:
    parts = Parts(load_recipe(recipe, **overrides))
    return parts.measure(parts.task.test)


def search_heldout(recipe: RecipeLike, method: str, n: int, width: int = 1) -> Search:
    """Answer with "best_of_n", guided by the verifier, or "beam", guided by `partial` credit."""
    if method not in (methods := ("best_of_n", "beam")):
        raise unknown("search method", method, methods)
    parts = Parts(load_recipe(recipe))
    task, policy, sampler = parts.task, parts.policy, parts.sampler
    sampling, seed = parts.recipe.sampling, parts.recipe.seed
    verifier, evaluator = parts.grader.verifier, parts.evaluator

    def step_score(text: str, problem: Problem) -> float:
        return task.process(text, problem)["partial"] + verifier(text, problem, True).score

    with threads_for(policy.model):
        if method == "best_of_n":
            return best_of_n(sampler, task.test, verifier, evaluator, sampling, n, seed)
        return beam_search(
            sampler, task.test, step_score, evaluator, sampling, n, width, task.step_end, seed
        )
