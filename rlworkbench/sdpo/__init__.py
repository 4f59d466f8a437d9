"""SDPO (Hübotter et al. 2026): the model, shown a reprompt, teaches the model without one."""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "sdpo.bench": ["Bench", "lab_recipe"],
        "sdpo.lab": ["reprompt_lab"],
        "sdpo.losses": ["credit", "divergence", "ema_update", "top_k"],
        "sdpo.ranking": ["CONTROLS", "rank"],
        "sdpo.reprompts": ["choose_help"],
        "sdpo.presets": ["PRESETS"],
        "sdpo.views": ["ranking_figure", "reprompt_view"],
    },
)
