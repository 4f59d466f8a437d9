"""The offline default: a numerical searcher and critic. It says nothing of language models."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from rlworkbench.r2po.environments import FAILURE, World
from rlworkbench.r2po.episodes import Trial, play
from rlworkbench.r2po.evidence import Evidence
from rlworkbench.r2po.policies import Params
from rlworkbench.r2po.prompts import MARKER, Reply, Request

NAME = "simulation"
# What one critic call tries, whatever it is shown: the share of entries to change, and how far.
_EDITS = [(0.0, 1.0)] * 8 + [(0.15, 1.0)] * 8 + [(0.3, 3.0)] * 7 + [(0.6, 6.0)] * 8


def label_of(answered_by: str) -> str:
    """Goes wherever a result is shown."""
    simulated = "Simulation: a numerical searcher and critic, not a language model."
    return simulated if answered_by == NAME else f"Answered by {answered_by}."


class Simulation:
    name = NAME

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [
            simulated_critic(r.world, r.evidence, r.seed) if r.evidence else simulated_search(r)
            for r in requests
        ]


def simulated_search(request: Request) -> Reply:
    """Move one of the three best policies, by less as the best nears the aim."""
    space, rng = request.world.space, np.random.default_rng(request.seed)
    ranked = sorted(request.history, key=lambda tried: tried[1])
    lowest, highest = ranked[0][1], ranked[-1][1]
    aim = max(request.world.optimum, highest)
    gap = (aim - highest) / (aim - lowest) if aim > lowest else 0
    if rng.random() < gap / 5 or lowest == highest < aim:
        params, how = space.random(rng), "a random policy"
    else:
        parent, _ = ranked[-1 - rng.integers(min(3, len(ranked)))]
        most = max(2, round(space.count * gap / 2)) if space.whole else space.count
        params = space.edited(parent, int(rng.integers(1, most + 1)), 1 + 3 * gap, rng)
        how = "one of the best policies, moved at random"
    return Reply(f"Simulation: {how}.\n{MARKER} {space.text(params)}")


def simulated_critic(world: World, evidence: Evidence, seed: int) -> Reply:
    """Replay the episodes shown under random edits, and take the smallest that does best."""
    if _rule_applies(evidence):
        return Reply(f"Simulation: the rule applies.\n{MARKER} {world.space.text(evidence.params)}")
    seeds = sorted({episode.seed for episode in evidence.shown.values()})
    trials = _replays(world, evidence.params, tuple(seeds), seed)  # smallest first, from no edit
    order = [seeds.index(episode.seed) for episode in evidence.shown.values()]
    returns = np.array([trial.returns for trial in trials])[:, order]
    best = int((returns @ _weights(evidence)).round(9).argmax())
    changes = [
        f"the {which} episode goes from {before:.4g} to {after:.4g}"
        for which, before, after in zip(evidence.shown, returns[0], returns[best], strict=True)
        if after != before
    ]
    reasons = "; ".join(changes) or "no edit does better on what was shown"
    text = f"Simulation: {reasons}.\n{MARKER} {world.space.text(trials[best].params)}"
    return Reply(text, simulated_episodes=len(trials) * len(seeds))


@lru_cache(maxsize=8)  # a probe shows the same episodes in several ways
def _replays(world: World, params: Params, seeds: tuple[int, ...], seed: int) -> list[Trial]:
    space, rng = world.space, np.random.default_rng(seed)
    edits = [space.edited(params, 1 + int(part * space.count), step, rng) for part, step in _EDITS]
    return play(world, sorted([params, *edits], key=partial(space.distance, params)), seeds)


def _rule_applies(evidence: Evidence) -> bool:
    if evidence.threshold is None or (found := evidence.statistics) is None:
        return False
    mostly_fails = 2 * found.endings[FAILURE] > sum(found.endings.values())
    return found.returns[0] >= evidence.threshold and not mostly_fails


def _weights(evidence: Evidence) -> np.ndarray:
    """Equal, or given the statistics, the most even weights under which the mean is right."""
    returns = np.array([episode.total for episode in evidence.shown.values()])
    if evidence.statistics is None or np.ptp(returns) < 1e-9:
        return np.full(len(returns), 1 / len(returns))
    gaps = (returns - evidence.statistics.returns[0]) / np.ptp(returns)

    def error(tilt: float) -> float:
        return float(softmax(tilt * gaps) @ gaps)

    tilt = brentq(error, -50, 50) if error(-50) < 0 < error(50) else 0
    return np.asarray(softmax(tilt * gaps))
