"""SDPO's own settings, under TRL's names. docs/recipes.md describes each."""

from dataclasses import dataclass
from typing import Literal

from rlworkbench.core.settings import Count, Positive, Share


@dataclass(frozen=True)
class Distillation:
    distillation_mode: Literal["topk_logits", "full_logits", "sampled_token", "sequence"] = (
        "topk_logits"
    )
    distillation_topk: Count = 100
    distillation_add_tail: bool = True
    distillation_alpha: Share = 0.5
    distillation_is_clip: Positive | None = 2.0
    distillation_weight: Share = 1.0  # GRPO's loss gets the rest
    teacher_model_kind: Literal["ema", "trust_region", "frozen", "live"] = "ema"
    teacher_update_rate: Share = 0.05
