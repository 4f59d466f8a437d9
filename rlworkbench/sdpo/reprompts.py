"""One sample's reprompt: which help it gets, what is stripped from it, and what is cut."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Message, Messages, transcript
from rlworkbench.core.thinking import split_thinking
from rlworkbench.sdpo.conversation import FilledTurn, Part, content_of, exchanges, tidy
from rlworkbench.sdpo.template import RepromptTemplate

HELP = ("solution", "feedback", "column")  # the kinds of part that make a teacher


@dataclass(frozen=True)
class Budget:
    """What the model's side says about a teacher's prompt."""

    count: Callable[[str | Messages], int]  # its tokens, with the system message and headers
    room: int = 2**62  # the model's positions, less the response's
    reserved: Sequence[str] = ()  # control tokens, which inserted text must not spell


@dataclass(frozen=True)
class Reprompt:
    turns: tuple[FilledTurn, ...]  # they take the place of the user's last message
    demonstration: int | None = None  # the sibling that is shown, counted from 0
    feedback: bool = False
    stripped: tuple[str, ...] = ()
    cut: tuple[Part, ...] = ()
    unplaced: tuple[str, ...] = ()  # help that was chosen, and that the template has no place for

    @property
    def parts(self) -> tuple[Part, ...]:
        return tuple(part for turn in self.turns for part in turn.parts)

    @property
    def content(self) -> str | Messages:
        return content_of(self.turns)

    @property
    def text(self) -> str:
        return transcript(self.content)

    def without_help(self, prompt: str) -> str | Messages:
        """The same wording, with no help inserted in it."""
        emptied = [
            FilledTurn(role, tuple(part for part in parts if part.kind not in HELP))
            for role, parts in self.turns
        ]
        return content_of(tidy(emptied, prompt))

    @property
    def has_teacher(self) -> bool:
        """Unplaced help counts, as in the reference: the teacher then reads the wording alone."""
        return any(part.kind in HELP for part in self.parts) or bool(self.unplaced)

    @property
    def why(self) -> str:
        shown = []
        if self.demonstration is not None:
            shown.append(f"demonstration from sample {self.demonstration}")
        if self.feedback:
            shown.append("feedback")
        if any(part.kind == "column" for part in self.parts):
            shown.append("a column")
        nothing = (
            "wording only" if self.unplaced else "no teacher: neither a demonstration nor feedback"
        )
        reasons = [" and ".join(shown) or nothing]
        reasons += [f"the template has no place for the {kind}" for kind in self.unplaced]
        reasons += [f"stripped {_excerpt(text)}" for text in self.stripped[:3]]
        reasons += [f"cut {_excerpt(text)} from the {kind}" for kind, text in self.cut]
        return "; ".join(reasons)


def _excerpt(text: str) -> str:
    return repr(text) if len(text) <= 40 else f"{len(text):,} characters ({text[:30]!r}...)"


def choose_help(
    template: RepromptTemplate, rewards: Sequence[float | None], sample: int, feedback: str
) -> tuple[int | None, bool]:
    """Which sibling demonstrates for this sample, if any, and whether its feedback is shown."""
    successes = [
        index
        for index, reward in enumerate(rewards)
        if reward is not None
        and reward >= template.success_reward_threshold
        and not (index == sample and template.dont_reprompt_on_self_success)
    ]
    displaced = bool(successes) and template.environment_feedback_only_without_solution
    shown = template.include_environment_feedback and bool(feedback.strip()) and not displaced
    return (successes[0] if successes else None), shown


def reprompt_for(
    template: RepromptTemplate,
    prompt: str,
    responses: Sequence[str],
    rewards: Sequence[float | None],
    sample: int,
    feedback: str | Messages | None = None,
    budget: Budget | None = None,
    values: Mapping[str, Part] | None = None,
) -> Reprompt:
    """The reprompt of `responses[sample]`. Without a budget nothing is counted or cut.

    `values` are those of `template.values`: the response, and the problem's columns.
    """
    reserved = budget.reserved if budget else ()
    said, from_feedback = _without(reserved, feedback or "")
    sibling, shown = choose_help(template, rewards, sample, transcript(said))
    solution, stripped = "", list[str]()
    if sibling is not None:
        solution, stripped = _attempt(template, reserved, responses[sibling])
        if not solution.strip():  # nothing is left to show, so the next success stands in
            rest = [None if index == sibling else r for index, r in enumerate(rewards)]
            found = reprompt_for(template, prompt, responses, rest, sample, said, budget, values)
            return replace(found, stripped=(*stripped, *found.stripped))
    stripped += from_feedback if shown else []
    inserted: dict[str, Any] = {"solution": solution, "feedback": said if shown else ""}
    values = values or {}
    for name, (kind, text) in values.items():
        if kind != "system":
            inserted[name], gone = (
                _attempt(template, reserved, text)
                if kind == "response"
                else _without(reserved, text)
            )
            stripped += gone

    def fill(texts: Mapping[str, Any]) -> tuple[FilledTurn, ...]:
        named = {name: Part(kind, texts.get(name, text)) for name, (kind, text) in values.items()}
        return template.turns_if_helped(prompt, texts["solution"], texts["feedback"], named)

    kept, cut = _fit(template, inserted, fill, budget) if budget else (inserted, ())
    turns = fill(kept)
    placed = {part.kind for turn in turns for part in turn.parts}
    chosen = [kind for kind in ("solution", "feedback") if transcript(kept[kind]).strip()]
    return Reprompt(
        turns=turns,
        demonstration=sibling if "solution" in placed else None,
        feedback="feedback" in placed,
        unplaced=tuple(kind for kind in chosen if kind not in placed),
        stripped=tuple(stripped),
        cut=cut,
    )


def _attempt(
    template: RepromptTemplate, reserved: Sequence[str], response: str
) -> tuple[str, list[str]]:
    """A response as a teacher is shown it, and what was stripped from it."""
    thoughts: list[str] = []
    if template.remove_thinking_from_demonstration:  # first: some families' tags are reserved
        response, thoughts = without_thinking(response)
    text, stripped = _without(reserved, response)
    return text, stripped + thoughts


def without_thinking(text: str) -> tuple[str, list[str]]:
    """The text outside the thoughts that ended, and those thoughts."""
    split = split_thinking(text)
    return ("".join(split.said).strip() if split.thoughts else text), list(split.thoughts)


def _without(reserved: Sequence[str], said: Any) -> tuple[Any, list[str]]:
    """A space takes a control token's place, so that its neighbours cannot join into another."""
    whole = transcript(said)
    found = [token for token in reserved if token in whole]
    for token in found:
        if isinstance(said, str):
            said = said.replace(token, " ")
        else:
            said = tuple(Message(turn.role, turn.content.replace(token, " ")) for turn in said)
    return said, found


def _fit(
    template: RepromptTemplate,
    inserted: dict[str, str | Messages],
    fill: Callable[[Mapping[str, Any]], Sequence[FilledTurn]],
    budget: Budget,
) -> tuple[dict[str, str | Messages], tuple[Part, ...]]:
    """Cut inserted text only, so the question, the wording and the assistant header survive.

    Text is cut by the character, and turns by the whole exchange.
    """
    limit = min(template.max_reprompt_len, budget.room)
    if not any(inserted.values()):
        return inserted, ()
    if (tokens := budget.count(content_of(fill(inserted)))) <= limit:
        return inserted, ()
    if template.reprompt_truncation == "error":
        raise UserError(
            f"A reprompt has {tokens} tokens, over the limit of {limit}, and reprompt_truncation "
            "is 'error'. Raise max_reprompt_len, or choose 'right' or 'left'."
        )
    right, wording = template.reprompt_truncation == "right", template.text_of("reprompt_template")
    order = sorted(inserted, key=lambda name: wording.find(f"{{{name}}}"))
    order = order[::-1] if right else order
    order.sort(key=lambda name: name != "response")  # the failed attempt goes before any help
    units = {k: said if isinstance(said, str) else exchanges(said) for k, said in inserted.items()}

    def joined(some: Any) -> str | Messages:
        return some if isinstance(some, str) else tuple(chain(*some))

    def without(count: int) -> tuple[dict[str, str | Messages], tuple[Part, ...]]:
        kept, cut = {}, []
        for name in order:
            whole = units[name]
            lost = min(count, len(whole))
            edge, count = len(whole) - lost if right else lost, count - lost
            stays, gone = (whole[:edge], whole[edge:]) if right else (whole[edge:], whole[:edge])
            kept[name] = joined(stays)
            if gone:
                cut.append(Part(name, transcript(joined(gone))))
        return kept, tuple(cut)

    def fits(count: int) -> bool:
        return budget.count(content_of(fill(without(count)[0]))) <= limit

    return without(bisect_left(range(sum(map(len, units.values()))), True, key=fits))
