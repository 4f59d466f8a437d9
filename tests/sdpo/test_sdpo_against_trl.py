"""TRL's pure loss functions, and its SDPO trainer, as oracles."""

import pytest
import torch
import yaml
from datasets import Dataset

from rlworkbench import RepromptTemplate, pocket
from rlworkbench.grpo.losses import truncated_importance
from rlworkbench.policy.scoring import plain_logits
from rlworkbench.sdpo import losses
from rlworkbench.sdpo.objective import as_the_teacher_reads
from rlworkbench.sdpo.reprompts import Budget, reprompt_for
from rlworkbench.tasks import market
from rlworkbench.training.learner import Learner

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*trl.experimental")]
CASES = [
    ("sampled_token", 1.0, 1, False),
    *(("full_logits", alpha, 1, False) for alpha in (0.0, 0.3, 0.5, 1.0)),
    *(("topk_logits", a, 5, tail) for a in (0.0, 0.3, 0.5, 1.0) for tail in (True, False)),
]


def trls_loss(mode, alpha, k, tail, student, teacher, ids, old):
    from trl.experimental.sdpo import loss_utils as trl

    if mode == "sampled_token":
        loss = trl.compute_sampled_token_self_distillation_loss(
            student, teacher, ids, distillation_alpha=alpha
        )
    elif mode == "full_logits":
        loss = trl.compute_full_logit_self_distillation_loss(
            student, teacher, distillation_alpha=alpha
        )
    else:
        loss = trl.compute_topk_self_distillation_loss(
            student,
            teacher,
            distillation_topk=k,
            distillation_alpha=alpha,
            distillation_add_tail=tail,
        )
    return trl.apply_importance_sampling_clipping(loss, picked(student, ids), old, 2.0)


def picked(logits, ids):
    return logits.log_softmax(-1).gather(-1, ids[..., None])[..., 0]


@pytest.mark.parametrize(("mode", "alpha", "k", "tail"), CASES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32], ids=str)
def test_per_token_losses_and_gradients_equal_trls(dtype, mode, alpha, k, tail):
    # In float32 a small tail bucket is a difference of near-equal numbers, so rounding alone moves
    # a loss of 6 by 1.2e-5. In float64 the two agree far more closely.
    close = {"atol": 1e-9, "rtol": 0} if dtype == torch.float64 else {"atol": 1e-5, "rtol": 1e-6}
    torch.manual_seed(0)
    student, teacher = (2 * torch.randn(4, 9, 50).to(dtype) for _ in range(2))
    student.requires_grad_()
    ids = torch.multinomial(student.detach().softmax(-1).flatten(0, 1), 1).view(4, 9)
    old = picked(student, ids).detach() + torch.randn(4, 9)
    p, q = student.log_softmax(-1), teacher.log_softmax(-1)
    if mode == "sampled_token":
        ours = losses.token_level(picked(student, ids), picked(teacher, ids))
    else:
        ours = losses.divergence(
            *losses.top_k(p, q, k if mode == "topk_logits" else 50, tail), alpha
        )
    weights = truncated_importance(picked(student, ids), old)
    assert weights.max() == 2 and weights.min() < 0.5
    ours, theirs = ours * weights, trls_loss(mode, alpha, k, tail, student, teacher, ids, old)
    torch.testing.assert_close(ours, theirs, **close)
    gradients = [torch.autograd.grad(loss.sum(), student)[0] for loss in (ours, theirs)]
    torch.testing.assert_close(*gradients, **close)


@pytest.mark.parametrize(("mode", "alpha", "k", "tail"), [CASES[0], CASES[3], CASES[-1]])
def test_a_real_off_policy_step_is_the_token_mean_of_trls_losses(quick, mode, alpha, k, tail):
    names = ("mode", "alpha", "topk", "add_tail")
    how = {f"distillation_{n}": v for n, v in zip(names, (mode, alpha, k, tail), strict=True)}
    settings = {"method": "sdpo", "prompts_per_step": 2, "temperature": 0.8, "learning_rate": 2e-3}
    learner = Learner(quick.changed(**settings | how))
    policy = learner.policy
    batch = learner.objective.prepare(learner.collector.collect(learner.selector))
    learner.improve(learner.objective, batch)
    expected = []
    for r in batch.rollouts:
        with learner.objective.teacher.active() as teacher:
            q = plain_logits(teacher, [as_the_teacher_reads(r)])[0][None] / 0.8
        p, ids = plain_logits(policy, [r])[0][None] / 0.8, torch.tensor([r.response_ids])
        expected.append(trls_loss(mode, alpha, k, tail, p, q, ids, torch.tensor([r.logprobs]))[0])
    assert learner.backward(learner.objective, batch)["loss"] == pytest.approx(
        torch.cat(expected).mean().item(), abs=1e-5
    )


def test_trls_trainer_steps_with_an_exported_template_and_builds_our_reprompts(tmp_path):
    from trl.experimental.sdpo import SDPOConfig, SDPOTrainer

    template = RepromptTemplate(
        "{prompt}{solution}{feedback}\nEnd in \\boxed{}.",
        feedback_template="\n{ {feedback_raw} }",
        environment_feedback_only_without_solution=False,
    )
    template.save(tmp_path / "trl.yaml", "trl")
    config = SDPOConfig(
        output_dir=tmp_path,
        **yaml.safe_load((tmp_path / "trl.yaml").read_text()),
        **{"max_steps": 1, "per_device_train_batch_size": 4, "num_generations": 4},
        **{"max_completion_length": 24, "learning_rate": 1e-3, "use_cpu": True, "bf16": False},
        **{"report_to": "none", "save_strategy": "no", "gradient_checkpointing": False},
    )
    prompt, rewards, seen = market.basket("kite").prompt, [0.0, 1.0, 0.0, 0.0], {}

    def pay(completions, **_):
        seen["responses"] = [completion[0]["content"] for completion in completions]
        return rewards

    row = {"prompt": [{"role": "user", "content": prompt}], "privileged_context": "kite $2"}
    trainer = SDPOTrainer(
        str(pocket.FOLDER), reward_funcs=pay, args=config, train_dataset=Dataset.from_list([row])
    )
    builder, before = trainer.teacher_context_builder, trainer.model.lm_head.weight.detach().clone()
    tokenize = builder._tokenize_teacher_messages
    builder._tokenize_teacher_messages = lambda chats: tokenize(seen.setdefault("chats", chats))
    trainer.train()
    assert not torch.equal(before, trainer.model.lm_head.weight)
    ours = [
        reprompt_for(template, prompt, seen["responses"], rewards, n, "kite $2", budget=Budget(len))
        for n in range(4)
    ]
    assert [chat[-1]["content"] for chat in seen["chats"]] == [reprompt.text for reprompt in ours]
