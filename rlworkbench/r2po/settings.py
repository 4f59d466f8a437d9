"""The variants as settings of one loop, and every other setting."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError

from rlworkbench.core.errors import UserError, require_known, unknown
from rlworkbench.r2po.environments import World, find_world
from rlworkbench.r2po.evidence import THREE, Showing


@dataclass(frozen=True)
class Variant:
    """Two calls make an iteration, so every variant has the same budget."""

    calls: tuple[str, str]  # "search", "again" (a search that knows the first score) or "critic"
    keeps: Literal["both", "better", "second"] = "better"
    showing: Showing = Showing(("typical",))  # noqa: RUF009
    described: bool = False


_ALONE, _REVIEWED = Variant(("search", "search"), "both"), ("search", "critic")
VARIANTS = {
    "ProPS": _ALONE,
    "ProPS+": replace(_ALONE, described=True),
    "PureSearch": Variant(("search", "search")),
    "ActorSecondPass": Variant(("search", "again")),
    "CriticOnly": Variant(("critic", "critic"), "both"),
    "RepTraj": Variant(_REVIEWED),
    "AlwaysCritic": Variant(_REVIEWED, "second"),
    "ThreeTraj": Variant(_REVIEWED, showing=Showing(THREE)),
    "R2PO": Variant(_REVIEWED, showing=Showing(("median",), statistics=True, rule=True)),
}
BASELINES = {"random-search": _ALONE, "cross-entropy": _ALONE}  # with no model behind the calls


def find_variant(name: str) -> str:
    for known in VARIANTS | BASELINES:
        if known.lower() == name.strip().lower():
            return known
    raise unknown("variant", name, VARIANTS | BASELINES)


class Asking(BaseModel):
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
    reason_tokens: Annotated[int, Field(ge=0, le=4096)] = 48
    timeout: Annotated[float, Field(gt=0, le=86_400)] = 300
    device: str = "auto"
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"

    @classmethod
    def checked(cls, **given: Any) -> Self:
        require_known("setting", given, cls.model_fields)
        try:
            found = cls(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise UserError(f"{first['loc'][0]} is {first['input']!r}: {first['msg']}.") from None
        return found.model_copy(update={"environment": find_world(found.environment).name})

    def world(self) -> World:
        world = find_world(self.environment)
        threshold = world.threshold if self.threshold is None else self.threshold
        return replace(world, max_steps=self.max_steps or world.max_steps, threshold=threshold)


class SearchSettings(Asking):
    variant: str = "R2PO"
    iterations: Annotated[int, Field(ge=0, le=100_000)] = 100
    warmup: Annotated[int, Field(ge=1, le=10_000)] | None = None
    history: Annotated[int, Field(ge=2, le=1000)] = 40
    adaptive: bool = False


class ProbeSettings(Asking):
    cases: Annotated[int, Field(ge=2, le=100_000)] = 30
    good: FiniteFloat | None = None

    margin: ClassVar[float] = 0.2  # unless `good` is set, a good policy is this near the optimum


class ChoiceSettings(ProbeSettings):
    """Its policies are so good that leaving them alone is right: on CartPole, the paper's τ_c."""

    cases: Annotated[int, Field(ge=2, le=100_000)] = 20
    # Later cases get only the main conditions, which are a third of the work. None: no limit.
    full_cases: Annotated[int, Field(ge=0, le=100_000)] | None = None
    steps_shown: Annotated[int, Field(ge=2, le=1000)] = 4
    dtype: Literal["auto", "float32", "bfloat16"] = "bfloat16"

    margin: ClassVar[float] = 0.04
