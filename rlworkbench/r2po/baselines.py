"""Searching with no language model: the simulation, and the classic rivals.

The simulation is the offline default. It is numerical, and says nothing of language models.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from statistics import fmean
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.r2po.environments import FAILURE, Array, Environment, Params, PolicySpace
from rlworkbench.r2po.episodes import Trial, play, seeds_for
from rlworkbench.r2po.evidence import Evidence
from rlworkbench.r2po.prompts import MARKER, Reply, Request
from rlworkbench.r2po.settings import SearchSettings

SIMULATION = "simulation"
ALGORITHMS = {"sb3-ppo": "PPO", "sb3-a2c": "A2C"}
# What one critic call tries, whatever it is shown: the share of entries to change, and how far.
_EDITS = [(0.0, 1.0)] * 8 + [(0.15, 1.0)] * 8 + [(0.3, 3.0)] * 7 + [(0.6, 6.0)] * 8
_ELITE = 8
_NOISE = 0.3  # added to the elite's spread, so that it cannot collapse (Szita and Lőrincz 2006)
_SMOOTHING = 0.1  # the same for a table: the chance of a random action


def label_of(answered_by: str) -> str:
    """Who answered, to go wherever a result is shown."""
    if answered_by == SIMULATION:
        return "Simulation: a numerical searcher and critic, not a language model."
    return f"Answered by {answered_by}."


class Simulation:
    """The client that stands in for a language model, as searcher and as critic."""

    name = SIMULATION

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [
            simulated_critic(request.environment, request.evidence, request.seed)
            if request.evidence
            else simulated_search(request)
            for request in requests
        ]


def simulated_search(request: Request) -> Reply:
    """Move one of the three best policies, by less as the best nears the aim."""
    space = request.environment.space
    rng = np.random.default_rng(request.seed)
    ranked = sorted(request.history, key=lambda scored: scored[1])
    lowest, highest = ranked[0][1], ranked[-1][1]
    aim = max(request.environment.optimum, highest)
    gap = (aim - highest) / (aim - lowest) if aim > lowest else 0
    if rng.random() < gap / 5 or lowest == highest < aim:
        return _simulated_reply("a random policy", space, space.random(rng))
    parent, _ = ranked[-1 - rng.integers(min(3, len(ranked)))]
    most_entries = max(2, round(space.count * gap / 2)) if space.is_table else space.count
    params = space.edited(parent, int(rng.integers(1, most_entries + 1)), 1 + 3 * gap, rng)
    return _simulated_reply("one of the best policies, moved at random", space, params)


def simulated_critic(environment: Environment, evidence: Evidence, seed: int) -> Reply:
    """Replay the episodes shown under random edits, and take the smallest that does best."""
    if _rule_applies(evidence):
        return _simulated_reply("the rule applies", environment.space, evidence.params)
    seeds = sorted({episode.seed for episode in evidence.shown.values()})
    trials = _replay_edits(environment, evidence.params, tuple(seeds), seed)
    order = [seeds.index(episode.seed) for episode in evidence.shown.values()]
    returns = np.array([trial.returns for trial in trials])[:, order]  # row 0 has no edit
    best = int((returns @ _weights(evidence)).round(9).argmax())
    changes = [
        f"the {which} episode goes from {before:.4g} to {after:.4g}"
        for which, before, after in zip(evidence.shown, returns[0], returns[best], strict=True)
        if after != before
    ]
    reasons = "; ".join(changes) or "no edit does better on what was shown"
    replays = len(trials) * len(seeds)
    return _simulated_reply(reasons, environment.space, trials[best].params, replays)


def _simulated_reply(reasons: str, space: PolicySpace, params: Params, replays: int = 0) -> Reply:
    text = f"Simulation: {reasons}.\n{MARKER} {space.text(params)}"
    return Reply(text, simulated_episodes=replays)


@lru_cache(maxsize=8)  # a probe shows the same episodes in several ways
def _replay_edits(
    environment: Environment, params: Params, seeds: tuple[int, ...], seed: int
) -> list[Trial]:
    """The policy and its random edits, smallest first, on these episodes."""
    space = environment.space
    rng = np.random.default_rng(seed)
    edits = [
        space.edited(params, 1 + int(share * space.count), step, rng) for share, step in _EDITS
    ]
    return play(environment, sorted([params, *edits], key=partial(space.distance, params)), seeds)


def _rule_applies(evidence: Evidence) -> bool:
    trial = evidence.summarised
    if trial is None or evidence.threshold is None:
        return False
    failures = sum(episode.ending == FAILURE for episode in trial.episodes)
    return trial.mean >= evidence.threshold and 2 * failures <= len(trial.episodes)


def _weights(evidence: Evidence) -> Array:
    """Equal, or given the statistics, the most even weights under which the mean is right."""
    returns = np.array([episode.total for episode in evidence.shown.values()])
    if evidence.summarised is None or np.ptp(returns) < 1e-9:
        return np.full(len(returns), 1 / len(returns))
    gaps = (returns - evidence.summarised.mean) / np.ptp(returns)

    def error(tilt: float) -> float:
        return float(softmax(tilt * gaps) @ gaps)

    tilt = brentq(error, -50, 50) if error(-50) < 0 < error(50) else 0
    return np.asarray(softmax(tilt * gaps))


class Baseline:
    """The client that takes the search calls of "random-search" or "cross-entropy"."""

    def __init__(self, name: str) -> None:
        self.name = name

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        replies = []
        for request in requests:
            space = request.environment.space
            rng = np.random.default_rng(request.seed)
            is_random = self.name == "random-search"
            params = space.random(rng) if is_random else _cross_entropy(request, rng)
            replies.append(Reply(f"{MARKER} {space.text(params)}"))
        return replies


def _cross_entropy(request: Request, rng: np.random.Generator) -> Params:
    """Sample from a distribution fitted to the elite. It is fitted again after every sample."""
    space = request.environment.space
    ranked = sorted(request.history, key=lambda scored: scored[1])
    if ranked[0][1] == ranked[-1][1]:  # there is no elite yet
        return space.random(rng)
    elite = np.array([params for params, _ in ranked[-_ELITE:]])
    if not space.is_table:
        return space.nearest(rng.normal(elite.mean(0), elite.std(0) + _NOISE))
    drawn = elite[rng.integers(len(elite), size=space.count), range(space.count)]
    return space.nearest(np.where(rng.random(space.count) < _SMOOTHING, space.random(rng), drawn))


def stable_baseline(environment: str, variant: str = "sb3-ppo", **values: Any) -> dict[str, Any]:
    """Stable-Baselines3's defaults, with a search's budget, scored on a search's fresh episodes."""
    settings = SearchSettings.checked(environment=environment, **values)
    name = variant.lower()
    if name not in ALGORITHMS:
        raise unknown("variant", variant, ALGORITHMS)
    try:
        import stable_baselines3 as sb3
        from stable_baselines3.common.callbacks import StopTrainingOnMaxEpisodes
        from stable_baselines3.common.monitor import Monitor
    except ImportError as error:
        raise UserError(f"{name} needs an extra. In a checkout: pip install '.[sb3]'") from error
    task = settings.get_environment()
    budget = settings.episodes * ((settings.warmup or task.warmup) + 2 * settings.iterations)
    monitor: Any = Monitor(task.make())
    algorithm = getattr(sb3, ALGORITHMS[name])
    model = algorithm("MlpPolicy", monitor, seed=settings.seed % 2**32, device="cpu")
    model.learn(budget * task.max_steps + 1, StopTrainingOnMaxEpisodes(budget))
    env = task.make()
    fresh_seeds = seeds_for(settings.fresh_episodes, settings.seed, "fresh")
    returns = monitor.get_episode_rewards()
    return {
        "best_return": fmean(_return_of(model, env, seed) for seed in fresh_seeds),
        "mean_return": fmean(returns),
        "episodes": len(returns),
        "answered_by": name,
    }


def _return_of(model: Any, env: Any, seed: int) -> float:
    observation, _ = env.reset(seed=seed)
    total = 0.0
    while True:
        action, _ = model.predict(np.asarray(observation), deterministic=True)
        action = action if action.ndim else action.item()
        observation, reward, terminated, truncated, _ = env.step(action)
        total += float(reward)
        if terminated or truncated:
            return total
