"""R2PO (arXiv 2605.08315): a language model searches for a small control policy.

A search, in the order in which to read it:

- `search`: the loop of a search call, a critic call and keep-best; resuming and replaying.
- `settings`: the paper's nine variants of that loop, and every other setting.
- `environments`: the ten environments, and the policies that act in them.
- `episodes`: playing policies, many episodes at a time.
- `evidence`: what a critic is shown of those episodes.
- `prompts`: the wording of each call, and how a policy is read from the reply.
- `folder`: the stored search.
- `comparison`: several variants over several seeds.

Who answers the calls:

- `clients`: the choice among them and a server.
- `local_model`: a transformers model that writes its reply. `readers` gives its logits.
- `by_choices`: one that only chooses an edit, from the policy and episodes as `words` tells them.
- `baselines`: no language model. The default simulation, and the classic rivals.

Salience bias:

- `probe`: running and storing the two probes.
- `salience`: the good and bad policies to ask about, the paper's count, and the edits' results.
- `choice`: the prompts and results of the probe that asks only whether to edit.

`views` has the figures and explorers.
"""

from rlworkbench.core.startup import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "r2po.baselines": ["Simulation", "simulated_critic"],
        "r2po.choice": ["choice_prompt"],
        "r2po.environments": ["find_environment"],
        "r2po.episodes": ["play", "seeds_for", "trajectory"],
        "r2po.evidence": [
            "EvidenceSpec",
            "evidence_pack",
            "evidence_text",
            "has_an_outlier",
            "pick",
        ],
        "r2po.prompts": ["Request", "ask", "read_params"],
        "r2po.salience": ["good_case", "looks_salient", "salience_counts"],
        "r2po.settings": ["ProbeSettings"],
        "r2po.views": [
            "animate_episode",
            "choice_explorer",
            "choice_figure",
            "episode_returns",
            "search_curves",
        ],
        "r2po.words": ["words_for"],
    },
)
