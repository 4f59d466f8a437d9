import subprocess
import sys
from pathlib import Path

import pytest

import rlworkbench as rw
from rlworkbench import course
from rlworkbench_instructor.api import api_reference

DATA = Path(__file__).parent / "data"


def test_importing_asking_for_help_and_reading_runs_need_no_torch():
    code = (
        "import sys, rlworkbench as rw; from rlworkbench.cli import app;"
        "app(['--help'], standalone_mode=False); rw.check_answer('1', '1');"
        f"rw.load_run({str(DATA / 'run-v1')!r}).replay(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_the_api_reference_has_every_public_name():
    reference = api_reference()
    assert all(f"### `{name}`" in reference for name in [*rw.__all__, *course.__all__])
    assert "check(exercise, function, cohort=0)" in reference and "- `.logprobs(batch" in reference


def test_every_public_name_resolves():
    assert all(callable(getattr(rw, name)) for name in rw.__all__)


def test_data_and_verify(rlwb, tmp_path):
    assert rlwb("data", DATA / "problems.csv", "--json")[1]["problems"][0] == {
        "prompt": "What does tea cost?",
        "answer": "5",
    }
    (tmp_path / "a.csv").write_text('Response;Gold\n#### 1,250;1250\nit is 3;3\n;4\n"4\x1b[2J";5\n')
    statuses = rlwb("verify", tmp_path / "a.csv", "--json")[1]["statuses"]
    assert statuses == ["correct", "correct", "invalid", "wrong"]
    assert rlwb("verify", tmp_path / "a.csv", "--strict", "--json")[1]["statuses"][1] == "invalid"
    assert "\x1b" not in rlwb("verify", tmp_path / "a.csv")[1]
    (tmp_path / "a.csv").write_text("response,gold\n,-\n#### 3,3\n")  # a row of units
    assert "line 2: there is no response" in rlwb("verify", tmp_path / "a.csv")[2]
    (tmp_path / "a.csv").write_text("response,gold\n,<\n#### 3,3\n")
    assert rlwb("verify", tmp_path / "a.csv", "--json")[1]["statuses"] == ["invalid", "correct"]


def test_train_then_eval_report_and_replay(rlwb, tmp_path):
    out, data = tmp_path / "run", ["--data", DATA / "problems.csv"]
    settings = [
        "--set",
        "learning_rate=1e-3",
        "--set",
        "baseline_instruction=Answer: 1",
        "--steps",
        2,
    ]
    status, result, _ = rlwb("train", "grpo-market", *data, *settings, "--out", out, "--json")
    assert (status, result["steps"]) == (0, 2)
    assert {"heldout_before", "heldout_after", "heldout_prompt_only", "seconds"} <= result.keys()
    score = rlwb("eval", out, *data, "--json")[1]
    assert (score["problems"], score["accuracy"]) == (
        result["test_problems"],
        result["heldout_after"],
    )
    assert len(rlwb("report", out, "--json")[1]["items"]) == 8
    replayed = rlwb("replay", out, "--reward", "shaped-gsm8k", "--json")[1]
    assert replayed["replayed"]["reward"] == pytest.approx(0.1 + 0.5 * replayed["stored"]["reward"])


def test_compare(rlwb):
    settings = ["--set", "steps=1", "--set", "eval_problems=2", "--workers", 1]
    runs = rlwb("compare", "grpo-market", "--seeds", 2, *settings, "--json")[1]["runs"]
    assert [run["seed"] for run in runs] == [0, 1]


def test_doctor(rlwb):
    status, result, _ = rlwb("doctor", "--json")
    assert (
        status == 0 and "total" in {c["name"]: c for c in result["checks"]}["pocket tier"]["detail"]
    )


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train grpo-markt", "grpo-market"),
        ("train grpo-market --set steps", "KEY=VALUE"),
        ("train grpo-market --steps many", "--steps"),
        ("train grpo-market --data missing.csv", "missing.csv"),
        ("train grpo-market --model ./missing", "config.json"),
        ("train grpo-market --set reward=missing.py:f", "missing.py"),
        ("train grpo-market --set device=tpu", "tpu"),
        ("train grpo-market --set max_prompt_length=2", "Every training prompt"),
        ("eval pocket", "--data"),
        ("report .", "not a run folder"),
        ("run 99", "99"),
        ("run 0 -p sede 1", "seed"),
        ("run 0 --tier huge", "huge"),
        ("nonsense", "nonsense"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(rlwb, tmp_path, command, cause):
    status, out, err = rlwb(*command.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_pretrained_model_trains_on_gsm8k(rlwb, smollm, gsm8k_dir, tmp_path):
    small = [
        "max_completion_length=8",
        "eval_problems=2",
        "prompts_per_step=1",
        "num_generations=2",
    ]
    flags = [word for setting in small for word in ("--set", setting)]
    arguments = ["--model", smollm, "--data", gsm8k_dir / "train.jsonl", "--steps", 1]
    status, result, _ = rlwb("train", "grpo-gsm8k", *arguments, *flags, "--json")
    assert status == 0 and rw.load_run(result["out"]).rollouts["gold"].str.isdigit().all()
