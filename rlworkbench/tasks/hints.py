"""Hints, which AdaKP calls knowledge points, and how a prompt shows them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.core.store import fingerprint

MAX_HINTS = 100
_SPEAKER = re.compile(r"(?:^|(?<=\s))(user|assistant):", re.I)


def compose_prompt(prompt: str, hints: Sequence[str] = (), instruction: str = "") -> str:
    """Join the parts that are present. The hint block follows KnowRL (arXiv 2604.12627)."""
    numbered = [f"{number}. {hint}" for number, hint in enumerate(hints, start=1)]
    block = "\n".join(["## Hint", *numbered]) if hints else ""
    return "\n\n".join(part for part in (prompt, block, instruction) if part)


def hint_turns(hints: Sequence[str]) -> list[dict[str, str]]:
    """Hints as earlier turns. One that reads `User: … Assistant: …` is that exchange."""
    turns = []
    for hint in hints:
        before, *pieces = _SPEAKER.split(hint)
        roles, texts = [role.lower() for role in pieces[::2]], pieces[1::2]
        if before.strip() or roles != ["user", "assistant"] * (len(roles) // 2):
            roles, texts = ["user", "assistant"], [hint, "Noted."]
        turns += [{"role": r, "content": t.strip()} for r, t in zip(roles, texts, strict=True)]
    return turns


def with_hints(problem: Problem, hints: Sequence[str]) -> Problem:
    """The problem with these hints shown, in its own order: a hint's rank is not given away."""
    place = {hint: index for index, hint in enumerate(dict.fromkeys(problem.knowledge_points))}
    return replace(problem, hints=tuple(sorted(hints, key=lambda h: place.get(h, len(place)))))


def distinct_hints(problem: Problem) -> tuple[str, ...]:
    """Each hint once. Leave-one-out would value a hint at 0 while its twin stayed."""
    found: dict[str, str] = {}
    for hint in problem.knowledge_points:
        if words := " ".join(hint.split()):
            found.setdefault(words, hint)
    if len(found) > MAX_HINTS:
        raise UserError(
            f"The problem {problem.prompt[:60]!r} has {len(found):,} hints, and the limit is "
            f"{MAX_HINTS}."
        )
    return tuple(found.values())


def identity(problem: Problem) -> str:
    """The same for a problem whichever hints it shows."""
    return fingerprint([problem.history, problem.prompt, problem.answer, problem.knowledge_points])


def that_fit(problem: Problem, hints: Sequence[str], fits: Callable[[Problem], bool]) -> list[str]:
    """Each hint in turn, unless it would make the prompt too long."""
    if fits(with_hints(problem, hints)):
        return list(hints)
    kept: list[str] = []
    for hint in hints:
        if fits(with_hints(problem, [*kept, hint])):
            kept.append(hint)
    return kept
