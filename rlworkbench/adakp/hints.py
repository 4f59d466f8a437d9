"""A problem's hints, which the paper calls knowledge points: its pool, and those that it shows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError
from rlworkbench.core.printed import texts
from rlworkbench.core.records import Problem
from rlworkbench.core.store import fingerprint

MAX_HINTS = 100
_KEPT = ("css_kept_kp_index", "kept_kp_index")  # KnowRL's columns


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
