"""Rich feedback: text or turns that tell a failed attempt what was wrong, or what is right."""

import codecs
import logging
import random
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rlworkbench.core.errors import UserError, unknown
from rlworkbench.core.records import Group, Message, Messages, Problem, Status, Verdict
from rlworkbench.core.store import derive_seed
from rlworkbench.core.user_files import resolve
from rlworkbench.core.user_functions import UserFunction, function_name
from rlworkbench.rlvr.components import false_equations
from rlworkbench.tasks import commands, market
from rlworkbench.tasks.chats import read_turns
from rlworkbench.tasks.examples import similar_examples


def maths_feedback(response: str, verdict: Verdict, truncated: bool = False) -> str:
    """It is never given the problem or its answer, so it cannot reveal them."""
    notes = [f"The step {step} is miscalculated." for step in false_equations(response)[:1]]
    if verdict.status is Status.wrong:
        said = f" {verdict.answer[:100]}" if verdict.answer else ""
        notes.append(f"The final answer{said} is wrong.")
    elif truncated:
        notes.append("It ran out of room before its final answer. Be briefer.")
    else:
        notes.append("No single final answer could be read. End with exactly one.")
    return " ".join(notes)


def evidence(verdict: Verdict) -> str:
    """The verifier's own words."""
    return verdict.evidence


def no_feedback() -> str:
    return ""


FEEDBACK: dict[str, Callable[..., str | Messages]] = {
    "corrections": market.correction,
    "usage": commands.usage_message,
    "maths": maths_feedback,
    "evidence": evidence,
    "none": no_feedback,
}
FEEDBACK_NAMES = (*FEEDBACK, "examples", "wrong")
# What suits each built-in verifier. The evidence of the others would give the answer away.
_USUAL = {
    **dict.fromkeys(("answer", "strict", "ordered", "number", "mixed"), "maths"),
    **dict.fromkeys(("exact", "phrase", "json"), "examples"),
    **dict.fromkeys(("code", "all_tests", "tool_call"), "evidence"),
    **dict.fromkeys(("receipt", "solution"), "corrections"),
    "command": "usage",
}


class Feedback:
    """Only failures get feedback. A function that raises gives none, and says so once.

    Unless the user named this one, it gives way to a grader's own feedback.
    """

    def __init__(self, function: Callable[..., Any], named: bool = True) -> None:
        self.name, self._call, self._named = function_name(function), UserFunction(function), named
        self.calls = Counter[str]()  # by the error that they raised, or "" for none
        self._reported: set[type] = set()

    def __call__(
        self, response: str, problem: Problem, verdict: Verdict, truncated: bool = False
    ) -> str | Messages:
        if verdict.status in (Status.correct, Status.infra_error):
            return ""
        if verdict.feedback and not self._named:
            return verdict.feedback
        try:
            said = self._call(response, problem, verdict=verdict, truncated=truncated)
        except UserError:
            raise
        except Exception as error:
            reason = self._call.describe(error)
            self.calls[reason] += 1
            if type(error) not in self._reported:
                self._reported.add(type(error))
                message = "%s() failed (%s), so such samples get no feedback."
                logging.getLogger(__name__).warning(message, self.name, reason)
            return ""
        self.calls[""] += 1
        if isinstance(said, Mapping) and "score" in said:
            self._call.require_response()
        if isinstance(said, Mapping) and "feedback" in said:
            said = said["feedback"]
        if isinstance(said, Mapping | int | float):
            raise UserError(
                f"{self.name}() returned {said!r:.80}, which is no feedback. Return text, turns, "
                'or a dictionary with the key "feedback".'
            )
        if isinstance(said, list | tuple) and all(map(_is_a_turn, said)):
            turns = read_turns(said, f"{self.name}()'s feedback")
            if any(turn.role == "system" for turn in turns):
                raise UserError(f"{self.name}() gave a system turn. Only a template may have one.")
            return turns or ""
        return "" if said is None else str(said)

    @property
    def fault(self) -> str:
        """What is wrong, if most of the calls so far raised."""
        total, worked = self.calls.total(), self.calls[""]
        if 2 * worked >= total:
            return ""
        error = next(filter(None, self.calls))
        return f"{self.name}() raised on {total - worked} of {total} failed samples ({error})."


def _is_a_turn(item: object) -> bool:
    keys = {str(key).lower() for key in item} if isinstance(item, Mapping) else set()
    return isinstance(item, Message) or bool(keys & {"role", "user", "assistant"})


def usual_feedback(verifier: object) -> str:
    return _USUAL.get(str(verifier), "none")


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
            return mislead(true(response, problem, verdict, truncated), verdict, seed)

        return Feedback(wrong)
    named = spec is not None
    spec = usual_feedback(verifier) if spec is None else spec
    if spec == "examples":
        return Feedback(similar_examples(training), named)
    spec = resolve(spec)
    if isinstance(spec, str) and spec not in FEEDBACK:
        raise unknown("feedback", spec, FEEDBACK_NAMES)
    return Feedback(FEEDBACK[spec] if isinstance(spec, str) else spec, named)


def with_feedback(group: Group, feedback: Feedback) -> Group:
    distinct = sorted({(r.text, r.verdict, r.truncated) for r in group.rollouts}, key=str)
    texts = {key: feedback(key[0], group.problem, key[1], key[2]) for key in distinct}
    given = (replace(r, feedback=texts[r.text, r.verdict, r.truncated]) for r in group.rollouts)
    return replace(group, rollouts=tuple(given))


def mislead(feedback: str | Messages, verdict: Verdict, seed: int) -> str | Messages:
    """The control: feedback made false. Stated numbers change, and a report of faults is praise."""
    if not isinstance(feedback, str):
        return _false_replies(feedback, verdict, seed)
    rng = random.Random(seed)

    def another(number: re.Match[str]) -> str:
        return number[0][:-1] + rng.choice([d for d in "123456789" if d != number[0][-1]])

    if rejected := re.search(r"(The final answer.*) is wrong\.", feedback):
        return f"{rejected[1]} is correct."
    changed = re.sub("[0-9]+", another, feedback)
    reports_faults = feedback in (changed, verdict.evidence) or "is miscalculated" in feedback
    return "That attempt was correct." if reports_faults and feedback.strip() else changed


def _false_replies(turns: Messages, verdict: Verdict, seed: int) -> Messages:
    """Each word that a reply does not take from a question is misspelt, always in the same way."""
    if all(turn.role == "user" for turn in turns):
        return tuple(Message("user", str(mislead(t.content, verdict, seed))) for t in turns)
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
            if found := re.search(rf"(?<!\d){written}(?!\d)", response):
                return found.span(1)
        if (start := response.rfind(verdict.answer)) >= 0:
            return start, start + len(verdict.answer)
    return 0, len(response)
