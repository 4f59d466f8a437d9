"""The frozen records that flow through a training step."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from rlworkbench.core.text_files import column_key

Ids = tuple[int, ...]  # tokens
TOO_LONG = "prompt too long"  # why a group was dropped


class Status(StrEnum):
    """What a verifier found. The four failures are different facts, so they stay apart."""

    correct = "correct"
    wrong = "wrong"  # one readable answer, and not the right one
    invalid = "invalid"  # no single readable answer
    timeout = "timeout"  # checking this answer ran past its limit
    infra_error = "infra_error"  # the checker broke, which is not the policy's doing


@dataclass(frozen=True)
class Verdict:
    """A verifier's finding. `answer` is the text it took as the final answer."""

    status: Status
    score: float = 0.0
    evidence: str = ""
    answer: str | None = None
    feedback: str = ""  # for SDPO's teacher, from a grader that gives its own


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: str
    content: str


Messages = tuple[Message, ...]


def transcript(said: str | Messages) -> str:
    """Turns as text, each after its speaker's name. Text stays as it is."""
    if isinstance(said, str):
        return said
    return "\n".join(f"{turn.role.title()}: {turn.content}" for turn in said)


@dataclass(frozen=True)
class Problem:
    """A question and its gold answer, both as text."""

    prompt: str
    answer: str
    knowledge_points: tuple[str, ...] = ()
    solution: str = ""
    steps: tuple[str, ...] = ()  # the solution's intermediate values
    kind: str = ""  # the task type that reports group by
    history: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)  # earlier messages
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)  # a file's other columns
    hints: tuple[str, ...] = ()  # those that the prompt shows; only a training selector sets them
    # Messages after the question: tool calls and their results, then any start of the reply.
    later: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)
    tools: tuple[Mapping[str, Any], ...] = field(default=(), hash=False)  # schemas that it shows
    is_chat: bool = False  # whether its file gave the prompt as messages

    @property
    def messages(self) -> list[Mapping[str, Any]]:
        """The whole conversation that the model goes on from."""
        return [*self.history, {"role": "user", "content": self.prompt}, *self.later]

    @property
    def tool_turns(self) -> tuple[Mapping[str, Any], ...]:
        """The calls and results that follow the question."""
        return self.later[:-1] if self.started_reply else self.later

    @property
    def started_reply(self) -> str:
        """The first words of the reply, which the model goes on from."""
        is_started = self.later and self.later[-1]["role"] == "assistant"
        return str(self.later[-1]["content"]) if is_started else ""

    @property
    def columns(self) -> dict[str, Any]:
        """All that a template may insert, by key."""
        own = {"answer": self.answer, "solution": self.solution, "kind": self.kind}
        return own | {column_key(str(name)): value for name, value in self.extra.items()}

    def column(self, name: str) -> Any:
        """One of `extra`, however its header was cased or spaced. None if there is none."""
        if name in self.extra:
            return self.extra[name]
        return next((v for key, v in self.extra.items() if column_key(str(key)) == name), None)


@dataclass(frozen=True)
class Reward:
    """A combined score and its raw parts. A value of None leaves the baseline and the loss."""

    value: float | None
    components: Mapping[str, float] = field(default_factory=dict, hash=False)
    mapping: str = ""


@dataclass(frozen=True)
class Sampling:
    """How to sample. There is no top-k or top-p: scoring must see the distribution that sampled."""

    max_new_tokens: int
    temperature: float = 1.0
    stop_ids: frozenset[int] = frozenset()  # besides the model's own


@dataclass(frozen=True)
class Turn:
    """The span `response_ids[start:end]` of one action, and the reward paid right after it."""

    start: int
    end: int
    reward: float = 0.0
    role: str = ""  # in an episode: "agent", "planner" or "executor"
    goal: str = ""  # what the planner asked of the executor
    action: str = ""  # this and the observation are text for readers; training uses the ids
    observation: str = ""
    events: tuple[str, ...] = ()  # such as "right_tool", which the tool rewards count


@dataclass(frozen=True)
class TeacherPrompt:
    """What SDPO's teacher reads before one response. With no ids, that sample has no teacher."""

    ids: Ids
    why: str
    demonstration: int | None = None  # the sibling that is shown
    feedback: bool = False
    cut: bool = False


@dataclass(frozen=True)
class Rollout:
    """One sampled response, as the ids that were sampled."""

    prompt_ids: Ids
    response_ids: Ids  # includes the stop token, when one was sampled
    logprobs: tuple[float, ...]  # the sampler's, one for each response token
    action_mask: tuple[int, ...]  # 1 where the policy chose the token
    text: str = ""
    truncated: bool = False
    turns: tuple[Turn, ...] = ()
    policy_version: int = 0  # updates applied to the weights that sampled it
    verdict: Verdict = Verdict(Status.infra_error, evidence="not graded")
    reward: Reward = Reward(None)
    feedback: str | Messages = ""  # these two are filled in under SDPO only
    teacher: TeacherPrompt | None = None

    @property
    def teacher_ids(self) -> Ids:
        return self.teacher.ids if self.teacher else ()

    @property
    def is_episode(self) -> bool:
        return any(turn.role for turn in self.turns)

    @property
    def correct(self) -> bool:
        return self.verdict.status is Status.correct


@dataclass(frozen=True)
class Group:
    """Every rollout of one problem in one step. `dropped` says why it is not trained on."""

    problem: Problem
    rollouts: tuple[Rollout, ...]
    dropped: str = ""

    @property
    def rewards(self) -> list[float]:
        """Those of the rollouts that have one."""
        return [r.reward.value for r in self.rollouts if r.reward.value is not None]

    @property
    def mixed(self) -> bool:
        """Whether its rewards differ, by more than DAPO's overlong penalty made them."""
        paid = [rollout.reward for rollout in self.rollouts]
        earned = [r.value + r.components.get("overlong", 0) for r in paid if r.value is not None]
        return bool(earned) and max(earned) - min(earned) > 1e-12  # adding it back may round
