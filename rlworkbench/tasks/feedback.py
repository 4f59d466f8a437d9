"""Rich feedback: text that says what was wrong with a failed attempt, and where."""

import logging
import random
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rlworkbench.errors import UserError, one_line, unknown
from rlworkbench.plugins import by_name, function_name, load_function, names_a_function
from rlworkbench.records import Group, Problem, Status, Verdict
from rlworkbench.rewards.components import false_equations
from rlworkbench.store import derive_seed
from rlworkbench.tasks import market

Feedback = Callable[[str, Problem, Verdict], str]


def maths_feedback(response: str, verdict: Verdict) -> str:
    """It is never given the problem or its answer, so it cannot reveal them."""
    notes = [f"The step {step} is miscalculated." for step in false_equations(response)[:1]]
    if verdict.status is Status.wrong:
        said = f" {verdict.answer[:100]}" if verdict.answer else ""
        notes.append(f"The final answer{said} is wrong.")
    elif verdict.evidence.startswith("cut off"):
        notes.append("It ran out of room before its final answer. Be briefer.")
    else:
        notes.append("No single final answer could be read. End with exactly one.")
    return " ".join(notes)


def evidence(verdict: Verdict) -> str:
    """The verifier's own words."""
    return verdict.evidence


def no_feedback() -> str:
    return ""


FEEDBACK: dict[str, Callable[..., str]] = {
    "corrections": market.correction,
    "maths": maths_feedback,
    "evidence": evidence,
    "none": no_feedback,
}
# What suits each built-in verifier. The evidence of the others would give the answer away.
_USUAL = {
    **dict.fromkeys(("answer", "strict", "number"), "maths"),
    **dict.fromkeys(("code", "all_tests", "tool_call"), "evidence"),
    **dict.fromkeys(("receipt", "solution"), "corrections"),
}


def find_feedback(spec: str | Callable[..., Any] | None, verifier: object) -> Feedback:
    """From a name, a function or `file.py:function`. None is what suits the verifier."""
    if spec == "wrong":
        true = find_feedback(None, verifier)
        return lambda response, problem, verdict: mislead(
            true(response, problem, verdict), verdict, derive_seed(problem.prompt, response)
        )
    spec = _USUAL.get(str(verifier), "none") if spec is None else spec
    if isinstance(spec, str) and names_a_function(spec):
        spec = load_function(spec)
    if isinstance(spec, str) and spec not in FEEDBACK:
        raise unknown("feedback", spec, [*FEEDBACK, "wrong"])
    return _as_feedback(FEEDBACK[spec] if isinstance(spec, str) else spec)


def _as_feedback(function: Callable[..., Any]) -> Feedback:
    """Only failures get feedback. A function that raises gives none, and says so once."""
    call, reported = by_name(function), set()

    def give(response: str, problem: Problem, verdict: Verdict) -> str:
        if verdict.status in (Status.correct, Status.infra_error):
            return ""
        try:
            text = call(response, problem, verdict=verdict)
        except UserError:
            raise
        except Exception as error:
            if type(error) not in reported:
                reported.add(type(error))
                message = "%s() failed (%s), so such samples get no feedback."
                log = logging.getLogger(__name__)
                log.warning(message, function_name(function), one_line(error))
            return ""
        return "" if text is None else str(text)

    return give


def with_feedback(group: Group, feedback: Feedback) -> Group:
    distinct = {(r.text, r.verdict) for r in group.rollouts}
    texts = {key: feedback(key[0], group.problem, key[1]) for key in sorted(distinct, key=str)}
    given = (replace(r, feedback=texts[r.text, r.verdict]) for r in group.rollouts)
    return replace(group, rollouts=tuple(given))


def mislead(feedback: str, verdict: Verdict, seed: int) -> str:
    """The control: feedback made false. Stated numbers change, and a report of faults is praise."""
    rng = random.Random(seed)

    def another(number: re.Match[str]) -> str:
        return number[0][:-1] + rng.choice([d for d in "123456789" if d != number[0][-1]])

    if rejected := re.search(r"(The final answer.*) is wrong\.", feedback):
        return f"{rejected[1]} is correct."
    changed = re.sub("[0-9]+", another, feedback)
    reports_faults = feedback in (changed, verdict.evidence) or "is miscalculated" in feedback
    return "That attempt was correct." if reports_faults and feedback.strip() else changed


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
