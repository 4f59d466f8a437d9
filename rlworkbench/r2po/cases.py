"""The salience probe's policies, found with no critic: good ones with an outlier, and bad ones."""

import numpy as np

from rlworkbench.core.errors import UserError
from rlworkbench.core.store import derive_seed
from rlworkbench.r2po.environments import World
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import has_an_outlier
from rlworkbench.r2po.settings import ProbeSettings

_CHILDREN, _EPISODES, _GENERATIONS, _STARTS = 32, 8, 25, 12


def require_luck(world: World, how: ProbeSettings) -> None:
    if (world.space.whole and world.transitions.chance.shape[-1] == 1) or how.episodes < 3:
        raise UserError("The probe needs at least 3 episodes, and an environment where they vary.")


def good_level(world: World, how: ProbeSettings) -> float:
    """Near the optimum: the true one, where it can be computed."""
    best = world.optimum
    if world.space.whole:
        best = world.transitions.expected_return(world.max_steps)
    return best - abs(best) * how.margin if how.good is None else how.good


def good_case(world: World, how: ProbeSettings, number: int) -> Trial:
    """Climb from new random policies, so that cases are independent of each other."""
    rng, space = np.random.default_rng(derive_seed(how.seed, "good", number)), world.space
    level = good_level(world, how)
    for start in range(_STARTS):
        policies = [space.random(rng) for _ in range(_CHILDREN)]
        for generation in range(_GENERATIONS):
            seeds = seeds_for(_EPISODES, how.seed, "climb", number, start, generation)
            trials = play(world, policies, seeds)
            # New episodes, so that the evidence is not the luck that got a policy chosen.
            promising = [trial.params for trial in trials if trial.mean >= level][:12]
            for trial in play(world, promising, seeds_for(how.episodes, seeds[0], "shown")):
                if trial.mean >= level and has_an_outlier(trial):
                    return trial
            best = max(trials, key=lambda trial: trial.mean).params
            sizes = rng.integers(1, space.count // 2 + 2, _CHILDREN - 1)
            policies = [*(space.edited(best, int(size), 3.0, rng) for size in sizes), best]
    raise UserError(
        f"Found no {world.name} policy with a mean of {level:.3g} whose worst return is below its "
        "median. Start a probe with a lower setting for good."
    )


def bad_case(world: World, how: ProbeSettings, number: int) -> Trial:
    """The worst of five random policies."""
    rng = np.random.default_rng(derive_seed(how.seed, "bad", number))
    policies = [world.space.random(rng) for _ in range(5)]
    trials = play(world, policies, seeds_for(how.episodes, how.seed, "bad episodes", number))
    return min(trials, key=lambda trial: trial.mean)
