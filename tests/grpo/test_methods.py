from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench import UserError, load_recipe
from rlworkbench.core.records import Reward
from rlworkbench.grpo.advantages import ESTIMATORS, gae, group_normalised, leave_one_out
from rlworkbench.grpo.losses import clipped_loss, token_weights
from rlworkbench.training.learner import Learner


def learner_and_groups(recipe, **overrides):
    learner = Learner(load_recipe(recipe, **overrides))
    return learner, learner.collector.collect(learner.selector)


def gradient(learner, batch):
    learner.optimizer.zero_grad()
    figures = learner.backward(learner.objective, batch)
    return figures, [p.grad.clone() for p in learner.policy.trainable().values()]


@pytest.mark.parametrize("estimator", ESTIMATORS.values())
def test_flat_groups_give_exact_zeros_and_a_group_of_one_is_refused(estimator):
    assert estimator(torch.tensor([0.7] * 7)).tolist() == [0.0] * 7
    with pytest.raises(UserError):
        estimator(torch.tensor([1.0]))


def test_the_worked_advantages():
    assert group_normalised(torch.tensor([1.0, 0, 0, 0]), epsilon=0).tolist() == [
        1.5,
        -0.5,
        -0.5,
        -0.5,
    ]


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=9))
def test_leave_one_out_is_each_reward_minus_the_others_mean(rewards):
    expected = [r - (sum(rewards) - r) / (len(rewards) - 1) for r in rewards]
    found = leave_one_out(torch.tensor(rewards, dtype=torch.float64))
    assert found.tolist() == pytest.approx(expected, abs=1e-9)


@given(
    st.lists(st.tuples(st.floats(-1, 1), st.floats(-1, 1), st.booleans()), min_size=1, max_size=7),
    st.floats(0, 1),
    st.floats(0, 1),
)
def test_gae_equals_its_definition_over_the_action_tokens(tokens, gamma, lam):
    acted = [(r, v) for r, v, on in tokens if on] + [(0, 0)]
    deltas = [r + gamma * acted[t + 1][1] - v for t, (r, v) in enumerate(acted[:-1])]
    expected = [
        sum((gamma * lam) ** k * d for k, d in enumerate(deltas[t:])) for t in range(len(deltas))
    ]
    rewards, values, mask = torch.tensor(tokens, dtype=torch.float64).T[:, None]
    assert gae(rewards, values, mask, gamma, lam)[mask > 0].tolist() == pytest.approx(
        expected, abs=1e-9
    )


def test_the_loss_is_zero_and_its_gradient_is_not():
    logprobs = torch.tensor([[-1.0], [-2.0]], requires_grad=True)
    loss = clipped_loss(logprobs, logprobs.detach(), torch.tensor([[1.0], [-1.0]])).mean()
    loss.backward()
    assert (loss.item(), logprobs.grad.flatten().tolist()) == (0, [-0.5, 0.5])


@pytest.mark.parametrize(
    ("kind", "loss"), [("dapo", 1.75), ("grpo", 2.5), ("dr_grpo", 0.7), ("sum", 3.5)]
)
def test_denominators(kind, loss):
    losses, mask = torch.tensor([[4.0, 9, 9], [1, 1, 1]]), torch.tensor([[1.0, 0, 0], [1, 1, 1]])
    assert (losses * token_weights(mask, kind, 5)).sum().item() == pytest.approx(loss)


@pytest.mark.parametrize("method", ["grpo", "dapo", "ppo", "rejection"])
@pytest.mark.slow
def test_micro_batches_and_skipped_rows_leave_the_gradient_alone(quick, method):
    learner, groups = learner_and_groups(quick, method=method, dynamic_sampling=False)
    batch = learner.objective.prepare(groups)
    tuned, expected = gradient(learner, batch)
    assert any(g.abs().max() > 1e-3 for g in expected)
    assert (tuned["tokens_trained"] < batch.mask.sum()) == (method in ("grpo", "dapo"))
    learner.objective.micro_batch_tokens = 100
    learner.objective.worth_computing = lambda batch: batch
    plain, found = gradient(learner, batch)
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)
    assert plain["loss"] == pytest.approx(tuned["loss"], abs=1e-5)


def test_with_a_kl_term_no_row_is_skipped(quick):
    learner, groups = learner_and_groups(quick, beta=0.1)
    batch = learner.objective.prepare(groups)
    assert not all(group.mixed for group in groups)
    assert learner.backward(learner.objective, batch)["tokens_trained"] == batch.mask.sum()


@pytest.mark.parametrize("method", ["grpo", "ppo"])
def test_an_empty_step_changes_nothing_even_with_momentum(quick, method):
    learner, groups = learner_and_groups(
        quick, method=method, mask_truncated_completions=True, beta=0.1
    )
    learner.improve(learner.objective, learner.objective.prepare(groups))
    before = [p.clone() for p in learner.policy.model.parameters()]
    cut = [
        replace(g, rollouts=tuple(replace(r, truncated=True) for r in g.rollouts)) for g in groups
    ]
    for nothing in (cut, []):
        assert learner.improve(learner.objective, learner.objective.prepare(nothing))["loss"] == 0
    assert all(map(torch.equal, before, learner.policy.model.parameters()))


def test_an_ungraded_rollout_leaves_the_baseline_and_the_loss(quick):
    learner, (group, *_) = learner_and_groups(quick, method="dr_grpo")
    rollouts = tuple(replace(group.rollouts[0], reward=Reward(value)) for value in (1.0, None, 0.0))
    batch = learner.objective.prepare([replace(group, rollouts=rollouts)])
    assert batch.advantages[:, 0].tolist() == [0.5, -0.5]


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_dropout_is_off_and_the_reference_stays_behind(quick, tiny_model, lora_rank):
    model = tiny_model("gpt2", resid_pdrop=0.5, attn_pdrop=0.5, embd_pdrop=0.5)
    settings = {
        "beta": 0.1,
        "learning_rate": 1e-2,
        "max_completion_length": 4,
        "prompts_per_step": 2,
    }
    learner, groups = learner_and_groups(
        quick,
        model=model,
        lora_rank=lora_rank,
        reward=lambda response: sum(response.encode()),
        **settings,
    )
    batch = learner.objective.prepare(groups)
    now = learner.objective.logprobs(learner.policy, batch.rollouts) * batch.mask
    torch.testing.assert_close(now, batch.old_logprobs, atol=1e-5, rtol=0)
    assert learner.improve(learner.objective, batch)["kl"] == pytest.approx(0, abs=1e-7)
    assert learner.improve(learner.objective, batch)["kl"] > 1e-4
    assert torch.equal(
        learner.objective.prepare(groups).reference_logprobs, batch.reference_logprobs
    )


def test_the_critic_learns_the_return(quick):
    learner, groups = learner_and_groups(
        quick, method="ppo", lam=1.0, learning_rate=0, critic_learning_rate=3e-3
    )
    batch = learner.objective.prepare(groups)
    assert batch.returns[:, 0].tolist() == pytest.approx([r.reward.value for r in batch.rollouts])
    errors = [learner.improve(learner.objective, batch)["value_error"] for _ in range(10)]
    assert errors[-1] < 0.7 * errors[0]
