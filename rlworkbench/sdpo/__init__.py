"""SDPO (Hübotter et al. 2026): the model, shown a reprompt, teaches the model without one.

- `method`: how it plugs into the trainer. `objective` has its teachers, and `losses` its formulas.
- `template`, `presets` and `formats`: a reprompt's wording, and its files.
- `feedback` and `reprompts`: what a failure is told, and what each sample's teacher reads.
- `models`, `bench`, `trial` and `ranking`: trying templates with no training.
- `search` and `candidates`: looking for a better one.
- `lab`, with its pages in `editing` and `actions`, and `editor`, `drafts` and `views`: the widgets.
- `discovery`: SDPO at test time.
"""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "sdpo.bench": ["Bench", "lab_recipe"],
        "sdpo.losses": ["divergence", "ema_update", "top_k"],
        "sdpo.ranking": ["CONTROLS", "rank"],
        "sdpo.presets": ["PRESETS"],
        "sdpo.views": ["ranking_figure", "reprompt_view"],
    },
)
