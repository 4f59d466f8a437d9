import json
import random

import pytest
import torch

import rlworkbench as rw
from rlworkbench import Problem, Status, UserError
from rlworkbench.policy.memory import TRAINED, Size, memory, size_of, trained_parameters
from rlworkbench.tasks import market
from rlworkbench.tasks.variations import AUGMENTATIONS, augmented
from rlworkbench.training.learner import Learner

SMALL = {"steps": 1, "prompts_per_step": 6, "eval_problems": 2, "progress": False}


def test_the_loss_is_transformers_own_on_the_assistants_tokens(tmp_path, policy):
    rows = [
        [("user", f"Ask {n}"), ("assistant", "tea $5"), ("user", "More?"), ("assistant", "7" * n)]
        for n in range(1, 11)
    ]
    lines = [{"messages": [{"role": r, "content": c} for r, c in row]} for row in rows]
    (tmp_path / "chat.jsonl").write_text("\n".join(map(json.dumps, lines)))
    run = rw.train("sft-market", data=tmp_path / "chat.jsonl", **SMALL)
    total, count, encode = 0.0, 0, policy.chat.tokenizer.encode
    for group in run.step_groups(1):
        ids, labels = [], []
        for role, text in rows[len(group.problem.answer) - 1]:
            opening, body = encode(f"<|{role}|>"), encode(f"{text}<|end|>")
            ids += opening + body
            labels += [-100] + (body if role == "assistant" else [-100] * len(body))
        taught = sum(label != -100 for label in labels)
        total += (
            policy.model(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item() * taught
        )
        count += taught
    assert run.metrics["loss"][0] == pytest.approx(total / count, rel=1e-4)
    assert run.metrics["tokens_trained"][0] == count


def test_all_four_augmentations_train_and_a_mistake_is_never_taught(policy):
    run = rw.train("sft-market", augment=[*AUGMENTATIONS], **SMALL | {"prompts_per_step": 40})
    assert len(run.problems("train")) > 4 * len(rw.train("sft-market", **SMALL).problems("train"))
    corrected = [group for group in run.step_groups(1) if group.problem.history]
    assert corrected and all(group.rollouts[0].correct for group in corrected)
    for group in corrected:
        (rollout,) = group.rollouts
        assert policy.chat.decode(rollout.response_ids) == f"{group.problem.solution}<|end|>"
        assert group.problem.history[-1]["content"] != group.problem.solution


def test_a_warm_up_has_its_own_learning_rate(quick):
    def moved(steps, **rates):
        run = rw.train(quick, steps=steps, sft_steps=1, progress=False, **rates)
        return rw.load_policy(run.folder).checksum()

    start, only_sft = moved(0), {"sft_learning_rate": 1e-3, "learning_rate": 0.0}
    assert start != moved(1, **only_sft) == moved(2, **only_sft)
    assert start == moved(1, sft_learning_rate=0.0) != moved(2, sft_learning_rate=0.0)


def test_your_own_augmentation():
    problems = [Problem("Two?", "2")]
    assert augmented(problems, [lambda p: p.prompt.upper()])[1].prompt == "TWO?"
    for spec, message in [(lambda p: 3, "should return"), ("format", "none of"), ("x", "paraph")]:
        with pytest.raises(UserError, match=message):
            augmented(problems, [spec])


def test_any_order_accepts_every_order_and_nothing_else():
    rng = random.Random(0)
    for _ in range(100):
        goods = rng.sample([*market.PRICES], 4)
        problem = market.basket(*goods[:3])
        for written in (rng.sample(goods[:3], 3), goods[1:], goods[:2], [goods[0]] * 3):
            verdict = market.check_any_order(market.basket(*written).solution, problem)
            assert (verdict.status is Status.correct) == (sorted(written) == sorted(goods[:3]))


def test_the_shapes_give_the_published_parameter_counts():
    counts = [size_of(name).parameters for name in ("SmolLM2-135M", "Qwen2.5-1.5B", "Qwen2.5-7B")]
    assert counts == [134_515_008, 1_543_714_304, 7_615_616_512]
    square = Size(4096 * 4096, 4096 + 4096)
    assert trained_parameters(square, 0) == 256 * trained_parameters(square, 8)


@pytest.mark.parametrize("rank", [0, 4])
def test_the_calculator_counts_what_training_really_holds(quick, rank):
    learner = Learner(rw.load_recipe(quick, lora_rank=rank, beta=0.1))
    learner.step()
    size, state = size_of("pocket"), learner.optimizer.state
    held = sum(
        2 * p.nbytes + s["exp_avg"].nbytes + s["exp_avg_sq"].nbytes for p, s in state.items()
    )
    assert held == TRAINED * trained_parameters(size, rank)
    reference = learner.objective.reference.policy
    copied = (
        0 if reference is learner.policy else sum(p.nbytes for p in reference.model.parameters())
    )
    assert memory(size, "grpo", rank)["reference"] == copied


def test_sft_gsm8k_teaches_what_its_prompt_asks_and_saves_its_template(tiny_model, tmp_path):
    rows = [
        {"question": f"Twice {n}?", "answer": f"It is <<2*{n}={2 * n}>>{2 * n}.\n#### {2 * n}"}
        for n in range(10)
    ]
    (data := tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    model = tiny_model("llama", "{{ 'unused' }}", intermediate_size=32, num_key_value_heads=2)
    how = {"steps": 1, "max_completion_length": 4, "device": "cpu", "progress": False}
    run = rw.train("sft-gsm8k", model=model, data=data, **how)
    group, chat = run.step_groups(1)[0], rw.load_policy(run.folder).chat
    (rollout,), answer = group.rollouts, group.problem.answer
    assert chat.decode(rollout.prompt_ids).endswith("write #### and the final answer.\nAnswer:\n")
    assert chat.decode(rollout.response_ids[:-1]) == f"It is {answer}.\n#### {answer}"
    assert rollout.response_ids[-1] == chat.tokenizer.eos_token_id
    assert chat.render(group.problem) == f"Question: {group.problem.prompt}\nAnswer:\n"
