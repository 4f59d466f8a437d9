"""A reprompt as turns: reading them as people write them, and tidying them once filled."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Message, Messages

ROLES = ("system", "user", "assistant")
MAX_TURNS = 200


class Part(NamedTuple):
    kind: str  # what was inserted, such as "feedback", or the template whose wording it is
    text: str


class FilledTurn(NamedTuple):
    role: str
    parts: tuple[Part, ...]

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts)


def read_turns(listed: Sequence[Any], where: str) -> Messages:
    """Each turn is `{"role": "user", "content": "Hi"}`, or for short `{"user": "Hi"}`."""
    if len(listed) > MAX_TURNS:
        raise UserError(f"{where} has {len(listed):,} turns, and the limit is {MAX_TURNS}.")
    return tuple(_read_turn(turn, f"Turn {n} of {where}") for n, turn in enumerate(listed, 1))


def _read_turn(turn: Any, where: str) -> Message:
    turn = vars(turn) if isinstance(turn, Message) else turn
    cells = (
        {str(k).strip().lower(): v for k, v in turn.items()} if isinstance(turn, Mapping) else {}
    )
    if cells.keys() == {"role", "content"}:
        role, content = str(cells["role"]).strip().lower(), cells["content"]
    elif len(cells) == 1 and not cells.keys() & {"role", "content"}:
        ((role, content),) = cells.items()
    else:
        raise UserError(f"{where} needs a role and a content, and no more: {turn!r:.80}.")
    if role not in ROLES:
        raise UserError(f"{where}: {unknown('role', role, ROLES)}")
    if not isinstance(content, str):
        raise UserError(f"{where} should hold text, not {content!r:.80}. It needs quotes.")
    return Message(role, content)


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
