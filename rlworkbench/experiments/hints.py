"""Looking inside AdaKP: one response's entropies, and what a run's hints did to each good."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import pandas as pd

from rlworkbench.adakp.entropy import bucket_entropy, tail_bound
from rlworkbench.adakp.scoring import HintScore, hint_score, uncertainty
from rlworkbench.adakp.subsets import Subset
from rlworkbench.errors import UserError
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import Glimpse
from rlworkbench.records import Problem, Sampling
from rlworkbench.tasks import market
from rlworkbench.tasks.hints import distinct_hints, with_hints
from rlworkbench.tasks.task import find_verifier
from rlworkbench.training import assembly, hinting
from rlworkbench.training.recipe import RecipeLike, load_recipe
from rlworkbench.training.run import Run

MAX_TOKENS = MAX_TOP = 50


@dataclass(frozen=True)
class Reading:
    """One sampled response, token by token, and its score against a response without hints."""

    tokens: pd.DataFrame  # token, exact, low, high
    plain: pd.DataFrame  # the same, with no hints
    score: HintScore


class HintBench:
    """A recipe's untrained model, to ask about hints."""

    def __init__(self, recipe: RecipeLike = "adakp-hard") -> None:
        self.recipe = load_recipe(recipe)
        self.task, self.policy = assembly.task_of(self.recipe), assembly.policy_of(self.recipe)
        hinting.require_hints(self.task.train, self.recipe)
        self.problems = [problem for problem in self.task.train if distinct_hints(problem)]
        verifier = find_verifier(assembly.verifier_of(self.recipe, self.task))
        self.trials = hinting.trials_of(self.recipe, self.policy, verifier)
        self.proxy = hinting.proxy_of(self.recipe, self.policy)
        self._glimpse = lru_cache(maxsize=256)(self._sample)

    def accuracies(
        self, problem: Problem, *subsets: Sequence[str], samples: int = 0
    ) -> list[float]:
        """A(S) for each set of hints."""
        asked: list[Subset] = [tuple(subset) for subset in subsets]
        trials = replace(self.trials, samples=samples or self.trials.samples)
        with threads_for(self.policy.model):
            (found,) = trials.accuracies([problem], [asked], self.recipe.seed)
        return [found[subset] for subset in asked]

    def read(
        self, problem: Problem, hints: Sequence[str] = (), tokens: int = 50, top: int = 20
    ) -> Reading:
        """K = `tokens` and L = `top` change what is read from a response, not the response."""
        if not (1 <= tokens <= MAX_TOKENS and 1 <= top <= MAX_TOP):
            raise UserError(f"Read from 1 to {MAX_TOKENS} tokens, with a top of 1 to {MAX_TOP}.")
        whole = [self._glimpse(with_hints(problem, shown)) for shown in ((), hints)]
        plain, hinted = (Glimpse(g.ids[:tokens], g.top[:tokens, :top]) for g in whole)
        size = self.policy.config.vocab_size
        score = hint_score(uncertainty(plain, size), uncertainty(hinted, size))
        without, table = (self._table(glimpse, top).head(tokens) for glimpse in whole)
        return Reading(table, without, score)

    def _sample(self, problem: Problem) -> Glimpse:
        prompt = self.policy.chat.encode(problem)
        with threads_for(self.policy.model):
            sampler = self.proxy.sampler
            return sampler.glimpse([prompt], Sampling(MAX_TOKENS), self.recipe.seed, MAX_TOP)[0]

    def _table(self, glimpse: Glimpse, kept: int) -> pd.DataFrame:
        assert glimpse.entropy is not None  # the built-in sampler sees every logit
        top = glimpse.top[:, :kept].double()
        low, bound = bucket_entropy(top), tail_bound(top, self.policy.config.vocab_size)
        texts = [self.policy.chat.decode([token]) for token in glimpse.ids]
        figures = {"exact": glimpse.entropy, "low": low, "high": low + bound}
        return pd.DataFrame({"token": texts} | {k: v.tolist() for k, v in figures.items()})


def by_good(run: Run) -> pd.DataFrame:
    """For a market run: how often each good came with its price, and whether that was learned.

    `hinted` is a share of its training baskets. `learned` is a share of its held-out receipts.
    """
    trained = (g.problem for step in range(1, run.steps + 1) for g in run.step_groups(step))
    rows = [
        {"good": good, "hinted": market.price_tag(good, market.PRICES[good]) in problem.hints}
        for problem in trained
        for good in market.goods_in(problem)
    ]
    for group in run.evaluation("after").groups:
        for rollout in group.rollouts:
            written = {good: price for good, price, _ in market.read_lines(rollout.text)[0]}
            rows += [
                {"good": good, "learned": written.get(good) == market.PRICES[good]}
                for good in market.goods_in(group.problem)
            ]
    table = pd.DataFrame(rows, columns=["good", "hinted", "learned"])
    return table.astype({"hinted": float, "learned": float}).groupby("good").mean()
