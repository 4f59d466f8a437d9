"""Every way of stopping, and what may and may not go on afterwards."""

import errno
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import pytest

import rlworkbench as rw
from rlworkbench import UserError
from rlworkbench.core import store
from rlworkbench.training import writer


def train(recipe, **options):
    return rw.train(recipe, progress=False, **options)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def assert_same(run, other):
    assert run.metrics.drop(columns="seconds").equals(other.metrics.drop(columns="seconds"))
    assert (run.status, run.heldout_after) == ("finished", other.heldout_after)


def stop_at(step):
    def callback(metrics):
        if metrics["step"] == step:
            raise KeyboardInterrupt

    return [callback]


@pytest.mark.parametrize("stopped", [False, True])
@pytest.mark.parametrize("steps", [4, 6])
def test_a_run_whose_checkpoint_is_gone_is_refused_and_untouched(quick, stopped, steps):
    run = train(quick, checkpoint_every=20, callbacks=stop_at(2) if stopped else ())
    (run.folder / "checkpoint.safetensors").unlink()
    before = contents(run.folder)
    with pytest.raises(UserError, match=r"checkpoint .* is gone"):
        train(quick, resume=True, steps=steps)
    assert contents(run.folder) == before


@pytest.mark.parametrize("damage", ["older", "garbage"])
def test_so_is_one_with_a_wrong_checkpoint(quick, finished, tmp_path, damage):
    folder = shutil.copytree(finished.folder, tmp_path / "run")
    older = (train(quick, steps=2).folder / "checkpoint.safetensors").read_bytes()
    (folder / "checkpoint.safetensors").write_bytes(older if damage == "older" else b"garbage")
    before = contents(folder)
    with pytest.raises(UserError, match="checkpoint"):
        train(quick, out=folder, resume=True, steps=6)
    assert contents(folder) == before


@pytest.mark.parametrize("lost", [1, 30, 10**6])
@pytest.mark.slow
def test_a_metrics_file_that_lost_its_end_keeps_its_numbering(quick, finished, lost):
    path = train(quick, steps=2).folder / "metrics.jsonl"
    path.write_bytes(path.read_bytes()[:-lost])
    run = train(quick, out=path.parent, resume=True)
    assert run.metrics[["step", "reward"]].equals(finished.metrics[["step", "reward"]])
    assert run.rollouts.equals(finished.rollouts) and run.metrics["loss"].notna().all() == (
        lost == 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_to_end_saves_first(tmp_path, rlwb, number):
    command = ["train", "grpo-market", "--out", tmp_path / "run", "--set=eval_problems=2"]
    command += ["--set=checkpoint_every=1000", "--set=prompts_per_step=8"]
    program = [sys.executable, "-m", "rlworkbench", *command]
    listening = partial(signal.signal, number, signal.SIG_DFL)  # the suite may run under nohup
    with subprocess.Popen(
        program, stderr=subprocess.PIPE, text=True, preexec_fn=listening
    ) as process:
        while not (tmp_path / "run/rollouts/000003.jsonl.gz").exists():
            assert process.poll() is None
            time.sleep(0.01)
        process.send_signal(number)
        said = process.communicate()[1]
    run = rw.load_run(tmp_path / "run")
    assert (process.returncode, run.status) == (-number, "interrupted") and "--resume" in said
    assert writer.load_checkpoint(run.folder / "checkpoint.safetensors")["step"] == run.steps
    assert run.model_dir.exists() and rlwb(*command, "--resume", "--steps", run.steps + 1)[0] == 0


@pytest.mark.parametrize("settings", [{}, {"method": "sdpo"}, {"hints": "random"}], ids=str)
@pytest.mark.slow
def test_a_reward_that_fails_for_a_step_leaves_weights_and_resumes_once_mended(
    quick, tmp_path, settings
):
    file, flag = tmp_path / "mine.py", tmp_path / "broken"
    source = "import os\ndef pay(verdict):\n    return verdict.score / ({})\n"
    file.write_text(source.format(f"not os.path.exists({str(flag)!r})"))
    how = {"reward": f"{file}:pay", "out": tmp_path / "run", "checkpoint_every": 20, **settings}
    with pytest.raises(UserError, match=r"ZeroDivisionError.* 3 finished steps.*--resume"):
        train(quick, callbacks=[lambda metrics: metrics["step"] == 3 and flag.touch()], **how)
    assert rw.load_run(how["out"]).status == "failed" and (how["out"] / "model").exists()
    file.write_text(source.format(1))
    run = train(quick, resume=True, **how)
    assert_same(run, train(quick, **settings))
    assert run.warnings == ["Its code changed after step 3: reward."]
    assert sorted(path.stem for path in (run.folder / "code").iterdir()) == [
        "reward",
        "reward-after-change-1",
    ]


def test_an_error_in_a_callback_is_raised_after_saving(quick, finished, tmp_path, caplog):
    with pytest.raises(ZeroDivisionError):
        train(quick, out=tmp_path / "run", callbacks=[lambda metrics: 1 / (metrics["step"] - 3)])
    assert "3 finished steps" in caplog.text
    assert_same(train(quick, out=tmp_path / "run", resume=True), finished)


@pytest.mark.parametrize(
    "file", ["000003.jsonl.gz", "checkpoint.safetensors", "model", "after.jsonl.gz"]
)
@pytest.mark.slow
def test_a_failed_write_says_how_to_go_on(quick, finished, tmp_path, monkeypatch, file):
    def full(path):
        if path.name == f".{file}.partial":
            raise OSError(errno.ENOSPC, "No space left on device")
        real(path)

    real = store.remove
    with monkeypatch.context() as patch, pytest.raises(UserError, match=r"No space.*--resume"):
        patch.setattr(store, "remove", full)
        train(quick, out=tmp_path / "run")
    assert rw.load_run(tmp_path / "run").status == "failed"
    run = train(quick, out=tmp_path / "run", resume=True)
    assert_same(run, finished)
    assert run.model_dir.exists()


@pytest.mark.parametrize("role", ["reward", "verifier", "evaluator"])
@pytest.mark.slow
def test_a_function_that_often_raises_is_pointed_out(quick, role, caplog):
    run = train(quick, **{role: lambda response: 1 / (len(response) % 2)})
    assert "ZeroDivisionError" in caplog.text and run.summary()["warnings"] == run.warnings != []
    if role != "evaluator":
        assert f"{run.metrics['infra_error'].sum()} of 256 training samples" in caplog.text


CODE = """
import rlworkbench as rw
from helper import LIMIT

def same(response, gold):
    return rw.check_answer(response, gold).score >= LIMIT

def check(response, gold):
    return {"score": float(same(response, gold)), "feedback": "Try again."}
"""


@pytest.mark.parametrize("role", ["verifier", "evaluator", "reward", "feedback"])
@pytest.mark.slow
def test_resume_refuses_changed_code_and_allows_a_changed_comment(quick, tmp_path, role):
    def write(code, limit=1):
        (tmp_path / "mine.py").write_text(code)
        (tmp_path / "helper.py").write_text(f"LIMIT = {limit}")
        sys.modules.pop("helper", None)

    how = {role: f"{tmp_path}/mine.py:check", "out": tmp_path / "run", "resume": True}
    how |= {"method": "sdpo", "prompts_per_step": 2}
    write(CODE)
    first = train(quick, steps=1, **how)
    assert "def same(" in (first.folder / "code" / f"{role}.py").read_text()
    before = contents(first.folder)
    for edit, part in [((CODE.replace(">=", "<="),), f"{role}.same"), ((CODE, -100), "LIMIT")]:
        write(*edit)
        with pytest.raises(UserError, match=f"code has changed .*{part}"):
            train(quick, steps=2, **how)
    assert contents(first.folder) == before
    write("# A note.\n" + CODE)
    assert train(quick, steps=2, **how).warnings == []
    write(CODE, -100)
    run = train(quick, steps=3, accept_changed_code=True, **how)
    assert "changed after step 2" in run.warnings[0]
    assert run.heldout_before == (1 if role == "evaluator" else first.heldout_before)


def test_resume_refuses_a_changed_tool_or_augmentation(tmp_path):
    for recipe, role, source in [
        ("agent-market", "tools", 'def mine(x: int) -> int:\n    "A tool."\n    return x + {}'),
        (
            "sft-market",
            "augment",
            "def mine(problem):\n    return problem.prompt + '!' * (len(problem.prompt) > {})",
        ),
    ]:
        how = {role: f"{tmp_path}/mine.py:mine", "out": tmp_path / role, "resume": True}
        how |= {"eval_problems": 2, "prompts_per_step": 2}
        (tmp_path / "mine.py").write_text(source.format(1))
        train(recipe, steps=1, **how)
        (tmp_path / "mine.py").write_text(source.format(2))
        with pytest.raises(UserError, match=f"code has changed .{role}"):
            train(recipe, steps=2, **how)
