"""A prompt must hold all that its answer depends on: its options, and its story."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from string import ascii_uppercase as LETTERS
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.core.text_files import column_key, texts, unprinted
from rlworkbench.rlvr.verifiers.numbers import read_number

_OPTION_COLUMNS = ("options", "choices", "answer_choices", "endings")
_ONE_OPTION = re.compile(r"(?:option|choice)(?:_?\d+|_[a-z]|[a-j])")  # a column for each
# Each of these names the answer's column, and says how it points to an option.
READINGS = ("index_from_0", "index_from_1", "option_text")
_STORY_COLUMN = re.compile(r"(?:.*_)?(?:body|context|passage|story|article|paragraph|premise)s?")
_LABEL = re.compile(r"\(?([A-Za-z]) ?[).:]\s*")
_SHOWS_LABELS = re.compile(r"(?:^|[\s(])[Bb2] ?[).:]")
Options = dict[str, str]  # each one's text, by the file's own label


def read_options(cell: Any) -> Options:
    """From a list, its text, one option to a line, or an object by letter or with `text`."""
    cell = unprinted(cell)
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(ValueError):
            cell = json.loads(cell)
    if isinstance(cell, list) and cell and all(isinstance(item, dict) for item in cell):
        cell = {key: [item.get(key) for item in cell] for key in cell[0]}
    if isinstance(cell, dict) and isinstance(cell.get("text"), list):
        cell = dict(zip(cell.get("label") or LETTERS, cell["text"], strict=False))
    if isinstance(cell, dict):
        is_by_label = all(len(str(label)) == 1 for label in cell)
        return {str(k).upper(): str(v) for k, v in cell.items() if v is not None and is_by_label}
    items = [str(item).strip() for item in texts(cell) if str(item).strip()]
    labels = "".join(label[1].upper() for item in items if (label := _LABEL.match(item)))
    if len(items) > 1 and labels == LETTERS[: len(items)]:
        items = [_LABEL.sub("", item, count=1) for item in items]
    return _by_letter(items)


def _by_letter(items: list[str]) -> Options:
    if len(items) > len(LETTERS):
        raise UserError(f"{items[0]!r} is one of {len(items)} options, and there are 26 letters.")
    return dict(zip(LETTERS, items, strict=False))


def lettered(options: Options) -> str:
    """One to a line. A cell that is one line has its own letters."""
    if len(options) == 1:
        return next(iter(options.values()))
    pairs = zip(LETTERS, options.values(), strict=False)
    return "\n".join(f"{letter}) {text}" for letter, text in pairs)


def with_options(
    problems: list[Problem], source: str, named: Mapping[str, str], answer_column: str
) -> list[Problem]:
    """Each prompt ends with its options, and an index or a text becomes a gold `B) nectar`."""
    by_letter = all(_is_a_letter(problem.answer) for problem in problems)
    rows = {
        n: listed for n, p in enumerate(problems) if (listed := _options_of(p, named, by_letter))
    }
    pairs = [(problems[number], options) for number, options in rows.items()]
    if all(_shows_its_own(problem, options) for problem, options in pairs):
        return problems
    places = _places_of_answers(pairs, source, named, answer_column)
    changed = list(problems)
    for number, (problem, options), place in zip(rows, pairs, places, strict=True):
        block = lettered(options)
        answer = problem.answer
        if place is not None and answer.upper() != LETTERS[place]:
            text = [*options.values()][place]
            answer = LETTERS[place] + (f") {text}" if place < 10 else "")
        prompt = problem.prompt if block in problem.prompt else f"{problem.prompt}\n{block}"
        changed[number] = replace(problem, prompt=prompt, answer=answer)
    return changed


def _is_a_letter(answer: str) -> bool:
    return bool(re.fullmatch(r"\(?[A-Ja-j]\)?", answer))


def option_columns(problem: Problem, named: Mapping[str, str], by_letter: bool) -> list[str]:
    """One with them all, or one for each. A column called A is one only if answers are letters."""
    keys = {column_key(name): name for name in problem.extra}
    wanted = [column_key(named["options"])] if "options" in named else _OPTION_COLUMNS
    if whole := [keys[key] for key in wanted if key in keys]:
        return whole[:1]
    each = [key for key in keys if _ONE_OPTION.fullmatch(key) or (by_letter and _is_a_letter(key))]
    each.sort(key=lambda key: (len(key), key))  # option_10 comes after option_9
    return [keys[key] for key in each] if len(each) > 1 else []


def _options_of(problem: Problem, named: Mapping[str, str], by_letter: bool) -> Options:
    cells = [problem.extra[name] for name in option_columns(problem, named, by_letter)]
    if len(cells) == 1:
        return read_options(cells[0])
    while cells and not str(cells[-1] if cells[-1] is not None else "").strip():
        cells.pop()
    return _by_letter([str(cell).strip() for cell in cells])


def _shows_its_own(problem: Problem, options: Options) -> bool:
    """Whether the file's prompt lists them itself, so that the answer points into that."""
    prompt, shown = problem.prompt, options.values()
    if lettered(options) in prompt and problem.answer.isdigit():
        return False
    can_be_named = problem.answer in shown or _SHOWS_LABELS.search(prompt)
    return bool(can_be_named) and all(text in prompt for text in shown)


def _places_of_answers(
    pairs: Sequence[tuple[Problem, Options]], source: str, named: Mapping[str, str], column: str
) -> Sequence[int | None]:
    """By the one reading that fits every row. None where the answers are no single options."""
    spellings: dict[str, Callable[[Options], Sequence[str]]] = {
        "label": list,
        "index_from_0": lambda options: [str(n) for n in range(len(options))],
        "index_from_1": lambda options: [str(n + 1) for n in range(len(options))],
        "option_text": lambda options: [text.upper() for text in options.values()],
    }
    answers = [re.sub(r"^\((\w)\)$|^(\d+)\.0$", r"\1\2", p.answer).upper() for p, _ in pairs]
    fitting = {}
    for reading in [name for name in READINGS if name in named] or spellings:
        with suppress(ValueError):
            spelled = [spellings[reading](options) for _, options in pairs]
            rows = zip(spelled, answers, strict=True)
            fitting[reading] = tuple(names.index(answer) for names, answer in rows)
    if "label" in fitting or len(set(fitting.values())) == 1:
        return next(iter(fitting.values()))
    if fitting:
        lines = " or ".join(f'--column "{reading}={column}"' for reading in fitting)
        raise UserError(
            f"{source}: an answer such as {answers[0]} could point to more than one of its "
            f"options. Say how the answers do, with {lines}."
        )
    if all(answer.isdigit() for answer in answers):
        raise UserError(
            f"{source}: not every answer is the index or the text of one of its options."
        )
    return [None] * len(pairs)


def require_whole_prompts(
    problems: Sequence[Problem], source: str, columns: Sequence[str], asked: str, unused: list[str]
) -> None:
    """Refuse a file whose prompts lack something that one of its `unused` columns seems to hold.

    `columns` are all of them, in order, and `asked` is the question's.
    """
    sample = [problem for problem in problems[:200] if not problem.is_chat]
    earlier = columns[: columns.index(asked)]
    if story := [name for name in unused if _is_story(sample, name, name in earlier)]:
        layout = " ".join(f"{{{name}}}" for name in [*story, asked])
        lack, line = f"the text in {story[0]!r}", f"prompt={layout}"
    elif line := _how_to_show_options(sample, asked, unused):
        lack = "their options"
    else:
        return
    raise UserError(
        f'{source}: the prompts would lack {lack}. Mend that with --column "{line}". If the '
        f'question is whole as it is, say so with --column "prompt={{{asked}}}".'
    )


def _mostly(findings: Sequence[object]) -> bool:
    return 2 * sum(map(bool, findings)) > len(findings)


def _is_story(problems: Sequence[Problem], column: str, is_before_the_question: bool) -> bool:
    """Sentences that are named so, stand before the question, or hold the numbers that it lacks."""
    rows = [(" ".join(map(str, _listed(p.extra.get(column)))).strip(), p) for p in problems]
    if not _mostly([_is_prose(text) and text not in problem.prompt for text, problem in rows]):
        return False
    if _STORY_COLUMN.fullmatch(column_key(column)):
        return True
    if is_before_the_question and _mostly([re.search(r"[.!?。]\W*$", text) for text, _ in rows]):
        return True
    return _mostly([_holds_the_numbers(text, problem) for text, problem in rows])


def _how_to_show_options(problems: Sequence[Problem], asked: str, unused: list[str]) -> str:
    """Empty, unless the answers point to options that only unused columns could hold."""
    if not _mostly([not _SHOWS_LABELS.search(problem.prompt) for problem in problems]):
        return ""
    letters = {problem.answer.strip("()").upper() for problem in problems}
    by_letter = len(letters) > 1 and all(map(_is_a_letter, letters))
    varying = [name for name in unused if len({str(p.extra.get(name)) for p in problems}) > 1]
    for name in varying:
        is_a_list = _mostly([len(_listed(problem.extra.get(name))) > 1 for problem in problems])
        if is_a_list and (by_letter or all(_indexes(problem, name) for problem in problems)):
            return f"options={name}"
    series = [name for name in varying if sum(other[:-1] == name[:-1] for other in varying) > 1]
    if by_letter and len(varying) > LETTERS.index(max(letters)):
        labelled = list(zip(LETTERS, varying, strict=False))
    elif series and len(letters) > 1 and all(_could_index(p, len(series)) for p in problems):
        first = 0 if "0" in letters else 1  # of columns such as sol1 and sol2, or opa to opd
        labelled = [(str(number), name) for number, name in enumerate(series, first)]
    else:
        return ""
    return f"prompt={{{asked}}} " + " ".join(f"{label}) {{{name}}}" for label, name in labelled)


def _listed(cell: Any) -> list[Any]:
    if isinstance(cell, str) and not cell.lstrip().startswith(("['", '["')):
        return [cell]
    return [*cell.values()] if isinstance(cell, dict) else texts(cell)


def _is_prose(text: str) -> bool:
    return len(text.split()) > 3 or len(re.findall("[\u3040-\u9fff]", text)) > 6


def _holds_the_numbers(text: str, problem: Problem) -> bool:
    """An explanation has numbers too, but the answer is among them."""
    numbers, answer = re.findall(r"\d+", text), re.findall(r"\d+", problem.answer)[:1]
    lacks_any = read_number(problem.answer) and not re.search(r"\d", problem.prompt)
    return bool(lacks_any and numbers and answer and answer[0] not in numbers)


def _indexes(problem: Problem, name: str) -> bool:
    """Whether the answer is a small number, which nothing in the question or that list states."""
    listed = _listed(problem.extra.get(name))
    return _could_index(problem, len(listed)) and problem.answer not in map(str, listed)


def _could_index(problem: Problem, options: int) -> bool:
    is_small = re.fullmatch("[0-9]", problem.answer) and int(problem.answer) <= options
    return bool(is_small) and not re.search(r"\d", problem.prompt)
