"""Versioned rules that turn a verdict and its raw components into one number."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.core.records import Problem, Reward, Rollout, Status
from rlworkbench.rlvr.components import COMPONENTS
from rlworkbench.rlvr.tool_use import TOOL_REWARDS

# A broken checker is not the policy's doing, so that rollout gets no reward at all.
_BASE: dict[Status, float | None] = dict.fromkeys(Status, 0.0) | {Status.infra_error: None}


class RewardMapping(BaseModel):
    """R = `status[verdict.status]` + the sum of `weights[name] * components[name]`.

    A status that is not listed pays 0, except `infra_error`, which pays None: the rollout then
    leaves its group's baseline and the loss. Raise `version` whenever you change a number.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: str
    version: int = 1
    status: dict[Status, float | None] = {}
    weights: dict[str, float] = {}

    @field_validator("weights")
    @classmethod
    def _known_components(cls, weights: dict[str, float]) -> dict[str, float]:
        require_known("reward component", weights, [*COMPONENTS, *TOOL_REWARDS])
        return weights

    @property
    def label(self) -> str:
        return f"{self.name}@{self.version}"

    def __call__(self, status: Status, components: Mapping[str, float]) -> Reward:
        value = self.status.get(status, _BASE[status])
        if value is not None:
            if absent := sorted(self.weights.keys() & TOOL_REWARDS.keys() - components.keys()):
                raise UserError(
                    f"{self.label} weighs {absent[0]}: only an episode with tools has it."
                )
            value += sum(weight * components[name] for name, weight in self.weights.items())
        return Reward(value, components, self.label)

    def pay(self, problem: Problem, rollouts: Sequence[Rollout]) -> list[Rollout]:
        """Each rollout with its reward. They have their verdicts and components."""
        return [replace(r, reward=self(r.verdict.status, r.reward.components)) for r in rollouts]


_SHAPED = {"answer": 0.5, "partial": 0.25, "reasoning": 0.15, "format": 0.1, "excess": -0.1}
# A released entry never changes: add the same name again, with the next version.
MAPPINGS = (
    RewardMapping(name="binary", status={Status.correct: 1.0}),
    RewardMapping(name="score", weights={"answer": 1.0}),
    RewardMapping(
        name="graded", status={Status.correct: 1.0, Status.invalid: -0.5, Status.timeout: -0.5}
    ),
    RewardMapping(name="shaped-gsm8k", weights=_SHAPED),
    RewardMapping(name="tools", weights=TOOL_REWARDS),
)


def find_mapping(spec: str | Mapping[str, Any] | RewardMapping) -> RewardMapping:
    """A mapping from its `name@version`, its name (the first version), or its fields."""
    if not isinstance(spec, str):
        try:
            return RewardMapping.model_validate(spec)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"Bad reward mapping ({first['loc'][0]}): {first['msg']}") from None
    for mapping in MAPPINGS:
        if spec in (mapping.label, mapping.name):
            return mapping
    raise unknown("reward mapping", spec, [mapping.label for mapping in MAPPINGS])
