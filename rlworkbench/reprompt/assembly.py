"""One sample's reprompt: which help it gets, what is stripped from it, and what is cut."""

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from rlworkbench.errors import UserError
from rlworkbench.reprompt.template import Part, RepromptTemplate

_THINKING = re.compile(r"<(/?)think>")


@dataclass(frozen=True)
class Budget:
    """What the model's side says about a teacher's prompt."""

    count: Callable[[str], int]  # its tokens, with system messages and the assistant header
    room: int = 2**62  # the model's positions, less the response's
    reserved: Sequence[str] = ()  # control tokens, which inserted text must not spell


@dataclass(frozen=True)
class Reprompt:
    parts: tuple[Part, ...]
    demonstration: int | None = None  # the sibling that is shown, counted from 0
    feedback: bool = False
    stripped: tuple[str, ...] = ()
    cut: tuple[Part, ...] = ()
    unplaced: tuple[str, ...] = ()  # help that was chosen, and that the template has no place for

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts)

    @property
    def has_teacher(self) -> bool:
        """Unplaced help counts, as in the reference: the teacher then reads the wording alone."""
        return self.demonstration is not None or self.feedback or bool(self.unplaced)

    @property
    def why(self) -> str:
        shown = (
            []
            if self.demonstration is None
            else [f"demonstration from sample {self.demonstration}"]
        )
        shown += ["feedback"] * self.feedback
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
    feedback: str | None = None,
    budget: Budget | None = None,
) -> Reprompt:
    """The reprompt of `responses[sample]`. Without a budget nothing is counted or cut."""
    reserved = budget.reserved if budget else ()
    feedback, from_feedback = _without(reserved, feedback or "")
    sibling, shown = choose_help(template, rewards, sample, feedback)
    solution, stripped = "", list[str]()
    if sibling is not None:
        solution, stripped = _without(reserved, responses[sibling])
        if template.remove_thinking_from_demonstration:
            solution, thoughts = without_thinking(solution)
            stripped += thoughts
        if not solution.strip():  # nothing is left to show, so the next success stands in
            rest = [None if index == sibling else r for index, r in enumerate(rewards)]
            found = reprompt_for(template, prompt, responses, rest, sample, feedback, budget)
            return replace(found, stripped=(*stripped, *found.stripped))
    inserted = {"solution": solution, "feedback": feedback if shown else ""}
    kept, cut = _fit(template, prompt, inserted, budget) if budget else (inserted, ())
    parts = tuple(template.parts(prompt, **kept))
    placed = {part.kind for part in parts}
    return Reprompt(
        parts=parts,
        demonstration=sibling if "solution" in placed else None,
        feedback="feedback" in placed,
        unplaced=tuple(kind for kind, text in kept.items() if text.strip() and kind not in placed),
        stripped=(*stripped, *from_feedback * shown),
        cut=cut,
    )


def without_thinking(text: str) -> tuple[str, list[str]]:
    """The text outside `<think>` blocks, and the blocks. A lone end tag closes the prompt's."""
    kept, thoughts, position, opened = "", [], 0, None
    for tag in _THINKING.finditer(text):
        if not tag[1]:
            opened = tag.start() if opened is None else opened
        elif opened is not None or not position:
            kept += text[position : opened or position]
            thoughts.append(text[opened or position : tag.end()])
            position, opened = tag.end(), None
    return ((kept + text[position:]).strip() if thoughts else text), thoughts


def _without(reserved: Sequence[str], text: str) -> tuple[str, list[str]]:
    """A space takes a control token's place, so that its neighbours cannot join into another."""
    found = [token for token in reserved if token in text]
    for token in found:
        text = text.replace(token, " ")
    return text, found


def _fit(
    template: RepromptTemplate, prompt: str, inserted: dict[str, str], budget: Budget
) -> tuple[dict[str, str], tuple[Part, ...]]:
    """Cut inserted text only, so the question, the wording and the assistant header survive."""
    limit = min(template.max_reprompt_len, budget.room)
    if not any(inserted.values()):
        return inserted, ()
    if (tokens := budget.count(template.render(prompt, **inserted))) <= limit:
        return inserted, ()
    if template.reprompt_truncation == "error":
        raise UserError(
            f"A reprompt has {tokens} tokens, over the limit of {limit}, and reprompt_truncation "
            "is 'error'. Raise max_reprompt_len, or choose 'right' or 'left'."
        )
    right = template.reprompt_truncation == "right"
    order = sorted(inserted, key=lambda kind: template.reprompt_template.find(f"{{{kind}}}"))

    def without(characters: int) -> tuple[dict[str, str], tuple[Part, ...]]:
        kept, cut = {}, []
        for kind in reversed(order) if right else order:
            text = inserted[kind]
            lost = min(characters, len(text))
            edge, characters = len(text) - lost if right else lost, characters - lost
            kept[kind], gone = (text[:edge], text[edge:]) if right else (text[edge:], text[:edge])
            cut += [Part(kind, gone)] * bool(gone)
        return kept, tuple(cut)

    def fits(characters: int) -> bool:
        return budget.count(template.render(prompt, **without(characters)[0])) <= limit

    return without(bisect_left(range(sum(map(len, inserted.values()))), True, key=fits))
