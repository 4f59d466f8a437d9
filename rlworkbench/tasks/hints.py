"""Hints, which AdaKP calls knowledge points: where they come from, and how a prompt shows them."""

import re
from collections.abc import Sequence
from dataclasses import replace

from rlworkbench.decoding import column_key
from rlworkbench.errors import UserError
from rlworkbench.records import Problem
from rlworkbench.store import fingerprint

MAX_HINTS = 100
_KEPT = ("css_kept_kp_index", "kept_kp_index")  # KnowRL's columns
_BULLET = re.compile(r"\s*(?:(?:\d+[.)]|[-*])\s+)?")
_NOTE = re.compile(r"<<[^<>]{0,250}>>")  # GSM8K's calculator notes


def compose_prompt(prompt: str, hints: Sequence[str] = (), instruction: str = "") -> str:
    """Join the parts that are present. The hint block follows KnowRL (arXiv 2604.12627)."""
    numbered = [f"{number}. {hint}" for number, hint in enumerate(hints, start=1)]
    block = "\n".join(["## Hint", *numbered]) if hints else ""
    return "\n\n".join(part for part in (prompt, block, instruction) if part)


def without_hint_block(prompt: str, hints: Sequence[str]) -> str:
    """KnowRL's training files have some of a row's hints written into its prompt. Remove them."""
    header = re.search(r"(?im)^## *Hints?:?[ \t]*\r?$", prompt) if hints else None
    if not header:
        return prompt
    rest, longest_first = prompt[header.end() :], sorted(hints, key=len, reverse=True)
    while True:
        item = rest[_BULLET.match(rest).end() :]  # type: ignore[union-attr]
        if not (hint := next((h for h in longest_first if _starts_with(item, h)), None)):
            break
        rest = item[len(hint) :]
    block_ended = re.match(r"[ \t\r]*\n[ \t\r]*\n|\s*$", rest)
    if not block_ended or re.match(r"\s*(?:\d+[.)]|[-*])\s", rest):
        raise ValueError("the prompt's ## Hint block holds a hint that is not in the row's list")
    return "\n\n".join(filter(None, [prompt[: header.start()].rstrip(), rest.strip()]))


def _starts_with(text: str, line: str) -> bool:
    return text.startswith(line) and text[len(line) :].lstrip(" \t")[:1] in ("", "\n", "\r")


def from_steps(solution: str, answer: str) -> tuple[str, ...]:
    """A GSM8K-style solution's lines, but never the last, nor one that holds the final answer."""
    body = solution.rpartition("####")[0]
    lines = [line for line in map(str.strip, _NOTE.sub("", body).splitlines()) if line]
    return without_answer(lines[:-1], answer)


def without_answer(hints: Sequence[str], answer: str) -> tuple[str, ...]:
    final = _numbers(answer.replace(",", ""))
    return tuple(h for h in hints if not (final <= _numbers(h) if final else answer in h))


def _numbers(text: str) -> set[float]:
    """Without signs, and with 1,250 read both ways, so that no spelling slips through."""
    joined = re.sub(r"(?<=\d)[, ](?=\d{3})", "", text)
    return {float(number) for number in re.findall(r"\d*\.\d+|\d+", f"{text};{joined}")}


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


def kept_hints(problem: Problem) -> tuple[str, ...]:
    """The subset that a file in KnowRL's layout has already chosen, by indices from 0."""
    cells = {column_key(name): value for name, value in problem.extra.items()}
    where, points = f"The problem {problem.prompt[:60]!r}", problem.knowledge_points
    if not any(name in cells for name in _KEPT):
        if not points:
            return ()
        raise UserError(f"{where} has no {_KEPT[0]} or {_KEPT[1]} column, which hints=file reads.")
    cell = next((cells[name] for name in _KEPT if cells.get(name) not in (None, "")), "")
    indices = re.findall(r"[^][()\s,;]+", str(cell))
    if not all(re.fullmatch(r"\d{1,9}(\.0)?", i) and float(i) < len(points) for i in indices):
        raise UserError(
            f"{where} keeps hints {str(cell)[:60]}, but has {len(points)}, counted from 0."
        )
    return tuple(dict.fromkeys(points[int(float(index))] for index in indices))
