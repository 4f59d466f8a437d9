"""What a search tries: shapes, sources of feedback, and wordings, some proposed by a model."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from rlworkbench.core.records import Message, Problem, Sampling, transcript
from rlworkbench.core.thinking import without_thinking
from rlworkbench.sdpo.models import LocalModel, ServedModel
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.sdpo.trial import Trial

SHAPES = ("examples-as-turns", "retry-dialogue", "question-last", "system-help", "sibling-as-turn")
OTHER_SHAPES = ("bare", "default")
SOURCES = ("evidence", "examples")  # of feedback, besides the recipe's own
ENDINGS = ("Reply with the answer only.", "Reply in the same format.", "Think step by step.")
SYSTEM_LINES = ("Follow the pattern of the examples.", "Reply with the answer and nothing else.")
FAILURES_SHOWN, EXCERPT = 3, 300  # to a proposer, and the characters of each part
_PROPOSAL = Sampling(max_new_tokens=64)


@dataclass(frozen=True)
class Candidate:
    change: str  # how it came about
    template: RepromptTemplate
    feedback: str | None = None  # a built-in's name. None is the recipe's own


def ending_with(line: str, template: RepromptTemplate) -> RepromptTemplate:
    if isinstance(template.reprompt_template, str):  # which TRL and verl can still express
        return replace(template, reprompt_template=f"{template.reprompt_template}\n\n{line}")
    *earlier, last = template.reprompt_template
    ending = Message("user", f"{last.content}\n\n{line}")
    return replace(template, reprompt_template=(*earlier, ending))


def with_system(line: str, template: RepromptTemplate) -> RepromptTemplate:
    turns = template.reprompt_template
    if isinstance(turns, str):
        turns = (Message("user", turns),)
    if turns[0].role == "system":
        turns = (Message("system", f"{turns[0].content}\n\n{line}"), *turns[1:])
    else:
        turns = (Message("system", f"{{system}} {line}"), *turns)
    return replace(template, reprompt_template=turns)


def propose(
    proposer: LocalModel | ServedModel,
    failures: Sequence[Mapping[str, Any]],
    tried: Sequence[str],
    seed: int,
) -> str:
    """One instruction, from a model that reads the teacher's failures (GEPA, Agrawal et al. 2025).

    It is shown the questions, the feedback and the replies, and no gold answer besides.
    """
    parts = ["An assistant read a question and some feedback, and still replied wrongly."]
    for failure in failures[:FAILURES_SHOWN]:
        shown = ("question", "feedback", "reply", "status")
        parts.append("\n".join(f"{key.title()}: {failure[key][:EXCERPT]}" for key in shown))
    if tried:
        parts.append("These instructions have been tried:\n" + "\n".join(tried[-5:]))
    parts.append(
        "Write one short, general instruction that would make the assistant use the feedback "
        "and reply correctly. Reply with the instruction only."
    )
    problem = Problem("", "")
    request = (Message("system", "You improve prompts."), Message("user", "\n\n".join(parts)))
    sampling = _PROPOSAL if isinstance(proposer, LocalModel) else Sampling(4096)  # it may think
    with proposer.working():
        (reply,) = proposer.answer([(problem, proposer.prompt(problem, request))], sampling, seed)
    first_line = (without_thinking(reply.text) or "").strip().partition("\n")[0]
    # A model's words stay words: they can spell no placeholder and no control token.
    return re.sub(r"[{}<>]", "", first_line).strip(' "')[:EXCERPT]


def gold_shown(trial: Trial, template: RepromptTemplate) -> str:
    """Whose gold answers the teacher reads: "its own", "other problems'" or "".

    It is read off the reprompts. A list of every possible answer gives none of them away.
    """
    golds = {p.prompt: p.solution or p.answer for p in trial.bench.problems}
    answers = {group.problem.answer for group in trial.groups}
    own = others = 0
    for index, group in enumerate(trial.groups):
        problem, failure = group.problem, trial.failure(index)
        turns = trial.bench.reprompt(template, group, trial.failed[index]).turns
        parts = [part for turn in turns for part in turn.parts]
        shown = "\n".join(part.text for part in parts if part.kind in ("feedback", "column"))
        feedback = transcript(failure.feedback)
        if any(q in feedback and q in shown and gold in shown for q, gold in golds.items()):
            others += 1
        elif _has(problem.answer, shown) and not _has(problem.answer, failure.text):
            own += len(answers) == 1 or not all(_has(answer, shown) for answer in answers)
    if max(own, others) < len(trial.groups) / 4:  # a short answer may turn up by chance
        return ""
    return "its own" if own > others else "other problems'"


def _has(answer: str, text: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", text))
