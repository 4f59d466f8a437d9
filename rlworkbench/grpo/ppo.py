"""PPO: the same clipped loss, with a learned critic as the baseline instead of the group."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from rlworkbench.core.records import Rollout
from rlworkbench.grpo.advantages import gae
from rlworkbench.grpo.losses import PerToken
from rlworkbench.grpo.method import Method
from rlworkbench.grpo.objective import Batch, PolicyGradient
from rlworkbench.policy.model import Policy
from rlworkbench.policy.scoring import response_logits
from rlworkbench.recipe import Recipe


class PPO(PolicyGradient):
    """The critic is a second copy of the model, whose output layer is a value head."""

    advantage_name = "gae"
    own_metrics = ("value_error",)

    def __init__(
        self, policy: Policy, method: Method, recipe: Recipe, micro_batch_tokens: int
    ) -> None:
        super().__init__(policy, method, recipe, micro_batch_tokens)
        self.critic = policy.copy()
        head = torch.nn.Linear(policy.model.get_output_embeddings().in_features, 1)
        for weight in head.parameters():
            torch.nn.init.zeros_(weight)
        self.critic.model.set_output_embeddings(head.to(policy.device))

    def values(self, rollouts: Sequence[Rollout]) -> PerToken:
        """The reward that the critic expects, just before each token is chosen."""
        outputs, place = response_logits(self.critic, rollouts)
        return outputs[place, 0]

    def with_advantages(self, batch: Batch, members: Sequence[Sequence[Rollout]]) -> Batch:
        rewards = torch.zeros_like(batch.mask)
        for row, rollout in enumerate(batch.rollouts):
            for turn in rollout.turns:
                rewards[row, turn.end - 1] = turn.reward
        values = self.score(batch, self.values)
        advantages = gae(rewards, values, batch.mask, self.method.gamma, self.method.lam)
        taken = advantages[batch.mask > 0]
        whitened = advantages
        if len(taken) > 1:
            whitened = (advantages - taken.mean()) / (taken.std() + 1e-8) * batch.mask
        return replace(batch, advantages=whitened, returns=advantages + values)

    def loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        assert batch.returns is not None
        loss, figures = super().loss(batch)
        figures["value_error"] = error = (self.values(batch.rollouts) - batch.returns) ** 2
        return loss + 0.5 * (error * batch.weights).sum(), figures

    def networks(self) -> dict[str, Policy]:
        return {"policy": self.policy, "critic": self.critic}
