"""An export's TRL job, in TRL's own trainer."""

import json
import runpy
from pathlib import Path

import pytest
import torch
import yaml
from safetensors.torch import load_file

import rlworkbench as rw
from rlworkbench.core.records import Group, Rollout
from rlworkbench.export import check, trl_job
from rlworkbench.export.job import Job
from rlworkbench.sdpo.feedback import with_feedback
from rlworkbench.sdpo.method import feedback_of, reprompter_of
from rlworkbench.training.setup import Setup

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _unchecked(monkeypatch):
    monkeypatch.setattr(check, "check_elsewhere", lambda *_: None)


def train(job, **config):
    """Runs the job's script, and returns its held-out results."""
    settings = trl_job.read_settings(job)
    settings["config"] |= config
    (job / "trl.yaml").write_text(yaml.safe_dump(settings))
    runpy.run_path(str(job / "train_trl.py"), run_name="__main__")
    return [*map(json.loads, (job / "trl-output/heldout.jsonl").read_text().splitlines())]


def test_it_teaches_the_pocket_model_and_measures_that(tmp_path):
    how = {"data": "market-staples", "steps": 15, "prompts_per_step": 8, "learning_rate": 8e-4}
    rw.export_recipe("grpo-market", tmp_path / "job", "trl", eval_every=10, **how)
    results = train(tmp_path / "job", per_device_eval_batch_size=256)
    before, after = (
        rw.score_model(m, "market-staples", evaluator="solution", eval_samples=4).accuracy
        for m in ("pocket", tmp_path / "job/trl-output")
    )
    assert after > before + 0.15
    assert [(r["step"], r["split"]) for r in results] == [
        *((step, "validation") for step in (0, 10, 15)),
        (15, "test"),
    ]
    assert results[-1]["accuracy"] == pytest.approx(after, abs=0.1)


def test_sdpo_resumes_from_the_last_whole_checkpoint(tmp_path):
    how = {"steps": 2, "prompts_per_step": 2, "eval_problems": 2, "eval_samples": 1}
    job, out = tmp_path / "job", tmp_path / "job/trl-output"
    rw.export_recipe("sdpo-hard", job, lora_rank=4, checkpoint_every=2, **how)

    def adapter():
        weights = load_file(out / "adapter_model.safetensors")
        return torch.cat([w.flatten() for name, w in weights.items() if "lora_B" in name])

    train(job)
    learned = adapter()
    assert learned.abs().max() > 1e-4  # it starts at 0
    assert train(job)[-1]["step"] == 2 and torch.equal(adapter(), learned)  # it had finished
    (out / "checkpoint-9").mkdir()  # as a job that is killed while saving leaves it
    results = train(job, max_steps=3, learning_rate=0)
    assert [r["step"] for r in results].count(0) == 1 and results[-1]["step"] == 3
    assert torch.cosine_similarity(adapter(), learned, dim=0) > 0.7
    merged = load_file(out / "merged/model.safetensors")
    assert {weight.dtype for weight in merged.values()} == {torch.float32}
    assert rw.load_policy(out / "merged", dtype="bfloat16", inference=True).adapter is not None


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("sdpo-commands", {"feedback": "examples", "system_prompt": "Hello."}),
        ("sdpo-hard", {"data": "market-staples"}),
        ("sdpo-hard", {"feedback": "{}/mine.py:say", "instruction": "Add."}),
    ],
    ids=["turns", "siblings", "own-function"],
)
def test_trls_teacher_reads_what_ours_reads(tmp_path, name, settings):
    (tmp_path / "mine.py").write_text("def say(response): return f'Not {response[-6:]}.'")
    settings = {key: value.format(tmp_path) for key, value in settings.items()}
    recipe = rw.load_recipe(name, prompts_per_step=4, **settings)
    rw.export_recipe(recipe, tmp_path / "job", "trl")
    job, ours, size = Job(tmp_path / "job"), Setup(recipe), recipe.num_generations
    trainer, rows = trl_job.trainer_of(job), trl_job.rows_of(job, "train")
    trainer.model.train()
    batch = trainer._prepare_training_batch([rows[n] for n in range(4) for _ in range(size)])

    def unpadded(name, mask):
        pairs = zip(batch[name], batch[mask], strict=True)
        return [tuple(ids[keep.bool()].tolist()) for ids, keep in pairs]

    prompts = unpadded("prompt_ids", "prompt_mask")
    replies = unpadded("completion_ids", "completion_mask")
    attempts = []
    for prompt, reply in zip(prompts, replies, strict=True):
        stopped = reply[-1] in ours.policy.stop_ids
        text = ours.policy.chat.response_text(prompt, reply, stopped)
        attempts.append(Rollout(prompt, reply, (), (1,) * len(reply), text, not stopped))
    expected = []
    for n, problem in enumerate(ours.task.train[:4]):
        group = ours.grader.grade(Group(problem, tuple(attempts[n * size : (n + 1) * size])))
        assert group.rollouts[0].prompt_ids == ours.policy.chat.encode(problem)
        group = reprompter_of(ours).attach(recipe.template, with_feedback(group, feedback_of(ours)))
        expected += group.rollouts
    shown = [
        r.teacher.demonstration if "data" in settings else r.teacher.feedback for r in expected
    ]
    assert any(shown)
    assert unpadded("teacher_input_ids", "teacher_attention_mask") == [
        (r.teacher_ids or r.prompt_ids) + r.response_ids for r in expected
    ]
    assert batch["self_distillation_mask"].tolist() == [bool(r.teacher_ids) for r in expected]


def test_processes_share_the_recipes_batch(tmp_path):
    rw.export_recipe("grpo-market", tmp_path / "job", "trl", prompts_per_step=6)
    settings = trl_job.read_settings(tmp_path / "job")
    shared = trl_job.arguments(settings, tmp_path, on_gpu=False, processes=2)
    assert (shared.per_device_train_batch_size, shared.gradient_accumulation_steps) == (8, 3)
    with pytest.raises(rw.UserError, match="5 processes cannot share"):
        trl_job.arguments(settings, tmp_path, on_gpu=False, processes=5)


def test_accelerate_reads_the_fsdp_config():
    from accelerate.commands.launch import _validate_launch_command, launch_command_parser

    config = Path(trl_job.__file__).with_name("scripts") / "fsdp.yaml"
    given = launch_command_parser().parse_args(["--config_file", str(config), "train_trl.py"])
    keys = yaml.safe_load(config.read_text())["fsdp_config"].keys()
    assert keys <= vars(given).keys()
    found = _validate_launch_command(given)[0]
    assert found.use_fsdp and found.fsdp_version == 2
