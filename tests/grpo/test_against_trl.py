"""TRL samples, rewards and computes its loss; we compute ours from the same ids and weights."""

import copy

import pytest
import torch
from datasets import Dataset

from rlworkbench import Problem, load_recipe, pocket
from rlworkbench.core.records import Group, Reward, Rollout
from rlworkbench.tasks import market
from rlworkbench.training.learner import Learner

pytestmark = pytest.mark.slow


THEIRS = {  # each method's settings under TRL's names
    "grpo": {"loss_type": "grpo"},
    "dr_grpo": {"loss_type": "dr_grpo", "scale_rewards": "none"},
    "dapo": {"loss_type": "dapo"},
    "gspo": {"loss_type": "grpo", "importance_sampling_level": "sequence"},
    "cispo": {"loss_type": "cispo"},
}
LIMITS = {"gspo": (0.01, 0.002), "cispo": (0.2, 1.1)}  # so that some are clipped, and some are not


@pytest.mark.parametrize(
    ("method", "beta", "corrected", "masked"),
    [
        *((method, 0.0, False, False) for method in THEIRS),
        *((method, 0.1, False, True) for method in THEIRS),
        *((method, 0.1, True, False) for method in THEIRS if method != "gspo"),
    ],
)
def test_losses_and_gradients_equal_trls(quick, tmp_path, method, beta, corrected, masked):
    import trl

    epsilon, epsilon_high = LIMITS.get(method, (0.2, 0.28))
    shared = {
        "beta": beta,
        "use_bias_correction_kl": corrected,
        "mask_truncated_completions": masked,
        "epsilon": epsilon,
        "epsilon_high": epsilon_high,
        "temperature": 0.8,
        "num_generations": 4,
        "max_completion_length": 16,  # cuts the three-good receipts short
    }
    seen = {}

    def reward(completions, completion_ids, **_):
        seen.update(ids=completion_ids, rewards=[float(sum(ids) % 3) for ids in completion_ids])
        return seen["rewards"]

    config = trl.GRPOConfig(
        str(tmp_path),
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        per_device_train_batch_size=12,
        num_iterations=2,
        report_to="none",
        **shared | THEIRS[method],
    )
    baskets = [["kite"], ["jade", "fig"], ["silk", "ink", "tea"]]
    rows = [{"prompt": [{"role": "user", "content": market.question(b)}]} for b in baskets]
    trainer = trl.GRPOTrainer(str(pocket.FOLDER), reward, config, Dataset.from_list(rows))
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1
    inputs = trainer._generate_and_score_completions(
        [copy.deepcopy(r) for r in rows for _ in range(4)]
    )

    recipe = load_recipe(quick, method=method, micro_batch_tokens=60, **shared)
    learner = Learner(recipe)
    policy, groups = learner.policy, []
    for number, basket in enumerate(baskets):
        problem, rollouts = Problem(market.question(basket), ""), []
        for row in range(4 * number, 4 * number + 4):
            ids = tuple(seen["ids"][row])
            old = tuple(inputs["old_per_token_logps"][row, : len(ids)].tolist())
            paid, cut = Reward(seen["rewards"][row]), ids[-1] not in policy.stop_ids
            rollouts.append(
                Rollout(
                    policy.chat.encode(problem), ids, old, (1,) * len(ids), "", cut, reward=paid
                )
            )
        groups.append(Group(problem, tuple(rollouts)))
    batch = learner.objective.prepare(groups)

    with torch.no_grad():  # move both policies, so that ratios, clipping and KL all matter
        for theirs, ours in zip(trainer.model.parameters(), policy.model.parameters(), strict=True):
            ours.copy_(theirs.add_(0.015 * torch.randn_like(theirs)))
    expected = trainer._compute_loss(trainer.model, inputs)
    expected.backward()
    figures = learner.backward(learner.objective, batch)
    assert 0 < figures["clipped"] < 0.9
    assert figures["loss"] == pytest.approx(expected.item(), abs=1e-5)
    for theirs, ours in zip(trainer.model.parameters(), policy.model.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=0)
