"""Hints, which AdaKP calls knowledge points, and how a prompt shows them."""

import re
from collections.abc import Sequence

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
