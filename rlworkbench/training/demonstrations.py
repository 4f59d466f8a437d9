"""SFT's collector: written solutions in place of samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rlworkbench.agents.play import Agent
from rlworkbench.evaluation.accuracy import TOO_LONG
from rlworkbench.policy.conversation import demonstration
from rlworkbench.policy.model import Policy
from rlworkbench.records import Group, Problem, Sampling
from rlworkbench.rewards.grader import Grader
from rlworkbench.store import derive_seed
from rlworkbench.training.plugs import Selector


@dataclass
class Demonstrations:
    """An agent gets its expert's episodes. Otherwise every assistant message is taught."""

    policy: Policy
    agent: Agent | None
    grader: Grader
    sampling: Sampling
    prompts: int
    seed: int

    def collect(self, selector: Selector) -> list[Group]:
        return [self.grader.grade(group) for group in self._write(selector.select(self.prompts))]

    def _write(self, problems: Sequence[Problem]) -> list[Group]:
        if self.agent:
            seed = derive_seed(self.seed, "demonstrations", self.policy.version)
            return self.agent.demonstrate(problems, seed, self.sampling)
        return [self._conversation(problem) for problem in problems]

    def _conversation(self, problem: Problem) -> Group:
        """One that does not fit is left out whole: a cut one would teach the model not to stop."""
        reply = {"role": "assistant", "content": problem.solution or problem.answer}
        rollouts = demonstration(self.policy, [*self.policy.chat.messages(problem), reply])
        longest = max(len(r.prompt_ids) + len(r.response_ids) for r in rollouts)
        if longest > self.policy.context_length:
            return Group(problem, (), TOO_LONG)
        return Group(problem, tuple(rollouts))

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The policy's version, which seeds each batch, is the objective's to restore."""
