import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import yaml
from omegaconf import OmegaConf
from safetensors.torch import load_file

import rlworkbench as rw
from rlworkbench import pocket

DATA = Path(__file__).parents[1] / "data"


def python(script, folder):
    environment = os.environ | {"PWD": str(folder), "OMP_NUM_THREADS": "1"}
    how = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
    return subprocess.run([sys.executable, script], check=True, **how).stdout


@pytest.mark.parametrize("settings", [{}, {"method": "dapo", "reward": "shaped-gsm8k"}], ids=str)
def test_the_exported_reward_pays_what_training_pays(quick, tmp_path, settings):
    recipe = rw.load_recipe(quick, steps=1, max_completion_length=18, **settings)
    rw.export_recipe(recipe, tmp_path / "job")
    score, rows = rw.load_reward(tmp_path / "job"), pd.read_parquet(tmp_path / "job/train.parquet")
    info = {row.prompt[-1]["content"]: row.extra_info for row in rows.itertuples()}
    pairs = [
        (info[g.problem.prompt], r)
        for g in rw.train(recipe, progress=False).step_groups(1)
        for r in g.rollouts
    ]
    paid = [r.reward.value for _, r in pairs]
    assert len(set(paid)) > 1 and {r.truncated for _, r in pairs} == {True, False}
    assert [score(r.response_ids, row) for row, r in pairs] == paid
    assert [score(r.text, row) for row, r in pairs] == pytest.approx(paid)


def test_a_users_reward_and_columns_travel_with_the_folder(tmp_path, rlwb):
    (tmp_path / "mine.py").write_text("def pay(response, tip):\n    return float(tip)")
    pd.DataFrame({"question": [f"{n}?" for n in range(9)], "answer": 1, "tip": 7}).to_csv(
        tmp_path / "mine.csv"
    )
    hostile = "${oc.env:HOME} '''"
    flags = [
        "--data",
        tmp_path / "mine.csv",
        "--set",
        f"reward={tmp_path}/mine.py:pay",
        "--model",
        "pocket",
    ]
    flags += ["--set", f"chat_template_kwargs.note={hostile}", "--out", tmp_path / "job"]
    assert rlwb("export", "grpo-gsm8k", *flags)[0] == 0
    assert "folder of its own" in rlwb("export", "grpo-gsm8k", *flags)[2]
    job = (tmp_path / "job").rename(tmp_path / "moved")
    for name in ("mine.py", "mine.csv"):
        (tmp_path / name).unlink()
    assert rw.load_reward(job)("?", pd.read_parquet(job / "train.parquet")["extra_info"][0]) == 7
    assert OmegaConf.load(job / "verl.yaml").data.apply_chat_template_kwargs.note == hostile
    assert (
        yaml.safe_load((job / "trl.yaml").read_text())["config"]["max_steps"] == 300
    )  # not a trial


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("adakp-hard", {}, "Only this trainer has hints"),
        ("agent-market", {}, "Only this trainer has tools"),
        ("sdpo-hard", {"to": "verl"}, "No export to verl"),
        ("grpo-market", {"to": "tlr"}, "trl"),
        ("grpo-market", {"reward": lambda response: 1}, "put it in a file"),
    ],
)
def test_what_cannot_be_exported_is_refused_and_leaves_nothing(tmp_path, recipe, settings, message):
    with pytest.raises(rw.UserError, match=message):
        rw.export_recipe(recipe, tmp_path / "job", **settings)
    assert not [*tmp_path.iterdir()]


def test_a_format_1_export_still_pays():
    row = pd.read_parquet(DATA / "export-v1/train.parquet").iloc[0]
    score, gold = rw.load_reward(DATA / "export-v1"), row["reward_model"]["ground_truth"]
    assert [score(f"#### {gold}{more}", row["extra_info"]) for more in ("", "1")] == [1, 0]


@pytest.mark.slow
def test_the_trl_script_teaches_the_pocket_model(tmp_path):
    how = {"data": "market-staples", "steps": 15, "prompts_per_step": 8, "learning_rate": 8e-4}
    rw.export_recipe("grpo-market", tmp_path / "job", "trl", **how)
    python("train_trl.py", tmp_path / "job")
    before, after = (
        rw.score_model(m, "market-staples", evaluator="solution").accuracy
        for m in ("pocket", tmp_path / "job/trl-output")
    )
    assert after > before + 0.15


@pytest.mark.slow
def test_the_trl_script_runs_sdpo(tmp_path, caplog):
    rw.export_recipe("sdpo-hard", tmp_path / "job", data="market-staples", steps=2)
    assert "No export to verl" in caplog.text and "feedback on each attempt" in caplog.text
    python("train_trl.py", tmp_path / "job")
    a, b = (
        load_file(f / "model.safetensors") for f in (pocket.FOLDER, tmp_path / "job/trl-output")
    )
    assert any((a[name].float() - b[name]).abs().max() > 1e-4 for name in a)


@pytest.mark.verl
@pytest.mark.slow
@pytest.mark.parametrize("method", ["grpo", "dr_grpo", "dapo", "rloo", "ppo"])
def test_verl_reads_the_config_the_data_and_the_reward(tmp_path, lacking, method):
    if not find_spec("verl"):
        lacking("verl", "verl is not installed: see `make test-verl`")
    rw.export_recipe("grpo-market", tmp_path / "job", "verl", method=method, train_problems=40)
    output = python(Path(__file__).with_name("check_with_verl.py"), tmp_path / "job")
    found = json.loads(output.splitlines()[-1])
    assert (found["unknown"], found["rows"], found["rewards"]) == ([], 40, [1, 0])
    assert found["prompt"][0]["content"].startswith("What do")
