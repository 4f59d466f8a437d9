"""The probes' policies, found with no critic: good ones with an outlier, and bad ones."""

import numpy as np

from rlworkbench.core.errors import UserError
from rlworkbench.core.store import derive_seed
from rlworkbench.r2po.environments import Environment
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import has_an_outlier
from rlworkbench.r2po.settings import ProbeSettings

# The hill climb that finds a good policy.
_STARTS = 12
_GENERATIONS = 25  # from each start
_POPULATION = 32
_EPISODES = 8  # for each policy in it


def good_case(environment: Environment, settings: ProbeSettings, number: int) -> Trial:
    """Climb from new random policies, so that cases are independent of each other."""
    rng = np.random.default_rng(derive_seed(settings.seed, "good", number))
    space = environment.space
    level = _good_level(environment, settings)
    for start in range(_STARTS):
        policies = [space.random(rng) for _ in range(_POPULATION)]
        for generation in range(_GENERATIONS):
            seeds = seeds_for(_EPISODES, settings.seed, "climb", number, start, generation)
            trials = play(environment, policies, seeds)
            promising = [trial.params for trial in trials if trial.mean >= level][:12]
            # New episodes, so that the evidence is not the luck that got a policy chosen.
            new_seeds = seeds_for(settings.episodes, seeds[0], "shown")
            for trial in play(environment, promising, new_seeds):
                if trial.mean >= level and has_an_outlier(trial):
                    return trial
            best = max(trials, key=lambda trial: trial.mean).params
            sizes = rng.integers(1, space.count // 2 + 2, _POPULATION - 1)
            policies = [*(space.edited(best, int(size), 3.0, rng) for size in sizes), best]
    raise UserError(
        f"Found no {environment.name} policy with a mean of {level:.3g} whose worst return is "
        "below its median. Start a probe with a lower setting for good."
    )


def _good_level(environment: Environment, settings: ProbeSettings) -> float:
    """Near the optimum: the true one, where it can be computed."""
    if settings.good is not None:
        return settings.good
    best = environment.optimum
    if environment.space.is_table:
        best = environment.transitions.expected_return(environment.max_steps)
    return best - abs(best) * settings.margin


def bad_case(environment: Environment, settings: ProbeSettings, number: int) -> Trial:
    """The worst of five random policies."""
    rng = np.random.default_rng(derive_seed(settings.seed, "bad", number))
    policies = [environment.space.random(rng) for _ in range(5)]
    seeds = seeds_for(settings.episodes, settings.seed, "bad episodes", number)
    return min(play(environment, policies, seeds), key=lambda trial: trial.mean)
