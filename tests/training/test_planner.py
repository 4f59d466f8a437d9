"""The planner, on machines that are described and not present."""

import re
import sys
from pathlib import Path
from types import SimpleNamespace

import gpu_estimates
import pytest

import rlworkbench as rw
from rlworkbench.core.store import runs_folder
from rlworkbench.course import keep_runs_on_drive, start_lesson
from rlworkbench.course.launch import lessons
from rlworkbench.policy import hardware, memory, vllm_sampler
from rlworkbench.policy.hardware import Machine
from rlworkbench.r2po import local_model
from rlworkbench.r2po.settings import CommonSettings
from rlworkbench.training import memory_planner
from rlworkbench.training.memory_planner import PRESETS, plan
from rlworkbench.training.recipe_files import at_full_size
from rlworkbench.training.setup import Setup

MACHINES = {
    "T4": PRESETS["16gb"].machine,
    "24 GB": PRESETS["24gb"].machine,
    "80 GB": PRESETS["80gb"].machine,
    "Mac": Machine("mps", 16 * 2 / 3, False, 16),
}


@pytest.fixture
def on(monkeypatch):
    """Pretend to be one of MACHINES, with vLLM where there is CUDA. No weights may be loaded."""

    def pretend(name):
        machine = MACHINES[name]
        monkeypatch.setattr(hardware, "machine", lambda *_, **__: machine)
        monkeypatch.setattr(hardware, "available_devices", lambda: [machine.kind, "cpu"])
        return machine

    monkeypatch.delenv(vllm_sampler.PYTHON, raising=False)
    monkeypatch.setattr(vllm_sampler, "find_spec", lambda _: True)
    monkeypatch.setattr(vllm_sampler, "version", lambda _: "0.32.0")
    monkeypatch.setattr(vllm_sampler, "driver_version", lambda: 580)
    monkeypatch.setattr(memory, "free_memory", lambda: None)
    monkeypatch.setattr("rlworkbench.policy.model._load", lambda *_: pytest.fail("a download"))
    return pretend


def test_every_full_size_cell_fits_every_machine_and_an_hour_as_the_docs_say():
    found = gpu_estimates.entries()
    assert len(found) == len(lessons())
    assert all(entry.memory.fits for by_card in found.values() for entry in by_card.values())
    assert all(max(by_card["T4"].minutes) < 60 for by_card in found.values())
    table = gpu_estimates.table(found)
    manual = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text("utf-8")
    assert table in manual, f"docs/scaling.md should hold:\n{table}"


@pytest.mark.parametrize(
    ("name", "recipe", "settings", "advice"),
    [
        (
            "T4",
            "sdpo-code",
            {"model": "Qwen/Qwen3-4B", "dtype": "float32"},
            {"model": "Qwen/Qwen3-1.7B"},
        ),
        ("24 GB", "sft-gsm8k", {"lora_rank": 0}, {"lora_rank": 16}),
        (
            "T4",
            "grpo-gsm8k",
            {"micro_batch_tokens": 65536, "gradient_checkpointing": False},
            {"micro_batch_tokens": None, "gradient_checkpointing": None},
        ),
        ("24 GB", "sdpo-code", {memory_planner._SHARE: 0.1}, {memory_planner._SHARE: None}),
        ("Mac", "grpo-gsm8k", {"model": "Qwen/Qwen3-4B"}, {"model": "Qwen/Qwen3-1.7B"}),
    ],
)
def test_what_cannot_fit_is_refused_with_a_setting_that_fits(on, name, recipe, settings, advice):
    on(name)
    with pytest.raises(
        rw.UserError, match=f"{re.escape(memory.advice(advice))}.*check_memory=false"
    ):
        _ = Setup(rw.load_recipe(recipe, **settings), use="training").policy
    for mended in (advice, {"check_memory": False}):
        memory_planner.prepare(rw.load_recipe(recipe, **settings | mended), "training")


def test_host_ram_is_counted():
    recipe = rw.load_recipe("sdpo-code", model="Qwen/Qwen3-4B")
    small, large = (plan(recipe, Machine("cuda", 79, True, host)).estimate for host in (8, 64))
    assert small.total < small.available and not small.fits and large.fits


def test_vllm_gets_a_share_that_holds_its_model_or_gives_way_and_is_closed(on, caplog, monkeypatch):
    closed, large = [], "Qwen/Qwen3-4B"
    monkeypatch.setattr(memory_planner, "close_engine", lambda: closed.append(True))
    on("80 GB")
    how = memory_planner.prepare(rw.load_recipe("sdpo-code", model=large), "training")
    assert how.sampler == "vllm" and how.vllm_gpu_memory_utilization * 79 > 7.49 + 0.56
    closed.clear()
    memory_planner.prepare(rw.load_recipe("sdpo-code", model=large, seed=1), "training")
    assert not closed
    on("T4")
    how = memory_planner.prepare(rw.load_recipe("sdpo-code", model=large), "training")
    assert how.sampler == "builtin" and "vLLM cannot run this here" in caplog.text and closed


@pytest.mark.parametrize(
    ("family", "on_a_t4"), [("qwen3", "vllm"), ("gemma2", "builtin"), ("gemma3_text", "builtin")]
)
def test_a_family_that_vllm_refuses_in_float16_is_known_by_its_config(
    on, tiny_model, family, on_a_t4
):
    model = str(tiny_model(family, intermediate_size=32, num_key_value_heads=2, head_dim=16))
    for name, sampler in (("24 GB", "vllm"), ("T4", on_a_t4)):
        on(name)
        how = memory_planner.prepare(rw.load_recipe("grpo-gsm8k", model=model), "training")
        assert how.sampler == sampler
    if on_a_t4 == "builtin":
        insisting = rw.load_recipe("grpo-gsm8k", model=model, **{memory_planner._SHARE: 0.3})
        with pytest.raises(
            rw.UserError, match=f"refuses float16.*leave out {memory_planner._SHARE}"
        ):
            memory_planner.prepare(insisting, "training")


def test_a_cpu_is_never_refused_and_its_settings_are_left_alone():
    recipe = rw.load_recipe(
        "grpo-gsm8k", model="Qwen/Qwen2.5-7B-Instruct", lora_rank=0, device="cpu"
    )
    assert memory_planner.prepare(recipe, "training") == memory_planner.Resources(sampler="vllm")


def test_the_local_critic_is_refused_before_its_download(on):
    on("T4")
    with pytest.raises(rw.UserError, match=r"set llm=Qwen/Qwen2\.5-1\.5B"):
        local_model.LocalModel(
            "Qwen/Qwen2.5-7B-Instruct", CommonSettings(environment="CartPole-v1")
        )


def test_a_mac_gets_the_trial_and_a_smaller_critic(on):
    on("Mac")
    assert [rw.load_recipe("grpo-gsm8k", **named).steps for named in ({}, {"steps": 64})] == [4, 64]
    assert start_lesson("gpu").critic() == "Qwen/Qwen3-1.7B"
    on("T4")
    assert start_lesson("gpu").critic() == "HuggingFaceTB/SmolLM3-3B"
    assert start_lesson("pocket").critic() is None


@pytest.mark.parametrize(
    ("driver", "installed", "reason"),
    [
        (550, "0.32.0", "driver 580 or later, and this one is 550"),
        (550, None, "driver 580"),
        (550, "0.32.0+cu129", None),
        (580, "0.32.0", None),
        (580, None, 'pip install "vllm'),
    ],
)
def test_vllm_is_used_or_offered_only_where_the_driver_suits(
    on, monkeypatch, capsys, driver, installed, reason
):
    on("T4")
    monkeypatch.setattr(vllm_sampler, "driver_version", lambda: driver)
    monkeypatch.setattr(vllm_sampler, "find_spec", lambda _: installed)
    monkeypatch.setattr(vllm_sampler, "version", lambda _: installed)
    start_lesson("gpu")
    said = capsys.readouterr().out
    assert reason in said if reason else "vLLM" not in said
    assert plan(rw.load_recipe("grpo-gsm8k"), MACHINES["T4"]).resources.sampler == (
        "builtin" if reason else "vllm"
    )


def test_an_engine_on_a_large_card_samples_a_step_in_one_wave():
    recipe = at_full_size("grpo-gsm8k")
    resources = plan(recipe, MACHINES["80 GB"], elsewhere=True).resources
    assert resources.vllm_sequences >= recipe.prompts_per_step * recipe.num_generations


def test_in_colab_runs_can_be_kept_on_drive(on, monkeypatch, capsys, tmp_path):
    on("T4")
    mounted = []
    colab = SimpleNamespace(drive=SimpleNamespace(mount=mounted.append))
    monkeypatch.setitem(sys.modules, "google.colab", colab)
    monkeypatch.setenv("COLAB_RELEASE_TAG", "any")
    monkeypatch.setattr("rlworkbench.course.lesson._DRIVE", drive := tmp_path / "drive")
    start_lesson("gpu")
    assert "keep_runs_on_drive" in capsys.readouterr().out
    keep_runs_on_drive()
    start_lesson("gpu")
    assert "keep_runs_on_drive" not in capsys.readouterr().out
    assert mounted == [str(drive)] and runs_folder().is_relative_to(drive / "MyDrive")
