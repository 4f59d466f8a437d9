"""Where hints come from: a worked solution's steps, or a file in KnowRL's layout."""

import re
from collections.abc import Sequence

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError
from rlworkbench.core.printed import texts
from rlworkbench.core.records import Problem

HEADER = re.compile(r"(?im)^## *Hints?:?[ \t]*\r?$")
_KEPT = ("css_kept_kp_index", "kept_kp_index")
_BULLET = re.compile(r"\s*(?:\d+[.)]|[-*])\s+")
_NOTE = re.compile(r"<<[^<>]{0,250}>>")  # GSM8K's calculator notes
_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen"
_SMALL += " fifteen sixteen seventeen eighteen nineteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: number for number, word in enumerate(_SMALL.split())}
_WORDS |= {word: 10 * number for number, word in enumerate(_TENS.split(), 2)}


def from_steps(solution: str, answer: str) -> tuple[str, ...]:
    """The lines of a solution that ends in GSM8K's `####`, without the last step or the answer."""
    body, _, final = solution.strip().rpartition("####")
    lines = [line for line in map(str.strip, _NOTE.sub("", body).splitlines()) if line]
    return () if "\n" in final else without_answer(lines[:-1], answer)


def without_answer(hints: Sequence[str], answer: str) -> tuple[str, ...]:
    final = _numbers(answer.replace(",", ""))
    return tuple(h for h in hints if not (final <= _numbers(h) if final else answer in h))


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


def kept_hints(problem: Problem) -> tuple[str, ...]:
    """The subset that the file has already chosen, by indices from 0."""
    cells = {column_key(name): value for name, value in problem.extra.items()}
    where = f"The problem {problem.prompt[:60]!r}"
    if not problem.knowledge_points:
        return ()
    if not any(name in cells for name in _KEPT):
        raise UserError(f"{where} has no {_KEPT[0]} or {_KEPT[1]} column, which hints=file reads.")
    points = texts(cells.get("kp_list")) or problem.knowledge_points  # blanks have indices too
    cell = next((cells[name] for name in _KEPT if cells.get(name) not in (None, "")), "")
    indices = re.findall(r"[^][()\s,;]+", str(cell))
    if not all(re.fullmatch(r"\d{1,9}(\.0)?", i) and float(i) < len(points) for i in indices):
        raise UserError(
            f"{where} keeps hints {str(cell)[:60]}, but has {len(points)}, counted from 0."
        )
    kept = (str(points[int(float(index))] or "").strip() for index in indices)
    return tuple(dict.fromkeys(filter(None, kept)))
