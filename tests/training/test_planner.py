"""The planner, on machines that are described and not present."""

import re
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import nbformat
import pytest

import rlworkbench as rw
from rlworkbench.course import start_lesson
from rlworkbench.course.launch import lessons
from rlworkbench.policy import hardware, memory, vllm_sampler
from rlworkbench.policy.hardware import Machine
from rlworkbench.r2po import local_model
from rlworkbench.r2po.settings import CommonSettings
from rlworkbench.sdpo.template import RepromptTemplate
from rlworkbench.training import memory_planner
from rlworkbench.training.memory_planner import PRESETS, plan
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
    monkeypatch.setattr(memory, "free_memory", lambda: None)
    monkeypatch.setattr("rlworkbench.policy.model._load", lambda *_: pytest.fail("a download"))
    return pretend


@pytest.fixture
def asked(monkeypatch):
    """What the lessons would have run."""
    calls = []

    def record(first, **settings):
        calls.append(settings.get("llm") or rw.load_recipe(first))
        return SimpleNamespace(status="not run")

    for name in (
        "training.session.train",
        "r2po.search.search_policy",
        "r2po.probe.probe_salience",
    ):
        monkeypatch.setattr(f"rlworkbench.{name}", record)
    monkeypatch.setattr("rlworkbench.ui.LivePlot", MagicMock())
    return calls


def entry(model, found, how=""):
    assert found.fits, found
    name = re.sub(r".*/|-Instruct", "", model)
    return f"{name}{how}: {found.total:.1f} + {found.host:.1f}"


def test_every_full_size_cell_fits_every_machine_as_the_docs_say(on, asked, capsys, caplog):
    rows = {}
    for name in MACHINES:
        machine = on(name)
        lesson = start_lesson("gpu")
        for path in lessons():
            cells = [c.source for c in nbformat.read(path, 4).cells if c.cell_type == "code"]
            (cell,) = [source for source in cells if "lesson.full_size" in source]
            capsys.readouterr(), caplog.clear()
            exec(cell, {"lesson": lesson, "lab": SimpleNamespace(template=RepromptTemplate)})
            ran, said = asked.pop(), capsys.readouterr().out + caplog.text
            if isinstance(model := ran, str):
                text = entry(model, local_model.estimate(model, machine))
            else:
                model, found = ran.model, plan(ran, machine)
                text = entry(model, found.estimate, ", vLLM" * (found.resources.sampler == "vllm"))
                assert ("this is a trial" in said) == (name == "Mac")
            assert model in cell or (model in said and re.search("Cut down|a trial", said))
            rows.setdefault(path.name.split("_")[0], []).append(text)
        lab = lesson.on("sdpo").model_copy(update={"lora_rank": 0, "sampler": "builtin"})
        text = entry(lab.model, plan(lab, machine, "inference").estimate)
        rows.setdefault("05's lab", []).append(text)
    alike = {}
    for label, row in rows.items():
        alike.setdefault(" | ".join(row), []).append(label)
    table = "\n".join(f"| {', '.join(labels)} | {row} |" for row, labels in alike.items())
    manual = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text("utf-8")
    assert table in manual, f"docs/scaling.md should hold:\n{table}"


@pytest.mark.parametrize(
    ("name", "recipe", "settings", "advice"),
    [
        ("T4", "sdpo-code", {}, {"model": "Qwen/Qwen3-1.7B"}),
        ("24 GB", "grpo-gsm8k", {"lora_rank": 0}, {"lora_rank": 16}),
        ("T4", "grpo-gsm8k", {"micro_batch_tokens": 65536}, {"micro_batch_tokens": None}),
        ("24 GB", "sdpo-code", {memory_planner._SHARE: 0.3}, {memory_planner._SHARE: None}),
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
    closed = []
    monkeypatch.setattr(memory_planner, "close_engine", lambda: closed.append(True))
    on("80 GB")
    how = memory_planner.prepare(rw.load_recipe("sdpo-code"), "training")
    assert how.sampler == "vllm" and how.vllm_gpu_memory_utilization * 79 > 7.49 + 0.56
    closed.clear()
    memory_planner.prepare(rw.load_recipe("sdpo-code", seed=1), "training")
    assert not closed
    on("T4")
    how = memory_planner.prepare(rw.load_recipe("sdpo-code", model="Qwen/Qwen3-1.7B"), "training")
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
    with pytest.raises(rw.UserError, match=r"set llm=Qwen/Qwen3-1\.7B"):
        local_model.LocalModel("Qwen/Qwen3-4B", CommonSettings(environment="CartPole-v1"))


def test_a_named_setting_beats_the_trial_and_a_smaller_model(on, asked):
    on("Mac")
    lesson = start_lesson("gpu")
    lesson.full_size("grpo-gsm8k", steps=300, may_shrink=False)
    lesson.full_size("grpo-gsm8k", steps=300, may_shrink=True)
    assert [recipe.steps for recipe in asked] == [300, 4]
    on("T4")
    lesson.full_size("sdpo-code", model="Qwen/Qwen3-4B", may_shrink=False)
    assert asked[-1].model == "Qwen/Qwen3-4B"


def test_a_search_keeps_every_none_but_that_of_its_model(monkeypatch):
    monkeypatch.setattr("rlworkbench.r2po.search.search_policy", lambda _, **given: given)
    given = start_lesson("laptop", llm="any").full_size_search("Any", llm=None, warmup=None)
    assert "SmolLM2" in given["llm"] and given["warmup"] is None
