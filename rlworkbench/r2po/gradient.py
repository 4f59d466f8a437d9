"""The gradient baseline: a Stable-Baselines3 network, given as many episodes as a search."""

from statistics import fmean
from typing import Any

import numpy as np

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.r2po.settings import SearchSettings
from rlworkbench.r2po.worlds.episodes import seeds_for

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
