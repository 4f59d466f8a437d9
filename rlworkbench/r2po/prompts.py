"""A call to the searcher or the critic: its prompt, its reply, and the policy in that reply."""

import json
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from rlworkbench.core.thinking import after_thinking, without_thinking
from rlworkbench.r2po.environments import Environment, Params, PolicySpace
from rlworkbench.r2po.evidence import Evidence, evidence_text, number_text
from rlworkbench.r2po.words import critic_prompt, search_prompt

ScoredPolicy = tuple[Params, float]  # with its mean return
MARKER = "PARAMS:"
MAX_REPLY = 1_000_000  # characters
_BRIEFLY = "Give your reasons in at most three sentences."


@dataclass(frozen=True)
class Request:
    """A search call, or with `evidence` a critic call. It names no variant."""

    environment: Environment
    seed: int
    history: tuple[ScoredPolicy, ...] = ()
    evidence: Evidence | None = None
    described: bool = False  # whether a search call is told what the environment is
    progress: str = ""
    steps_shown: int = 12
    complaint: str = ""  # what was wrong with the last reply
    by_choices: bool = False  # whether the answer is chosen, from a prompt in words
    keep_first: bool = False  # the order of the critic's two options in that prompt
    chosen: Mapping[tuple[str, str], int] = field(default_factory=dict)  # see `Answer.chosen`

    @property
    def best(self) -> ScoredPolicy:
        """Of the history, and of equals the latest."""
        return max(reversed(self.history), key=lambda scored: scored[1])

    @property
    def edited(self) -> Params:
        """The policy that a choice starts from."""
        return self.evidence.params if self.evidence else self.best[0]

    @cached_property
    def prompt(self) -> str:
        if self.by_choices and self.evidence:
            return critic_prompt(self.environment, self.evidence, self.steps_shown, self.keep_first)
        if self.by_choices:
            return search_prompt(self.environment, *self.best)
        paragraphs = self._for_critic(self.evidence) if self.evidence else self._for_searcher()
        if self.complaint:
            paragraphs.append(f"Your last reply could not be used: {self.complaint}.")
        return "\n\n".join(filter(None, paragraphs))

    def _for_searcher(self) -> list[str]:
        environment = self.environment
        return [
            f"A list of {environment.space} gets a score. Raise it to {environment.optimum:g}.",
            environment.description if self.described else "",
            self._history_text(),
            f'{self.progress} {_BRIEFLY} Then end with "{MARKER}" and the next list to try, in '
            "square brackets.",
        ]

    def _for_critic(self, evidence: Evidence) -> list[str]:
        space, optimum = self.environment.space, self.environment.optimum
        return [
            f"Review a control policy of {space}. The aim is a mean return of {optimum:g}.",
            self.environment.description,
            self._history_text(),
            f"The policy under review:\n{space.text(evidence.params)}",
            *evidence_text(self.environment, evidence, self.steps_shown),
            f'{_BRIEFLY} Then end with "{MARKER}" and the policy: revised if that would raise its '
            "mean return, or else unchanged.",
        ]

    def _history_text(self) -> str:
        space = self.environment.space
        lines = [
            f"{space.text(params)} scored {number_text(mean)}" for params, mean in self.history
        ]
        return "\n".join(["Tried so far, oldest first:", *lines]) if lines else ""


@dataclass(frozen=True)
class Choice:
    """One sentence that a model finished."""

    question: str  # the episodes that it had read, and its reply so far
    chances: dict[str, float]  # by option
    option: str


@dataclass(frozen=True)
class Reply:
    """What a client said to one request."""

    text: str
    reasoning: str = ""  # where a server returns it apart; stored, and never parsed
    cut_off: bool = False
    simulated_episodes: int = 0
    choices: tuple[Choice, ...] = ()

    @property
    def final(self) -> str:
        """The text after any thinking."""
        return after_thinking(self.text)


class Client(Protocol):
    """Whatever answers the calls: a server, a local model or the simulation."""

    name: str  # stored with results, so it holds no address and no key

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        """One for each request."""


@dataclass(frozen=True)
class Attempt:
    """One prompt and its reply."""

    prompt: str
    reply: Reply
    problem: str  # why the reply could not be used; empty if it could


@dataclass(frozen=True)
class Answer:
    """Every attempt at one request, and the policy that came of the last."""

    attempts: tuple[Attempt, ...]
    params: Params | None  # None if no attempt could be used

    @property
    def simulated_episodes(self) -> int:
        return sum(attempt.reply.simulated_episodes for attempt in self.attempts)

    @property
    def chosen(self) -> Counter[tuple[str, str]]:
        """How often each question got each option. A search adds these up, so as not to repeat."""
        choices = (choice for attempt in self.attempts for choice in attempt.reply.choices)
        return Counter((choice.question, choice.option) for choice in choices)


class MalformedReply(ValueError):
    """Its message tells the model what to put right."""


def ask(client: Client, requests: Sequence[Request], retries: int) -> list[Answer]:
    """A reply that cannot be used is asked for again, with the reason."""
    answers = [Answer((), None)] * len(requests)
    waiting = dict(enumerate(requests))
    for _ in range(retries + 1):
        if not waiting:
            break
        replies = client.answer(list(waiting.values()))
        for (index, request), reply in zip(list(waiting.items()), replies, strict=True):
            try:
                params, problem = read_params(reply, request.environment.space), ""
                del waiting[index]
            except MalformedReply as error:
                params, problem = None, str(error)
                waiting[index] = replace(request, complaint=problem, seed=request.seed + 1)
            attempt = Attempt(request.prompt, replace(reply, text=reply.text[:MAX_REPLY]), problem)
            answers[index] = Answer((*answers[index].attempts, attempt), params)
    return answers


_MARKER = re.compile(r"PARAMS[\"' }_]{0,8}(?:[:=]|(?=\s{0,20}\[))")
# Spelt otherwise, it must open a line or a JSON key, or be called new: prose quotes the old policy.
_LOOSE_MARKER = re.compile(
    r"(?:^[ #-]{0,8}|\"|\b(?:final|new|revised|proposed) )param(?:eter)?s[\"' _]{0,8}[:=]",
    re.I | re.M,
)
_MARKUP = re.compile(r"```[a-z]*|\\(?:text|textbf|mathrm|boxed|left|right|[()\[\],; ])|[*`${}]")
_DASHES = dict.fromkeys(map(ord, "−–‑‐"), "-")
_NUMBER = re.compile(r"[-+]?(?:[0-9]{1,9}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,3})?")


def read_params(reply: Reply, space: PolicySpace) -> Params:
    """The list after the last marker. A broken one is never replaced by an earlier draft."""
    if reply.cut_off or len(reply.text) > MAX_REPLY:
        raise MalformedReply("it was too long, and was cut off")
    text = reply.final
    if without_thinking(text) is None:
        raise MalformedReply("its thinking never ended")
    if not text.strip():
        raise MalformedReply("it was empty")
    words = _last_list(_MARKUP.sub(" ", text).translate(_DASHES))
    for word in words:
        if not _NUMBER.fullmatch(word) or not math.isfinite(float(word)):
            raise MalformedReply(f"{json.dumps(word[:20])} is not a number")
    values = [float(word) for word in words]
    if len(values) != space.count:
        raise MalformedReply(f"it had {len(values)} numbers, not {space.count}")
    for value in values:
        if not space.low <= value <= space.high:
            raise MalformedReply(f"{value:g} is outside {space.low:g} to {space.high:g}")
        if space.is_table and not value.is_integer():
            raise MalformedReply(f"{value:g} is not a whole number")
    return space.nearest(values)


def _last_list(text: str) -> list[str]:
    marker = _MARKER if _MARKER.search(text) else _LOOSE_MARKER
    *before, last = (piece.strip() for piece in marker.split(text))
    if not before and not (last.startswith("[") and last.endswith("]")):
        raise MalformedReply("it had no PARAMS line")  # a list in prose may be the old policy
    if last.startswith("["):
        inside, closed, after = last[1:].partition("]")
        later_lists = (piece.partition("]")[0] for piece in after.split("[")[1:])
        has_a_rival = any(later.count(",") == inside.count(",") > 0 for later in later_lists)
        if not closed or "[" in inside or has_a_rival:
            raise MalformedReply("it did not end in one flat, closed list")
    else:
        inside = last.partition("\n")[0].rstrip(" .]").strip("()")
    return [word for word in re.split(r"[\s,;]+", inside) if word]
