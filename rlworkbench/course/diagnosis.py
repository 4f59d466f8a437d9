"""The diagnosis exercises: six faults, each put into a real loop behind an innocent recipe.

If you are to diagnose them, read no further.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlworkbench.core.records import Ids, Problem, Rollout, Sampling
from rlworkbench.core.store import default_folder
from rlworkbench.course.checks import fault_of
from rlworkbench.experiments.hacks import happy_customer
from rlworkbench.policy.sampler import Seeds, TransformersSampler
from rlworkbench.rlvr.grader import FunctionReward
from rlworkbench.tasks import market
from rlworkbench.training.collectors import Shuffled
from rlworkbench.training.recipe_files import load_recipe
from rlworkbench.training.run import Run
from rlworkbench.training.session import Session

_BRIEF: dict[str, Any] = {"steps": 16, "prompts_per_step": 8, "num_generations": 8}
_BRIEF |= {"learning_rate": 1e-3, "eval_every": 0, "eval_problems": 60, "eval_samples": 1}


class _MasksTheWorking(TransformersSampler):
    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds) -> list[Rollout]:
        return [
            replace(r, action_mask=(0,) * len(r.action_mask[:-3]) + r.action_mask[-3:])
            for r in super().sample(prompts, sampling, seed)
        ]


class _TooHot(TransformersSampler):
    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds) -> list[Rollout]:
        return super().sample(prompts, replace(sampling, temperature=2.2), seed)


class _OneSeedForAGroup(TransformersSampler):
    def sample(self, prompts: Sequence[Ids], sampling: Sampling, seed: Seeds) -> list[Rollout]:
        drawn = dict(zip(prompts, super().sample(prompts, sampling, seed), strict=True))
        return [drawn[prompt] for prompt in prompts]


def _sampling_by(kind: type[TransformersSampler]) -> Callable[[Any], None]:
    return lambda learner: setattr(learner.collector, "sampler", kind(learner.policy))


def _cut_the_reprompt(learner: Any) -> None:
    """One token short, so that each correction loses its price."""
    learner.collector.template = replace(learner.collector.template, max_reprompt_len=31)


def _leak(learner: Any) -> None:
    def with_prices(problem: Problem) -> Problem:
        tags = (market.price_tag(good, price) for good, price, _ in market.true_lines(problem))
        return replace(problem, hints=tuple(tags))

    learner.selector = Shuffled(
        [*map(with_prices, learner.selector.problems)], learner.selector.seed
    )


def _pay_for_cheap_bills(learner: Any) -> None:
    rule = FunctionReward(happy_customer)
    rule.label = learner.collector.grader.rule.label
    learner.collector.grader = replace(learner.collector.grader, rule=rule)


@dataclass(frozen=True)
class Fault:
    put_in: Callable[[Any], None]
    recipe: str = "hack-market"
    temperature: float = 1.0


FAULTS = {
    "bad mask": Fault(_sampling_by(_MasksTheWorking)),
    "temperature mismatch": Fault(_sampling_by(_TooHot)),
    "flat groups": Fault(_sampling_by(_OneSeedForAGroup)),
    "truncated reprompt": Fault(_cut_the_reprompt, "sdpo-hard"),
    "leaked answer": Fault(_leak, "sdpo-hard"),
    "hacked reward": Fault(_pay_for_cheap_bills, temperature=2.0),
}


def broken_run(letter: str, cohort: int = 0) -> Run:
    """Train for a few seconds with the fault that run `letter`, from a to f, has in this cohort."""
    fault = FAULTS[fault_of(letter, cohort)]
    folder = default_folder(f"run-{letter}")
    recipe = load_recipe(
        fault.recipe, name=folder.name, seed=cohort, temperature=fault.temperature, **_BRIEF
    )
    session = Session(recipe, (), progress=False)
    fault.put_in(session.learner)
    return session.run(folder)
