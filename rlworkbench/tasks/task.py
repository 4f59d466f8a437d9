"""A task: three splits that share no prompt, and the checks that suit its problems."""

import logging
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from rlworkbench import topics
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem
from rlworkbench.core.store import fingerprint
from rlworkbench.rlvr.components import maths_process
from rlworkbench.rlvr.verifiers.code_tests import has_tests, tests_in
from rlworkbench.rlvr.verifiers.tool_calls import is_tool_call
from rlworkbench.tasks import api, commands, generated, gsm8k, market
from rlworkbench.tasks.problems import load_problems, load_split
from rlworkbench.tasks.tables import SUFFIXES, stem_of, suffix_of
from rlworkbench.tasks.verifiers import kind_of

Problems = Sequence[Problem]
log = logging.getLogger(__name__)

_KINDS = {"answer": "numbers or mathematics", "phrase": "words", "json": "JSON"}
CODE_PROBLEMS = Path(__file__).with_name("code_problems.jsonl")
# A user's own folder may well have one of these names.
_COMMON_NAMES = ("code", "errands", "debugging", "commands", "api")


class TooFewToSplit(UserError):
    """A test split would leave nothing to train on."""


@dataclass(frozen=True)
class Task:
    """Problems for training, validation and testing, and the names of the checks for them."""

    train: Problems
    validation: Problems
    test: Problems
    verifier: str = "answer"  # these two name entries of VERIFIERS
    evaluator: str = "answer"
    process: Callable[[str, Problem], dict[str, float]] = maths_process
    step_end: str = "\n"  # the text that ends one step of a solution
    overlap: int = 0  # problems removed because they would be both trained and tested on
    too_long: int = 0  # training problems removed because their prompts do not fit
    fault: str = ""  # why no built-in check suits it, so that the user must bring one
    why: str = "the task comes with it"  # why this verifier

    @property
    def problems(self) -> list[Problem]:
        """Those of all three splits."""
        return [*self.train, *self.validation, *self.test]

    @property
    def columns(self) -> list[str]:
        """Those that any of its problems has."""
        return list(dict.fromkeys(name for problem in self.problems for name in problem.columns))


def load_task(
    data: str,
    eval_data: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    seed: int = 0,
) -> Task:
    """A built-in task, or a file, folder or hub id. `eval_data` replaces the test split."""
    if data == gsm8k.LONG:
        return _with_long_solutions(load_task("gsm8k", eval_data, columns, encoding, seed))
    test = task_to_score(eval_data, columns, encoding, seed).test if eval_data else None
    if is_built_in(data):
        task = _built_in(data, seed)
        return task if test is None else _with_test(task, test)
    problems = load_problems(data, columns=columns, encoding=encoding)
    test = test or load_split(data, "test", columns or {}, encoding)
    if test:
        task = _with_test(Task(problems, (), ()), test)
        train, validation, _ = _split(task.train, seed, with_test=False)
        return suited(replace(task, train=train, validation=validation))
    return task_from(problems, seed)


def _with_long_solutions(task: Task) -> Task:
    """To train and validate on problems with four hints or more. The test split stays whole."""
    train, validation = (
        [problem for problem in problems if len(problem.knowledge_points) >= 4]
        for problems in (task.train, task.validation)
    )
    return replace(task, train=train, validation=validation)


def task_to_score(
    data: str,
    columns: Mapping[str, str] | None,
    encoding: str | None,
    seed: int,
    split: str = "test",
) -> Task:
    """A task whose test split is `split` of `data` if it has one, and otherwise all of `data`."""
    if is_built_in(data):
        return _built_in(data, seed)
    test = load_split(data, split, columns or {}, encoding)
    return suited(Task((), (), test or load_problems(data, columns=columns, encoding=encoding)))


def task_from(problems: Problems, seed: int) -> Task:
    """Problems split by prompt, with the verifier that suits them."""
    return suited(Task(*_split(problems, seed)))


def is_built_in(data: str, folder: Path = Path()) -> bool:
    """Whether `data` names a built-in task. A user's own folder wins if it holds a split."""
    files = (folder / data).glob("t*") if data in _COMMON_NAMES else ()
    own = any(
        stem_of(f).split("-")[0] in ("train", "test") and suffix_of(f) in SUFFIXES for f in files
    )
    return data in BUILT_IN and not own


def suited(task: Task) -> Task:
    """With the verifier that its rows call for: by their tests, or else by their gold answers."""
    problems = task.problems
    if all(problem.column("gym_task") for problem in problems):
        return replace(task, verifier="reasoning_gym", evaluator="reasoning_gym")
    if sum(is_tool_call(problem.answer) for problem in problems) > len(problems) / 2:
        why = "the answers are tool calls"
        return replace(task, verifier="tool_call", evaluator="tool_call", why=why)
    kinds = sorted({kind_of(answer) for answer in {problem.answer for problem in problems}})
    name = kinds[0] if len(kinds) == 1 else "mixed"
    why = f"the answers are {' and '.join(_KINDS[kind] for kind in kinds)}"
    task = replace(task, verifier=name, evaluator=name, why=why)
    tested = [problem for problem in problems if has_tests(problem.extra)]
    if not tested:
        return task
    faults = []
    for problem in problems:
        try:
            tests_in(problem.extra)
        except ValueError as error:
            faults.append(f"In the code problem {problem.prompt[:60]!r}, {error}.")
    if not faults:
        return replace(task, verifier="code", evaluator="all_tests", why="the rows have tests")
    is_code = len(faults) < len(problems) or any("assert " in str(p.extra) for p in tested)
    return replace(task, fault=faults[0]) if is_code else task


def fault_under(task: Task, *named: Any) -> str:
    """Why the task cannot be graded, given the checks that the user has `named`, if any."""
    if not any(check in ("code", "all_tests") for check in named):
        return "" if any(named) else task.fault
    if untested := next((p for p in task.problems if not has_tests(p.extra)), None):
        return (
            f"The verifier for code needs tests, and {untested.prompt[:60]!r} has none. Put its "
            "asserts in a column of their own, called tests."
        )
    return task.fault


# Splitting


def question_of(problem: Problem) -> str:
    """Equal for two problems that ask the same, whatever their letter case and spacing."""
    return _unspaced(_key(problem))


def _key(problem: Problem) -> str:
    said = [message["content"] for message in problem.history if message["role"] != "system"]
    text = unicodedata.normalize("NFC", " ".join([*said, problem.prompt]))
    return " ".join(text.casefold().split())


def _unspaced(key: str) -> str:
    """2+3 is 2 + 3, though 1 2 is not 12."""
    return re.sub(r"(?<!\d) | (?!\d)", "", key)


def _split(
    problems: Problems, seed: int, keys: Sequence[str] = (), with_test: bool = True
) -> tuple[Problems, Problems, Problems]:
    """Training, validation and test problems. Equal keys stay together, whatever the row order.

    Keys are the prompts, unless others are given. Test takes a fifth of the keys (at most 500) and
    validation a tenth (at most 100).
    """
    keys = keys or [_key(problem) for problem in problems]
    groups: dict[str, list[Problem]] = {}
    draws: dict[str, str] = {}  # for keys that differ only in spacing, the least of theirs
    for key, problem in zip(keys, problems, strict=True):
        group = _unspaced(key)
        groups.setdefault(group, []).append(problem)
        draw = fingerprint([seed, key])
        draws[group] = min(draw, draws.get(group, draw))
    shuffled = [groups[group] for group in sorted(draws, key=draws.__getitem__)]
    tested = min(500, max(1, len(shuffled) // 5)) if with_test else 0
    if len(shuffled) <= tested:
        raise TooFewToSplit(
            "Too few distinct prompts to keep some for testing and still train. "
            "Add problems, or name separate test problems with --eval-data."
        )
    held_out = tested + min(100, len(shuffled) // 10)
    return (
        list(chain(*shuffled[held_out:])),
        list(chain(*shuffled[tested:held_out])),
        list(chain(*shuffled[:tested])),
    )


def _with_test(task: Task, test: Problems) -> Task:
    tested = set(map(question_of, test))
    train = [problem for problem in task.train if question_of(problem) not in tested]
    validation = [problem for problem in task.validation if question_of(problem) not in tested]
    if not train:
        raise UserError("Every training problem is also a test problem, so nothing is held out.")
    if overlap := len(task.train) - len(train):
        log.warning("Left out %d training problems that are also test problems.", overlap)
    evaluator = task.evaluator
    if evaluator == "solution" and not all(problem.solution for problem in test):
        evaluator = "receipt"
    return replace(
        task, train=train, validation=validation, test=test, overlap=overlap, evaluator=evaluator
    )


# The built-in tasks


def _built_in(name: str, seed: int) -> Task:
    if name in topics.TASKS:
        return topics.find(topics.TASKS[name])(seed)
    return _TASKS[name](seed)


def _market(hard: bool = False, staples: bool = False) -> Task:
    train, validation, test = market.baskets(hard, staples)
    return Task(train, validation, test, "receipt", "solution", market.process, ".")


def with_each(task: Task, change: Callable[[Problem], Problem]) -> Task:
    """The task with every problem of every split changed."""
    splits = (task.train, task.validation, task.test)
    train, validation, test = ([change(problem) for problem in problems] for problems in splits)
    return replace(task, train=train, validation=validation, test=test)


def _market_in_any_order() -> Task:
    task = with_each(_market(staples=True), market.in_alphabetical_order)
    return replace(
        task, verifier="any_order", evaluator="any_order", process=market.any_order_process
    )


def _commands() -> Task:
    return Task(*commands.requests(), "command", "command")


def _commands_usage() -> Task:
    examples = [example for command in commands.WORDINGS for example in commands.usage(command)]
    return replace(_commands(), train=examples)


def _word_problems(seed: int) -> Task:
    return Task(*_split(generated.word_problems(), seed), "number", "number")


def _arithmetic(seed: int) -> Task:
    keys, problems = zip(*generated.sums(), strict=True)
    return Task(*_split(problems, seed, keys), "number", "number")


_TASKS: dict[str, Callable[[int], Task]] = {  # from the seed of the split
    "market": lambda seed: _market(),
    "market-hard": lambda seed: _market(hard=True),
    "market-wrong-hints": lambda seed: with_each(_market(hard=True), market.with_a_wrong_hint),
    "market-staples": lambda seed: _market(staples=True),
    "market-any-order": lambda seed: _market_in_any_order(),
    "arithmetic": _arithmetic,
    "word-problems": _word_problems,
    "code": lambda seed: task_from(load_problems(CODE_PROBLEMS), seed),
    "commands": lambda seed: _commands(),
    "api": lambda seed: Task(*api.requests(), "api", "api"),
    "commands-usage": lambda seed: _commands_usage(),
}
BUILT_IN = (*_TASKS, *topics.TASKS)
