import json
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file

import rlworkbench as rw
from rlworkbench.sdpo.bench import Bench, lab_recipe
from rlworkbench.tasks import market

pytestmark = pytest.mark.slow


def train(recipe, **options):
    return rw.train(recipe, progress=False, **options)


def weights(folder):
    return load_file(folder / "model.safetensors")


def test_a_run_logs_its_teachers_and_keeps_every_reprompt(quick):
    run = train(quick, method="sdpo", steps=2, eval_every=0, template={"max_reprompt_len": 40})
    first, rollouts = run.metrics.iloc[0], [r for g in run.step_groups(1) for r in g.rollouts]
    assert first["with_teacher"] == sum(bool(r.teacher_ids) for r in rollouts) / 64 > 0.8
    assert first["reprompts_cut"] == sum(r.teacher.cut for r in rollouts) / 64 > 0
    assert first["teacher_accuracy"] > first["accuracy"]
    assert run.metrics["teacher_accuracy"].isna().tolist() == [False, True]
    assert run.rollouts.query("reprompt == 'feedback'")["advantage"].max() < 0
    assert run.report()["kept"].all()
    assert rw.load_recipe(run.folder / "recipe.yaml").template.max_reprompt_len == 40


def test_the_lab_shows_the_credit_that_training_uses(quick):
    run = train(quick, method="sdpo", steps=1, eval_every=0, temperature=0.7)
    bench, group = Bench(rw.load_recipe(run.folder / "recipe.yaml")), run.step_groups(1)[0]
    shown = [[t.credit for t in bench.credit(rw.RepromptTemplate(), group, n)] for n in range(8)]
    trained = run.rollouts["advantage"][:8].fillna(0).tolist()
    assert [sum(row) / len(row) for row in shown] == pytest.approx(trained, abs=1e-4)


def test_with_no_teacher_nothing_changes_and_the_run_says_why(quick, caplog):
    never = {"success_reward_threshold": 2}
    run = train(quick, method="sdpo", steps=1, feedback="none", template=never, num_generations=1)
    assert run.metrics[["with_teacher", "loss", "policy_version"]].values.tolist() == [[0, 0, 0]]
    assert "no step had samples with a teacher" in caplog.text


def test_a_misnamed_feedback_argument_fails_before_a_folder_exists(quick, tmp_path):
    with pytest.raises(rw.UserError, match="asks for 'tip'"):
        train(quick, method="sdpo", feedback=lambda response, tip: tip, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_the_best_checkpoint_is_kept_through_a_resume_and_a_collapse_warns(
    quick, monkeypatch, caplog, tmp_path, lora_rank
):
    settings = {"method": "sdpo", "lora_rank": lora_rank, "eval_every": 1, "prompts_per_step": 2}
    second = train(quick, steps=2, **settings | {"eval_every": 0})
    scores = iter([0.4, 0.6, 0.1])
    monkeypatch.setattr(rw.Learner, "evaluate", lambda learner, split: next(scores))
    early = train(quick, steps=2, out=tmp_path / "run", **settings)
    assert early.best_model_dir == early.model_dir
    run = train(quick, steps=3, out=tmp_path / "run", resume=True, **settings)
    assert run.validation == {"validation_best": 0.6, "validation_last": 0.1, "best_step": 2}
    assert "best 0.60 at step 2, last 0.10" in caplog.text
    torch.testing.assert_close(
        weights(run.best_model_dir), weights(second.model_dir), atol=0, rtol=0
    )
    assert not torch.equal(
        *(
            weights(f)["model.layers.0.mlp.up_proj.weight"]
            for f in (run.model_dir, second.model_dir)
        )
    )


def test_chat_histories_reach_the_teacher_and_underpaid_successes_are_pointed_out(quick, caplog):
    chats = [
        replace(market.basket(good), history=({"role": "system", "content": "Now"},))
        for good in market.STAPLES
    ]
    data, half = lab_recipe(problems=chats).data, lambda verdict: verdict.score / 2
    run = train(quick, method="sdpo", steps=1, data=data, reward=half)
    chat = rw.load_policy("pocket").chat
    told = [
        chat.decode(r.teacher_ids) for g in run.step_groups(1) for r in g.rollouts if r.feedback
    ]
    assert told and all(text.startswith("<|system|>Now<|end|><|user|>What") for text in told)
    assert "earned 0.50, too little to be a demonstration" in caplog.text


def test_the_last_weights_are_validated_between_two_checks(quick):
    run = train(quick, steps=3, eval_every=2)
    assert run.metrics["validation_accuracy"].notna().tolist() == [False, True, False]
    assert run.validation["validation_last"] == run.info["validation_at_end"] is not None


@pytest.mark.parametrize(
    ("feedback", "rate", "is_kept"),
    [("corrections", 1e-5, True), ("wrong", 1e-5, False), ("wrong", None, True)],
)
def test_on_your_data_a_teacher_must_beat_its_student(tmp_path, feedback, rate, is_kept):
    baskets = market.baskets(staples=True)[0][:60]
    (tmp_path / "a.json").write_text(
        json.dumps([{"prompt": p.prompt, "answer": p.answer} for p in baskets])
    )
    how = {"verifier": "receipt", "template": "feedback-only", "eval_problems": 2, "steps": 1}
    how |= {"feedback": feedback, "rate_without_teacher": rate, "check_data": False}
    run = rw.train("sdpo-hard", data=tmp_path / "a.json", progress=False, **how)
    used = run.recipe["distillation_weight"], run.metrics["learning_rate"][0]
    assert used == ((1, 5e-4) if is_kept else (0, 1e-5))
    assert ("from the reward alone" in str(run.warnings)) != is_kept
