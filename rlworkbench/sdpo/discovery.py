"""Test time: how many attempts until one hard question is first solved."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from rlworkbench.core.errors import UserError, require_known
from rlworkbench.core.records import Group, Messages, Problem, Rollout, transcript
from rlworkbench.core.stats import Interval, share_interval
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import sample_groups
from rlworkbench.recipe import Recipe
from rlworkbench.sdpo.feedback import with_feedback
from rlworkbench.sdpo.method import feedback_of, reprompter_of
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.learner import Learner
from rlworkbench.training.recipe_files import RecipeLike, load_recipe

METHODS = ("self-distillation", "best-of-k", "multi-turn")


@dataclass(frozen=True, repr=False)
class Discovery:
    """When each method first solved each problem."""

    results: pd.DataFrame  # method, problem, prompt, and the first success: attempt and response
    attempts: int

    def __repr__(self) -> str:
        column = f"discovery@{self.attempts}"
        rows = [{"method": m, column: str(self.at(m, self.attempts))} for m in self.methods]
        return str(pd.DataFrame(rows).to_string(index=False))

    @property
    def methods(self) -> list[str]:
        return list(self.results["method"].unique())

    def at(self, method: str, k: int) -> Interval:
        """discovery@k: the share of problems first solved within k attempts."""
        require_known("method", [method], self.methods)
        if not 1 <= k <= self.attempts:
            raise UserError(f"discovery@{k} needs k between 1 and the {self.attempts} attempts.")
        first = self.results[self.results["method"] == method]["attempt"]
        return share_interval(float((first <= k).mean()), len(first))


def discover(
    recipe: RecipeLike,
    problems: int | Sequence[Problem] = 16,
    attempts: int = 128,
    *,
    methods: Sequence[str] = METHODS,
    progress: bool = True,
    **overrides: Any,
) -> Discovery:
    """Attack each problem alone, from the initial weights. A number takes that many test problems.

    Self-distillation updates after every `num_generations` attempts. Success is the verifier's.
    """
    require_known("method", methods, METHODS)
    alone = {"prompts_per_step": 1, "teacher_eval_every": 0, "hints": "none", "curriculum": False}
    solver = _Solver(load_recipe(recipe, **overrides | alone | {"method": "sdpo"}), attempts)
    chosen = solver.task.test[: max(0, problems)] if isinstance(problems, int) else problems
    if not all(isinstance(problem, Problem) for problem in chosen):
        raise UserError("`problems` is a number, or a list of `Problem`s as `load_problems` gives.")
    if not chosen or attempts < 1 or not methods:
        raise UserError("Discovery needs at least one problem, one attempt and one method.")
    solvers = {
        "self-distillation": solver.self_distil,
        "best-of-k": solver.best_of_k,
        "multi-turn": solver.multi_turn,
    }
    rows = []
    with threads_for(solver.policy.model):
        for number, problem in enumerate(tqdm(chosen, "problems", disable=not progress)):
            seed = derive_seed(solver.recipe.seed, "discovery", number)
            for method in methods:
                tried = enumerate(solvers[method](problem, seed)[:attempts], 1)
                first = next(((n, r.text) for n, r in tried if r.correct), (None, None))
                rows.append((method, number, problem.prompt, *first))
    columns = ["method", "problem", "prompt", "attempt", "response"]
    return Discovery(pd.DataFrame(rows, columns=columns).astype({"attempt": float}), attempts)


class _Solver(Learner):
    """Each method returns its attempts in order, and stops at a success or at the limit."""

    def __init__(self, recipe: Recipe, attempts: int) -> None:
        super().__init__(recipe)
        self.attempts = attempts
        self.feedback, self.reprompter = feedback_of(self), reprompter_of(self)

    def _goes_on(self, tried: Sequence[Rollout]) -> bool:
        return len(tried) < self.attempts and not any(rollout.correct for rollout in tried)

    def self_distil(self, problem: Problem, seed: int) -> list[Rollout]:
        """The one training loop, with this problem as its whole training set."""
        alone = self.without_long_prompts(replace(self.task, train=[problem])).train
        self.selector = Shuffled(alone, seed)
        self.on_policy.seed = seed
        initial = deepcopy(self.state_dict())
        tried: list[Rollout] = []
        while self._goes_on(tried):
            groups, _, _ = self.learn(self.collector, self.objective)
            tried += [rollout for group in groups for rollout in group.rollouts]
        self.load_state_dict(initial)
        return tried

    def best_of_k(self, problem: Problem, seed: int) -> list[Rollout]:
        tried: list[Rollout] = []
        while self._goes_on(tried):
            size = min(64, self.attempts - len(tried))
            stream = derive_seed(seed, len(tried))
            (group,) = sample_groups(self.sampler, [problem], size, self.recipe.sampling, stream)
            if not group.rollouts:
                break
            tried += self.grader.grade(group).rollouts
        return tried

    def multi_turn(self, problem: Problem, seed: int) -> list[Rollout]:
        """Every different piece of feedback so far is in the prompt. The oldest is cut first."""
        reprompter = self.reprompter
        template = replace(self.recipe.template, reprompt_truncation="left")
        tried: list[Rollout] = []
        while self._goes_on(tried):
            so_far = Group(problem, (Rollout((), (), (), (), feedback=_all_feedback(tried)),))
            ids = reprompter.encode(problem, reprompter.reprompt(template, so_far, 0).content)
            stream = derive_seed(seed, len(tried))
            answers = self.sampler.sample([ids], self.recipe.sampling, stream)
            graded = self.grader.grade(Group(problem, tuple(answers)))
            tried += with_feedback(graded, self.feedback).rollouts
        return tried


def _all_feedback(tried: Sequence[Rollout]) -> str | Messages:
    distinct = dict.fromkeys(rollout.feedback for rollout in tried if rollout.feedback)
    if any(isinstance(feedback, str) for feedback in distinct):
        return "\n".join(map(transcript, distinct))
    return tuple(
        turn for feedback in distinct if not isinstance(feedback, str) for turn in feedback
    )
