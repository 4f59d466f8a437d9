import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from transformers import AutoModelForCausalLM, AutoTokenizer

import rlworkbench as rw
from rlworkbench import UserError, pocket
from rlworkbench.core.store import default_folder
from rlworkbench.policy.hardware import available_devices
from rlworkbench.tasks import market
from rlworkbench.training import writer
from rlworkbench.training.methods import METHODS

FIXTURE = Path(__file__).parents[1] / "data" / "run-v1"


def train(recipe, **options):
    return rw.train(recipe, progress=False, **options)


def weights(folder):
    return load_file(folder / "model.safetensors")


def moved(run):
    initial = weights(pocket.FOLDER)
    return any(not torch.equal(w, initial[name]) for name, w in weights(run.model_dir).items())


def assert_same(run, other):
    torch.testing.assert_close(weights(run.model_dir), weights(other.model_dir), atol=0, rtol=0)
    pd.testing.assert_frame_equal(
        *(r.metrics.drop(columns="seconds") for r in (run, other)), check_exact=True
    )
    pd.testing.assert_frame_equal(run.rollouts, other.rollouts)
    assert (run.status, run.heldout_after) == ("finished", other.heldout_after)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"beta": 0.1, "num_iterations": 2},
        {"method": "ppo", "lora_rank": 4, "beta": 0.1},
        {"method": "dapo"},
        {"method": "sdpo", "num_iterations": 2, "teacher_update_rate": 0.5},
        {"method": "sdpo", "lora_rank": 4, "distillation_weight": 0.1, "beta": 0.1},
        {"method": "sdpo", "teacher_model_kind": "trust_region"},
    ],
    ids=str,
)
def test_four_steps_equal_two_and_two_bit_for_bit(quick, settings):
    whole = train(quick, **settings)
    first = train(quick, steps=2, **settings)
    assert moved(whole)
    assert_same(train(quick, out=first.folder, resume=True, **settings), whole)


@pytest.mark.slow
@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"sft", "sdpo", "distillation"}))
def test_every_method_learns_a_few_prices(quick, tmp_path, method):
    rows = [
        {"question": market.basket(g).prompt, "answer": market.PRICES[g]}
        for g in ("kite", "silk", "amber", "tea")
    ]
    pd.DataFrame(rows[:3]).to_csv(tmp_path / "train.csv", index=False)
    pd.DataFrame(rows[3:]).to_csv(tmp_path / "test.csv", index=False)
    run = train(
        quick, data=tmp_path, method=method, steps=20, learning_rate=1e-3, checkpoint_every=20
    )
    assert run.metrics["accuracy"].tail(3).mean() > run.metrics["accuracy"].head(2).mean() + 0.4


@pytest.mark.slow
def test_an_interrupt_returns_the_run_so_far_and_it_resumes(quick, finished):
    def verifier(response, problem):
        calls.append(1)
        if len(calls) == 70:  # in the middle of a step
            signal.raise_signal(signal.SIGINT)
        return market.check_receipt(response, problem)

    calls, handler = [], signal.getsignal(signal.SIGINT)
    run = train(quick, verifier=verifier, checkpoint_every=100)
    assert (run.status, run.heldout_after) == ("interrupted", None)
    assert 0 < run.steps < 4 and moved(run) and signal.getsignal(signal.SIGINT) is handler
    assert writer.load_checkpoint(run.folder / "checkpoint.safetensors")["step"] == run.steps
    assert_same(train(quick, verifier=verifier, out=run.folder, resume=True), finished)


@pytest.mark.slow
def test_after_kill_9_resume_gives_the_same_result(quick, tmp_path, rlwb):
    recipe = rw.load_recipe(quick, steps=24, checkpoint_every=5)
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe.to_file()))
    arguments, out = ["train", tmp_path / "r.yaml", "--out", tmp_path / "run"], tmp_path / "run"
    with subprocess.Popen([sys.executable, "-m", "rlworkbench", *arguments]) as process:
        while not (out / "rollouts" / "000008.jsonl.gz").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.kill()
    with (out / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "rew')
    assert rw.load_run(out).status == "running" and rw.load_run(out).steps < 24
    assert rlwb(*arguments, "--resume")[0] == 0
    assert_same(rw.load_run(out), train(recipe))


def test_a_failed_save_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def disk_full(tensors, path, metadata):
        path.write_bytes(b"half")
        raise OSError

    writer.save_checkpoint(tmp_path / "c", {"weight": torch.ones(2)})
    monkeypatch.setattr(writer, "save_file", disk_full)
    with pytest.raises(OSError):
        writer.save_checkpoint(tmp_path / "c", {"weight": torch.zeros(2)})
    assert writer.load_checkpoint(tmp_path / "c")["weight"].tolist() == [1, 1]
    assert os.listdir(tmp_path) == ["c"]


@pytest.mark.slow
def test_an_existing_run_is_never_overwritten(quick, finished, tmp_path):
    def contents():
        return {p: p.read_bytes() for p in finished.folder.rglob("[!.]*") if p.is_file()}

    before = contents()
    with pytest.raises(UserError, match="already holds a run"):
        train(quick, out=finished.folder)
    for change, message in (
        ({"seed": 1}, "seed=0, not 1"),
        ({"data": "market-hard"}, "its data"),
        ({"steps": 2}, "4 steps"),
    ):
        with pytest.raises(UserError, match=message):
            train(quick, out=finished.folder, resume=True, **change)
    assert train(quick, out=finished.folder, resume=True).steps == 4
    assert contents() == before
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UserError, match="not empty"):
        train(quick, out=tmp_path, resume=True)
    assert train(quick, steps=0).folder != train(quick, steps=0).folder


def test_a_default_folder_is_claimed_when_it_is_chosen():
    first, second = default_folder("a"), default_folder("a")
    assert first != second == default_folder("a", latest=True)


def test_two_trainers_cannot_share_a_folder(quick, tmp_path):
    def second(_):
        train(quick, out=tmp_path / "run", resume=True)

    with pytest.raises(UserError, match="Another process"):
        train(quick, out=tmp_path / "run", callbacks=[second])


def test_the_folder_opens_in_pandas_tensorboard_and_transformers(finished):
    metrics = pd.read_json(finished.folder / "metrics.jsonl", lines=True)
    board = EventAccumulator(str(finished.folder / "tensorboard")).Reload()
    assert [e.value for e in board.Scalars("reward")] == pytest.approx(list(metrics["reward"]))
    assert finished.rollouts.groupby("step")["reward"].mean().tolist() == pytest.approx(
        list(metrics["reward"])
    )
    assert metrics["validation_accuracy"].notna().tolist() == [False, True, False, True]
    assert AutoTokenizer.from_pretrained(finished.model_dir).chat_template
    assert AutoModelForCausalLM.from_pretrained(finished.model_dir).num_parameters() > 300_000
    assert rw.load_recipe(finished.folder / "recipe.yaml").to_dict() == finished.recipe


@pytest.mark.slow
def test_a_lora_runs_model_is_its_base_plus_its_adapter(quick):
    from peft import PeftModel

    run, ids = train(quick, lora_rank=4, learning_rate=1e-2), torch.tensor([[3, 270, 300]])
    base = AutoModelForCausalLM.from_pretrained(pocket.FOLDER)
    initial = base(ids).logits
    adapted = PeftModel.from_pretrained(base, run.folder / "adapter")(ids).logits
    assert not torch.allclose(adapted, initial, atol=1e-2)
    torch.testing.assert_close(
        rw.load_policy(run.folder, device="cpu").model(ids).logits, adapted, atol=1e-4, rtol=0
    )


def test_the_report_can_fail(quick, finished):
    assert finished.report()["kept"].all()
    assert train(quick, steps=1, evaluator="receipt").report()["kept"].tolist() == [True] * 7 + [
        False
    ]


def test_replay_pays_what_training_under_that_reward_would_have(quick, finished):
    settings = {"reward": "shaped-gsm8k", "verifier": "answer"}
    replayed = finished.replay(**settings).query("step == 1")
    assert (
        replayed["new_reward"].tolist()
        == train(quick, steps=1, **settings).rollouts["reward"].tolist()
    )
    assert (replayed["new_reward"] != replayed["reward"]).any()


def test_dynamic_sampling_is_capped_and_records_what_it_dropped(quick):
    run = train(quick, method="dapo", data="market-hard", steps=1, max_resamples=2)
    assert 16 < len(run.groups) <= 24
    assert run.groups["dropped"].tolist() == [
        "" if mixed else "flat" for mixed in run.groups["mixed"]
    ]
    assert train(quick, max_samples=100).steps == 2


@pytest.mark.slow
def test_frozen_rollouts_are_another_runs(quick, finished):
    run = train(quick, rollouts_from=finished.folder, steps=5)
    assert run.step_groups(5) == finished.step_groups(1)
    with pytest.raises(UserError, match="another temperature"):
        train(quick, rollouts_from=finished.folder, temperature=0.5)


def test_long_prompts_are_counted_and_a_files_columns_reach_the_users_functions(
    quick, tmp_path, caplog
):
    rows = [{"q": f"What does tea cost?{' x' * n}", "answer": "5", "level": n} for n in range(20)]
    pd.DataFrame(rows).to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    (tmp_path / "mine.py").write_text(
        "def pay(level): return level\ndef judge(level): return level < 99"
    )
    settings = {"reward": f"{tmp_path}/mine.py:pay", "evaluator": f"{tmp_path}/mine.py:judge"}
    run = train(
        quick, data=tmp_path / "a.jsonl", columns={"prompt": "q"}, max_prompt_length=28, **settings
    )
    assert (run.rollouts["reward"] == run.rollouts["prompt"].str.count("x")).all()
    assert run.rollouts["reward"].max() <= 10
    assert run.info["left_out"]["too_long"] == 14 - len(run.problems("train")) > 0
    assert "longer than 28 tokens" in caplog.text
    fits = [problem.extra["level"] <= 10 for problem in run.problems("test")]
    assert run.heldout_after == sum(fits) / len(fits)


def test_a_verifier_that_always_breaks_stops_the_run_with_its_reason(quick):
    with pytest.raises(UserError, match="ZeroDivisionError"):
        train(quick, verifier=lambda response: 1 / 0)


@pytest.mark.slow
@pytest.mark.parametrize("lora_rank", [0, 4])
@pytest.mark.parametrize(
    "device", ["cpu", *(pytest.param(d, marks=pytest.mark.gpu) for d in ("cuda", "mps"))]
)
@pytest.mark.parametrize("method", ["ppo", "sdpo"])
def test_devices_and_mixed_precision(quick, method, device, lora_rank):
    if device not in available_devices():
        pytest.skip(f"no {device} device")
    dtype = "bfloat16" if device == "cpu" else "auto"
    run = train(
        quick, device=device, dtype=dtype, lora_rank=lora_rank, method=method, beta=0.1, steps=2
    )
    assert run.info["device"].startswith(device) and moved(run)
    assert run.metrics["clipped"].max() < 0.01 and run.metrics["invalid"].max() < 5


def test_a_format_1_folder_opens_whole_and_a_newer_one_is_refused(tmp_path):
    run = rw.load_run(shutil.copytree(FIXTURE, tmp_path / "run"))
    assert (run.status, run.steps, len(run.rollouts), len(run.problems("test"))) == (
        "finished",
        2,
        16,
        1,
    )
    assert run.replay("binary")["new_reward"].equals(run.rollouts["reward"])
    assert run.evaluation("after").accuracy == run.heldout_after and len(run.report()) == 8
    data = FIXTURE.parent / "problems.csv"
    longer = train(run.folder / "recipe.yaml", data=data, out=run.folder, resume=True, steps=3)
    assert longer.metrics.head(2)[run.metrics.columns].equals(run.metrics) and longer.steps == 3
    (run.folder / "run.json").write_text(json.dumps(run.info | {"version": 99}))
    with pytest.raises(UserError, match="Upgrade"):
        rw.load_run(run.folder)
