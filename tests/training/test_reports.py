"""What a run tells others: its trackers, through their own clients, and its model card."""

import json

import pytest
from huggingface_hub import ModelCard

import rlworkbench as rw
from rlworkbench.training import trackers

HOW = {"eval_every": 0, "prompts_per_step": 2, "progress": False}


@pytest.mark.slow
def test_mlflow_gets_every_step_of_a_resumed_run_under_one_id(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    mlflow = pytest.importorskip("mlflow")
    for steps in (1, 2):
        run = rw.train(
            quick, steps=steps, out=tmp_path / "r", resume=True, report_to="MLflow", **HOW
        )
    client = mlflow.MlflowClient()
    (tracked,) = client.search_runs([client.get_experiment_by_name("rlworkbench").experiment_id])
    history = client.get_metric_history(tracked.info.run_id, "entropy")
    assert {m.step: m.value for m in history} == dict(run.metrics[["step", "entropy"]].values)
    assert tracked.data.metrics["heldout_after"] == run.heldout_after
    assert (tracked.info.status, tracked.data.params["model"]) == ("FINISHED", "pocket")


@pytest.mark.slow
def test_wandb_writes_every_step_offline(quick, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb"))
    wandb = pytest.importorskip("wandb")
    run = rw.train(quick, steps=2, report_to=["wandb", "tensorboard"], **HOW)
    wandb.teardown()
    (log,) = run.folder.glob(f"wandb/offline-run-*/run-{run.info['trackers']['wandb']}.wandb")
    written = log.read_bytes()
    assert b"heldout_after" in written and b"grpo-market" in written
    assert all(json.dumps(value).encode() in written for value in run.metrics["entropy"])


def test_a_missing_client_is_named_and_a_failing_one_does_not_end_the_run(
    quick, tmp_path, monkeypatch, caplog
):
    class Failing:
        id = "1"

        def __init__(self, *_):
            pass

        def log(self, *_):
            raise ConnectionError("gone")

    monkeypatch.setattr(trackers, "find_spec", lambda name: None)
    with pytest.raises(rw.UserError, match="pip install wandb"):
        rw.train(quick, report_to="wandb", out=tmp_path / "r")
    assert not (tmp_path / "r").exists()
    monkeypatch.setattr(trackers, "find_spec", lambda name: True)
    monkeypatch.setitem(trackers.KINDS, "wandb", Failing)
    run = rw.train(quick, steps=2, report_to="wandb", **HOW)
    assert run.status == "finished" and caplog.text.count("wandb failed") == 1


def test_the_model_card_has_the_result_and_no_path(quick, tiny_model, tmp_path):
    settings = {"lora_rank": 2, "steps": 1, "max_completion_length": 4, "instruction": "```\n# a"}
    run = rw.train(quick, model=tiny_model("llama"), **HOW | settings)
    for folder, library in (("model", "transformers"), ("adapter", "peft")):
        card = ModelCard.load(run.folder / folder / "README.md")
        assert card.data.library_name == library and "grpo" in card.data.tags
        assert f"to {run.heldout_after:.2f} on 8 held-out problems" in card.text
        assert str(tmp_path) not in card.content and "More Information Needed" not in card.text
        assert "\n# a" not in card.text
