"""How hints are scored and chosen. K = 50 and the gate's 0.6 are the paper's; the rest are ours."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Hinting:
    hint_share: float = 0.4  # ρ_sel
    proxy_tokens: int = 50  # K
    proxy_samples: int = 1  # responses whose entropies are averaged
    proxy_top: int | None = 20  # L; None is the exact entropy
    score_smoothing: float = 0.7  # the old score's weight
    retire_after: int = 2
    retire_below: float = 0.0
    min_pool: int = 2
    revive_every: int = 3
    rescorings: int = 8
    rescore_power: float = 2.0
    hint_samples: int = 32  # N
    gate_problems: int = 40
    gate_threshold: float = 0.6
