"""GRPO and its relatives: advantages, losses and the objectives built from them."""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "grpo.advantages": ["leave_one_out", "mean_normalised"],
        "grpo.losses": ["cispo_loss", "gspo_loss", "token_weights", "truncated_importance"],
        "grpo.objective": ["PolicyGradient"],
    },
)
