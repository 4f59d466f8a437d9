"""Reinforcement learning for language models, taught by running it.

Names load on first use, so that `import rlworkbench` does not import torch.
"""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Problem": "core.records",
    "Status": "core.records",
    "Verdict": "core.records",
    "UserError": "core.errors",
    "check_answer": "rlvr.verifiers.answer",
    "RewardMapping": "rlvr.mapping",
    "RepromptTemplate": "sdpo.template",
    "load_problems": "tasks.problems",
    "load_policy": "policy.model",
    "load_recipe": "training.recipe",
    "Run": "training.run",
    "load_run": "training.run",
    "train": "training.session",
    "Learner": "training.learner",
    "Method": "grpo.method",
    "score_model": "training.scoring",
    "estimate_memory": "training.memory_planner",
    "export_recipe": "export.folder",
    "load_reward": "export.reward",
    "close_engine": "policy.vllm_sampler",
    "gate": "adakp.method",
    "search_policy": "r2po.search",
    "load_search": "r2po.folder",
    "probe_salience": "r2po.probe",
    "probe_choice": "r2po.probe",
    "compare": "experiments.seeds",
    "compare_runs": "experiments.comparison",
    "compare_searches": "r2po.comparison",
    "rank_templates": "sdpo.ranking",
    "search_templates": "sdpo.search",
    "generalisation": "experiments.generalisation",
    "learn_online": "experiments.online",
    "mixed_reward": "rlvr.mixes",
    "discover": "sdpo.discovery",
    "reprompt_lab": "sdpo.lab",
    "claim": "course.claims",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
