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

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.records import Problem
from rlworkbench.core.text_files import column_key, texts, unprinted
from rlworkbench.core.thinking import split_thinking, without_thinking
from rlworkbench.rlvr.verifiers import code_tests
from rlworkbench.rlvr.verifiers.answer import gold_answer, marked_answer
from rlworkbench.rlvr.verifiers.tool_calls import with_allowed_values
from rlworkbench.tasks import gsm8k, gym, hints
from rlworkbench.tasks.chats import TOOL_COLUMNS, Turn, as_written, read_chat, tool_schemas
from rlworkbench.tasks.tables import SUFFIXES, Header, Row, read_hub, read_table, stem_of, suffix_of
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
        "answer gold ground_truth reward_model.ground_truth final_answer gold_answer".split(),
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
_ALPACA = ["instruction", "input"]  # together they are one prompt
log = logging.getLogger(__name__)
_key = lru_cache(maxsize=1024)(column_key)

Ranks = Sequence[Sequence[str]]  # one field's accepted columns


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
    if layout:
        named["prompt"] = _first_name(layout)
    ranks = _ranks(COLUMNS, named)
    header = [_all(ranks["prompt"]), _all(ranks["answer"]) | {*code_tests.COLUMNS, "test"}]
    table = _rows(source, split, header, encoding)
    if table is None:
        return None
    rows = (_Fields(row, ranks) for row in table if any(map(_filled, row.cells.values())))
    if (first := next(rows, None)) is None:
        raise UserError(f"{source} holds no problems.")
    problems = _problems(chain([first], rows), layout)
    if not exported_problem(first.row.cells.get("extra_info")):
        problems = _completed(problems, source, first, columns)
    if hinted := [p.prompt for p in problems if hints.HEADER.search(p.prompt)]:
        log.warning(
            f"{len(hinted)} prompts of {source}, such as {hinted[0][:40]!r}, have a ## Hint "
            "section that is not from their list of hints. It stays in the prompt, in evaluation "
            "too."
        )
    return problems


def load_responses(
    path: Path, columns: Mapping[str, str], encoding: str | None = None
) -> list[tuple[str, str, str]]:
    """The response, gold answer and prompt of each row. A response may be empty."""
    ranks = _ranks({"response": _RESPONSE, "gold": COLUMNS["answer"][:2]}, columns)
    triples = []
    for row in read_table(path, [_all(ranks["response"]), _all(ranks["gold"])], encoding):
        fields = _Fields(row, ranks)
        if not fields.has_column("response"):
            raise fields.missing("response")
        response, gold = fields.value("response"), fields.value("gold")
        if gold is None:
            raise fields.missing("gold")
        if response is None and re.fullmatch(r"[-–—\s]+", str(gold)):  # a row of units, or a rule
            raise row.error(f"there is no response, and the gold is only {gold!r}. Remove the row.")
        text = "" if response is None else row.text("response", response)
        prompt = fields.cells.get("prompt")
        triples.append(
            (text, _answer(row, "gold", gold), prompt if isinstance(prompt, str) else "")
        )
    if not triples:
        raise UserError(f"{path} holds no rows.")
    return triples


def unused_columns(
    problems: Sequence[Problem],
    named: Mapping[str, str],
    runs_tests: bool,
    read: Iterable[str] = (),
) -> list[str]:
    """The columns that nothing reads.

    `named` are the user's `columns`, and `read` the names that their own code asks for.
    """
    present = {name: column_key(name) for problem in problems for name in problem.extra}
    asked_for = [*named.values(), *_BRACED.findall(named.get("prompt", "")), *read]
    asked_for += option_columns(problems[0], named, "A) " in problems[0].prompt)
    used = {"reward_model", *_READ_BY_TOOLS}
    used |= {column_key(name).partition(".")[0] for name in asked_for}
    for field in COLUMNS.keys() - {*named, "prompt", "answer"}:
        by_rank = ({*rank} & {*present.values()} for rank in COLUMNS[field])
        used |= next(filter(None, by_rank), set())
    if any(problem.tools for problem in problems):
        used |= {*TOOL_COLUMNS}
    if runs_tests:
        used |= code_tests.ALL_COLUMNS
    return [name for name, key in present.items() if key not in used and not key.startswith("gym_")]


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


def _rows(source: str, split: str, header: Header, encoding: str | None) -> Iterable[Row] | None:
    path = Path(gsm8k.source() if source in ("gsm8k", gsm8k.LONG) else source).expanduser()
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


# Which column is which


def _ranks(usual: Mapping[str, Ranks], columns: Mapping[str, str]) -> dict[str, Ranks]:
    """The usual columns of each field, or else the one that the user named."""
    require_known("field", columns, usual)
    named = {field: column_key(name) for field, name in columns.items()}
    taken = {named.get("prompt"), named.get("response")}  # neither can be the answer too
    ranks: dict[str, Ranks] = {
        field: [[name for name in rank if name not in taken] for rank in usual[field]]
        for field in usual
    }
    return ranks | {field: [[name]] for field, name in named.items()}


def _all(ranks: Ranks) -> set[str]:
    return {name for rank in ranks for name in rank}


class _Fields:
    """One row, read by field."""

    def __init__(self, row: Row, ranks: Mapping[str, Ranks]) -> None:
        self.row = row
        self.ranks = ranks
        self.cells = _flat(row.cells)
        self.columns: dict[str, list[str]] = {}  # those that each field's value was read from

    def value(self, field: str) -> Any:
        """From the first rank that has a column, where all must agree. None if it is empty."""
        self.columns[field] = []
        rank = next((rank for rank in self.ranks[field] if self.cells.keys() & rank), ())
        if field == "prompt" and {*_ALPACA} <= self.cells.keys() & rank:
            self.columns[field] = _ALPACA
            filled = filter(_filled, map(self.cells.get, _ALPACA))
            return "\n\n".join(self.row.text(field, cell) for cell in filled) or None
        names = [name for name in rank if _filled(self.cells.get(name))]
        if len(names) > 1 and len({self._gist(field, self.cells[name]) for name in names}) > 1:
            raise self.row.error(
                f"columns {names[0]!r} and {names[1]!r} differ, and either could be the {field}. "
                f"Choose with --column {field}=NAME."
            )
        self.columns[field] = names[:1]
        return self.cells[names[0]] if names else None

    def column_as_typed(self, field: str) -> str:
        """The name that the file gives the column of a field that has been read."""
        as_typed = {_key(name): name for name in self.row.cells}
        return as_typed.get(next(iter(self.columns[field]), ""), field)

    def has_column(self, field: str) -> bool:
        return bool(self.cells.keys() & _all(self.ranks[field]))

    def missing(self, field: str) -> UserError:
        if self.has_column(field):
            return self.row.error(f"the {field} is empty.")
        return self.row.error(
            f"no {field} column (such as {self.ranks[field][0][0]!r}) among "
            f"{str(list(self.row.cells))[:200]}. Name it with --column {field}=NAME. If that is a "
            "row of data, the header is missing: add a first line such as question,answer."
        )

    def laid_out(self, layout: str) -> str:
        """Each column in its place, in one pass. A list is shown as lettered options."""

        def cell(braced: re.Match[str]) -> str:
            name = braced[1]
            if _key(name) not in self.cells:
                raise self.row.error(str(unknown("column", name, self.row.cells)))
            value = self.cells[_key(name)]
            if isinstance(value, list | dict) or re.match(r"""\s*\[['"]""", str(value)):
                return lettered(read_options(value)) or json.dumps(value, ensure_ascii=False)
            return self.row.text(name, value) if _filled(value) else ""

        return _BRACED.sub(cell, layout.replace("\\n{", "\n{")).strip()

    def _gist(self, field: str, value: Any) -> str:
        """What two columns must share, to be the same."""
        if field == "prompt":
            return [m["content"] for m in _messages(self.row, value) if m["role"] == "user"][-1]
        if field in ("answer", "gold"):
            return gold_answer(_answer(self.row, field, value))
        return str(value)


def _first_name(layout: str) -> str:
    if not (braced := _BRACED.search(layout)):
        raise UserError(f"The prompt {layout!r} should name columns, as in {{Body}} {{Question}}.")
    return braced[1]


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


def _answer(row: Row, field: str, value: Any) -> str:
    """As text. An object, or a list of them, is JSON."""
    items = value if isinstance(value, list) else [value]
    if items and all(isinstance(item, dict) for item in items):
        return json.dumps(value, default=str)
    text = row.text(field, value)
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise row.error(f"the {field} is the spreadsheet error {text}.")
    return text


def _messages(row: Row, value: Any) -> list[Turn]:
    return read_chat(row, value) or [{"role": "user", "content": row.text("prompt", value)}]


# From rows to problems


def _problems(rows: Iterable[_Fields], layout: str) -> list[Problem]:
    """Among code problems, one whose tests cannot be run is named and left out."""
    problems = []
    faults: dict[int, UserError] = {}  # by the problem's place
    any_runs = False
    for fields in rows:
        if exported := exported_problem(fields.row.cells.get("extra_info")):
            problems.append(_as_the_job_asks(exported, fields))
            continue
        problem = _problem(fields, layout)
        if code_tests.has_tests(fields.row.cells):
            try:
                problem = code_tests.as_code_problem(problem, fields.cells)
                any_runs = True
            except ValueError as error:
                if not problem.answer or "assert" in str(problem.extra):
                    faults[len(problems)] = fields.row.error(f"{error}.")
        problems.append(problem)
    if not any_runs:
        if faults and not all(problem.answer for problem in problems):
            raise faults[min(faults)]
        return problems
    for fault in faults.values():
        log.warning("Left out %s", fault)
    return [problem for place, problem in enumerate(problems) if place not in faults]


def _as_the_job_asks(problem: Problem, fields: _Fields) -> Problem:
    """An export's prompt column has the recipe's system prompt and instruction in it."""
    if (asked := fields.value("prompt")) is None:
        raise fields.missing("prompt")
    *history, question = _messages(fields.row, asked)
    return replace(problem, prompt=question["content"], history=tuple(history))


def _problem(fields: _Fields, layout: str) -> Problem:
    row = fields.row
    values = {field: fields.value(field) for field in COLUMNS}
    asked_in = [] if layout else fields.columns["prompt"]
    if layout:
        values["prompt"] = fields.laid_out(layout) or None
    if values["prompt"] is None:
        raise fields.missing("prompt")
    chat = None if layout else read_chat(row, values["prompt"])
    messages = chat or [{"role": "user", "content": row.text("prompt", values["prompt"])}]
    if isinstance(values["system"], str) and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": row.text("system", values["system"])})

    answer = "" if values["answer"] is None else _answer(row, "answer", values["answer"])
    reply = ""
    if messages[-1]["role"] == "assistant" and not _is_started(messages[-1], answer, asked_in):
        reply = as_written(messages.pop())
        if messages[-1]["role"] not in ("user", "tool"):
            raise row.error("the chat should end with the user's question, or one reply to it.")
    answer = answer or reply
    if tools := tool_schemas(fields.cells, messages):
        answer = with_allowed_values(answer, [tool["function"]["name"] for tool in tools])
    if not answer and not code_tests.has_tests(row.cells):
        raise fields.missing("answer")
    solution = values["solution"] if isinstance(values["solution"], str) else reply
    answer, working = _answer_and_working(answer)
    solution = solution or working

    asked_at = max(place for place, message in enumerate(messages) if message["role"] == "user")
    prompt = messages[asked_at]["content"]
    if fields.has_column("knowledge_points"):
        points = tuple(row.text("hint", h) for h in texts(values["knowledge_points"]) if _filled(h))
        prompt = hints.without_hint_block(prompt, points)
    else:
        points = hints.from_steps(solution, answer)
    used = {*asked_in, *fields.columns["answer"]}
    return Problem(
        prompt=prompt,
        answer=answer,
        knowledge_points=points,
        solution=solution.strip(),
        steps=gsm8k.intermediate_values(solution),
        kind=str(values["kind"] or "").strip(),
        history=tuple(messages[:asked_at]),
        later=tuple(messages[asked_at + 1 :]),
        tools=tools,
        is_chat=chat is not None,
        extra={name: value for name, value in row.cells.items() if _key(name) not in used},
    )


def _is_started(reply: Turn, answer: str, asked_in: list[str]) -> bool:
    """Whether a last assistant message only opens the reply, in a row that has its own answer.

    One that gives an answer is a solution. So is any finished one in a whole conversation.
    """
    if not answer:
        return False
    text = as_written(reply)
    if split_thinking(text).unfinished:
        return True
    gives_one = marked_answer(text) or text.rstrip(".").endswith(answer) or "tool_calls" in reply
    return not gives_one and asked_in not in (["messages"], ["conversations"])


def _answer_and_working(written: str) -> tuple[str, str]:
    """An answer that comes with thinking or working is its final answer, and a solution too."""
    said = (without_thinking(written) or "").strip() or written
    if not (final := marked_answer(said)):
        return said, "" if said == written else written
    as_typed = said.rpartition("####")[2].strip() if "####" in said else final
    return as_typed if gold_answer(as_typed) == final else final, written


def _completed(
    problems: list[Problem], source: str, first: _Fields, columns: Mapping[str, str]
) -> list[Problem]:
    """What only the whole file can tell: how its answers are written, and what its prompts lack."""
    names = list(first.row.cells)
    has_tests = code_tests.has_tests(first.row.cells)
    if has_tests and problems[0].answer == code_tests.PASSES:
        return problems
    problems = _with_minus_signs(problems, source)
    problems = with_options(problems, source, columns, first.column_as_typed("answer"))
    asked = first.column_as_typed("prompt")
    if "{" not in columns.get("prompt", "") and asked in names:
        unused = unused_columns(problems[:200], columns, has_tests)
        require_whole_prompts(problems, source, names, asked, unused)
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
