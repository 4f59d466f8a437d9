"""Reinforcement learning for language models, taught by running it.

Names load on first use, so that `import rlworkbench` does not import torch.
"""

from rlworkbench.core.startup import lazy_names

__version__ = "0.1.0"

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "adakp.method": ["gate"],
        "core.errors": ["UserError"],
        "core.records": ["Problem", "Status", "Verdict"],
        "core.stats": ["mean_interval", "share_interval"],
        "course.claims": ["claim"],
        "experiments.comparison": ["compare", "compare_runs"],
        "experiments.generalisation": ["generalisation"],
        "experiments.online": ["learn_online"],
        "export.folder": ["export_recipe"],
        "export.job": ["load_reward"],
        "grpo.method": ["Method"],
        "policy.conversation": ["demonstration"],
        "policy.model": ["load_policy"],
        "policy.scoring": ["token_logprobs"],
        "policy.vllm_sampler": ["close_engine"],
        "r2po.comparison": ["compare_searches"],
        "r2po.folder": ["load_search"],
        "r2po.probe": ["probe_choice", "probe_salience"],
        "r2po.search": ["search_policy"],
        "recipe": ["Recipe"],
        "rlvr.rewards": ["RewardMapping", "mixed_reward"],
        "rlvr.verifiers.answer": ["check_answer"],
        "sdpo.discovery": ["discover"],
        "sdpo.lab": ["reprompt_lab"],
        "sdpo.ranking": ["rank_templates"],
        "sdpo.search": ["search_templates"],
        "sdpo.template": ["RepromptTemplate"],
        "tasks.problems": ["load_problems"],
        "training.learner": ["Learner"],
        "training.memory_planner": ["estimate_memory"],
        "training.recipe_files": ["load_recipe"],
        "training.run": ["Run", "load_run"],
        "training.scoring": ["score_model"],
        "training.session": ["train"],
    },
)
