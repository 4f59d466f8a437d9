"""One sample's reprompt: which help it gets, what is stripped or cut, and its token ids."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Group, Message, Messages, Problem, TeacherPrompt, transcript
from rlworkbench.core.thinking import split_thinking
from rlworkbench.sdpo.template import FilledTurn, Part, RepromptTemplate, content_of, tidy

if TYPE_CHECKING:
    from rlworkbench.policy.model import Policy
    from rlworkbench.sdpo.models import LocalModel, ServedModel

HELP = ("solution", "feedback", "column")  # the kinds of part that make a teacher
Inserted = dict[str, Any]  # by placeholder: text, or for feedback perhaps turns


@dataclass(frozen=True)
class Budget:
    """A model's limits on a teacher's prompt."""

    count: Callable[[str | Messages], int]  # its tokens, with the system message and headers
    room: int = 2**62  # the model's positions, less the response's
    reserved: Sequence[str] = ()  # control tokens, which inserted text must not spell


@dataclass(frozen=True)
class Reprompt:
    """What one sample's teacher reads, and how that came about."""

    turns: tuple[FilledTurn, ...]  # they take the place of the user's last message
    demonstration: int | None  # the sibling that is shown, counted from 0
    stripped: tuple[str, ...]
    cut: tuple[Part, ...]
    unplaced: tuple[str, ...]  # help that was chosen, and that the template has no place for

    @property
    def kinds(self) -> set[str]:
        return _kinds(self.turns)

    @property
    def content(self) -> str | Messages:
        return content_of(self.turns)

    @property
    def text(self) -> str:
        return transcript(self.content)

    def without_help(self, prompt: str) -> str | Messages:
        """The same wording, with no help inserted in it."""
        emptied = [
            FilledTurn(role, tuple(part for part in parts if part.kind not in HELP))
            for role, parts in self.turns
        ]
        return content_of(tidy(emptied, prompt))

    @property
    def has_teacher(self) -> bool:
        """Unplaced help counts, as in the reference: the teacher then reads the wording alone."""
        return bool(self.kinds.intersection(HELP) or self.unplaced)

    @property
    def help_in_words(self) -> str:
        """For a reader who has met none of SDPO's terms."""
        names = {
            "solution": f"attempt {(self.demonstration or 0) + 1}, which was correct",
            "feedback": "the feedback",
            "column": "a column of the data",
        }
        shown = " and ".join(names[kind] for kind in HELP if kind in self.kinds)
        sentences = [f"Help: {shown}." if shown else "It gets no help."]
        if not self.has_teacher:
            sentences.append("So this attempt has no teacher, and nothing is learned from it.")
        sentences += [f"Left out: {_excerpt(text)}." for text in self.stripped[:3]]
        sentences += [f"Cut from the {kind}: {_excerpt(text)}." for kind, text in self.cut]
        return " ".join(sentences)

    @property
    def why(self) -> str:
        """In words: the help that it got, and what was stripped or cut."""
        names = {
            "solution": f"demonstration from sample {self.demonstration}",
            "feedback": "feedback",
            "column": "a column",
        }
        kinds = self.kinds
        reasons = [" and ".join(names[kind] for kind in HELP if kind in kinds) or "wording only"]
        if not self.has_teacher:
            reasons = ["no teacher: neither a demonstration nor feedback"]
        reasons += [f"the template has no place for the {kind}" for kind in self.unplaced]
        reasons += [f"stripped {_excerpt(text)}" for text in self.stripped[:3]]
        reasons += [f"cut {_excerpt(text)} from the {kind}" for kind, text in self.cut]
        return "; ".join(reasons)


def _kinds(turns: Sequence[FilledTurn]) -> set[str]:
    return {part.kind for turn in turns for part in turn.parts}


def _excerpt(text: str) -> str:
    return repr(text) if len(text) <= 40 else f"{len(text):,} characters ({text[:30]!r}...)"


def choose_help(
    template: RepromptTemplate, rewards: Sequence[float | None], sample: int, feedback: str
) -> tuple[int | None, bool]:
    """Which sibling demonstrates for this sample, if any, and whether its feedback is shown."""
    successes = [
        index
        for index, reward in enumerate(rewards)
        if reward is not None
        and reward >= template.success_reward_threshold
        and not (index == sample and template.dont_reprompt_on_self_success)
    ]
    displaced = bool(successes) and template.environment_feedback_only_without_solution
    shown = template.include_environment_feedback and bool(feedback.strip()) and not displaced
    return (successes[0] if successes else None), shown


def reprompt_for(
    template: RepromptTemplate,
    prompt: str,
    responses: Sequence[str],
    rewards: Sequence[float | None],
    sample: int,
    feedback: str | Messages = "",
    *,
    budget: Budget,
    values: Mapping[str, Part] | None = None,
) -> Reprompt:
    """The reprompt of `responses[sample]`. `values` are those of `template.values`."""
    values = values or {}
    stripped: list[str] = []

    def cleaned(text: Any, is_attempt: bool) -> Any:
        thoughts: Sequence[str] = ()
        if is_attempt and template.remove_thinking_from_demonstration:
            text, thoughts = without_thinking(text)  # first, as some families' tags are reserved
        text, tokens = _without_tokens(text, budget.reserved)
        stripped.extend([*tokens, *thoughts])
        return text

    def fill(inserted: Inserted) -> tuple[FilledTurn, ...]:
        others = {n: Part(kind, inserted.get(n, text)) for n, (kind, text) in values.items()}
        return template.turns(prompt, inserted["solution"], inserted["feedback"], others)

    rewards = list(rewards)
    readable_feedback = transcript(_without_tokens(feedback, budget.reserved)[0])
    while True:
        sibling, shows_feedback = choose_help(template, rewards, sample, readable_feedback)
        solution = "" if sibling is None else cleaned(responses[sibling], is_attempt=True)
        if sibling is None or solution.strip():
            break
        rewards[sibling] = None  # nothing of it is left to show, so the next success stands in

    inserted = {"solution": solution, "feedback": ""}
    if shows_feedback:
        inserted["feedback"] = cleaned(feedback, is_attempt=False)
    for name, (kind, text) in values.items():
        if kind != "system":
            inserted[name] = cleaned(text, is_attempt=kind == "response")
    kept, cut = _fit(template, inserted, fill, budget)
    turns = fill(kept)
    placed = _kinds(turns)
    chosen = [kind for kind in ("solution", "feedback") if transcript(kept[kind]).strip()]
    return Reprompt(
        turns=turns,
        demonstration=sibling if "solution" in placed else None,
        unplaced=tuple(kind for kind in chosen if kind not in placed),
        stripped=tuple(stripped),
        cut=tuple(cut),
    )


def without_thinking(text: str) -> tuple[str, Sequence[str]]:
    """The text outside the thoughts that ended, and those thoughts."""
    split = split_thinking(text)
    return ("".join(split.said).strip() if split.thoughts else text), split.thoughts


def _without_tokens(
    content: str | Messages, reserved: Sequence[str]
) -> tuple[str | Messages, list[str]]:
    """A space takes a control token's place, so that its neighbours cannot join into another."""
    text = transcript(content)
    present = [token for token in reserved if token in text]
    for token in present:
        if isinstance(content, str):
            content = content.replace(token, " ")
        else:
            content = tuple(Message(m.role, m.content.replace(token, " ")) for m in content)
    return content, present


def _fit(
    template: RepromptTemplate,
    inserted: Inserted,
    fill: Callable[[Inserted], Sequence[FilledTurn]],
    budget: Budget,
) -> tuple[Inserted, list[Part]]:
    """Cut inserted text only, so the question, the wording and the assistant header survive."""
    limit = min(template.max_reprompt_len, budget.room)
    if not any(inserted.values()):
        return inserted, []
    if (tokens := budget.count(content_of(fill(inserted)))) <= limit:
        return inserted, []
    if template.reprompt_truncation == "error":
        raise UserError(
            f"A reprompt has {tokens} tokens, over the limit of {limit}, and reprompt_truncation "
            "is 'error'. Raise max_reprompt_len, or choose 'right' or 'left'."
        )
    from_right = template.reprompt_truncation == "right"
    wording = template.text_of("reprompt_template")
    order = sorted(inserted, key=lambda name: wording.find(f"{{{name}}}"))
    if from_right:
        order.reverse()
    order.sort(key=lambda name: name != "response")  # the failed attempt goes before any help
    ordered = {name: inserted[name] for name in order}

    def fits(pieces: int) -> bool:
        kept, _ = _cut(ordered, pieces, from_right)
        return budget.count(content_of(fill(kept))) <= limit

    all_pieces = sum(len(_edges(content)) - 1 for content in inserted.values())
    return _cut(ordered, bisect_left(range(all_pieces), True, key=fits), from_right)


def _cut(inserted: Inserted, pieces: int, from_right: bool) -> tuple[Inserted, list[Part]]:
    """What is kept and what is lost, when so many pieces are taken from each text in turn."""
    kept, cut = {}, []
    for name, content in inserted.items():
        edges = _edges(content)
        taken = min(pieces, len(edges) - 1)
        pieces -= taken
        if from_right:
            kept[name], lost = content[: edges[-1 - taken]], content[edges[-1 - taken] :]
        else:
            lost, kept[name] = content[: edges[taken]], content[edges[taken] :]
        if lost:
            cut.append(Part(name, transcript(lost)))
    return kept, cut


def _edges(content: str | Messages) -> Sequence[int]:
    """Where it may be cut: text at any character, and turns between whole exchanges."""
    if isinstance(content, str):
        return range(len(content) + 1)
    return sorted({0, len(content), *(n for n, turn in enumerate(content) if turn.role == "user")})


class Reprompter:
    """Makes reprompts for one model's chat template and context length.

    Room is left for `max_new_tokens`, so a response is never cut. `columns` are the task's, so
    that one which a row lacks is empty there.
    """

    def __init__(
        self,
        policy: "Policy | LocalModel | ServedModel",
        max_new_tokens: int,
        columns: Collection[str] = (),
    ) -> None:
        self.policy, self.max_new_tokens, self.columns = policy, max_new_tokens, columns
        self.encode = lru_cache(maxsize=256)(policy.chat.encode_instead)

    def question(self, problem: Problem) -> str:
        """The last user message, with the recipe's instruction."""
        return str(self.policy.chat.messages(problem)[-1]["content"])

    def reprompt(self, template: RepromptTemplate, group: Group, sample: int) -> Reprompt:
        """The reprompt of one sample of a graded group."""
        problem, attempt = group.problem, group.rollouts[sample]
        first = self.policy.chat.messages(problem)[0]
        system = first["content"] if first["role"] == "system" else ""
        columns = dict.fromkeys(self.columns) | problem.columns
        if attempt.correct:  # like feedback, the attempt and the columns are for failures
            values = template.values("", dict.fromkeys(columns), system)
        else:
            values = template.values(attempt.text, columns, system)
        budget = Budget(
            count=lambda content: len(self.encode(problem, content)),
            room=self.policy.context_length - max(self.max_new_tokens, len(attempt.response_ids)),
            reserved=self.policy.chat.control_tokens,
        )
        responses = [rollout.text for rollout in group.rollouts]
        rewards = [rollout.reward.value for rollout in group.rollouts]
        question = self.question(problem)
        return reprompt_for(
            template,
            question,
            responses,
            rewards,
            sample,
            attempt.feedback,
            budget=budget,
            values=values,
        )

    def attach(self, template: RepromptTemplate, group: Group) -> Group:
        """The group, with what each sample's teacher will read."""
        rollouts = []
        for sample, rollout in enumerate(group.rollouts):
            reprompt = self.reprompt(template, group, sample)
            teacher = TeacherPrompt(
                ids=self.encode(group.problem, reprompt.content) if reprompt.has_teacher else (),
                why=reprompt.why,
                demonstration=reprompt.demonstration,
                feedback="feedback" in reprompt.kinds,
                cut=bool(reprompt.cut),
            )
            rollouts.append(replace(rollout, teacher=teacher))
        return replace(group, rollouts=tuple(rollouts))
