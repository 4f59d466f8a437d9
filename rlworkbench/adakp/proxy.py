"""The entropy proxy: a hint's score is how far it lowers the entropy of a sampled response.

A serving engine returns only the L likeliest tokens, so each entropy comes with a bound.
"""

import json
import logging
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from rlworkbench.adakp.hints import Scores, distinct_hints, show_hints
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.records import Ids, Problem, Sampling
from rlworkbench.core.store import derive_seed, fingerprint, runs_folder
from rlworkbench.policy.hardware import sampling_rows
from rlworkbench.policy.model import Policy
from rlworkbench.policy.sampler import Sampler, TopLogprobs, prompt_limit
from rlworkbench.recipe import Recipe
from rlworkbench.training.setup import Setup

CACHE_FILE = ".hint-scores-v1.sqlite"
_BATCH = 512  # prompts, and so the most that an interrupt loses
_NO_HINT = ""


def tail_mass(top: Float[Tensor, "*token top"]) -> Float[Tensor, "*token"]:
    """The probability of all the tokens that the top log-probabilities leave out."""
    return (1 - top.exp().sum(-1)).clamp(min=0)


def bucket_entropy(top: Float[Tensor, "*token top"]) -> Float[Tensor, "*token"]:
    """Entropy with the whole tail counted as one token. It is never above the exact entropy."""
    return torch.special.entr(top.exp()).sum(-1) + torch.special.entr(tail_mass(top))


def tail_bound(top: Float[Tensor, "*token top"], vocabulary: int) -> Float[Tensor, "*token"]:
    """The most that `bucket_entropy` can miss: the tail spread evenly over the other tokens."""
    return tail_mass(top) * math.log(max(1, vocabulary - top.shape[-1]))


@dataclass(frozen=True)
class Uncertainty:
    """Mean entropy in nats. The exact value is between `entropy` and `entropy + bound`."""

    entropy: float
    bound: float
    tokens: int


@dataclass(frozen=True)
class HintScore:
    """With exact entropies, the same sampled tokens would score between `low` and `high`."""

    score: float
    low: float
    high: float


@dataclass(frozen=True)
class Scored:
    """One problem's scores. A hint that makes the prompt too long has none."""

    problem: Problem
    scores: dict[str, HintScore]
    tokens: int  # generated to find them

    @property
    def values(self) -> Scores:
        """The scores without their bounds."""
        return {hint: bounded.score for hint, bounded in self.scores.items()}


def uncertainty(response: TopLogprobs, vocabulary: int, exact: bool = False) -> Uncertainty:
    """The mean over the generated positions."""
    if exact:
        if response.entropy is None:
            raise UserError("This sampler gives only the top log-probabilities. Set proxy_top.")
        return Uncertainty(float(response.entropy.mean()), 0.0, len(response.ids))
    top = response.top.double()
    entropy, bound = bucket_entropy(top).mean(), tail_bound(top, vocabulary).mean()
    return Uncertainty(float(entropy), float(bound), len(response.ids))


def hint_score(plain: Uncertainty, hinted: Uncertainty) -> HintScore:
    """score(q, k) = H(π(·|q)) − H(π(·|q ⊕ k)) (AdaKP)."""
    score = plain.entropy - hinted.entropy
    return HintScore(score, low=score - hinted.bound, high=score + plain.bound)


class Cache:
    """JSON values by key. Runs may share the file. One that cannot be used costs only time."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
        """The stored value, or else the computed one, which is then stored."""
        if rows := self._execute("SELECT value FROM batches WHERE key = ?", key):
            return json.loads(rows[0][0])
        value = compute()
        self._execute("INSERT OR REPLACE INTO batches VALUES (?, ?)", key, json.dumps(value))
        return value

    def _execute(self, statement: str, *values: str) -> list[tuple[str]]:
        if self.path is None:
            return []
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=30)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS batches (key TEXT PRIMARY KEY, value)")
                return database.execute(statement, values).fetchall()
        except (sqlite3.Error, OSError) as error:
            message = "Scores are not cached: %s cannot be used (%s). It is safe to delete."
            logging.getLogger(__name__).warning(message, self.path, one_line(error))
            self.path = None
            return []


@dataclass(frozen=True)
class Proxy:
    """Scores hints with a sampler's weights, by the recipe's `proxy_` settings."""

    sampler: Sampler
    recipe: Recipe
    cache: Cache

    @classmethod
    def of(cls, setup: Setup, policy: Policy) -> "Proxy":
        """With a run's settings, on its policy or on a frozen copy."""
        cache = Cache(runs_folder() / CACHE_FILE if setup.recipe.score_cache else None)
        return cls(setup.sampler_for(policy), setup.recipe, cache)

    def score(self, problems: Iterable[Problem], seed: int) -> Iterator[Scored]:
        """Every hint of every problem, in order. Only one batch is in memory at a time."""
        recipe, sampler_name = self.recipe, type(self.sampler).__name__
        weights = self.sampler.policy.checksum() if self.cache.path else ""
        inputs = [
            weights,
            sampler_name,
            recipe.proxy_tokens,
            recipe.proxy_top,
            recipe.proxy_samples,
        ]
        for batch in self._batches(problems):
            prompts = [ids for _, by_hint in batch for ids in by_hint.values()]
            batch_seed = derive_seed(seed, prompts)
            key = f"{fingerprint([inputs, batch_seed])}{batch_seed:x}"
            rows = iter(self.cache.get(key, partial(self._measure, prompts, batch_seed)))
            for problem, by_hint in batch:
                means = {hint: Uncertainty(*next(rows)) for hint in by_hint}
                scores = {h: hint_score(means[_NO_HINT], means[h]) for h in means if h != _NO_HINT}
                yield Scored(problem, scores, sum(mean.tokens for mean in means.values()))

    def responses(self, problem: Problem, seed: int) -> dict[str, list[TopLogprobs]]:
        """By hint, the very responses that `score([problem], seed)` reads. No hint is ""."""
        [(_, by_hint)] = next(self._batches([problem]))
        prompts = list(by_hint.values())
        return dict(zip(by_hint, self._sample(prompts, derive_seed(seed, prompts)), strict=True))

    def _sample(self, prompts: Sequence[Ids], seed: int) -> list[list[TopLogprobs]]:
        top, samples = self.recipe.proxy_top, self.recipe.proxy_samples
        repeated = [ids for ids in prompts for _ in range(samples)]
        sampling = Sampling(self.recipe.proxy_tokens)
        responses = self.sampler.sample_with_top(repeated, sampling, seed, top or 1)
        return [responses[start : start + samples] for start in range(0, len(responses), samples)]

    def _measure(self, prompts: Sequence[Ids], seed: int) -> list[tuple[float, float, int]]:
        """For each prompt, the fields of an `Uncertainty` over its sampled responses."""
        vocabulary, exact = self.sampler.policy.config.vocab_size, self.recipe.proxy_top is None
        rows = []
        for siblings in self._sample(prompts, seed):
            each = [astuple(uncertainty(response, vocabulary, exact)) for response in siblings]
            entropies, bounds, lengths = zip(*each, strict=True)
            rows.append((fmean(entropies), fmean(bounds), sum(lengths)))
        return rows

    def _batches(
        self, problems: Iterable[Problem]
    ) -> Iterator[list[tuple[Problem, dict[str, Ids]]]]:
        """Whole problems, each with its prompts by hint. One with no hint that fits has none."""
        policy, recipe = self.sampler.policy, self.recipe
        limit = prompt_limit(policy, Sampling(recipe.proxy_tokens), recipe.max_prompt_length)
        size = min(_BATCH, sampling_rows(policy.config, policy.device, recipe.proxy_tokens + 256))
        batch, rows = [], 0
        for problem in problems:
            shown = {_NO_HINT: ()} | {hint: (hint,) for hint in distinct_hints(problem)}
            prompts = {h: policy.chat.encode(show_hints(problem, shown[h])) for h in shown}
            fitting = {hint: ids for hint, ids in prompts.items() if len(ids) <= limit}
            batch.append((problem, fitting if _NO_HINT in fitting and len(fitting) > 1 else {}))
            rows += max(1, len(fitting)) * recipe.proxy_samples
            if rows >= size:
                yield batch
                batch, rows = [], 0
        if batch:
            yield batch
