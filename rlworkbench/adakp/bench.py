"""Looking inside AdaKP: one response's entropies, and how well the proxy's choice of hints does."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import pandas as pd

from rlworkbench.adakp.baselines import Trials
from rlworkbench.adakp.hints import require_hints, show_hints
from rlworkbench.adakp.proxy import (
    HintScore,
    Proxy,
    bucket_entropy,
    hint_score,
    tail_bound,
    uncertainty,
)
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem, Sampling
from rlworkbench.core.stats import Paired
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import TopLogprobs
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.setup import Setup

MAX_TOKENS = MAX_TOP = 50


@dataclass(frozen=True)
class Reading:
    """One sampled response, token by token, and its score against a response without hints."""

    tokens: pd.DataFrame  # token, exact, low, high
    plain: pd.DataFrame  # the same, with no hints
    score: HintScore


class HintBench(Setup):
    """A recipe's untrained model, to ask about hints."""

    def __init__(self, recipe: RecipeLike = "adakp-hard") -> None:
        super().__init__(load_recipe(recipe))
        require_hints(self.task.train, self.recipe.data)
        self.trials = Trials.of(self, self.policy)
        self.proxy = Proxy.of(self, self.policy)
        self._response = lru_cache(maxsize=256)(self._sample)

    def accuracies(
        self, problem: Problem, *subsets: Sequence[str], samples: int = 0
    ) -> list[float]:
        """The accuracy with each set of hints, from `samples` responses or the recipe's number."""
        keys = [tuple(subset) for subset in subsets]
        trials = replace(self.trials, samples=samples or self.trials.samples)
        with threads_for(self.policy.model):
            (accuracy,) = trials.accuracies([problem], [keys], self.recipe.seed)
        return [accuracy[key] for key in keys]

    def read(
        self, problem: Problem, hints: Sequence[str] = (), tokens: int = 50, top: int = 20
    ) -> Reading:
        """K = `tokens` and L = `top` change what is read from a response, not the response."""
        if not (1 <= tokens <= MAX_TOKENS and 1 <= top <= MAX_TOP):
            raise UserError(f"Read from 1 to {MAX_TOKENS} tokens, with a top of 1 to {MAX_TOP}.")

        def response(shown: Sequence[str]) -> TopLogprobs:
            whole = self._response(show_hints(problem, shown))
            assert whole.entropy is not None  # the built-in sampler sees every logit
            return TopLogprobs(whole.ids[:tokens], whole.top[:tokens, :top], whole.entropy[:tokens])

        plain, hinted = response(()), response(hints)
        vocabulary = self.policy.config.vocab_size
        score = hint_score(uncertainty(plain, vocabulary), uncertainty(hinted, vocabulary))
        return Reading(self.by_token(hinted), self.by_token(plain), score)

    def by_token(self, response: TopLogprobs) -> pd.DataFrame:
        """Each token's exact entropy, and the range that its top log-probabilities allow."""
        top = response.top.double()
        low = bucket_entropy(top)
        high = low + tail_bound(top, self.policy.config.vocab_size)
        texts = [self.policy.chat.decode([token]) for token in response.ids]
        table = pd.DataFrame({"token": texts, "exact": response.entropy, "low": low, "high": high})
        return table.astype({"exact": float})

    def _sample(self, problem: Problem) -> TopLogprobs:
        prompts, sampling = [self.policy.chat.encode(problem)], Sampling(MAX_TOKENS)
        with threads_for(self.policy.model):
            return self.sampler.sample_with_top(prompts, sampling, self.recipe.seed, MAX_TOP)[0]


@dataclass(frozen=True, repr=False)
class Selection(Paired):
    """Several ways to choose hints, each an arm, tried on the same problems."""

    accuracies: pd.DataFrame  # a row for each problem, and a column for each arm
    hints: pd.DataFrame  # a row for each hint: its scores, and the accuracy with it alone
    entropies: pd.DataFrame  # one problem's sampled responses, a row for each token
    recorded: str = ""

    def __repr__(self) -> str:
        return "\n".join(f"{arm}: {self.interval(arm)}" for arm in self.accuracies)

    def values(self, arm: str, measure: Any = None, /) -> pd.Series:
        """The arm's accuracy on each problem."""
        return self.accuracies[arm]
