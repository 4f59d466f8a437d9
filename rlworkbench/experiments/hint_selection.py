"""What the proxy's choice of hints is worth before any training, beside other choices."""

import random
from dataclasses import dataclass, replace

import pandas as pd

from rlworkbench.adakp.mechanisms import top_share
from rlworkbench.adakp.subsets import Subset
from rlworkbench.experiments.hints import HintBench
from rlworkbench.policy.hardware import threads_for
from rlworkbench.records import Problem, Sampling
from rlworkbench.stats import Interval, mean_interval
from rlworkbench.tasks.hints import distinct_hints, with_hints


@dataclass(frozen=True)
class Selection:
    accuracies: pd.DataFrame  # a row for each problem, and a column for each way to choose
    entropies: pd.DataFrame  # one problem's sampled responses, a row for each token
    recorded: str = ""

    def interval(self, selector: str) -> Interval:
        return mean_interval(self.accuracies[selector])

    def difference(self, selector: str, other: str) -> Interval:
        """Problem by problem."""
        return mean_interval(self.accuracies[selector] - self.accuracies[other])


def selection_accuracies(bench: HintBench, count: int) -> pd.DataFrame:
    """On test problems, with the chosen hints in the prompt. Random takes as many as the proxy."""
    problems, seed, share = bench.task.test[:count], bench.recipe.seed, bench.recipe.hint_share
    rng, pools = random.Random(seed), [distinct_hints(problem) for problem in problems]
    single = replace(bench.proxy, how=replace(bench.proxy.how, proxy_samples=1))
    chosen: dict[str, list[Subset]] = {"no hints": [() for _ in pools], "all hints": pools}
    with threads_for(bench.policy.model):
        for name, proxy in {"proxy": bench.proxy, "proxy, one response": single}.items():
            scores = (
                {h: s.score for h, s in f.scores.items()} for f in proxy.score(problems, seed)
            )
            chosen[name] = [tuple(top_share(found, share)) for found in scores]
        sizes = map(len, chosen["proxy"])
        chosen["random"] = [tuple(rng.sample(p, k)) for p, k in zip(pools, sizes, strict=True)]
        subsets = list(zip(*chosen.values(), strict=True))
        measured = bench.trials.accuracies(problems, subsets, seed)
    rows = ([found[s] for s in some] for found, some in zip(measured, subsets, strict=True))
    return pd.DataFrame(rows, columns=list(chosen))


def sampled_entropies(bench: HintBench, problem: Problem, responses: int) -> pd.DataFrame:
    """What the proxy reads: several responses with no hint, and as many with each hint alone."""
    chat, sampling, rows = bench.policy.chat, Sampling(bench.recipe.proxy_tokens), []
    for hint in ("", *distinct_hints(problem)):
        prompts = [chat.encode(with_hints(problem, [hint] if hint else []))] * responses
        glimpses = bench.proxy.sampler.glimpse(prompts, sampling, bench.recipe.seed, 1)
        for number, glimpse in enumerate(glimpses):
            assert glimpse.entropy is not None  # the built-in sampler sees every logit
            key = {"prompt": problem.prompt, "hint": hint, "response": number}
            rows += [
                key | {"token": chat.decode([token]), "entropy": entropy}
                for token, entropy in zip(glimpse.ids, glimpse.entropy.tolist(), strict=True)
            ]
    return pd.DataFrame(rows)
