"""Reprompts as token ids, for one model's chat template and context length."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from rlworkbench.policy.model import Policy
from rlworkbench.records import Group, Problem, Rollout, TeacherPrompt
from rlworkbench.reprompt import Budget, Reprompt, RepromptTemplate, reprompt_for
from rlworkbench.tasks.hints import compose_prompt


@dataclass
class Reprompter:
    policy: Policy
    max_new_tokens: int  # room is left for this many, so a response is never cut

    def __post_init__(self) -> None:
        self._chat = replace(self.policy.chat, instruction="")  # `question` already holds it
        self.encode = lru_cache(maxsize=256)(self._encode)

    def _encode(self, problem: Problem, text: str) -> tuple[int, ...]:
        """`text` in place of the user's last message. System messages and history are kept."""
        return self._chat.encode(replace(problem, prompt=text, hints=()))

    def question(self, problem: Problem) -> str:
        return compose_prompt(problem.prompt, problem.hints, self.policy.chat.instruction)

    @cached_property
    def _reserved(self) -> list[str]:
        added = self._chat.tokenizer.added_tokens_decoder.values()
        return [token.content for token in added if token.special and "think>" not in token.content]

    def reprompt(self, template: RepromptTemplate, group: Group, sample: int) -> Reprompt:
        problem, rollouts = group.problem, group.rollouts
        longest = max(self.max_new_tokens, len(rollouts[sample].response_ids))
        return reprompt_for(
            template,
            self.question(problem),
            [rollout.text for rollout in rollouts],
            [rollout.reward.value for rollout in rollouts],
            sample,
            rollouts[sample].feedback,
            Budget(
                lambda text: len(self.encode(problem, text)),
                self.policy.context_length - longest,
                self._reserved,
            ),
        )

    def attach(self, template: RepromptTemplate, group: Group) -> Group:
        """The group, with what each sample's teacher will read."""
        rollouts = []
        for sample, rollout in enumerate(group.rollouts):
            found = self.reprompt(template, group, sample)
            ids = self.encode(group.problem, found.text) if found.has_teacher else ()
            teacher = TeacherPrompt(
                ids, found.why, found.demonstration, found.feedback, bool(found.cut)
            )
            rollouts.append(replace(rollout, teacher=teacher))
        return replace(group, rollouts=tuple(rollouts))


def as_the_teacher_reads(rollout: Rollout) -> Rollout:
    """The student's own sampled ids, after the teacher's prompt."""
    return replace(rollout, prompt_ids=rollout.teacher_ids)
