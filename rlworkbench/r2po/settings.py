"""The variants as settings of one loop, and every other setting."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.r2po.environments import Environment, find_environment
from rlworkbench.r2po.evidence import THREE, EvidenceSpec


@dataclass(frozen=True)
class Variant:
    """Two calls make an iteration, so every variant has the same budget."""

    calls: tuple[str, str]  # "search", "again" (a search that knows the first score) or "critic"
    keeps: Literal["both", "better", "second"] = "better"
    evidence_spec: EvidenceSpec = EvidenceSpec(("typical",))  # noqa: RUF009
    described: bool = False


_TWO_SEARCHES = ("search", "search")
_WITH_CRITIC = ("search", "critic")
VARIANTS = {
    "ProPS": Variant(_TWO_SEARCHES, "both"),
    "ProPS+": Variant(_TWO_SEARCHES, "both", described=True),
    "PureSearch": Variant(_TWO_SEARCHES),
    "ActorSecondPass": Variant(("search", "again")),
    "CriticOnly": Variant(("critic", "critic"), "both"),
    "RepTraj": Variant(_WITH_CRITIC),
    "AlwaysCritic": Variant(_WITH_CRITIC, "second"),
    "ThreeTraj": Variant(_WITH_CRITIC, evidence_spec=EvidenceSpec(THREE)),
    "R2PO": Variant(_WITH_CRITIC, evidence_spec=EvidenceSpec(statistics=True, rule=True)),
}
# ProPS's loop, with no model behind the calls.
BASELINES = {"random-search": VARIANTS["ProPS"], "cross-entropy": VARIANTS["ProPS"]}


def find_variant(name: str) -> str:
    """A variant's or a baseline's own spelling of its name."""
    for known in VARIANTS | BASELINES:
        if known.lower() == name.strip().lower():
            return known
    raise unknown("variant", name, VARIANTS | BASELINES)


class CommonSettings(BaseModel):
    """What searches and probes share. docs/r2po.md describes each setting."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    environment: str
    seed: int = 0
    episodes: Annotated[int, Field(ge=1, le=10_000)] = 20
    fresh_episodes: Annotated[int, Field(ge=1, le=100_000)] = 100
    max_steps: Annotated[int, Field(ge=1, le=10_000)] | None = None
    threshold: FiniteFloat | None = None
    steps_shown: Annotated[int, Field(ge=2, le=1000)] = 12
    retries: Annotated[int, Field(ge=0, le=10)] = 2
    temperature: Annotated[float, Field(ge=0, le=2)] | None = 0.7  # None: the model's own
    max_tokens: Annotated[int, Field(ge=1)] | None = 4096
    send_seed: bool = True  # some servers refuse one
    reason_tokens: Annotated[int, Field(ge=0, le=4096)] = 256
    answers: Literal["text", "choices"] = "text"  # whether a local model writes or chooses
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 300
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """Settings from a user, whose mistakes are refused in one line."""
        require_known("setting", values, cls.model_fields)
        try:
            settings = cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{first['loc'][0]} is {first['input']!r}: {first['msg']}.") from None
        name = find_environment(settings.environment).name
        return settings.model_copy(update={"environment": name})

    def get_environment(self) -> Environment:
        """The one that is named, with any time limit and threshold that are set here."""
        usual = find_environment(self.environment)
        threshold = usual.threshold if self.threshold is None else self.threshold
        return replace(usual, max_steps=self.max_steps or usual.max_steps, threshold=threshold)


class SearchSettings(CommonSettings):
    """The settings of `search_policy`."""

    variant: str = "R2PO"
    iterations: Annotated[int, Field(ge=0, le=100_000)] = 100
    warmup: Annotated[int, Field(ge=1, le=10_000)] | None = None
    history: Annotated[int, Field(ge=2, le=1000)] = 40
    adaptive: bool = False


class ProbeSettings(CommonSettings):
    """The settings of `probe_salience`."""

    cases: Annotated[int, Field(ge=2, le=100_000)] = 30
    good: FiniteFloat | None = None

    margin: ClassVar[float] = 0.2  # unless `good` is set, a good policy is this near the optimum


class ChoiceSettings(ProbeSettings):
    """The settings of `probe_choice`. Its policies are so good that leaving them alone is right."""

    cases: Annotated[int, Field(ge=2, le=100_000)] = 20
    # Later cases get only the main conditions, which are a third of the work. None: no limit.
    full_cases: Annotated[int, Field(ge=0, le=100_000)] | None = None
    steps_shown: Annotated[int, Field(ge=2, le=1000)] = 4
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "bfloat16"

    margin: ClassVar[float] = 0.04  # on CartPole, that is the paper's τ_c
