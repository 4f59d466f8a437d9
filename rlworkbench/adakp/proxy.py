"""Entropy when only the L likeliest tokens are known, as a serving engine returns them."""

import json
import logging
import math
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import astuple, dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from rlworkbench.adakp.hints import distinct_hints, with_hints
from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.records import Ids, Problem, Sampling
from rlworkbench.core.store import derive_seed, fingerprint
from rlworkbench.policy.hardware import sampling_rows
from rlworkbench.policy.sampler import Sampler, TopLogprobs, prompt_limit
from rlworkbench.recipe import Recipe


def tail_mass(top: Float[Tensor, "*token top"]) -> Float[Tensor, "*token"]:
    """The probability of all the tokens that the top log-probabilities leave out."""
    return (1 - top.exp().sum(-1)).clamp(min=0)


def bucket_entropy(top: Float[Tensor, "*token top"]) -> Float[Tensor, "*token"]:
    """Entropy with the whole tail counted as one token. It is never above the exact entropy."""
    return torch.special.entr(top.exp()).sum(-1) + torch.special.entr(tail_mass(top))


def tail_bound(top: Float[Tensor, "*token top"], vocabulary: int) -> Float[Tensor, "*token"]:
    """The most that `bucket_entropy` can miss: the tail spread evenly over the other tokens."""
    return tail_mass(top) * math.log(max(1, vocabulary - top.shape[-1]))


FILE_NAME = ".hint-scores-v1.sqlite"


class Cache:
    """JSON values by key. Runs may share the file. One that cannot be used costs only time."""

    def __init__(self, path: Path | None) -> None:
        self.path = path

    def get(self, key: str, compute: Callable[[], Any]) -> Any:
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


_BATCH = 512  # prompts, and so the most that an interrupt loses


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
    problem: Problem
    scores: dict[str, HintScore]  # a hint that makes the prompt too long has none
    tokens: int  # generated to find them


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


@dataclass(frozen=True)
class Proxy:
    sampler: Sampler
    recipe: Recipe
    cache: Cache = field(default_factory=lambda: Cache(None))

    def score(self, problems: Iterable[Problem], seed: int) -> Iterator[Scored]:
        """Every hint of every problem, in order. Only one batch is in memory at a time."""
        weights = self.sampler.policy.checksum() if self.cache.path else ""
        settings = [
            weights,
            type(self.sampler).__name__,
            self.recipe.proxy_tokens,
            self.recipe.proxy_top,
        ]
        settings.append(self.recipe.proxy_samples)
        for batch in self._batches(problems):
            prompts = [ids for _, asked in batch for ids in asked.values()]
            stream = derive_seed(seed, prompts)
            measure = partial(self._measure, prompts, stream)
            found = iter(self.cache.get(fingerprint([settings, stream]) + f"{stream:x}", measure))
            for problem, asked in batch:
                means = {hint: Uncertainty(*next(found)) for hint in asked}
                scores = {hint: hint_score(means[""], means[hint]) for hint in asked if hint}
                yield Scored(problem, scores, sum(mean.tokens for mean in means.values()))

    def _measure(self, prompts: Sequence[Ids], seed: int) -> list[tuple[float, float, int]]:
        top, vocabulary = self.recipe.proxy_top, self.sampler.policy.config.vocab_size
        count = self.recipe.proxy_samples
        repeated = [ids for ids in prompts for _ in range(count)]
        drawn = self.sampler.sample_with_top(
            repeated, Sampling(self.recipe.proxy_tokens), seed, top or 1
        )
        each = [astuple(uncertainty(g, vocabulary, exact=top is None)) for g in drawn]
        by_prompt = (zip(*each[at : at + count], strict=True) for at in range(0, len(each), count))
        return [(fmean(entropy), fmean(bound), sum(tokens)) for entropy, bound, tokens in by_prompt]

    def _batches(
        self, problems: Iterable[Problem]
    ) -> Iterator[list[tuple[Problem, dict[str, Ids]]]]:
        """Whole problems, each with its prompts by hint. The plain prompt is under ""."""
        policy, tokens = self.sampler.policy, self.recipe.proxy_tokens
        limit = prompt_limit(policy, Sampling(tokens), self.recipe.max_prompt_length)
        size = min(_BATCH, sampling_rows(policy.config, policy.device, tokens + 256))
        batch, count = [], 0
        for problem in problems:
            shown = {"": ()} | {hint: (hint,) for hint in distinct_hints(problem)}
            asked = {hint: policy.chat.encode(with_hints(problem, s)) for hint, s in shown.items()}
            asked = {hint: ids for hint, ids in asked.items() if len(ids) <= limit}
            batch.append((problem, asked if "" in asked and len(asked) > 1 else {}))
            if (count := count + max(1, len(asked)) * self.recipe.proxy_samples) >= size:
                yield batch
                batch, count = [], 0
        if batch:
            yield batch
