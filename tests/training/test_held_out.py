"""A score is on problems that the weights have never trained on, whatever path names them."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import rlworkbench as rw
from rlworkbench.policy.scoring import token_logprobs
from rlworkbench.sdpo.bench import Bench, lab_recipe
from rlworkbench.tasks import market
from rlworkbench.tasks.task import load_task

DATA = Path(__file__).parents[1] / "data"
SMALL = {"steps": 2, "prompts_per_step": 2, "eval_samples": 2, "progress": False}


def save(path, rows):
    path.write_text(json.dumps([{"question": q, "answer": a} for q, a in rows]))
    return path


def prompts(problems):
    return {problem.prompt for problem in problems}


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    rows = [(p.prompt, p.answer) for p in market.baskets(staples=True)[0][:60]]
    return save(tmp_path_factory.mktemp("shop") / "shop.json", rows)


@pytest.fixture(scope="module")
def run(shop):
    how = {"split_seed": 1, "seed": 3, "evaluator": "strict", "out": shop.with_name("run")}
    return rw.train("grpo-market", data=shop, **SMALL | how)


def test_every_path_to_the_weights_gives_the_runs_own_score(run, shop, tmp_path):
    (tmp_path / "link").symlink_to(run.model_dir)
    for path in (run.folder, run.model_dir, run.best_model_dir, tmp_path / "link"):
        score = rw.score_model(path, shop)
        assert [group.problem for group in score.groups] == run.problems("test")
        now, then = (
            [(r.text, r.verdict) for r in e.rollouts] for e in (score, run.evaluation("after"))
        )
        assert now == then


def test_what_it_trained_on_is_left_out_of_any_file(run, tmp_path):
    twins = [(p.prompt.upper().replace("?", " ?"), p.answer) for p in run.problems("train")[:3]]
    other = save(tmp_path / "other.json", [*twins, ("tea ?", "5")])
    assert [g.problem.prompt for g in rw.score_model(run.model_dir, other).groups] == ["tea ?"]
    with pytest.raises(rw.UserError, match="trained on every problem"):
        rw.score_model(run.model_dir, save(other, twins))


def test_the_evaluator_is_inherited_but_never_run_unasked(shop, tmp_path):
    exact = rw.train("grpo-market", data=shop, verifier="exact", **SMALL)
    assert rw.score_model(exact.model_dir, shop).accuracy == exact.heldout_after == 0
    assert rw.score_model(exact.model_dir, shop, evaluator="answer").accuracy > 0
    (tmp_path / "mine.py").write_text("def check(response): return True")
    own = rw.train("grpo-market", data=shop, evaluator=f"{tmp_path}/mine.py:check", **SMALL)
    with pytest.raises(rw.UserError, match="never run unasked"):
        rw.score_model(own.folder, shop)


def test_a_run_that_starts_from_another_is_not_tested_on_what_that_learned(run, shop):
    second = rw.train("grpo-market", model=run.model_dir, data=shop, split_seed=2, **SMALL)
    seen = prompts(run.problems("train"))
    assert second.problems("test") and not seen & prompts(second.problems("test"))
    assert not seen & prompts(g.problem for g in rw.score_model(second.folder, shop).groups)


def test_spacing_never_parts_two_problems(tmp_path):
    rows = [(form.format(n), n + 3) for n in range(100) for form in ("{}+3", "{} + 3")]
    task = load_task(str(save(tmp_path / "sums.json", rows)))
    train, test = ({p.answer for p in split} for split in (task.train, task.test))
    assert len(test) == 20 and not train & test


def test_an_earlier_run_resumes_with_its_own_split_and_verifier(tmp_path):
    """Made at format 2, on words, with twins that differ in spacing on both sides of its split."""
    folder = shutil.copytree(DATA / "run-twins-v2", tmp_path / "run")
    before, how = rw.load_run(folder), {"out": folder, "resume": True, "progress": False}
    assert prompts(load_task(str(folder / "twins.csv")).test) != prompts(before.problems("test"))
    after = rw.train(folder / "recipe.yaml", steps=2, **how)
    assert [g.problem for g in after.evaluation("after").groups] == before.problems("test")
    assert after.rollouts["evidence"].str.contains("from the box").any()


def test_the_lab_and_the_ranking_keep_away_from_the_test_problems(shop):
    bench = Bench(lab_recipe(None, "pocket", shop))
    assert len(bench.problems) == 48
    assert not prompts(bench.problems) & prompts(rw.Learner(bench.recipe).task.test)


def test_a_killed_run_is_not_scored_on_an_earlier_model(run, shop, tmp_path):
    folder = shutil.copytree(run.folder, tmp_path / "run")

    def as_a_kill_leaves_it(metrics):
        shutil.copytree(folder, tmp_path / "killed")

    how = {"resume": True, "progress": False, "steps": 3}
    rw.train(folder / "recipe.yaml", out=folder, callbacks=[as_a_kill_leaves_it], **how)
    for path in (tmp_path / "killed", tmp_path / "killed/model"):
        with pytest.raises(rw.UserError, match="--resume"):
            rw.score_model(path, shop)
    done = rw.train(folder / "recipe.yaml", out=tmp_path / "killed", **how)
    assert rw.score_model(done.folder, shop).accuracy == done.heldout_after


def test_an_adapters_small_update_survives_bfloat16(tmp_path):
    trained = rw.load_policy("pocket", lora_rank=4, dtype="bfloat16")
    torch.manual_seed(0)
    for name, weight in trained.trainable().items():
        if "lora_B" in name:
            weight.data.normal_(std=1e-4)
    trained.export(tmp_path)
    loaded = rw.load_policy(tmp_path / "model", dtype="bfloat16", inference=True)
    then, now = (dict(policy.model.named_parameters()) for policy in (trained, loaded))
    assert then.keys() == now.keys() and torch.bfloat16 in {w.dtype for w in now.values()}
    assert all(torch.allclose(then[n].float(), now[n].float(), rtol=0, atol=1e-9) for n in then)

    further = rw.Learner("grpo-market", model=tmp_path / "model", lora_rank=4, dtype="bfloat16")
    exact = rw.load_policy(tmp_path / "model")
    reply = [exact.chat.written(p := further.task.test[0], p.solution)]
    found, expected = (token_logprobs(policy, reply, 1.0) for policy in (further.policy, exact))
    assert further.recipe.dtype == "float32" and torch.allclose(found, expected, atol=1e-5)
