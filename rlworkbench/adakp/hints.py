"""A problem's hints, which the paper calls knowledge points, and the choice among them."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.core.store import fingerprint
from rlworkbench.core.text_files import column_key, texts

Scores = dict[str, float]  # by hint; a higher one is more wanted
MAX_HINTS = 100
_KEPT = ("css_kept_kp_index", "kept_kp_index")  # KnowRL's columns


class Chooser:
    """A way to choose hints. A subclass scores them, and the best `share` are shown."""

    share = 1.0
    tokens = 0  # generated in order to choose

    def begin_step(self, done: int) -> list[dict[str, Any]]:
        """Called once before each step. Returns a row for each hint that it scored."""
        return []

    def scores(self, problems: Sequence[Problem], seed: int) -> list[Scores]:
        """For each problem, the hints that it may show."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


def show_hints(problem: Problem, hints: Sequence[str]) -> Problem:
    """The problem with these hints shown, in its own order: a hint's rank is not given away."""
    place = {hint: index for index, hint in enumerate(dict.fromkeys(problem.knowledge_points))}
    return replace(problem, hints=tuple(sorted(hints, key=lambda h: place.get(h, len(place)))))


def distinct_hints(problem: Problem) -> tuple[str, ...]:
    """Each hint once. Leave-one-out would value a hint at 0 while its twin stayed."""
    by_words: dict[str, str] = {}
    for hint in problem.knowledge_points:
        if words := " ".join(hint.split()):
            by_words.setdefault(words, hint)
    if len(by_words) > MAX_HINTS:
        raise UserError(
            f"The problem {problem.prompt[:60]!r} has {len(by_words):,} hints, and the limit is "
            f"{MAX_HINTS}."
        )
    return tuple(by_words.values())


def require_hints(problems: Sequence[Problem], data: str) -> None:
    """Refuse data with no hints at all, or with too many in one problem."""
    if sum(len(distinct_hints(problem)) for problem in problems) == 0:
        raise UserError(
            f"No problem of {data} has hints. Add a knowledge_points column, or name "
            "yours with --column knowledge_points=NAME."
        )


def problem_key(problem: Problem) -> str:
    """The same for a problem whichever hints it shows."""
    return fingerprint([problem.history, problem.prompt, problem.answer, problem.knowledge_points])


def that_fit(
    problem: Problem, hints: Sequence[str], encode: Callable[[Problem], Sequence[int]], limit: int
) -> list[str]:
    """Each hint in turn, unless it would make the prompt longer than `limit` tokens."""
    if len(encode(show_hints(problem, hints))) <= limit:
        return list(hints)
    kept: list[str] = []
    for hint in hints:
        if len(encode(show_hints(problem, [*kept, hint]))) <= limit:
            kept.append(hint)
    return kept


def kept_hints(problem: Problem) -> tuple[str, ...]:
    """The subset that the file has already chosen, by indices from 0."""
    if not problem.knowledge_points:
        return ()
    where = f"The problem {problem.prompt[:60]!r}"
    cells = {column_key(name): value for name, value in problem.extra.items()}
    if not any(name in cells for name in _KEPT):
        raise UserError(f"{where} has no {_KEPT[0]} or {_KEPT[1]} column, which hints=file reads.")
    hints = texts(cells.get("kp_list")) or problem.knowledge_points  # blanks have indices too
    cell = next((str(cells[name]) for name in _KEPT if cells.get(name) not in (None, "")), "")
    indices = re.findall(r"[^][()\s,;]+", cell)
    if not all(re.fullmatch(r"\d{1,9}(\.0)?", i) and float(i) < len(hints) for i in indices):
        raise UserError(f"{where} keeps hints {cell[:60]}, but has {len(hints)}, counted from 0.")
    kept = (str(hints[int(float(index))] or "").strip() for index in indices)
    return tuple(dict.fromkeys(filter(None, kept)))
