"""A task: three splits that share no prompt, and the checks that suit its problems."""

import logging
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from rlworkbench import topics
from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Problem, Status, Verdict
from rlworkbench.core.store import fingerprint
from rlworkbench.core.user_files import resolve
from rlworkbench.rlvr.components import maths_process
from rlworkbench.rlvr.functions import Verifier
from rlworkbench.rlvr.verifiers.answer import check_answer, gold_answer, stated_number
from rlworkbench.rlvr.verifiers.code import all_tests, visible_tests
from rlworkbench.rlvr.verifiers.code_tests import has_tests, tests_in
from rlworkbench.rlvr.verifiers.numbers import read_number
from rlworkbench.rlvr.verifiers.phrases import check_exact, check_json, check_phrase, is_json
from rlworkbench.rlvr.verifiers.tool_calls import check_tool_call, is_tool_call
from rlworkbench.rlvr.verifiers.values import option_of
from rlworkbench.tasks import commands, generated, gym, market
from rlworkbench.tasks.problems import load_problems, load_split
from rlworkbench.tasks.tables import SUFFIXES, stem_of, suffix_of

Problems = Sequence[Problem]
log = logging.getLogger(__name__)
MAX_WORDS = 8  # of an answer in words. A longer text is a solution, which has no one wording
_FORMULA = re.compile(r"[\\^=<>+*α-ω]|\d[a-z]|\w\(|^\[")
_NO_WORD = re.compile(
    r"\b(?:and|or|to|[ap]\.?m|pi|sqrt|sin|cos|tan|log|exp|[b-df-hj-np-tv-z]+|[a-zA-Z])\b"
)


class TooFewToSplit(UserError):
    pass


@dataclass(frozen=True)
class Task:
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
    def columns(self) -> list[str]:
        """Those that any of its problems has."""
        problems = (*self.train, *self.validation, *self.test)
        return list(dict.fromkeys(name for problem in problems for name in problem.columns))


def final_answer(response: str, gold: str, truncated: bool = False) -> Verdict:
    """An outcome check. The last number of a response that was cut off is not an answer."""
    verdict = check_answer(response, gold, strict=truncated)
    if truncated and verdict.status is Status.invalid:
        return replace(verdict, evidence=f"cut off at the token limit; {verdict.evidence}")
    return verdict


def strict_answer(response: str, gold: str) -> Verdict:
    return check_answer(response, gold, strict=True)


def ordered_answer(response: str, gold: str, truncated: bool = False) -> Verdict:
    return check_answer(response, gold, strict=truncated, ordered=True)


def final_number(response: str, gold: str, truncated: bool = False) -> Verdict:
    """As `final_answer`, but repeating the question ("7 + 5") does not answer it."""
    verdict = final_answer(response, gold, truncated)
    if verdict.answer is not None and not stated_number(verdict.answer):
        return Verdict(Status.invalid, 0.0, f"{verdict.answer} is not worked out", verdict.answer)
    return verdict


def kind_of(gold: str) -> str:
    """The verifier for one gold answer: "json", "phrase" for a few words, or else "answer"."""
    if is_json(gold):
        return "json"
    text = gold_answer(gold)
    is_maths = read_number(text) or option_of(text) or _FORMULA.search(text) or "\\" in gold
    letters = re.findall(r"[^\W\d_]", _NO_WORD.sub("", text))
    is_words = len(letters) > 1 or not "".join(letters).isascii()
    return "phrase" if is_words and not is_maths and len(text.split()) <= MAX_WORDS else "answer"


def by_its_kind(response: str, gold: str, truncated: bool = False) -> Verdict:
    """For a file whose answers are of several kinds."""
    kind = kind_of(gold)
    if kind == "answer":
        return final_answer(response, gold, truncated)
    return VERIFIERS[kind](response, gold)


VERIFIERS: dict[str, Callable[..., Verdict]] = {
    "answer": final_answer,
    "strict": strict_answer,
    "ordered": ordered_answer,
    "number": final_number,
    "exact": check_exact,
    "phrase": check_phrase,
    "json": check_json,
    "mixed": by_its_kind,
    "command": check_exact,  # under its own name, since it comes with its own feedback
    "receipt": market.check_receipt,
    "any_order": market.check_any_order,
    "solution": market.matches_solution,
    "code": visible_tests,
    "all_tests": all_tests,
    "tool_call": check_tool_call,
    "reasoning_gym": gym.check,
}
TEXT_VERIFIERS = ("exact", "phrase", "ordered", "json", "mixed")
_KINDS = {"answer": "numbers or mathematics", "phrase": "words", "json": "JSON"}
CODE_PROBLEMS = Path(__file__).with_name("code_problems.jsonl")
# A user's own folder may well have one of these names.
_COMMON_NAMES = ("code", "errands", "debugging", "commands")


def find_verifier(spec: str | Callable[..., Any]) -> Verifier:
    """A verifier or evaluator from its name, a function, or `file.py:function`."""
    spec = resolve(spec)
    if isinstance(spec, str) and spec not in VERIFIERS:
        raise unknown("verifier", spec, VERIFIERS)
    return Verifier(VERIFIERS[spec] if isinstance(spec, str) else spec)


def load_task(
    data: str,
    eval_data: str | None = None,
    columns: Mapping[str, str] | None = None,
    encoding: str | None = None,
    seed: int = 0,
) -> Task:
    """A built-in task, or a file, folder or hub id. `eval_data` replaces the test split."""
    test = task_to_score(eval_data, columns, encoding, seed).test if eval_data else None
    if is_built_in(data):
        task = _built_in(data, seed)
        return task if test is None else _with_test(task, test)
    problems = load_problems(data, columns=columns, encoding=encoding)
    test = test or load_split(data, "test", columns or {}, encoding)
    if test:
        task = _with_test(Task(problems, (), ()), test)
        train, validation, _ = split([(_key(p), p) for p in task.train], seed, with_test=False)
        return suited(replace(task, train=train, validation=validation))
    return task_from(problems, seed)


def task_from(problems: Problems, seed: int) -> Task:
    return suited(Task(*split([(_key(problem), problem) for problem in problems], seed)))


def is_built_in(data: str, folder: Path = Path()) -> bool:
    """A user's own folder wins if it holds a split."""
    files = (folder / data).glob("t*") if data in _COMMON_NAMES else ()
    own = any(
        stem_of(f).split("-")[0] in ("train", "test") and suffix_of(f) in SUFFIXES for f in files
    )
    return data in BUILT_IN and not own


def suited(task: Task) -> Task:
    """With the verifier that its rows call for: by their tests, or else by their gold answers."""
    problems = [*task.train, *task.validation, *task.test]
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
    faults = []
    for problem in problems if tested else ():
        try:
            tests_in(problem.extra)
        except ValueError as error:
            faults.append(f"In the code problem {problem.prompt[:60]!r}, {error}.")
    if tested and not faults:
        return replace(task, verifier="code", evaluator="all_tests", why="the rows have tests")
    is_code = len(faults) < len(problems) or any("assert " in str(p.extra) for p in tested)
    return replace(task, fault=faults[0]) if faults and is_code else task


def fault_under(task: Task, *named: Any) -> str:
    """Why the task cannot be graded, given the checks that the user has `named`, if any."""
    if not any(check in ("code", "all_tests") for check in named):
        return "" if any(named) else task.fault
    problems = (*task.train, *task.validation, *task.test)
    if untested := next((p for p in problems if not has_tests(p.extra)), None):
        return (
            f"The verifier for code needs tests, and {untested.prompt[:60]!r} has none. Put its "
            "asserts in a column of their own, called tests."
        )
    return task.fault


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


def split(
    keyed: Sequence[tuple[str, Problem]], seed: int, with_test: bool = True
) -> tuple[Problems, Problems, Problems]:
    """Training, validation and test problems. Equal keys stay together, whatever the row order.

    Test takes a fifth of the keys (at most 500) and validation a tenth (at most 100).
    """
    draws: dict[str, str] = {}  # for keys that differ only in spacing, the least of theirs
    for key, _ in keyed:
        draw = fingerprint([seed, key])
        draws[_unspaced(key)] = min(draw, draws.get(_unspaced(key), draw))
    keyed = [(_unspaced(key), problem) for key, problem in keyed]
    keys = sorted(draws, key=draws.__getitem__)
    tested = min(500, max(1, len(keys) // 5)) if with_test else 0
    if len(keys) <= tested:
        raise TooFewToSplit(
            "Too few distinct prompts to keep some for testing and still train. "
            "Add problems, or name separate test problems with --eval-data."
        )
    validated = tested + min(100, len(keys) // 10)
    place = {key: index for index, key in enumerate(keys)}
    ordered = sorted(keyed, key=lambda pair: place[pair[0]])
    test, validation, train = (
        [problem for key, problem in ordered if start <= place[key] < stop]
        for start, stop in ((0, tested), (tested, validated), (validated, len(keys)))
    )
    return train, validation, test


def _key(problem: Problem) -> str:
    said = [message["content"] for message in problem.history if message["role"] != "system"]
    text = unicodedata.normalize("NFC", " ".join([*said, problem.prompt]))
    return " ".join(text.casefold().split())


def _unspaced(key: str) -> str:
    """2+3 is 2 + 3, though 1 2 is not 12."""
    return re.sub(r"(?<!\d) | (?!\d)", "", key)


def question_of(problem: Problem) -> str:
    """Equal for two problems that ask the same, whatever their letter case and spacing."""
    return _unspaced(_key(problem))


def _with_test(task: Task, test: Problems) -> Task:
    tested = set(map(question_of, test))
    train, validation = (
        [p for p in some if question_of(p) not in tested] for some in (task.train, task.validation)
    )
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


def _built_in(name: str, seed: int) -> Task:
    if name in topics.TASKS:
        return topics.find(topics.TASKS[name])(name, seed)
    return _TASKS[name](seed)


def _market(hard: bool = False, staples: bool = False) -> Task:
    train, validation, test = market.baskets(hard, staples)
    return Task(train, validation, test, "receipt", "solution", market.process, ".")


def _with_each(task: Task, change: Callable[[Problem], Problem]) -> Task:
    splits = (task.train, task.validation, task.test)
    train, validation, test = ([change(problem) for problem in problems] for problems in splits)
    return replace(task, train=train, validation=validation, test=test)


def _market_in_any_order() -> Task:
    task = _with_each(_market(staples=True), market.in_alphabetical_order)
    return replace(
        task, verifier="any_order", evaluator="any_order", process=market.any_order_process
    )


def _commands() -> Task:
    return Task(*commands.requests(), "command", "command")


def _commands_usage() -> Task:
    examples = [example for command in commands.WORDINGS for example in commands.usage(command)]
    return replace(_commands(), train=examples)


def _word_problems(seed: int) -> Task:
    stories = [(_key(problem), problem) for problem in generated.word_problems()]
    return Task(*split(stories, seed), "number", "number")


_TASKS: dict[str, Callable[[int], Task]] = {  # from the seed of the split
    "market": lambda seed: _market(),
    "market-hard": lambda seed: _market(hard=True),
    "market-wrong-hints": lambda seed: _with_each(_market(hard=True), market.with_a_wrong_hint),
    "market-staples": lambda seed: _market(staples=True),
    "market-any-order": lambda seed: _market_in_any_order(),
    "arithmetic": lambda seed: Task(*split(generated.sums(), seed), "number", "number"),
    "word-problems": _word_problems,
    "code": lambda seed: task_from(load_problems(CODE_PROBLEMS), seed),
    "commands": lambda seed: _commands(),
    "commands-usage": lambda seed: _commands_usage(),
}
BUILT_IN = (*_TASKS, *topics.TASKS)
