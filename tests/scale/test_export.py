import json
import os
import shlex
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import pytest
import yaml
from omegaconf import OmegaConf

import rlworkbench as rw
from rlworkbench.export import check, configs
from rlworkbench.export.environment import copy_package, copy_with_imports
from rlworkbench.export.job import Job
from rlworkbench.training.recipe_files import at_full_size, built_in_recipes
from rlworkbench.training.setup import Setup

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def unchecked(monkeypatch):
    """Spares an export the seconds that a fresh process takes to start."""
    monkeypatch.setattr(check, "check_elsewhere", lambda *_: None)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def python(script, folder):
    environment = os.environ | {"PWD": str(folder), "OMP_NUM_THREADS": "1"}
    how = {"cwd": folder, "env": environment, "stdout": subprocess.PIPE, "text": True}
    return subprocess.run([sys.executable, script], check=True, **how).stdout


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"method": "dapo", "reward": "shaped-gsm8k"}], ids=str)
def test_the_exported_reward_pays_what_training_pays(quick, tmp_path, settings, unchecked):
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


def test_a_users_reward_and_columns_travel_with_the_folder(tmp_path, rlwb, unchecked):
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
        yaml.safe_load((job / "trl.yaml").read_text())["config"]["max_steps"] == 64
    )  # not a trial


@pytest.mark.parametrize(
    ("recipe", "settings", "message"),
    [
        ("adakp-hard", {}, "Only this trainer has hints"),
        ("agent-market", {}, "Only this trainer has tools"),
        ("sdpo-hard", {"to": "verl"}, "No export to verl"),
        ("grpo-market", {"to": "verl", "preset": "16gb"}, "T4 lacks"),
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


def test_the_copy_of_the_package_has_every_recipe_and_task(tmp_path):
    copy_package(tmp_path)
    assert sorted(file.stem for file in tmp_path.rglob("recipes/*.yaml")) == built_in_recipes()
    assert {"bugs.json", "code_problems.jsonl"} <= {file.name for file in tmp_path.rglob("*")}


def test_local_imports_are_followed_and_libraries_are_named(tmp_path):
    needed = {
        "mine.py": "import json, yaml\ndef check():\n    from kit.rules import same",
        "kit/__init__.py": "",
        "kit/rules.py": "from . import more\nimport words, mine",
        "kit/more.py": "import loose.part",
        "loose/part.py": "import regex",
        "words.py": "import not_installed",
    }
    write(
        tmp_path / "home",
        needed | {"unused.py": "import torch", "kit/unused.py": "", "kit/key.txt": "secret"},
    )
    assert copy_with_imports(tmp_path / "home/mine.py", tmp_path / "copy") == {"yaml", "regex"}
    copied = (tmp_path / "copy").rglob("*.*")
    assert {file.relative_to(tmp_path / "copy").as_posix() for file in copied} == needed.keys()


@pytest.mark.slow
def test_a_verifier_brings_its_sibling_and_no_path_of_this_machine(tmp_path, rlwb):
    files = {
        "mine.py": "from a_sibling import same\ndef check(response, gold): return same(response)",
        "a_sibling.py": "import yaml\ndef same(text): return '####' in text",
    }
    write(tmp_path, files)
    verifier, job = f"verifier={tmp_path}/mine.py:check", tmp_path / "job"
    status, _, error = rlwb("export", "grpo-market", "--set", verifier, "--out", job)
    assert status == 0, error
    assert f"pyyaml=={yaml.__version__}" in (job / "requirements-trl.txt").read_text().lower()
    for place in (Path(rw.__file__).parents[1], tmp_path):
        files = (file for file in job.rglob("*") if file.is_file())
        assert not [file for file in files if f"{place}{os.sep}".encode() in file.read_bytes()]
    model = yaml.safe_load((job / "verl.yaml").read_text())["actor_rollout_ref"]["model"]["path"]
    assert Path(model.replace("${oc.env:PWD}", str(job)), "model.safetensors").exists()


@pytest.mark.slow
def test_an_export_that_cannot_start_is_refused_and_leaves_nothing(tmp_path):
    reads = "return response in Path(__file__).with_name('words.txt').read_text()"
    code = f"from pathlib import Path\ndef check(response): {reads}"
    write(tmp_path, {"mine.py": code, "words.txt": ""})
    with pytest.raises(rw.UserError, match=r"cannot start.*reward fails.*words\.txt"):
        verifier = f"{tmp_path}/mine.py:check"
        rw.export_recipe("grpo-market", tmp_path / "out/job", "verl", verifier=verifier)
    assert not [*(tmp_path / "out").iterdir()]


@pytest.mark.parametrize("role", ["verifier", "evaluator", "reward", "feedback"])
def test_the_check_tries_each_function(policy, role):
    def broken(response):
        raise OSError("no such file")

    recipe = rw.load_recipe("sdpo-hard", data="market-staples", **{role: broken})
    ((part, why),) = check.faults_of(Setup(recipe, policy=policy)).items()
    assert role in part and "no such file" in why


def test_the_test_file_is_read_as_the_job_asks_it(tmp_path, unchecked):
    stub = 'def double{}(x):\n    """Twice x."""\n'
    test = "def check(candidate):\n    assert candidate(2) == 4"
    rows = [
        {"prompt": stub.format(n), "entry_point": f"double{n}", "test": test, "system": "Be brief."}
        for n in range(9)
    ]
    pd.DataFrame(rows).to_json(tmp_path / "code.jsonl", orient="records", lines=True)
    how = {"data": tmp_path / "code.jsonl", "instruction": "Code only."}
    rw.export_recipe("grpo-market", tmp_path / "job", **how)
    (original,) = Setup(rw.load_recipe("grpo-market", **how)).task.test
    (read,) = rw.load_problems(tmp_path / "job/test.parquet")
    assert read.extra["stub"] and read.history[0]["content"] == "Be brief."
    assert read.prompt.endswith("Code only.") and replace(read, prompt=original.prompt) == original


@pytest.mark.slow
def test_the_readmes_command_scores_as_the_recipe_does(tmp_path, rlwb, monkeypatch, unchecked):
    rw.export_recipe("grpo-market", tmp_path / "job", data="market-staples", eval_problems=12)
    command = shlex.split((tmp_path / "job/README.md").read_text().splitlines()[-1])
    monkeypatch.chdir(tmp_path / "job")
    found = rlwb("eval", "pocket", *command[3:], "--json")[1]
    setup = Setup(rw.load_recipe("grpo-market", data="market-staples", eval_problems=12))
    assert found["statuses"] == setup.measure(setup.task.test).statuses


def test_a_format_1_test_file_is_read():
    problems = rw.load_problems(DATA / "export-v1/test.parquet")
    assert problems == Job(DATA / "export-v1").setup.task.test != []


@pytest.mark.parametrize(
    ("settings", "stored", "autocast"),
    [
        ({"preset": "24gb"}, "bfloat16", True),
        ({"preset": "80gb", "lora_rank": 0}, "float32", True),
        ({"preset": "16gb"}, "float16", False),
    ],
)
def test_trl_keeps_the_dtype_and_the_importance_correction(settings, stored, autocast):
    recipe = at_full_size("grpo-gsm8k", vllm_importance_sampling_cap=1.5, **settings)
    config = configs.trl_settings(recipe, recipe.model)["config"]
    assert (config["model_init_kwargs"]["dtype"], config["bf16"]) == (stored, autocast)
    assert config["fp16"] != autocast
    assert config["vllm_importance_sampling_mode"] == "token_truncate"
    assert config["vllm_importance_sampling_clip_max"] == 1.5


@pytest.mark.parametrize(
    ("recipe", "target", "with_it", "without", "lost"),
    [
        ("sdpo-code", "trl", {}, {"sampler": "builtin"}, "importance correction"),
        ("sdpo-code", "trl", {"beta": 0.1}, {}, "KL penalty"),
        ("sdpo-code", "trl", {"feedback": lambda: ""}, {}, "your feedback"),
        ("grpo-gsm8k", "verl", {"method": "ppo"}, {}, "critic's LoRA"),
        ("grpo-gsm8k", "verl", {"dtype": "float32"}, {}, "computes in bfloat16"),
    ],
)
def test_differences_are_listed(recipe, target, with_it, without, lost):
    assert lost in str(configs.differences(at_full_size(recipe, **with_it), target))
    assert lost not in str(configs.differences(at_full_size(recipe, **without), target))


@pytest.mark.parametrize("method", ["grpo", "ppo"])
def test_a_job_asks_for_what_it_will_use(tmp_path, unchecked, method):
    job = tmp_path / "job"
    rw.export_recipe("grpo-market", job, method=method, train_problems=40, preset="24gb")
    verl = OmegaConf.load(job / "verl.yaml")
    rollout, length = verl.actor_rollout_ref.rollout, verl.data.max_prompt_length + 32
    assert (rollout.max_model_len, rollout.max_num_seqs) == (length, 128)
    assert (rollout.max_num_batched_tokens, verl.trainer.max_actor_ckpt_to_keep) == (2048, 1)
    needs_flash = "override_config" not in verl.actor_rollout_ref.model
    assert needs_flash == (method == "ppo") == ("flash-attn" in (job / "README.md").read_text())
    assert "fsdp" not in (job / "requirements-verl.txt").read_text()
    if method == "grpo":
        assert OmegaConf.load(job / "trl.yaml").config.vllm_max_model_length == length


@pytest.mark.skipif(sys.platform == "win32", reason="needs bash")
@pytest.mark.parametrize(("target", "program"), [("trl", "accelerate"), ("verl", "python")])
def test_the_slurm_example_runs_in_a_folder_of_any_name(tmp_path, target, program):
    job = tmp_path / "my job; $(touch no) '"
    write(job, {f".venv-{target}/bin/{program}": '#!/bin/sh\nprintf "%s\\n" "$PWD" "$@"'})
    (job / f".venv-{target}/bin/{program}").chmod(0o755)
    slurm = os.environ | {"SLURM_SUBMIT_DIR": str(job), "SLURM_GPUS_ON_NODE": "2"}
    script = Path(configs.__file__).with_name("scripts") / f"{target}.sbatch"
    folder, *given = subprocess.check_output(["bash", script], env=slurm, text=True).splitlines()
    assert folder == str(job)
    assert {"2", "fsdp.yaml"} <= {*given} or {str(job), "trainer.n_gpus_per_node=2"} <= {*given}


@pytest.mark.verl
@pytest.mark.slow
@pytest.mark.parametrize("method", ["grpo", "dr_grpo", "dapo", "rloo", "ppo"])
def test_verl_reads_the_config_the_data_and_the_reward(tmp_path, lacking, method, unchecked):
    if not find_spec("verl"):
        lacking("verl", "verl is not installed: see `make test-verl`")
    rw.export_recipe("grpo-market", tmp_path / "job", "verl", method=method, train_problems=40)
    output = python(Path(__file__).with_name("check_with_verl.py"), tmp_path / "job")
    found = json.loads(output.splitlines()[-1])
    assert (found["unknown"], found["rows"], found["rewards"]) == ([], 40, [1, 0])
    assert found["prompt"][0]["content"].startswith("What do")


def test_format_2_keeps_whether_a_prompt_was_a_chat():
    problems = Job(DATA / "export-v2").setup.task.train
    assert problems and all(problem.is_chat for problem in problems)
