import pytest
import torch

import rlworkbench as rw
from rlworkbench import UserError
from rlworkbench.policy.scoring import plain_logits
from rlworkbench.tasks import market


def grpo_by_hand(learner, steps, beta=0.0, reference=None, iterations=1):
    history = []
    for _ in range(steps):
        batch = learner.sample()
        rewards = learner.grade(batch)
        centred = rewards - rewards.mean(dim=-1, keepdim=True)
        advantages = (centred / (rewards.std(dim=-1, keepdim=True) + 1e-4))[..., None]
        for _ in range(iterations):
            logp = learner.logprobs(batch)
            ratio = (logp - batch.old_logp).exp()
            losses = -torch.minimum(ratio * advantages, ratio.clamp(0.8, 1.2) * advantages)
            if beta:
                gap = reference.logprobs(batch).detach() - logp
                losses = losses + beta * (gap.exp() - gap - 1)
            loss = ((losses * batch.mask).sum(-1) / batch.mask.sum(-1)).mean()
            norm = learner.update(loss)
        history.append((rewards.mean().item(), norm))
    return history


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"beta": 0.1, "num_iterations": 2},
        {"micro_batch_tokens": 150, "temperature": 0.8, "lora_rank": 4},
        {"prompts_per_step": 1, "steps": 12},  # so that some steps have only flat groups
        {"warmup_steps": 2, "lr_scheduler_type": "cosine", "weight_decay": 0.5},
        {"hints": "random", "withdraw_at": 0.1, "train_problems": 8},
    ],
    ids=str,
)
@pytest.mark.slow
def test_a_loop_over_the_blocks_is_train(quick, settings):
    recipe = rw.load_recipe(quick, **settings)
    run, learner = rw.train(recipe, progress=False), rw.Learner(recipe)
    assert learner.evaluate() == run.heldout_before
    history = grpo_by_hand(
        learner, recipe.steps, recipe.beta, rw.Learner(recipe), recipe.num_iterations
    )
    assert [reward for reward, _ in history] == pytest.approx(list(run.metrics["reward"]))
    assert (learner.policy.version, learner.evaluate()) == (
        run.metrics["policy_version"].iloc[-1],
        run.heldout_after,
    )
    batch, trained, untrained = (
        learner.sample(),
        rw.Learner(quick, model=run.folder),
        rw.Learner(quick),
    )
    learner.recipe = quick
    ours, theirs, initial = (each.logprobs(batch) for each in (learner, trained, untrained))
    assert (ours - theirs).norm() < 0.01 * (initial - theirs).norm()


@pytest.mark.slow
def test_the_plainest_loop_learns_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    learner = rw.Learner("grpo-market", seed=0)
    before = learner.evaluate()
    for _ in range(100):
        batch = learner.sample()
        rewards = learner.grade(batch)
        advantages = rewards - rewards.mean(dim=-1, keepdim=True)
        logp = learner.logprobs(batch)
        loss = -(advantages[..., None] * logp * batch.mask).sum() / batch.mask.sum()
        learner.update(loss)
    assert learner.evaluate() > before + 0.3 and not any(tmp_path.iterdir())


def test_the_same_responses_under_other_prompts(quick):
    learner, problem = rw.Learner(quick, num_generations=2), market.basket("kite")
    batch, told = learner.sample([problem]), f"{problem.prompt}\n\n## Hint\n1. kite $2"
    own, other = learner.logprobs(batch), learner.logprobs(batch, [told])
    torch.testing.assert_close(own, batch.old_logp, atol=1e-4, rtol=0)
    rollout = batch.groups[0].rollouts[0]
    asked = learner.policy.chat.encode(rw.Problem(told, ""))
    logits, _ = plain_logits(learner.policy, [type(rollout)(asked, rollout.response_ids, (), ())])
    expected = logits.log_softmax(-1)[range(len(logits)), rollout.response_ids]
    torch.testing.assert_close(other[0, 0, : len(expected)], expected, atol=1e-4, rtol=0)
    each = learner.logprobs(batch, [[[{"role": "user", "content": told}], problem.prompt]])
    torch.testing.assert_close(each[0], torch.stack([other[0, 0], own[0, 1]]), atol=1e-4, rtol=0)
    assert not torch.allclose(own, other, atol=0.1)


def test_a_sample_with_no_reward_leaves_the_baseline_and_the_mask(quick):
    def reward(completions):
        return [None, 1.0, 0.0, 0.5]

    learner = rw.Learner(quick, reward=reward, num_generations=4)
    batch = learner.sample()
    assert learner.grade(batch)[0].tolist() == [0.5, 1, 0, 0.5]
    assert batch.mask.any(-1)[0].tolist() == [False, True, True, True]


def test_mistakes_are_named_and_the_learner_goes_on(quick):
    learner = rw.Learner(quick)
    batch = learner.sample()
    for wrong, message in [
        (lambda: learner.update(learner.logprobs(batch)), "one number"),
        (lambda: learner.update(batch.old_logp.sum()), "learner.logprobs"),
        (lambda: learner.update(learner.logprobs(batch).sum() * torch.nan), "not finite"),
        (lambda: learner.logprobs(batch, ["one"]), "each of 8 groups"),
        (lambda: learner.logprobs(batch, ["x " * 2000] * 8), "no room"),
        (lambda: learner.sample(["What does tea cost?"]), "list of `Problem`s"),
        (lambda: learner.evaluate("tset"), "'test'"),
    ]:
        with pytest.raises(UserError, match=message):
            wrong()
    assert learner.update(learner.logprobs(batch).sum()) > 0 and learner.policy.version == 1


def loss_of(learner, batch):
    return -(learner.logprobs(batch) * batch.mask).sum() / batch.mask.sum()


def test_another_learners_tokens_and_loss_are_refused(quick):
    learner, twin = rw.Learner(quick), rw.Learner(quick)
    batch = learner.sample()
    with pytest.raises(UserError, match="another tokenizer"):
        rw.Learner(quick, model="pocket-agent").logprobs(batch)
    with pytest.raises(UserError, match="not this learner's"):
        learner.update(loss_of(twin, batch))
    assert learner.steps == 0


@pytest.mark.parametrize("fault", [lambda: 1 / 0, lambda: float("nan")])
def test_a_reward_that_starts_to_fail_stops_the_loop(quick, fault):
    now = [lambda: 1.0]
    learner = rw.Learner(quick, reward=lambda response: now[0]())
    assert learner.grade(learner.sample()).mean() == 1
    now[0] = fault
    with pytest.raises(UserError, match="No sample of this step could be graded"):
        learner.grade(learner.sample())


def test_a_gradient_that_was_only_looked_at_joins_no_update(quick):
    looking, plain = rw.Learner(quick), rw.Learner(quick)
    batch = plain.sample()
    (100 * loss_of(looking, batch)).backward()
    assert looking.update(loss_of(looking, batch)) == plain.update(loss_of(plain, batch))


@pytest.mark.parametrize("tokens", [100, 100_000])
def test_a_loss_from_before_the_last_update_is_refused(quick, tokens):
    learner = rw.Learner(quick, micro_batch_tokens=tokens)
    first, second = (loss_of(learner, learner.sample()) for _ in range(2))
    learner.update(first)
    with pytest.raises(UserError, match="before the last update"):
        learner.update(second)
    assert learner.update(loss_of(learner, learner.sample())) > 0


def test_an_update_past_the_end_of_a_falling_schedule_is_refused(quick):
    learner = rw.Learner(quick, steps=1, lr_scheduler_type="linear")
    learner.update(loss_of(learner, batch := learner.sample()))
    with pytest.raises(UserError, match="fallen to 0"):
        learner.update(loss_of(learner, batch))


def test_a_student_with_more_rows_than_its_teacher_is_refused(quick, tiny_model):
    wide = tiny_model("llama", vocab_size=1000, intermediate_size=32)
    with pytest.raises(UserError, match="rows for only"):
        rw.Learner(quick, model=wide, method="distillation", teacher_model="pocket").step()
