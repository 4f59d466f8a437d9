"""Reprompts as token ids, for one model's chat template and context length."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from rlworkbench.core.records import Group, Problem, Rollout, TeacherPrompt
from rlworkbench.core.thinking import is_plain_tag
from rlworkbench.policy.model import Policy
from rlworkbench.sdpo.reprompts import Budget, Reprompt, reprompt_for
from rlworkbench.sdpo.template import RepromptTemplate


@dataclass
class Reprompter:
    policy: Policy
    max_new_tokens: int  # room is left for this many, so a response is never cut
    columns: Collection[str] = ()  # the task's, so that one which a row lacks is empty there

    def __post_init__(self) -> None:
        self._chat = self.policy.chat
        self.encode = lru_cache(maxsize=256)(self._chat.encode_instead)

    def question(self, problem: Problem) -> str:
        return str(self._chat.messages(problem)[-1]["content"])

    @cached_property
    def _reserved(self) -> list[str]:
        added = self._chat.tokenizer.added_tokens_decoder.values()
        special = (token.content for token in added if token.special)
        return [token for token in special if not is_plain_tag(token)]

    def reprompt(self, template: RepromptTemplate, group: Group, sample: int) -> Reprompt:
        problem, rollouts = group.problem, group.rollouts
        longest = max(self.max_new_tokens, len(rollouts[sample].response_ids))
        first = self._chat.messages(problem)[0]
        system = first["content"] if first["role"] == "system" else ""
        response, columns = "", dict.fromkeys(self.columns) | problem.columns
        if rollouts[sample].correct:  # like feedback, the attempt and the columns are for failures
            columns = dict.fromkeys(columns)
        else:
            response = rollouts[sample].text
        return reprompt_for(
            template,
            self.question(problem),
            [rollout.text for rollout in rollouts],
            [rollout.reward.value for rollout in rollouts],
            sample,
            rollouts[sample].feedback,
            Budget(
                lambda content: len(self.encode(problem, content)),
                self.policy.context_length - longest,
                self._reserved,
            ),
            template.values(response, columns, system),
        )

    def attach(self, template: RepromptTemplate, group: Group) -> Group:
        """The group, with what each sample's teacher will read."""
        rollouts = []
        for sample, rollout in enumerate(group.rollouts):
            found = self.reprompt(template, group, sample)
            ids = self.encode(group.problem, found.content) if found.has_teacher else ()
            teacher = TeacherPrompt(
                ids, found.why, found.demonstration, found.feedback, bool(found.cut)
            )
            rollouts.append(replace(rollout, teacher=teacher))
        return replace(group, rollouts=tuple(rollouts))


def as_the_teacher_reads(rollout: Rollout) -> Rollout:
    """The student's own sampled ids, after the teacher's prompt."""
    return replace(rollout, prompt_ids=rollout.teacher_ids)
