"""AdaKP (arXiv 2607.24833): score hints by entropy, check the scores, and choose online."""

from rlworkbench.core.lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "adakp.bench": ["HintBench", "by_good"],
        "adakp.mechanisms": [
            "schedule",
            "smooth",
            "to_retire",
            "to_revive",
            "top_share",
            "withdraw",
        ],
        "adakp.online": ["Pool"],
        "adakp.proxy": ["bucket_entropy", "hint_score", "tail_bound", "tail_mass"],
        "adakp.views": [
            "entropy_by_response",
            "entropy_by_token",
            "entropy_explorer",
            "gate_figure",
            "hint_timeline",
            "timeline_explorer",
        ],
    },
)
