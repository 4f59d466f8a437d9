"""Programs that follow the manual of commit ac5902f keep working."""

import inspect
import json
import re
import shutil
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd
import pytest
from transformers import AutoModelForCausalLM

import rlworkbench as rw
from rlworkbench import ui
from rlworkbench.experiments import hacks
from rlworkbench.tasks import market
from rlworkbench.training import recipe_files

RELEASED = Path(__file__).parent / "data" / "released"
INTERFACE = json.loads((RELEASED / "interface.json").read_text())
_, *_pages = (RELEASED / "examples.md").read_text().split("\n## ")
EXAMPLES = {page.split()[0]: re.findall(r"```python\n(.*?)```", page, re.S) for page in _pages}


@pytest.mark.parametrize("name", INTERFACE["names"])
def test_a_name_takes_its_parameters_in_their_order(name):
    value, then = resolve_name(name), INTERFACE["names"][name]
    now = inspect.signature(value).parameters if then else {}
    assert callable(value) and [parameter for parameter in now if parameter in then] == then


@pytest.mark.parametrize("command", INTERFACE["commands"])
def test_a_command_takes_its_flags(command, rlwb, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    status, text, _ = rlwb(command, "--help")
    assert status == 0
    assert set(INTERFACE["commands"][command]) <= set(re.findall(r"-[\w-]+", text))


def test_settings_keep_their_defaults_and_built_in_names_stay():
    defaults = json.loads(json.dumps(rw.load_recipe({}).to_dict()))
    assert {name: defaults[name] for name in INTERFACE["defaults"]} == INTERFACE["defaults"]
    assert [rw.load_recipe(name).name for name in INTERFACE["recipes"]] == INTERFACE["recipes"]
    for method in INTERFACE["methods"]:
        assert rw.load_recipe({}, method=method, teacher_model="pocket").method == method
    assert set(INTERFACE["tasks"]) <= set(resolve_name("rlworkbench.tasks.task:BUILT_IN"))
    assert set(INTERFACE["verifiers"]) <= set(resolve_name("rlworkbench.tasks.verifiers:VERIFIERS"))


@pytest.fixture
def short_runs(monkeypatch):
    """Every recipe takes a few small steps of a pocket model, in this process."""
    validate = recipe_files._validate

    def shortened(settings, source):
        settings = settings | {"prompts_per_step": 2, "eval_problems": 4, "eval_samples": 1}
        settings["steps"] = min(2, settings.get("steps", 2))
        if not str(settings.get("model", "/")).startswith(("pocket", "/", "runs")):
            settings["model"] = "pocket-agent" if settings.get("tools") else "pocket"
        return validate(settings, source)

    monkeypatch.setattr(recipe_files, "_validate", shortened)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")


@pytest.fixture(scope="module")
def ten_steps(quick, tmp_path_factory):
    return rw.train(quick, steps=10, out=tmp_path_factory.mktemp("ten"), progress=False)


def pay(response, gold):
    return rw.check_answer(response, gold).score


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in EXAMPLES if page != "extending.md"])
def test_a_pages_examples_run(page, ten_steps, quick, short_runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    baskets = market.baskets(staples=True)[0][:30]
    pd.DataFrame({"question": p.prompt, "answer": p.answer} for p in baskets).to_csv("mine.csv")
    for name in ("grpo-market-seed0", "a", "b"):
        shutil.copytree(ten_steps.folder, f"runs/{name}")
    the_readers_own = {
        "run": ten_steps,
        "recipe": quick,
        "base_model": "pocket",
        "pay": pay,
        "my_judge": lambda response: 0.5,
        "feedback": lambda response: 1.0,
        "PRICES": {},
    }
    names = {"rw": rw, "ui": ui, "hacks": hacks, "AutoModelForCausalLM": AutoModelForCausalLM}
    names |= the_readers_own
    assert EXAMPLES[page]
    for example in EXAMPLES[page]:
        # These three are only sizes, which a recipe does not hold.
        example = example.replace("problems=16", "problems=1").replace("range(5)", "range(1)")
        exec(example.replace("pass_at(4)", "pass_at(1)"), names)


@pytest.mark.slow
def test_the_guides_examples_run_in_order(tmp_path, monkeypatch, rlwb):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in EXAMPLES["extending.md"]:
        exec(example, names)
    assert names["accuracy"] == names["run"].heldout_after
    assert names["ordered"].metrics["reach"].tolist() == [32, 64, 96]
    assert rlwb("run", "mine.ipynb", "-p", "seed", "7")[0] == 0
