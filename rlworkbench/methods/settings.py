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
}

ADVANTAGES = {
    "normalised": "(reward − group mean) / (group std + 1e-4)",
    "centred": "reward − group mean",
    "leave_one_out": "reward − mean of the group's other rewards",
    "gae": "GAE from a learned critic, whitened over the step",
    "success": "none: correct samples are imitated and the rest discarded",
}
DENOMINATORS = {
    "grpo": "each sequence's length, then the number of sequences",
    "dapo": "all trained tokens of the step",
    "dr_grpo": "sequences × max_completion_length",
    "sum": "the number of sequences",
}
