"""Lesson 03b's own losses, beside TRL's on the same pairs and weights."""

import ast

import nbformat
import pytest
import torch
from datasets import Dataset

import rlworkbench as rw
from rlworkbench import pocket
from rlworkbench.course.launch import find_notebooks
from rlworkbench.tasks import market

pytestmark = pytest.mark.slow
BASKETS = [market.basket("tea"), market.basket("kite", "jam"), market.basket("fig", "egg", "oil")]
PAIRS = [(b, b.solution, market.receipt(market.goods_in(b)[:1], [9])) for b in BASKETS]
PLAIN = {"use_cpu": True, "bf16": False, "gradient_checkpointing": False, "report_to": "none"}


@pytest.fixture(scope="module")
def lesson():
    names = {"logsigmoid": torch.nn.functional.logsigmoid}
    for cell in nbformat.read(find_notebooks(["03b"])[0], 4).cells:
        for node in ast.parse(cell.source).body if cell.cell_type == "code" else ():
            if isinstance(node, ast.FunctionDef):
                exec(ast.unparse(node), names)
    return names


def pairs_for_trl():
    def turn(role, content):
        return [{"role": role, "content": content}]

    return Dataset.from_list(
        [
            {"prompt": turn("user", basket.prompt)}
            | {"chosen": turn("assistant", chosen), "rejected": turn("assistant", rejected)}
            for basket, chosen, rejected in PAIRS
        ]
    )


def test_dpos_loss_and_gradient_are_trls(lesson, tmp_path):
    import trl

    config = trl.DPOConfig(str(tmp_path), beta=0.5, **PLAIN)
    trainer = trl.DPOTrainer(str(pocket.FOLDER), args=config, train_dataset=pairs_for_trl())
    policy, reference = (rw.load_policy("pocket", device="cpu") for _ in range(2))
    torch.manual_seed(0)
    for ours, theirs in zip(policy.model.parameters(), trainer.model.parameters(), strict=True):
        theirs.data = ours.data = ours.data + 0.01 * torch.randn_like(ours)
    expected = trainer.compute_loss(
        trainer.model, trainer.data_collator(list(trainer.train_dataset))
    )
    sides = [[policy.chat.written(pair[0], pair[side]) for pair in PAIRS] for side in (1, 2)]
    sums = [
        torch.stack([rw.token_logprobs(model, [rollout]).sum() for rollout in side])
        for model in (policy, reference)
        for side in sides
    ]
    loss = lesson["dpo_loss"](*sums, beta=0.5)
    assert loss.item() == pytest.approx(expected.item(), abs=1e-5) and abs(loss - 0.693) > 0.01
    found = torch.autograd.grad(loss, [*policy.model.parameters()])
    wanted = torch.autograd.grad(expected, [*trainer.model.parameters()])
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-3)


def test_the_reward_models_loss_is_trls(lesson, tmp_path):
    import trl

    config = trl.RewardConfig(str(tmp_path), **PLAIN)
    trainer = trl.RewardTrainer(str(pocket.FOLDER), config, train_dataset=pairs_for_trl())
    batch = trainer.data_collator(list(trainer.train_dataset))
    expected, outputs = trainer.compute_loss(trainer.model, batch, return_outputs=True)
    loss = lesson["bradley_terry_loss"](*outputs.logits[:, 0].chunk(2))
    assert loss.item() == pytest.approx(expected.item(), abs=1e-6)
