"""The layout of a prompt: the problem, an optional hint block, an optional instruction."""

from collections.abc import Sequence


def compose_prompt(prompt: str, hints: Sequence[str] = (), instruction: str = "") -> str:
    """Join the parts that are present. The hint block follows KnowRL (arXiv 2604.12627)."""
    numbered = [f"{number}. {hint}" for number, hint in enumerate(hints, start=1)]
    block = "\n".join(["## Hint", *numbered]) if hints else ""
    return "\n\n".join(part for part in (prompt, block, instruction) if part)
