"""Looking inside AdaKP: one response's entropies, and what a run's hints did to each good."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import pandas as pd

from rlworkbench.adakp.baselines import Subset
from rlworkbench.adakp.gate import decide
from rlworkbench.adakp.hints import distinct_hints, with_hints
from rlworkbench.adakp.mechanisms import top_share
from rlworkbench.adakp.method import proxy_of, require_hints, trials_of
from rlworkbench.adakp.proxy import HintScore, bucket_entropy, hint_score, tail_bound, uncertainty
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem, Sampling
from rlworkbench.core.stats import Interval, mean_interval
from rlworkbench.core.store import derive_seed
from rlworkbench.policy.hardware import threads_for
from rlworkbench.policy.sampler import TopLogprobs
from rlworkbench.recipe import Recipe
from rlworkbench.tasks import market
from rlworkbench.training.recipe_files import RecipeLike, load_recipe
from rlworkbench.training.run import Run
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
        self.problems = [problem for problem in self.task.train if distinct_hints(problem)]
        self.trials, self.proxy = trials_of(self, self.policy), proxy_of(self, self.policy)
        self._response = lru_cache(maxsize=256)(self._sample)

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
        whole = [self._response(with_hints(problem, shown)) for shown in ((), hints)]
        plain, hinted = (TopLogprobs(g.ids[:tokens], g.top[:tokens, :top]) for g in whole)
        size = self.policy.config.vocab_size
        score = hint_score(uncertainty(plain, size), uncertainty(hinted, size))
        without, table = (self._table(response, top).head(tokens) for response in whole)
        return Reading(table, without, score)

    def _sample(self, problem: Problem) -> TopLogprobs:
        prompt = self.policy.chat.encode(problem)
        with threads_for(self.policy.model):
            sampler = self.proxy.sampler
            return sampler.sample_with_top(
                [prompt], Sampling(MAX_TOKENS), self.recipe.seed, MAX_TOP
            )[0]

    def _table(self, response: TopLogprobs, kept: int) -> pd.DataFrame:
        assert response.entropy is not None  # the built-in sampler sees every logit
        top = response.top[:, :kept].double()
        low, bound = bucket_entropy(top), tail_bound(top, self.policy.config.vocab_size)
        texts = [self.policy.chat.decode([token]) for token in response.ids]
        figures = {"exact": response.entropy, "low": low, "high": low + bound}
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


@dataclass(frozen=True, repr=False)
class Selection:
    accuracies: pd.DataFrame  # a row for each problem, and a column for each way to choose
    hints: pd.DataFrame  # a row for each hint: its scores, and the accuracy with it alone
    entropies: pd.DataFrame  # one problem's sampled responses, a row for each token
    recorded: str = ""

    def __repr__(self) -> str:
        return "\n".join(f"{name}: {self.interval(name)}" for name in self.accuracies)

    def interval(self, selector: str) -> Interval:
        return mean_interval(self.accuracies[selector])

    def difference(self, selector: str, other: str) -> Interval:
        """Problem by problem."""
        return mean_interval(self.accuracies[selector] - self.accuracies[other])

    def rho_alone(self, score: str = "score") -> Interval:
        """The gate's ρ, with each hint tried alone, so that no other can stand in for it."""
        alone = self.hints["alone"]
        points = self.hints.assign(score=self.hints[score], value=alone, best_accuracy=alone)
        return decide(points, Recipe().gate_threshold).rho


def try_selections(bench: HintBench, count: int) -> Selection:
    """On test problems, with the chosen hints in the prompt. Random takes as many as the proxy."""
    problems, seed, share = bench.task.test[:count], bench.recipe.seed, bench.recipe.hint_share
    single = replace(bench.proxy, recipe=bench.proxy.recipe.changed(proxy_samples=1))
    rng, accuracies, hints = random.Random(seed), [], []
    with threads_for(bench.policy.model):
        scored = zip(bench.proxy.score(problems, seed), single.score(problems, seed), strict=True)
        for number, (problem, both) in enumerate(zip(problems, scored, strict=True)):
            many, one = ({hint: s.score for hint, s in found.scores.items()} for found in both)
            best = tuple(top_share(many, share))
            chosen = {
                "no hints": (),
                "all hints": tuple(many),
                "proxy": best,
                "proxy, one response": tuple(top_share(one, share)),
                "random": tuple(rng.sample(list(many), len(best))),
            }
            subsets = [*chosen.values(), *((hint,) for hint in many)]
            (accuracy,) = bench.trials.accuracies([problem], [subsets], derive_seed(seed, number))
            accuracies.append({name: accuracy[subset] for name, subset in chosen.items()})
            hints += [(number, problem.prompt, h, many[h], one[h], accuracy[h,]) for h in many]
        entropies = sampled_entropies(bench, problems[0], responses=8)
    columns = ["problem", "prompt", "hint", "score", "score_from_one", "alone"]
    return Selection(pd.DataFrame(accuracies), pd.DataFrame(hints, columns=columns), entropies)


def sampled_entropies(bench: HintBench, problem: Problem, responses: int) -> pd.DataFrame:
    """What the proxy reads: several responses with no hint, and as many with each hint alone."""
    chat, sampling, rows = bench.policy.chat, Sampling(bench.recipe.proxy_tokens), []
    for hint in ("", *distinct_hints(problem)):
        prompts = [chat.encode(with_hints(problem, [hint] if hint else []))] * responses
        drawn = bench.proxy.sampler.sample_with_top(prompts, sampling, bench.recipe.seed, 1)
        for number, response in enumerate(drawn):
            assert response.entropy is not None  # the built-in sampler sees every logit
            key = {"prompt": problem.prompt, "hint": hint, "response": number}
            rows += [
                key | {"token": chat.decode([token]), "entropy": entropy}
                for token, entropy in zip(response.ids, response.entropy.tolist(), strict=True)
            ]
    return pd.DataFrame(rows)
