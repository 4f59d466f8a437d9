import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import rlworkbench as rw
from rlworkbench.tasks import market

pytestmark = pytest.mark.slow
DATA = Path(__file__).parents[1] / "data"
SMALL = {"steps": 4, "train_problems": 8, "prompts_per_step": 8, "eval_problems": 4, "gate": "skip"}
SMALL |= {"eval_samples": 1, "rescorings": 4, "rescore_power": 1, "rescore_horizon": 4}
SMALL |= {"progress": False, "score_cache": False, "hint_samples": 8}


def train(**options):
    return rw.train("adakp-hard", **SMALL | options)


def shown(run, step):
    return {group.problem.prompt: group.problem.hints for group in run.step_groups(step)}


def hinted_share(run):
    """For each good, the share of its training baskets that gave its price."""
    rows = [
        (good, market.price_tag(good, market.PRICES[good]) in group.problem.hints)
        for step in range(1, run.steps + 1)
        for group in run.step_groups(step)
        for good in market.goods_in(group.problem)
    ]
    return pd.DataFrame(rows, columns=["good", "hinted"]).groupby("good")["hinted"].mean()


def test_hints_change_training_prompts_and_nothing_else(policy):
    seen = []

    def verifier(response, prompt, problem):
        seen.append(prompt)
        return market.check_receipt(response, problem)

    run = train(verifier=verifier, eval_every=1)
    for group in run.step_groups(1):
        text, (first, second) = (
            policy.chat.decode(group.rollouts[0].prompt_ids),
            group.problem.hints,
        )
        assert f"{group.problem.prompt}\n\n## Hint\n1. {first}\n2. {second}" in text
        assert {market.hint_role(hint, text) for hint in (first, second)} == {"needed"}
    for name in ("before", "after"):
        assert not any(
            "Hint" in policy.chat.decode(r.prompt_ids) for r in run.evaluation(name).rollouts
        )
    assert seen and not any("Hint" in prompt for prompt in seen)
    assert run.hint_scores["step"].unique().tolist() == [1, 2, 3, 4]
    assert (run.hint_scores.eval("low <= score <= high")).all()
    assert run.metrics["hint_tokens"].min() > 0 and run.report()["kept"].all()
    assert rw.load_recipe(run.folder / "recipe.yaml").hints == "adakp"
    assert 0.5 < hinted_share(run).mean() < 0.8


@pytest.mark.parametrize("lora_rank", [0, 4])
def test_the_proxy_is_frozen_unless_it_is_live(lora_rank):
    def last_scores(**options):
        run = train(steps=2, lora_rank=lora_rank, **options)
        assert run.metrics["policy_version"].tolist() == [1, 2]
        return run.hint_scores.query("step == 2")["score"].tolist()

    untrained = last_scores(learning_rate=0)
    assert last_scores(learning_rate=3e-3) == untrained
    assert last_scores(learning_rate=3e-3, proxy_model="live", score_cache=True) != untrained


@pytest.mark.parametrize(
    "options",
    [
        {"retire_after": 1, "revive_every": 2, "score_cache": True},
        {"proxy_model": "live", "method": "dapo", "train_problems": 12},
        {"hints": "random"},
        {"hints": "leave_one_out", "train_problems": 20},
    ],
    ids=str,
)
def test_resuming_is_bit_for_bit(options, tmp_path):
    whole = train(**options)
    train(**options, steps=2, out=tmp_path / "run")
    resumed = train(**options, out=tmp_path / "run", resume=True)
    assert resumed.rollouts.equals(whole.rollouts) and resumed.hint_scores.equals(whole.hint_scores)
    assert resumed.metrics.drop(columns="seconds").equals(whole.metrics.drop(columns="seconds"))
    ours, theirs = (load_file(run.model_dir / "model.safetensors") for run in (resumed, whole))
    assert all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_asking_for_more_steps_moves_no_scoring_pass(tmp_path):
    options = {"rescore_horizon": None, "rescorings": 2, "out": tmp_path / "run"}
    train(steps=2, **options)
    assert set(train(steps=6, resume=True, **options).hint_scores["step"]) == {1, 2}


def test_a_pass_rate_at_the_threshold_withdraws_the_best_hint():
    run = train(steps=2, rescorings=1, withdraw_at=0.125)
    best = run.hint_scores.sort_values("score").groupby("prompt")["hint"].last()
    rates = run.groups.query("step == 1").set_index("prompt")["pass_rate"]
    kept = {prompt: best[prompt] in hints for prompt, hints in shown(run, 2).items()}
    assert kept == (rates == 0).to_dict() and set(kept.values()) == {True, False}
    never = train(steps=2, rescorings=1, withdraw_at=None)
    assert shown(never, 1) == shown(never, 2)


def test_the_proxy_favours_some_goods_where_leave_one_out_takes_turns():
    once = {"steps": 1, "train_problems": 96, "prompts_per_step": 96, "num_generations": 2}
    proxy, measured = (
        hinted_share(train(hints=name, **once)).std() for name in ("adakp", "leave_one_out")
    )
    assert proxy > 1.5 * measured


def test_baselines_and_their_costs():
    runs = {
        name: train(steps=2, hints=name, withdraw_at=None)
        for name in ("all", "random", "leave_one_out", "css")
    }
    needed = {
        name: {
            sum(market.hint_role(h, p) == "needed" for h in hints)
            for p, hints in shown(run, 1).items()
        }
        for name, run in runs.items()
    }
    assert (needed["all"], needed["leave_one_out"], needed["css"]) == ({3}, {2}, {3})
    assert len(needed["random"]) > 1 and shown(runs["random"], 1) != shown(runs["random"], 2)
    counts = {name: run.metrics["hints_shown"][0] for name, run in runs.items()}
    assert counts["random"] == counts["leave_one_out"] == 2 < counts["css"] < counts["all"]
    costs = {name: run.metrics["hint_tokens"].tolist() for name, run in runs.items()}
    assert costs["all"] == costs["random"] == [0, 0] and costs["css"][1] == 0
    assert costs["css"][0] > costs["leave_one_out"][0] > 8 * 6 * 8 * 15


@pytest.mark.parametrize("hints", ["adakp", "all", "random", "leave_one_out", "css", "file"])
def test_awkward_hint_lists_train(hints, tmp_path):
    lists = [[], ["fig $3"], ["fig $3", "fig $3"], ["word " * 999, "fig $3"], ["ink $5", "jam $5"]]
    rows = [
        {"question": market.question([good]), "answer": price, "kp_list": points}
        | {"kept_kp_index": list(range(len(points)))}
        for (good, price), points in zip(market.PRICES.items(), lists * 4, strict=False)
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    options = {"data": tmp_path / "a.json", "train_problems": None, "withdraw_at": None}
    run = train(hints=hints, steps=3, **options)
    problems = [g.problem for step in (1, 2, 3) for g in run.step_groups(step)]
    assert run.metrics["samples"].tolist() == [64] * 3
    assert {len(p.knowledge_points) for p in problems} == {0, 1, 2}
    assert all(len(set(p.hints) & set(p.knowledge_points)) == len(p.hints) for p in problems)
    if hints in ("all", "file", "adakp"):
        assert {p.hints for p in problems if "word" in str(p.knowledge_points)} == {("fig $3",)}
        assert (run.metrics["hints_cut"].max() > 0) == (hints != "adakp")
    rows[4]["kp_list"][0] = "ink $6"
    (tmp_path / "a.json").write_text(json.dumps(rows))
    with pytest.raises(rw.UserError, match="list of hints"):
        train(hints=hints, out=run.folder, resume=True, **options)


def test_a_run_from_before_a_setting_existed_had_its_default(tmp_path):
    folder = shutil.copytree(DATA / "run-v1", tmp_path / "run")
    with pytest.raises(rw.UserError, match="train_problems=None"):
        rw.train(
            folder / "recipe.yaml",
            out=folder,
            resume=True,
            data=DATA / "problems.csv",
            train_problems=3,
        )
    assert "hints" not in json.loads((folder / "run.json").read_text())["recipe"]
    assert rw.load_run(folder).recipe["hints"] == "none"


def test_hints_work_under_sdpo(policy):
    run = train(steps=1, method="sdpo")
    assert run.metrics.loc[0, ["hints_shown", "policy_version"]].tolist() == [2, 1]
    group = run.step_groups(1)[0]
    teacher = policy.chat.decode(max(r.teacher_ids for r in group.rollouts))
    assert f"{group.problem.prompt}\n\n## Hint" in teacher and teacher.count("## Hint") == 1


def test_a_format_1_folder_with_hints_opens_and_resumes(tmp_path):
    folder = shutil.copytree(DATA / "run-hints-v1", tmp_path / "run")
    old = rw.load_run(folder)
    assert old.hint_scores["retired"].any() and old.step_groups(2)[0].problem.hints
    run = rw.train(folder / "recipe.yaml", out=folder, resume=True, steps=3, progress=False)
    assert run.hint_scores["step"].unique().tolist() == [1, 2, 3]
