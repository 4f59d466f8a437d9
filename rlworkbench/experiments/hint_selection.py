"""What the proxy's choice of hints is worth before any training, beside other choices."""

import random
from dataclasses import dataclass, replace

import pandas as pd

from rlworkbench.adakp.gate import decide
from rlworkbench.adakp.mechanisms import top_share
from rlworkbench.adakp.settings import Hinting
from rlworkbench.core.records import Problem, Sampling
from rlworkbench.core.stats import Interval, mean_interval
from rlworkbench.core.store import derive_seed
from rlworkbench.experiments.hints import HintBench
from rlworkbench.policy.hardware import threads_for
from rlworkbench.tasks.hints import distinct_hints, with_hints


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
        return decide(points, Hinting.gate_threshold).rho


def try_selections(bench: HintBench, count: int) -> Selection:
    """On test problems, with the chosen hints in the prompt. Random takes as many as the proxy."""
    problems, seed, share = bench.task.test[:count], bench.recipe.seed, bench.recipe.hint_share
    single = replace(bench.proxy, how=replace(bench.proxy.how, proxy_samples=1))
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
