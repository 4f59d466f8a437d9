"""A call to the searcher or the critic, and its wording."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rlworkbench.r2po.evidence import Evidence, Statistics
from rlworkbench.r2po.worlds.catalogue import World
from rlworkbench.r2po.worlds.episodes import Episode, Move, trajectory
from rlworkbench.r2po.worlds.policies import Params

Tried = tuple[Params, float]  # a policy and its mean return
MARKER = "PARAMS:"


@dataclass(frozen=True)
class Request:
    """A search call, or with `evidence` a critic call. It names no variant."""

    world: World
    seed: int
    history: tuple[Tried, ...] = ()
    evidence: Evidence | None = None
    described: bool = False  # whether a search call is told what the environment is
    progress: str = ""
    steps_shown: int = 12
    complaint: str = ""  # what was wrong with the last reply

    @cached_property
    def prompt(self) -> str:
        parts = _critic(self, self.evidence) if self.evidence else _search(self)
        if self.complaint:
            parts.append(f"Your last reply could not be used: {self.complaint}.")
        return "\n\n".join(filter(None, parts))


def _search(request: Request) -> list[str]:
    world = request.world
    return [
        f"A list of {world.space} gets a score. Raise it to {world.optimum:g}.",
        world.description if request.described else "",
        _history(request),
        f'{request.progress} Give brief reasons. Then end with "{MARKER}" and the next list to '
        "try, in square brackets.",
    ]


def _critic(request: Request, evidence: Evidence) -> list[str]:
    world = request.world
    return [
        f"Review a control policy of {world.space}. The aim is a mean return of {world.optimum:g}.",
        world.description,
        _history(request),
        f"The policy under review:\n{MARKER} {world.space.text(evidence.params)}",
        *evidence_text(world, evidence, request.steps_shown),
        f'Give brief reasons. Then end with "{MARKER}" and the policy: revised if that would raise '
        "its mean return, or else unchanged.",
    ]


def evidence_text(world: World, evidence: Evidence, steps: int) -> list[str]:
    parts = [
        episode_text(world, evidence.params, f"Its {which} episode", episode, steps)
        for which, episode in evidence.shown.items()
    ]
    if evidence.statistics:
        parts.append(statistics_text(evidence.statistics))
    if evidence.threshold is not None:
        parts.append(
            f"Rule: if the mean return is {_number(evidence.threshold)} or more and most episodes "
            "do not fail, change nothing or very little."
        )
    return parts


def episode_text(world: World, params: Params, heading: str, episode: Episode, steps: int) -> str:
    return (
        f"{heading}: return {_number(episode.total)}, {episode.length} steps, {episode.ending}.\n"
        + _moves(trajectory(world, params, episode.seed), steps)
    )


def _history(request: Request) -> str:
    lines = [f"{request.world.space.text(p)} scored {_number(mean)}" for p, mean in request.history]
    return "\n".join(["Tried so far, oldest first:", *lines]) if lines else ""


def statistics_text(found: Statistics) -> str:
    returns, lengths = (
        "mean {}, from {} to {}".format(*map(_number, spread))
        for spread in (found.returns, found.lengths)
    )
    endings = ", ".join(f"{ending} {count}" for ending, count in found.endings.items())
    count = sum(found.endings.values())
    return f"All {count} episodes. Return: {returns}. Steps: {lengths}. Endings: {endings}."


def _moves(moves: Sequence[Move], steps: int) -> str:
    """Evenly spaced steps, from the first to the last."""
    places = np.linspace(0, len(moves) - 1, min(steps, len(moves))).round().astype(int)
    return "\n".join(
        f"step {at + 1}: s = {_values(moves[at].observation)}, action {_values(moves[at].action)}"
        for at in places
    )


def _values(value: Any) -> str:
    if not isinstance(value, list):
        return str(value)
    # Two decimals, unless they would hide a small velocity.
    return f"({', '.join(f'{round(v, 3 if abs(v) < 0.01 else 2):zg}' for v in value)})"


def _number(value: float) -> str:
    return f"{round(value, 1 if abs(value) >= 10 else 3):zg}"
