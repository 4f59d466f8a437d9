"""Hints: how a prompt shows them, and how they come from a solution or a file of KnowRL's."""

import re
from collections.abc import Sequence

_SPEAKER = re.compile(r"(?:^|(?<=\s))(user|assistant):", re.I)

HEADER = re.compile(r"(?im)^## *Hints?:?[ \t]*\r?$")
_BULLET = re.compile(r"\s*(?:\d+[.)]|[-*])\s+")
_NOTE = re.compile(r"<<[^<>]{0,250}>>")  # GSM8K's calculator notes
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_SMALL += " fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: number for number, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}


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


def from_steps(solution: str, answer: str) -> tuple[str, ...]:
    """The lines of a solution that ends in GSM8K's `####`, without the last step or the answer."""
    body, _, final = solution.strip().rpartition("####")
    lines = [line for line in map(str.strip, _NOTE.sub("", body).splitlines()) if line]
    return () if "\n" in final else without_answer(lines[:-1], answer)


def without_answer(hints: Sequence[str], answer: str) -> tuple[str, ...]:
    """The hints that do not give the answer away."""
    final = _numbers(answer.replace(",", ""))
    if not final:
        return tuple(hint for hint in hints if answer not in hint)
    return tuple(hint for hint in hints if not final <= _numbers(hint))


def _numbers(text: str) -> set[float]:
    """Without signs, with 1,250 read both ways, and with single words such as "twelve"."""
    joined = re.sub(r"(?<=\d)[, ](?=\d{3})", "", text)
    spelled = {_WORDS[word] for word in re.findall(r"[a-z]+", text.lower()) if word in _WORDS}
    return {*map(float, re.findall(r"\d*\.\d+|\d+", f"{text};{joined}")), *spelled}


def without_hint_block(prompt: str, hints: Sequence[str]) -> str:
    """KnowRL's training files have some of a row's hints written into its prompt. Remove them.

    A block that holds anything else keeps its header and that.
    """
    if not (header := HEADER.search(prompt)):
        return prompt
    rest = block = prompt[header.end() :]
    while (after := _after_a_hint(rest, hints)) is not None:
        rest = after
    is_empty = re.match(r"\s*$|(?:[ \t\r]*\n){3}", block)
    if _BULLET.match(rest) or (rest == block and not is_empty):
        return prompt[: header.end()] + rest
    return "\n\n".join(filter(None, [prompt[: header.start()].rstrip(), rest.strip()]))


def _after_a_hint(text: str, hints: Sequence[str]) -> str | None:
    """What follows the longest hint that fills the next lines, with a number before it or none."""
    bullet = _BULLET.match(text)
    for item in (text[bullet.end() :], text.lstrip()) if bullet else (text.lstrip(),):
        rests = [item[len(hint) :] for hint in hints if item.startswith(hint)]
        if whole := [rest for rest in rests if re.match(r"[ \t]*(?:[\r\n]|$)", rest)]:
            return min(whole, key=len)
    return None
