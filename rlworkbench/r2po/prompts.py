"""A call to the searcher or the critic, and its wording."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rlworkbench.core.thinking import after_thinking, without_thinking
from rlworkbench.r2po.environments import World
from rlworkbench.r2po.episodes import Episode, Move, trajectory
from rlworkbench.r2po.evidence import Evidence, Statistics
from rlworkbench.r2po.policies import Params, Space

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


MAX_REPLY = 1_000_000  # characters
_MARKER = re.compile(r"PARAMS[\"' }_]{0,8}(?:[:=]|(?=\s{0,20}\[))")
# Spelt otherwise, it must open a line or a JSON key, or be called new: prose quotes the old policy.
_LOOSE = re.compile(
    r"(?:^[ #-]{0,8}|\"|\b(?:final|new|revised|proposed) )param(?:eter)?s[\"' _]{0,8}[:=]",
    re.I | re.M,
)
_MARKUP = re.compile(r"```[a-z]*|\\(?:text|textbf|mathrm|boxed|left|right|[()\[\],; ])|[*`${}]")
_DASHES = dict.fromkeys(map(ord, "−–‑‐"), "-")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,9}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,3})?")


class Malformed(ValueError):
    """Its message tells the model what to put right."""


@dataclass(frozen=True)
class Reply:
    text: str
    reasoning: str = ""  # where a server returns it apart; stored, and never parsed
    cut_off: bool = False
    simulated_episodes: int = 0

    @property
    def final(self) -> str:
        """The text after any thinking."""
        return after_thinking(self.text)


class Answerer(Protocol):
    name: str  # stored with results, so it holds no address and no key

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """One for each request."""


@dataclass(frozen=True)
class Attempt:
    prompt: str
    reply: Reply
    problem: str  # why the reply could not be used; empty if it could


@dataclass(frozen=True)
class Answer:
    attempts: tuple[Attempt, ...]
    params: Params | None  # None if no attempt could be used

    @property
    def simulated_episodes(self) -> int:
        return sum(attempt.reply.simulated_episodes for attempt in self.attempts)


def ask(answerer: Answerer, requests: Sequence[Request], retries: int) -> list[Answer]:
    answers = [Answer((), None)] * len(requests)
    waiting = dict(enumerate(requests))
    for _ in range(retries + 1):
        asked, waiting = waiting, {}
        replies = answerer.answer([*asked.values()]) if asked else []
        for (index, request), reply in zip(asked.items(), replies, strict=True):
            try:
                params, problem = read_params(reply, request.world.space), ""
            except Malformed as error:
                params, problem = None, str(error)
                waiting[index] = replace(request, complaint=problem, seed=request.seed + 1)
            attempt = Attempt(request.prompt, replace(reply, text=reply.text[:MAX_REPLY]), problem)
            answers[index] = Answer((*answers[index].attempts, attempt), params)
    return answers


def read_params(reply: Reply, space: Space) -> Params:
    """The list after the last marker. A broken one is never replaced by an earlier draft."""
    if reply.cut_off or len(reply.text) > MAX_REPLY:
        raise Malformed("it was too long, and was cut off")
    text = reply.final
    if without_thinking(text) is None:
        raise Malformed("its thinking never ended")
    if not text.strip():
        raise Malformed("it was empty")
    words = _last_list(_MARKUP.sub(" ", text).translate(_DASHES))
    for word in words:
        if not _NUMBER.fullmatch(word) or not math.isfinite(float(word)):
            raise Malformed(f"{json.dumps(word[:20])} is not a number")
    values = [*map(float, words)]
    if len(values) != space.count:
        raise Malformed(f"it had {len(values)} numbers, not {space.count}")
    for value in values:
        if not space.low <= value <= space.high:
            raise Malformed(f"{value:g} is outside {space.low:g} to {space.high:g}")
        if space.whole and not value.is_integer():
            raise Malformed(f"{value:g} is not a whole number")
    return space.nearest(values)


def _last_list(text: str) -> list[str]:
    marker = _MARKER if _MARKER.search(text) else _LOOSE
    *before, last = (part.strip() for part in marker.split(text))
    if not before and not (last.startswith("[") and last.endswith("]")):
        raise Malformed("it had no PARAMS line")  # a list in prose may be the old policy
    if last.startswith("["):
        inside, closed, after = last[1:].partition("]")
        later = (part.partition("]")[0] for part in after.split("[")[1:])
        another = any(part.count(",") == inside.count(",") > 0 for part in later)
        if not closed or "[" in inside or another:
            raise Malformed("it did not end in one flat, closed list")
    else:
        inside = last.partition("\n")[0].rstrip(" .]").strip("()")
    return [word for word in re.split(r"[\s,;]+", inside) if word]
