"""Users' rows as `Problem`s: which column is which, with answers kept as text."""

import json
import logging
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from rlworkbench.core.decoding import column_key
from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.printed import texts, unprinted
from rlworkbench.core.records import Problem
from rlworkbench.core.thinking import split_thinking, without_thinking
from rlworkbench.rlvr.verifiers import code_tests
from rlworkbench.rlvr.verifiers.answer import gold_answer, marked_answer
from rlworkbench.rlvr.verifiers.tool_calls import with_allowed_values
from rlworkbench.tasks import gsm8k, gym, hint_sources
from rlworkbench.tasks.chats import TOOL_COLUMNS, Turn, as_written, read_chat, tool_schemas
from rlworkbench.tasks.code_rows import PASSES, SOLUTIONS, as_code_problem
from rlworkbench.tasks.tables import (
    SUFFIXES,
    Row,
    WrittenFloat,
    read_hub,
    read_table,
    stem_of,
    suffix_of,
)
from rlworkbench.tasks.whole_prompts import (
    READINGS,
    lettered,
    option_columns,
    read_options,
    require_whole_prompts,
    with_options,
)

# Each field's usual columns, in ranks. A later rank is used only if no earlier one is present.
COLUMNS: dict[str, list[list[str]]] = {
    "prompt": [
        ["question", "problem", "prompt"],
        ["messages", "conversations"],
        ["query", "input", "instruction"],
        ["text", "question_content"],
    ],
    "answer": [
        [
            "answer",
            "gold",
            "ground_truth",
            "reward_model.ground_truth",
            "final_answer",
            "gold_answer",
        ],
        ["target", "expected_answer", "label"],
        ["answer_key", "correct_answer"],
        ["solution", "output"],
    ],
    "solution": [["solution"]],
    "knowledge_points": [["knowledge_points", "kp_list"], ["hints"]],
    "kind": [["kind"], ["type"], ["data_source"]],
    "system": [["system", "system_prompt"]],
}
_AMOUNT = re.compile(r"(\()?-?[$€£]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?(1)\))")
_BRACED = re.compile(r"\{([^{}]+)\}")  # a column's name, in a prompt that is made from columns
_READ_BY_TOOLS = ("calls", "stage", "documents", "buggy_code", "specification")
_RESPONSE = [["response", "completion"], ["output", "prediction"]]
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:DIV/0|REF|VALUE|NUM|NULL)!)")
_key = lru_cache(maxsize=1024)(column_key)

Names = Mapping[str, Sequence[Sequence[str]]]


def load_problems(
    source: str | PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    split: str = "train",
    encoding: str | None = None,
) -> Sequence[Problem]:
    """Read a file, or one split of a folder or of a hub data set (`owner/name[:config]`).

    `columns` names columns that are not the usual ones: `{"prompt": "Frage", "answer": "a.b"}`.
    A prompt may be made from several: `{"prompt": "{Body} {Question}"}`.
    """
    problems = load_split(str(source), split, columns or {}, encoding)
    if problems is None:
        raise UserError(f"{source} has no {split!r} split.")
    return problems


def load_split(
    source: str, split: str, columns: Mapping[str, str], encoding: str | None
) -> list[Problem] | None:
    """As `load_problems`, but None for a split that is not there. A file has only "train"."""
    if source.startswith(gym.PREFIX):
        return gym.problems(source) if split == "train" else None
    require_known("field", columns, [*COLUMNS, "options", *READINGS])
    named = {"answer" if field in READINGS else field: name for field, name in columns.items()}
    named.pop("options", None)
    layout = named["prompt"] if "{" in named.get("prompt", "") else ""
    names = _names(COLUMNS, named | ({"prompt": _first_name(layout)} if layout else {}))
    header = [_all(names["prompt"]), _all(names["answer"]) | {*code_tests.COLUMNS, "test"}]
    rows = _rows(source, split, header, encoding)
    if rows is None:
        return None
    rows = (row for row in rows if any(map(_filled, row.cells.values())))
    if (first := next(rows, None)) is None:
        raise UserError(f"{source} holds no problems.")
    problems = _problems(chain([first], rows), names, layout)
    if not exported_problem(first.cells.get("extra_info")):
        problems = _completed(problems, source, first, names, columns)
    if hinted := [p.prompt for p in problems if hint_sources.HEADER.search(p.prompt)]:
        logging.getLogger(__name__).warning(
            "%d prompts of %s, such as %r, have a ## Hint section that is not from their list of "
            "hints. It stays in the prompt, in evaluation too.",
            *(len(hinted), source, hinted[0][:40]),
        )
    return problems


def _first_name(layout: str) -> str:
    if not (found := _BRACED.search(layout)):
        raise UserError(f"The prompt {layout!r} should name columns, as in {{Body}} {{Question}}.")
    return found[1]


def _completed(
    problems: list[Problem], source: str, first: Row, names: Names, columns: Mapping[str, str]
) -> list[Problem]:
    """What only the whole file can tell: how its answers are written, and what its prompts lack."""
    if code_tests.has_tests(first.cells) and problems[0].answer == PASSES:
        return problems
    problems = _with_minus_signs(problems, source)
    as_typed = {_key(name): name for name in first.cells}
    asked, answered = (
        as_typed.get(_pick(first, _flat(first.cells), field, names)[0].partition(" ")[0], field)
        for field in ("prompt", "answer")
    )
    problems = with_options(problems, source, columns, answered)
    if "{" not in columns.get("prompt", "") and asked in first.cells:
        unused = unused_columns(problems[:200], columns, code_tests.has_tests(first.cells))
        require_whole_prompts(problems, source, [*first.cells], asked, unused)
    return problems


def _with_minus_signs(problems: list[Problem], source: str) -> list[Problem]:
    """Where every answer is an amount, (1,200) is negative, as in a sheet of accounts."""
    amounts = [_AMOUNT.fullmatch(problem.answer) for problem in problems]
    in_brackets = [bool(amount and amount[1]) for amount in amounts]
    if not all(amounts) or not any(in_brackets):
        return problems
    if all(in_brackets) and len(problems) > 1:
        raise UserError(
            f"{source}: every answer is a number in brackets, such as {problems[0].answer}, which "
            "may be an option's label or a negative amount. Write them without the brackets."
        )
    pairs = zip(problems, in_brackets, strict=True)
    return [replace(p, answer=f"-{p.answer[1:-1]}") if is_owed else p for p, is_owed in pairs]


def unused_columns(
    problems: Sequence[Problem],
    named: Mapping[str, str],
    runs_tests: bool,
    read: Iterable[str] = (),
) -> list[str]:
    """`named` are the user's `columns`, and `read` the names that their own code asks for."""
    present = {name: column_key(name) for problem in problems for name in problem.extra}
    asked_for = [*named.values(), *_BRACED.findall(named.get("prompt", "")), *read]
    asked_for += option_columns(problems[0], named, "A) " in problems[0].prompt)
    used = {"reward_model", *_READ_BY_TOOLS}
    used |= {column_key(name).partition(".")[0] for name in asked_for}
    for field, ranks in COLUMNS.items():
        found = [{c.partition(".")[0] for c in rank} & {*present.values()} for rank in ranks]
        if field not in (*named, "prompt", "answer"):
            used |= next(filter(None, found), set())
    if any(problem.tools for problem in problems):
        used |= {*TOOL_COLUMNS}
    if runs_tests:
        used |= {*code_tests.COLUMNS, *code_tests.HIDDEN_COLUMNS, *code_tests.SETUP_COLUMNS}
        used |= {*code_tests.OTHER_COLUMNS, *SOLUTIONS}
    return [name for name, key in present.items() if key not in used and not key.startswith("gym_")]


def load_responses(
    path: Path, columns: Mapping[str, str], encoding: str | None = None
) -> list[tuple[str, str, str]]:
    """The response, gold answer and prompt of each row. A response may be empty."""
    names = _names({"response": _RESPONSE, "gold": COLUMNS["answer"][:2]}, columns)
    found = []
    for row in read_table(path, [_all(ranks) for ranks in names.values()], encoding):
        cells = _flat(row.cells)
        if not _all(names["response"]) & cells.keys():
            raise _missing(row, "response", names)
        response, gold = (_pick(row, cells, field, names)[1] for field in names)
        if gold is None:
            raise _missing(row, "gold", names)
        if response is None and re.fullmatch(r"[-–—\s]+", str(gold)):  # a row of units, or a rule
            raise row.error(f"there is no response, and the gold is only {gold!r}. Remove the row.")
        prompt = cells.get("prompt")
        text = "" if response is None else _text(row, "response", response)
        found.append((text, _text(row, "gold", gold), prompt if isinstance(prompt, str) else ""))
    if not found:
        raise UserError(f"{path} holds no rows.")
    return found


def _names(usual: Names, columns: Mapping[str, str]) -> Names:
    require_known("field", columns, usual)
    named = {field: column_key(name) for field, name in columns.items()}
    taken = {named.get("prompt"), named.get("response")}  # neither can be the answer too
    return {
        field: [[named[field]]]
        if field in named
        else [[n for n in r if n not in taken] for r in ranks]
        for field, ranks in usual.items()
    }


def _all(ranks: Sequence[Sequence[str]]) -> set[str]:
    return {name for rank in ranks for name in rank}


def _rows(
    source: str, split: str, header: list[set[str]], encoding: str | None
) -> Iterable[Row] | None:
    path = Path(gsm8k.source() if source == "gsm8k" else source).expanduser()
    if path.is_dir():
        files = sorted(
            file
            for file in path.iterdir()
            if re.fullmatch(rf"{re.escape(split)}(?:-\d+-of-\d+.*)?", stem_of(file).lower())
            and suffix_of(file) in SUFFIXES
        )
        if len({file.suffix for file in files}) > 1:
            raise UserError(f"{path} has the {split} split in several formats. Name one file.")
        rows = (row for file in files for row in read_table(file, header, encoding))
        return rows if files else None
    looks_local = path.exists() or suffix_of(path) in (*SUFFIXES, ".xlsx") or path.parent.exists()
    if not looks_local and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?::[\w.-]+)?", path.as_posix()):
        return read_hub(path.as_posix(), split)
    return read_table(path, header, encoding) if split == "train" else None


def _filled(value: Any) -> bool:
    if isinstance(value, float):
        return not math.isnan(value)
    return value is not None and value != [] and not (isinstance(value, str) and not value.strip())


def _flat(cells: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Cells by key, with nested objects under dotted keys too."""
    flat = {}
    for name, value in cells.items():
        key = prefix + _key(str(name))
        flat[key] = value = unprinted(value) if key == "reward_model" else value
        if isinstance(value, dict):
            flat |= _flat(value, f"{key}.")
    return flat


def _pick(row: Row, cells: dict[str, Any], field: str, names: Names) -> tuple[str, Any]:
    """The column that holds `field` in this row, and its value. Rivals must agree."""
    for rank in names[field]:
        if not any(name in cells for name in rank):
            continue
        if field == "prompt" and {"instruction", "input"} <= {*rank} & cells.keys():  # Alpaca
            parts = [
                _text(row, field, cells[n]) for n in ("instruction", "input") if _filled(cells[n])
            ]
            return "instruction input", "\n\n".join(parts) or None
        present = [(name, cells[name]) for name in rank if _filled(cells.get(name))]
        if len(present) > 1 and len({_gist(row, field, value) for _, value in present}) > 1:
            raise row.error(
                f"columns {present[0][0]!r} and {present[1][0]!r} differ, and either could be the "
                f"{field}. Choose with --column {field}=NAME."
            )
        return present[0] if present else ("", None)
    return "", None


def _gist(row: Row, field: str, value: Any) -> str:
    if field == "prompt":
        return next(m["content"] for m in reversed(_messages(row, value)) if m["role"] == "user")
    return gold_answer(_text(row, field, value)) if field in ("answer", "gold") else str(value)


def _missing(row: Row, field: str, names: Names) -> UserError:
    if _all(names[field]) & _flat(row.cells).keys():
        return row.error(f"the {field} is empty.")
    return row.error(
        f"no {field} column (such as {names[field][0][0]!r}) among "
        f"{str(list(row.cells))[:200]}. Name it with --column {field}=NAME. If that is a row of "
        "data, the header is missing: add a first line such as question,answer."
    )


def _text(row: Row, field: str, value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    if field in ("answer", "gold") and items and all(isinstance(item, dict) for item in items):
        return json.dumps(value, default=str)
    if len(items) == 1:
        value = items[0]
    if isinstance(value, list | dict | bytes):
        raise row.error(f"the {field} should be text, not a {type(value).__name__}.")
    if isinstance(value, bool):
        return json.dumps(value)
    text = value.text if isinstance(value, WrittenFloat) else str(value).strip()
    if field in ("answer", "gold") and _SPREADSHEET_ERROR.fullmatch(text):
        raise row.error(f"the {field} is the spreadsheet error {text}.")
    return row.checked(field, text)


def _messages(row: Row, value: Any) -> list[Turn]:
    return read_chat(row, value) or [{"role": "user", "content": _text(row, "prompt", value)}]


def _laid_out(row: Row, layout: str) -> str:
    """Each column in its place, in one pass. A list is shown as lettered options."""
    cells = _flat(row.cells)

    def cell(name: re.Match[str]) -> str:
        if _key(name[1]) not in cells:
            raise row.error(str(unknown("column", name[1], row.cells)))
        value = cells[_key(name[1])]
        if isinstance(value, list | dict) or re.match(r"""\s*\[['"]""", str(value)):
            return lettered(read_options(value)) or json.dumps(value, ensure_ascii=False)
        return _text(row, name[1], value) if _filled(value) else ""

    return _BRACED.sub(cell, layout.replace("\\n{", "\n{")).strip()


def _is_started(reply: Turn, answer: str, column: str) -> bool:
    """Whether a last assistant message only opens the reply, in a row that has its own answer.

    One that gives an answer is a solution. So is any finished one in a whole conversation.
    """
    text = as_written(reply)
    if split_thinking(text).unfinished:
        return True
    gives_one = marked_answer(text) or text.rstrip(".").endswith(answer) or "tool_calls" in reply
    return not gives_one and column not in ("messages", "conversations")


def _problems(rows: Iterable[Row], names: Names, layout: str) -> list[Problem]:
    """Among code problems, one whose tests cannot be run is named and left out."""
    found, faults, runnable = list[tuple[Problem, bool]](), [], 0
    for row in rows:
        if stored := exported_problem(row.cells.get("extra_info")):
            found.append((_as_the_job_asks(stored, row, names), True))
            continue
        problem, keep = _problem(row, names, layout), True
        if code_tests.has_tests(row.cells):
            try:
                problem, runnable = as_code_problem(problem, _flat(row.cells)), runnable + 1
            except ValueError as error:
                keep = bool(problem.answer) and "assert" not in str(problem.extra)
                faults += [] if keep else [row.error(f"{error}.")]
        found.append((problem, keep))
    if not runnable and faults and not all(problem.answer for problem, _ in found):
        raise faults[0]
    for fault in faults if runnable else ():
        logging.getLogger(__name__).warning("Left out %s", fault)
    return [problem for problem, keep in found if keep or not runnable]


def exported_problem(info: Any) -> Problem | None:
    """The problem in the `extra_info` of a row that `rlwb export` wrote. None for any other."""
    if not isinstance(info, Mapping) or not isinstance(info.get("problem"), str):
        return None
    try:
        stored: dict[str, Any] = json.loads(info["problem"])
        stored |= {key: tuple(value) for key, value in stored.items() if isinstance(value, list)}
        return Problem(**stored)
    except (ValueError, TypeError, AttributeError):  # others keep a question's text there
        return None


def _as_the_job_asks(problem: Problem, row: Row, names: Names) -> Problem:
    """An export's prompt column has the recipe's system prompt and instruction in it."""
    if (asked := _pick(row, _flat(row.cells), "prompt", names)[1]) is None:
        raise _missing(row, "prompt", names)
    *history, question = _messages(row, asked)
    return replace(problem, prompt=question["content"], history=tuple(history))


def _problem(row: Row, names: Names, layout: str) -> Problem:
    cells = _flat(row.cells)
    picked = {field: _pick(row, cells, field, names) for field in names}
    if layout:
        picked["prompt"] = "", _laid_out(row, layout) or None
    values = {field: value for field, (_, value) in picked.items()}
    if values["prompt"] is None:
        raise _missing(row, "prompt", names)
    chat = None if layout else read_chat(row, values["prompt"])
    messages = chat or [{"role": "user", "content": _text(row, "prompt", values["prompt"])}]
    if isinstance(values["system"], str) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": _text(row, "system", values["system"])})
    answer = "" if values["answer"] is None else _text(row, "answer", values["answer"])
    reply, last = "", messages[-1]
    if last["role"] == "assistant" and not (
        answer and _is_started(last, answer, picked["prompt"][0])
    ):
        reply = as_written(messages.pop())
    asked_at = max(place for place, message in enumerate(messages) if message["role"] == "user")
    prompt, later = messages[asked_at]["content"], messages[asked_at + 1 :]
    if later and messages[-1] is not last and later[-1]["role"] != "tool":
        raise row.error("the chat should end with the user's question, or one reply to it.")
    answer, tools = answer or reply, tool_schemas(cells, messages)
    if tools:
        answer = with_allowed_values(answer, [tool["function"]["name"] for tool in tools])
    if not answer and not code_tests.has_tests(row.cells):
        raise _missing(row, "answer", names)
    solution = values["solution"] if isinstance(values["solution"], str) else reply
    if (said := (without_thinking(answer) or "").strip()) and said != answer:
        answer, solution = said, solution or answer
    if final := marked_answer(answer):
        written = answer.rpartition("####")[2].strip() if "####" in answer else final
        answer, solution = written if gold_answer(written) == final else final, solution or answer
    points = tuple(_text(row, "hint", p) for p in texts(values["knowledge_points"]) if _filled(p))
    if _all(names["knowledge_points"]) & cells.keys():
        prompt = hint_sources.without_hint_block(prompt, points)
    else:
        points = hint_sources.from_steps(solution, answer)
    used = {*picked["prompt"][0].split(), picked["answer"][0]}
    return Problem(
        prompt=prompt,
        answer=answer,
        knowledge_points=points,
        solution=solution.strip(),
        steps=gsm8k.intermediate_values(solution),
        kind=str(values["kind"] or "").strip(),
        history=tuple(messages[:asked_at]),
        later=tuple(later),
        tools=tools,
        is_chat=chat is not None,
        extra={name: value for name, value in row.cells.items() if _key(name) not in used},
    )
