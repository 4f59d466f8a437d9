"""R2PO (arXiv 2605.08315): a language model searches for a small control policy."""

from rlworkbench.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "r2po.choice": ["case_evidence", "choice_prompt"],
        "r2po.choice_views": ["choice_explorer", "choice_figure"],
        "r2po.environments": ["find_world"],
        "r2po.episodes": ["play", "trajectory"],
        "r2po.evidence": ["Showing", "THREE", "evidence_pack", "has_an_outlier", "pick"],
        "r2po.loop": ["keep"],
        "r2po.prompts": ["evidence_text"],
        "r2po.salience": ["looks_salient", "salience_counts"],
        "r2po.settings": ["ChoiceSettings"],
        "r2po.simulation": ["simulated_critic"],
        "r2po.views": [
            "animate_episode",
            "episode_returns",
            "evidence_explorer",
            "evidence_view",
            "search_curves",
            "search_explorer",
            "stability",
        ],
    },
)
