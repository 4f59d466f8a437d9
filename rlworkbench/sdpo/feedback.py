"""Rich feedback: text or turns that tell a failed attempt what was wrong, or what is right."""

import codecs
import heapq
import logging
import math
import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Group, Message, Messages, Problem, Status, Verdict
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_functions import UserFunction, function_name, resolve
from rlworkbench.rlvr.components import false_equations
from rlworkbench.tasks import commands, market
from rlworkbench.tasks.chats import as_turns, read_turns

# What suits each built-in verifier. The evidence of the others would give the answer away.
_USUAL = {
    **dict.fromkeys(("answer", "strict", "ordered", "number", "mixed"), "maths"),
    **dict.fromkeys(("exact", "phrase", "json"), "examples"),
    **dict.fromkeys(("code", "all_tests", "tool_call"), "evidence"),
    **dict.fromkeys(("api", "json_schema"), "errors"),
    **dict.fromkeys(("receipt", "solution"), "corrections"),
    "command": "usage",
}
PRAISE = "That attempt was correct."

_QUOTED = re.compile(r"'\w+'")
_EXAMPLES_SHOWN = 3
_MAX_POOL = 5000  # training problems that are searched


def maths_feedback(response: str, verdict: Verdict, truncated: bool = False) -> str:
    """It is never given the problem or its answer, so it cannot reveal them."""
    notes = [f"The step {step} is miscalculated." for step in false_equations(response)[:1]]
    if verdict.status is Status.wrong:
        notes.append(f"{_final_answer(verdict)} is wrong.")
    elif truncated:
        notes.append("It ran out of room before its final answer. Be briefer.")
    else:
        notes.append("No single final answer could be read. End with exactly one.")
    return " ".join(notes)


def _final_answer(verdict: Verdict) -> str:
    return f"The final answer {verdict.answer[:100]}" if verdict.answer else "The final answer"


def evidence(verdict: Verdict) -> str:
    """The verifier's own words."""
    return verdict.evidence


def errors(verdict: Verdict) -> str:
    """The error that the attempt itself caused, in an API or a validator."""
    return verdict.evidence


def no_feedback() -> str:
    """Only demonstrations teach."""
    return ""


FEEDBACK: dict[str, Callable[..., str | Messages]] = {
    "corrections": market.correction,
    "usage": commands.usage_message,
    "maths": maths_feedback,
    "evidence": evidence,
    "errors": errors,
    "none": no_feedback,
}


class Feedback:
    """A feedback function, which is asked about failures only. If it raises, there is none.

    Unless the user `named` this one, it gives way to a grader's own feedback.
    """

    def __init__(self, function: Callable[..., Any], named: bool = True) -> None:
        self.function, self.named = function, named
        self.name = function_name(function)
        self.calls = 0
        self.errors: list[str] = []  # one for each call that raised
        self._call = UserFunction(function)
        self._reported: set[type] = set()

    def __call__(
        self, response: str, problem: Problem, verdict: Verdict, truncated: bool = False
    ) -> str | Messages:
        if verdict.status in (Status.correct, Status.infra_error):
            return ""
        if verdict.feedback and not self.named:
            return verdict.feedback
        self.calls += 1
        try:
            result = self._call(response, problem, verdict=verdict, truncated=truncated)
        except UserError:
            raise
        except Exception as error:
            self.errors.append(self._call.describe(error))
            if type(error) not in self._reported:
                self._reported.add(type(error))
                message = "%s() failed (%s), so such samples get no feedback."
                logging.getLogger(__name__).warning(message, self.name, self.errors[-1])
            return ""
        return self._read(result)

    def _read(self, result: Any) -> str | Messages:
        if isinstance(result, Mapping):
            if "score" in result:
                self._call.require_response()
            result = result.get("feedback", result)
        if isinstance(result, Mapping | int | float):
            raise UserError(
                f"{self.name}() returned {result!r:.80}, which is no feedback. Return text, turns, "
                'or a dictionary with the key "feedback".'
            )
        if isinstance(result, list | tuple) and all(map(_is_a_turn, result)):
            turns = read_turns(result, f"{self.name}()'s feedback")
            if any(turn.role == "system" for turn in turns):
                raise UserError(f"{self.name}() gave a system turn. Only a template may have one.")
            return turns or ""
        return "" if result is None else str(result)

    @property
    def fault(self) -> str:
        """What is wrong, if most of the calls so far raised."""
        if 2 * len(self.errors) <= self.calls:
            return ""
        share = f"{len(self.errors)} of {self.calls}"
        return f"{self.name}() raised on {share} failed samples ({self.errors[0]})."

    def falsified(self, feedback: str | Messages, verdict: Verdict, seed: int) -> str | Messages:
        """The control: what this function said, made false."""
        if self.function is maths_feedback and feedback != verdict.feedback:
            if verdict.status is Status.wrong:
                return f"{_final_answer(verdict)} is correct."
            return PRAISE
        if self.function is errors and isinstance(feedback, str) and _QUOTED.search(feedback):
            return _QUOTED.sub(lambda name: codecs.encode(name[0], "rot13"), feedback)
        if isinstance(feedback, str):
            return _false_text(feedback, verdict, seed)
        if all(turn.role == "user" for turn in feedback):
            return tuple(Message("user", _false_text(t.content, verdict, seed)) for t in feedback)
        return _false_replies(feedback)


def _is_a_turn(item: object) -> bool:
    keys = {str(key).lower() for key in item} if isinstance(item, Mapping) else set()
    return isinstance(item, Message) or bool(keys & {"role", "user", "assistant"})


def find_feedback(
    spec: str | Callable[..., Any] | None, verifier: object, training: Sequence[Problem] = ()
) -> Feedback:
    """From a name, a function or `file.py:function`. None is what suits the verifier."""
    if spec == "wrong":
        true = find_feedback(None, verifier, training)

        def wrong(
            response: str, problem: Problem, verdict: Verdict, truncated: bool
        ) -> str | Messages:
            seed = derive_seed(problem.prompt, response)
            return true.falsified(true(response, problem, verdict, truncated), verdict, seed)

        return Feedback(wrong)
    named = spec is not None
    spec = resolve(spec) if named else _USUAL.get(str(verifier), "none")
    if spec == "examples":
        return Feedback(similar_examples(training), named)
    if isinstance(spec, str) and spec not in FEEDBACK:
        raise unknown("feedback", spec, [*FEEDBACK, "examples", "wrong"])
    return Feedback(FEEDBACK[spec] if isinstance(spec, str) else spec, named)


def with_feedback(group: Group, feedback: Feedback) -> Group:
    """The graded group, with feedback on each failure. Equal attempts share one call."""
    distinct = sorted({(r.text, r.verdict, r.truncated) for r in group.rollouts}, key=str)
    by_attempt = {
        (text, verdict, truncated): feedback(text, group.problem, verdict, truncated)
        for text, verdict, truncated in distinct
    }
    rollouts = [
        replace(r, feedback=by_attempt[r.text, r.verdict, r.truncated]) for r in group.rollouts
    ]
    return replace(group, rollouts=tuple(rollouts))


def _false_text(feedback: str, verdict: Verdict, seed: int) -> str:
    """Stated numbers change. With none, or as the verifier's report of faults, it is praise."""
    rng = random.Random(seed)

    def another(number: re.Match[str]) -> str:
        return number[0][:-1] + rng.choice([d for d in "123456789" if d != number[0][-1]])

    changed = re.sub("[0-9]+", another, feedback)
    return PRAISE if feedback.strip() and feedback in (changed, verdict.evidence) else changed


def _false_replies(turns: Messages) -> Messages:
    """Each word that a reply does not take from a question is misspelt, always in the same way."""
    asked = set(re.findall(r"\w+", " ".join(t.content for t in turns if t.role == "user")))
    digits = str.maketrans("0123456789", "1234567890")

    def misspelt(word: re.Match[str]) -> str:
        if word[0] in asked:
            return word[0]
        changed = codecs.encode(word[0], "rot13").translate(digits)
        return changed if changed != word[0] else changed[::-1] + "x"

    return tuple(
        turn if turn.role == "user" else Message(turn.role, re.sub(r"\w+", misspelt, turn.content))
        for turn in turns
    )


def first_mistake(response: str, problem: Problem, verdict: Verdict) -> tuple[int, int]:
    """The characters where a failed response first goes wrong: all of it, if none can tell."""
    if market.goods_in(problem):
        return market.first_mistake(response, problem)
    if verdict.status is Status.wrong and verdict.answer:
        for step in false_equations(response)[:1]:
            *terms, result = map(re.escape, re.findall(r"[\d.]+", step))
            written = r"\D{1,12}".join(terms) + rf"[^\d=]{{0,4}}=\D{{0,4}}({result})"
            if match := re.search(rf"(?<!\d){written}(?!\d)", response):
                return match.span(1)
        if (start := response.rfind(verdict.answer)) >= 0:
            return start, start + len(verdict.answer)
    return 0, len(response)


def similar_examples(training: Sequence[Problem]) -> Callable[[Problem], Messages]:
    """A problem is never its own example. Problems are alike by the share of words in common."""
    pool = list({_words(p): p for p in training[:_MAX_POOL]}.items())
    having = defaultdict(list)
    for index, (words, _) in enumerate(pool):
        for word in set(words):
            having[word].append(index)

    def examples(problem: Problem) -> Messages:
        words = _words(problem)
        shared = Counter(index for word in set(words) for index in having.get(word, ()))
        likeness = {
            index: shared[index] / math.sqrt(len(other) or 1)
            for index, (other, _) in enumerate(pool)
            if other != words
        }
        nearest = heapq.nlargest(_EXAMPLES_SHOWN, likeness, key=likeness.__getitem__)
        return as_turns(pool[index][1] for index in reversed(nearest))

    return examples


def _words(problem: Problem) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+|[^\w\s]", problem.prompt.casefold()))
