"""A reprompt as turns: reading them as people write them, and tidying them once filled."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rlworkbench.core.records import Message, Messages


class Part(NamedTuple):
    kind: str  # what was inserted, such as "feedback", or the template whose wording it is
    text: str


class FilledTurn(NamedTuple):
    role: str
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts)


def tidy(turns: Sequence[FilledTurn], prompt: str) -> tuple[FilledTurn, ...]:
    """A conversation that any chat template takes: no empty turn, and the user speaks last."""
    kept: list[FilledTurn] = []
    for number, turn in enumerate(turns):
        follows_user = kept and kept[-1] is turns[number - 1] and kept[-1].role == "user"
        if turn.text.strip():
            kept.append(turn)
        elif turn.role == "assistant" and follows_user and _asks(turns[number:]):
            kept.pop()  # an exchange with no reply goes whole, if the question is still to come
    if not kept or kept[-1].role != "user":
        kept.append(FilledTurn("user", (Part("prompt", prompt),)))
    joined = kept[:1]
    for turn in kept[1:]:
        if turn.role == joined[-1].role:
            gap = Part("reprompt_template", "\n\n")
            joined[-1] = FilledTurn(turn.role, (*joined[-1].parts, gap, *turn.parts))
        else:
            joined.append(turn)
    return tuple(joined)


def _asks(turns: Iterable[FilledTurn]) -> bool:
    return any(part.kind == "prompt" for turn in turns for part in turn.parts)


def content_of(turns: Sequence[FilledTurn]) -> str | Messages:
    """A lone user turn is just its text."""
    if len(turns) == 1:
        return turns[0].text
    return tuple(Message(turn.role, turn.text) for turn in turns)


def exchanges(turns: Messages) -> list[Messages]:
    """Each user turn with the replies to it."""
    found: list[Messages] = []
    for turn in turns:
        if turn.role == "user" or not found:
            found.append(())
        found[-1] += (turn,)
    return found
