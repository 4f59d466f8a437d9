"""AdaKP (arXiv 2607.24833): score hints by entropy, check the scores, and choose online.

- `hints`: a problem's hints, and `Chooser`, the base of every way to choose among them.
- `proxy`: the entropy score, its bounds and its cache.
- `online`: AdaKP itself, with its smoothing, retirement, revival and schedule.
- `baselines`: its rivals, which choose at random or by measured accuracy.
- `gate`: the pre-flight check of the proxy against leave-one-out accuracy.
- `method`: how a recipe's `hints` plugs all of that in to the trainer.
- `clues` and `countries`: tasks whose hints narrow an answer without telling it.
- `bench` and `views`: the lessons' measurements and figures. `recipes/` has the built-in recipes.

Its settings are in `rlworkbench.recipe`, with all the others. Reading hints from a file, and laying
them out in a prompt, belong to `rlworkbench.tasks`, since any method may show them.
"""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "adakp.bench": ["HintBench"],
        "adakp.clues": ["prices_left"],
        "adakp.gate": ["decide"],
        "adakp.hints": ["show_hints"],
        "adakp.online": ["withdraw"],
        "adakp.proxy": ["bucket_entropy", "tail_bound"],
        "adakp.views": [
            "entropy_by_response",
            "entropy_by_token",
            "entropy_explorer",
            "hint_timeline",
            "timeline_explorer",
        ],
    },
)
