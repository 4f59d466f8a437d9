"""Each named method is a choice of settings for the same loop."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Method:
    advantage: str = "normalised"
    loss_type: str = "grpo"
    epsilon: float = 0.2
    epsilon_high: float | None = None  # None: the same as epsilon
    beta: float = 0.0
    use_bias_correction_kl: bool = False
    dynamic_sampling: bool = False
    mask_truncated_completions: bool = False
    overlong_buffer: float = 0.0  # as a share of max_completion_length
    gamma: float = 1.0
    lam: float = 0.95

    @property
    def upper_epsilon(self) -> float:
        return self.epsilon if self.epsilon_high is None else self.epsilon_high


@dataclass(frozen=True)
class Distillation:
    """SDPO's own settings, under TRL's names."""

    distillation_mode: str = "topk_logits"
    distillation_topk: int = 100
    distillation_add_tail: bool = True
    distillation_alpha: float = 0.5
    distillation_is_clip: float | None = 2.0
    distillation_weight: float = 1.0  # GRPO's loss gets the rest
    teacher_model_kind: str = "ema"
    teacher_update_rate: float = 0.05


_TOKEN_LEVEL = Method(loss_type="dapo")
METHODS = {
    "grpo": Method(beta=0.04),
    "dr_grpo": Method(advantage="centred", loss_type="dr_grpo"),
    "dapo": replace(
        _TOKEN_LEVEL,
        epsilon_high=0.28,
        dynamic_sampling=True,
        mask_truncated_completions=True,
        overlong_buffer=0.2,
    ),
    "rloo": Method(advantage="leave_one_out", loss_type="sum"),
    "ppo": replace(_TOKEN_LEVEL, advantage="gae"),
    "rejection": replace(_TOKEN_LEVEL, advantage="success"),
    "sdpo": _TOKEN_LEVEL,
    "sft": replace(_TOKEN_LEVEL, advantage="imitation"),
}

ADVANTAGES = {
    "normalised": "(reward − group mean) / (group std + 1e-4)",
    "centred": "reward − group mean",
    "leave_one_out": "reward − mean of the group's other rewards",
    "gae": "GAE from a learned critic, whitened over the step",
    "success": "none: correct samples are imitated and the rest discarded",
    "imitation": "none: written solutions are imitated",
}
DENOMINATORS = {
    "grpo": "each sequence's length, then the number of sequences",
    "dapo": "all trained tokens of the step",
    "dr_grpo": "sequences × max_completion_length",
    "sum": "the number of sequences",
}


def describe_advantage(name: str, method: Method, how: Distillation) -> str:
    """For a run's own report."""
    rewarded, weight = ADVANTAGES[method.advantage], how.distillation_weight
    if name != "sdpo":
        return rewarded
    distilled = f"log teacher − log student ({how.distillation_mode}, {how.teacher_model_kind})"
    return distilled if weight == 1 else f"{weight:g} × {distilled} + {1 - weight:g} × {rewarded}"
