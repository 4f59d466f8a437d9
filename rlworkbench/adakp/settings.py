"""How hints are scored and chosen. K = 50 and the gate's 0.6 are the paper's; the rest are ours."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from rlworkbench.core.settings import Count, Positive, Whole


@dataclass(frozen=True)
class Hinting:
    hint_share: Annotated[float, Field(gt=0, le=1)] = 0.4  # ρ_sel
    proxy_tokens: Annotated[int, Field(ge=1, le=4096)] = 50  # K
    proxy_samples: Annotated[int, Field(ge=1, le=1024)] = 1  # responses averaged
    proxy_top: Annotated[int, Field(ge=1, le=1000)] | None = 20  # L; None is the exact entropy
    score_smoothing: Annotated[float, Field(ge=0, lt=1)] = 0.7  # the old score's weight
    retire_after: Whole = 2
    retire_below: float = 0.0
    min_pool: Count = 2
    revive_every: Whole = 3
    rescorings: Annotated[int, Field(ge=1, le=10**4)] = 8
    rescore_power: Positive = 2.0
    hint_samples: Annotated[int, Field(ge=1, le=10**5)] = 32  # N
    gate_problems: Count = 40
    gate_threshold: Annotated[float, Field(ge=0, lt=1)] = 0.6
    gate: Literal["stop", "warn", "skip"] = "stop"
    hints: Literal["none", "adakp", "all", "random", "leave_one_out", "css", "file"] = "none"
    proxy_model: Literal["frozen", "live"] = "frozen"
    score_cache: bool = True
    rescore_horizon: Count | None = None
    withdraw_at: Annotated[float, Field(gt=0, le=1)] | None = None
