"""Searchers that need no model. They take the search calls of the same loop."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.r2po.episodes import seeds_for
from rlworkbench.r2po.policies import Params
from rlworkbench.r2po.prompts import MARKER, Reply, Request
from rlworkbench.r2po.settings import SearchSettings

_ELITE = 8
_NOISE = 0.3  # added to the elite's spread, so that it cannot collapse (Szita and Lőrincz 2006)
_SMOOTHING = 0.1  # the same for a table: the chance of a random action


class Baseline:
    def __init__(self, name: str) -> None:
        self.name = name
        self.propose = {"random-search": _at_random, "cross-entropy": _cross_entropy}[name]

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        proposals = [(r, self.propose(r, np.random.default_rng(r.seed))) for r in requests]
        return [Reply(f"{MARKER} {r.world.space.text(params)}") for r, params in proposals]


def _at_random(request: Request, rng: np.random.Generator) -> Params:
    return request.world.space.random(rng)


def _cross_entropy(request: Request, rng: np.random.Generator) -> Params:
    """Sample from a distribution fitted to the elite. It is fitted again after every sample."""
    space, ranked = request.world.space, sorted(request.history, key=lambda tried: tried[1])
    if ranked[0][1] == ranked[-1][1]:  # there is no elite yet
        return space.random(rng)
    elite = np.array([params for params, _ in ranked[-_ELITE:]])
    if not space.whole:
        return space.nearest(rng.normal(elite.mean(0), elite.std(0) + _NOISE))
    drawn = elite[rng.integers(len(elite), size=space.count), range(space.count)]
    return space.nearest(np.where(rng.random(space.count) < _SMOOTHING, space.random(rng), drawn))


ALGORITHMS = {"sb3-ppo": "PPO", "sb3-a2c": "A2C"}


def stable_baseline(environment: str, variant: str = "sb3-ppo", **settings: Any) -> dict[str, Any]:
    """The library's default settings. Its last policy is scored on a search's fresh episodes."""
    how = SearchSettings.checked(environment=environment, **settings)
    if (name := variant.lower()) not in ALGORITHMS:
        raise unknown("variant", variant, ALGORITHMS)
    try:
        import stable_baselines3 as sb3
        from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
        from stable_baselines3.common.monitor import Monitor
    except ImportError as error:
        raise UserError(f"{name} needs an extra. In a checkout: pip install '.[sb3]'") from error
    world = how.world()
    budget = how.episodes * ((how.warmup or world.warmup) + 2 * how.iterations)
    watched: Any = Monitor(world.make())
    model = getattr(sb3, ALGORITHMS[name])(
        "MlpPolicy", watched, seed=how.seed % 2**32, device="cpu"
    )
    model.learn(budget * world.max_steps + 1, StopTrainingOnMaxEpisodes(budget))
    env = world.make()

    def total(seed: int) -> float:
        (seen, _), rewards, over = env.reset(seed=seed), 0.0, False
        while not over:
            action = model.predict(np.asarray(seen), deterministic=True)[0]
            seen, reward, *ends, _ = env.step(action if action.ndim else action.item())
            rewards, over = rewards + float(reward), any(ends)
        return rewards

    returns = watched.get_episode_rewards()
    return {
        "best_return": fmean(map(total, seeds_for(how.fresh_episodes, how.seed, "fresh"))),
        "mean_return": fmean(returns),
        "episodes": len(returns),
        "answered_by": name,
    }
