import os
from pathlib import Path

import pytest
from hypothesis import settings

from rlworkbench.core.startup import collect_seldom

collect_seldom()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gsm8k_dir():
    folder = os.environ.get("RLWB_GSM8K_DIR")
    if not folder:
        pytest.skip("set RLWB_GSM8K_DIR to a folder with GSM8K's JSONL files")
    return Path(folder)


@pytest.fixture(autouse=True)
def _runs_go_to_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("RLWB_RUNS_DIR", str(tmp_path / "runs"))


@pytest.fixture(scope="session")
def quick():
    """A recipe that takes a second."""
    from rlworkbench import load_recipe

    small = {"steps": 4, "prompts_per_step": 8, "eval_problems": 8, "eval_samples": 1}
    return load_recipe("grpo-market", eval_every=2, checkpoint_every=2, **small)


@pytest.fixture(scope="session")
def finished(quick, tmp_path_factory):
    from rlworkbench import train

    return train(quick, out=tmp_path_factory.mktemp("finished"), progress=False)


@pytest.fixture
def policy():
    from rlworkbench import load_policy

    return load_policy("pocket", device="cpu")


@pytest.fixture
def tiny_model(tmp_path):
    """Saves a randomly initialised architecture beside the pocket tokenizer."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    from rlworkbench import pocket

    def save(architecture, chat_template=None, **options):
        tokenizer = AutoTokenizer.from_pretrained(pocket.FOLDER)
        tokenizer.chat_template = chat_template
        shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
        ids = {
            "vocab_size": len(tokenizer),
            "eos_token_id": 1,
            "bos_token_id": 0,
            "pad_token_id": 0,
        }
        config = AutoConfig.for_model(architecture, initializer_range=0.2, **shape | ids | options)
        torch.manual_seed(0)
        folder = tmp_path / architecture
        AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return folder

    return save


@pytest.fixture(scope="session")
def smollm():
    """Its folder. It is fetched as a user's is, since some mirrors cannot list a model's files."""
    from huggingface_hub import hf_hub_download
    from transformers import AutoModelForCausalLM, AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        AutoTokenizer.from_pretrained(name)
        AutoModelForCausalLM.from_pretrained(name)
        return str(Path(hf_hub_download(name, "model.safetensors", local_files_only=True)).parent)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


@pytest.fixture
def rlwb(monkeypatch, capsys):
    """Runs the command in this process: its exit status, its JSON or text, its standard error."""
    import json
    import logging

    from rlworkbench.cli import main

    logger = logging.getLogger("rlworkbench")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["rlwb", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        result = json.loads(out.splitlines()[-1]) if out and "--json" in arguments else out
        return stop.value.code or 0, result, err

    return run


@pytest.fixture(scope="session")
def has_sandbox():
    from rlworkbench.core.sandbox.programs import NoSandbox, require_sandbox

    try:
        return require_sandbox() is not None
    except NoSandbox:
        return False


@pytest.fixture(autouse=True)
def _the_tests_own_programs_need_no_sandbox(has_sandbox, monkeypatch):
    if not has_sandbox:
        monkeypatch.setenv("RLWB_SANDBOX", "plain")


@pytest.fixture
def no_sandbox(_the_tests_own_programs_need_no_sandbox, monkeypatch, tmp_path_factory):
    """A machine with none, in child processes too, whose user has chosen nothing."""
    monkeypatch.delenv("RLWB_SANDBOX", raising=False)
    monkeypatch.setenv("PATH", str(folder := tmp_path_factory.mktemp("bin")))
    return folder
