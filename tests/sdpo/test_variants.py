"""A variant of SDPO is a `Method` with teacher="reprompt"."""

import pytest
import torch

import rlworkbench as rw
from rlworkbench.policy.scoring import entropy, plain_logits
from rlworkbench.sdpo import divergence
from rlworkbench.sdpo.objective import as_the_teacher_reads

SMALL = {"data": "market-staples", "prompts_per_step": 3, "num_generations": 4}


def weights_after_two_steps(**settings):
    learner = rw.Learner("sdpo-hard", teacher_eval_every=0, **SMALL | settings)
    learner.optimizer = torch.optim.SGD(learner.optimizer.param_groups)  # Adam magnifies rounding
    for _ in range(2):
        learner.step()
    return torch.cat([weight.flatten() for weight in learner.policy.trainable().values()])


def test_sdpo_written_from_both_sides_top_k_trains_as_the_built_in_does():
    def mine(topk_logp, teacher_topk_logp, has_teacher):
        return divergence(topk_logp, teacher_topk_logp, 0.5) * has_teacher

    method = rw.Method(
        "mine", token_loss=mine, teacher="reprompt", ignores_rewards=True, loss_type="dapo", beta=0
    )
    settings = {"distillation_topk": 5, "learning_rate": 0.1}
    ours, built_in = (weights_after_two_steps(method=m, **settings) for m in (method, "sdpo"))
    torch.testing.assert_close(ours, built_in, atol=1e-5, rtol=0)
    assert (ours - weights_after_two_steps(learning_rate=0)).abs().max() > 1e-3


def test_a_token_loss_gets_the_teachers_figures_and_every_sample():
    seen = {}

    def noting(logp, mask, teacher_logp, teacher_entropy, has_teacher, rewards, entropy):
        seen.update(locals())
        return -logp

    method = rw.Method("noting", token_loss=noting, teacher="reprompt", beta=0)
    settings = {"template": "feedback-only", "learning_rate": 0, "prompts_per_step": 12}
    learner = rw.Learner("sdpo-hard", method=method, **SMALL | settings)
    _, batch, _ = learner.step()
    assert len(seen["mask"]) == 48 and 0 < seen["rewards"][:, 0].sum() < 48
    for row, rollout in enumerate(batch.rollouts):
        length = len(rollout.response_ids)
        assert seen["rewards"][row].equal(rollout.reward.value * seen["mask"][row])
        assert seen["has_teacher"][row].equal((not rollout.correct) * seen["mask"][row])
        if rollout.correct:
            assert seen["teacher_logp"][row].equal(seen["logp"][row])
            continue
        q = plain_logits(learner.policy, [as_the_teacher_reads(rollout)])[0].log_softmax(-1)
        expected = {
            "teacher_logp": q[range(length), list(rollout.response_ids)],
            "teacher_entropy": entropy(q),
        }
        for name, values in expected.items():
            torch.testing.assert_close(seen[name][row, :length], values, atol=1e-3, rtol=1e-3)
            assert not seen[name].requires_grad
    assert seen["entropy"].requires_grad


def test_a_variant_has_a_run_folder_that_resumes(quick, tmp_path):
    def routed(logp, advantages, teacher_logp, rewards):
        return -torch.where(rewards < 1, (teacher_logp - logp).detach(), advantages) * logp

    how = {"method": rw.Method("routed", token_loss=routed, teacher="reprompt"), "progress": False}
    how |= {"eval_every": 0, "prompts_per_step": 2}
    whole = rw.train(quick, steps=2, **how)
    rw.train(quick, steps=1, out=tmp_path / "halves", **how)
    resumed = rw.train(quick, steps=2, out=tmp_path / "halves", resume=True, **how)
    assert resumed.metrics["loss"].equals(whole.metrics["loss"])
    assert whole.metrics["with_teacher"].min() > 0.5


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"token_loss": lambda logp, has_teacher: logp}, 'needs teacher="reprompt"'),
        ({"teacher": "repromt"}, "Did you mean 'reprompt'"),
        ({"teacher": "reprompt", "collector": list}, "is the collector and the objective"),
    ],
)
def test_a_mistaken_variant_is_refused(fields, cause):
    with pytest.raises(rw.UserError, match=cause):
        rw.load_recipe("sdpo-hard", method=rw.Method("mine", **fields))


ACTOR = """
self_distillation:
  alpha: 0.0
  is_clip: null
  teacher_regularization: trust-region
  teacher_update_rate: 0.1
  max_reprompt_len: 99
"""


@pytest.mark.parametrize(
    ("more", "mode", "k"),
    [
        ("", "topk_logits", 100),
        ("  full_logit_distillation: True\n  distillation_topk: 20", "topk_logits", 20),
        ("  full_logit_distillation: True\n  distillation_topk: null", "full_logits", 100),
        ("  full_logit_distillation: False\n  distillation_topk: 20", "sampled_token", 20),
    ],
)
def test_the_references_actor_file_brings_its_loss_settings(tmp_path, more, mode, k):
    (actor := tmp_path / "actor.yaml").write_text(ACTOR + more)
    (own := tmp_path / "own.yaml").write_text("extends: sdpo-hard\ntemplate: actor.yaml")
    for recipe in (rw.load_recipe("sdpo-hard", template=actor), rw.load_recipe(own)):
        assert (recipe.distillation_mode, recipe.distillation_topk) == (mode, k)
        assert (recipe.distillation_alpha, recipe.distillation_is_clip) == (0, None)
        assert (recipe.teacher_model_kind, recipe.teacher_update_rate) == ("trust_region", 0.1)
        assert recipe.template.max_reprompt_len == 99
    assert rw.load_recipe("sdpo-hard", template=actor, distillation_alpha=1).distillation_alpha == 1
