"""The regression tests: every lesson and solution, offline, with every claim holding."""

import ast
import json
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pandas as pd
import pytest
from safetensors.torch import load_file

import rlworkbench as rw
from rlworkbench import RepromptTemplate, train
from rlworkbench.course.launch import MATERIAL, lessons, readings
from rlworkbench.course.lesson import start_lesson

each_lesson = pytest.mark.parametrize("lesson", lessons(), ids=lambda path: path.stem)
DATA = Path(__file__).parents[1] / "data"
MOST_NAMES = 26


def is_folded(cell):
    """The settings are folded too, but they are there to be read."""
    is_hidden = cell.metadata.get("jupyter", {}).get("source_hidden", False)
    return is_hidden and "parameters" not in cell.metadata.get("tags", ())


def code_cells(lesson, folded):
    cells = nbformat.read(lesson, 4).cells
    return [cell.source for cell in cells if cell.cell_type == "code" and folded == is_folded(cell)]


def made_and_used(cells):
    nodes = [node for cell in cells for node in ast.walk(ast.parse(cell))]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    made = {node.name for node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    made |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    made |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    made |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return made, {node.id for node in names}


def taken_from_folded_cells(lesson):
    """A reader must know these too, so folding a cell cannot hide a name that is needed."""
    made, used = made_and_used(code_cells(lesson, folded=False))
    made_out_of_sight, _ = made_and_used(code_cells(lesson, folded=True))
    return (used - made) & made_out_of_sight


@pytest.fixture(autouse=True)
def _offline_on_one_core(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # two tests run at once, so each has one core


@pytest.mark.slow
@each_lesson
@pytest.mark.usefixtures("no_sandbox")  # as on Windows
def test_lesson_and_solutions(rlwb, tmp_path, monkeypatch, lesson):
    monkeypatch.setenv("PYTHONSTARTUP", str(Path(__file__).with_name("counting.py")))
    monkeypatch.setenv("RUNS_COUNTED_IN", str(counted := tmp_path / "counted"))
    monkeypatch.setenv("OPEN_CELLS", json.dumps(code_cells(lesson, folded=False)))
    monkeypatch.setenv("NAMES_COUNTED_IN", str(named := tmp_path / "named"))
    status, result, _ = rlwb(
        "run", lesson.name.partition("_")[0], "--solutions", "--out", tmp_path, "--json"
    )
    for notebook in result["notebooks"]:
        assert notebook["errors"] == []
        assert [claim["text"] for claim in notebook["claims"] if not claim["holds"]] == []
        assert len(notebook["claims"]) >= 3
        assert Path(notebook["executed"]).stat().st_size < 1_000_000
    assert (status, len(result["notebooks"])) == (0, 2)
    # At the gpu tier these would be pretrained runs, and the last cell makes one more.
    runs = counted.read_text().split()
    assert runs.count("tier") == (lesson.name[:3] in ("00_", "13_")), runs
    names = set(named.read_text().split()) | taken_from_folded_cells(lesson)
    assert 10 <= len(names) <= MOST_NAMES, sorted(names)


@pytest.mark.slow
def test_the_diagnosis_solutions(rlwb, tmp_path):
    path = MATERIAL / "exercises/solutions/diagnosis.ipynb"
    status, result, _ = rlwb("run", path, "--out", tmp_path, "--json")
    assert (status, len(result["notebooks"][0]["claims"])) == (0, 6)


@pytest.mark.slow
def test_lesson_05_at_the_laptop_tier(smollm, rlwb, tmp_path):
    """The pocket tier presses all the lab's buttons, and test_lab.py presses Train on SmolLM2."""
    flags = ["--tier", "laptop", "--leave-widgets", "--out", tmp_path, "--json"]
    status, result, _ = rlwb("run", "05", *flags)
    notebook = result["notebooks"][0]
    assert (status, notebook["errors"]) == (0, [])
    assert any("In the lab, on HuggingFaceTB/SmolLM2" in c["text"] for c in notebook["claims"])


@pytest.mark.slow
def test_sdpo_code_trains_smollm2_on_test_feedback(smollm, has_sandbox):
    if not has_sandbox:
        pytest.skip("a real model's code is run only in a sandbox")
    small = {"steps": 1, "prompts_per_step": 1, "num_generations": 2, "eval_problems": 1}
    small |= {"eval_samples": 1, "max_completion_length": 40, "teacher_eval_every": 0}
    run = train("sdpo-code", model=smollm, device="cpu", progress=False, **small)
    assert run.metrics["with_teacher"][0] > 0 and run.metrics["policy_version"][0] == 1
    adapter = load_file(run.folder / "adapter/adapter_model.safetensors")
    assert all(weight.any() for name, weight in adapter.items() if "lora_B" in name)
    assert (run.status, run.info["evaluator"]) == ("finished", "all_tests")


@pytest.mark.slow
def test_claims_about_learning_fail_at_learning_rate_0(rlwb, tmp_path):
    flags = ["--without-learning", "-p", "steps", "10", "--out", tmp_path, "--json"]
    status, result, _ = rlwb("run", "00", *flags)
    (notebook,) = result["notebooks"]
    assert (status, notebook["errors"]) == (0, [])
    assert [claim["holds"] for claim in notebook["claims"]] == [True, True]


@pytest.mark.slow
def test_a_claim_that_survives_rate_0_fails_that_run(rlwb, tmp_path):
    cells = [
        nbformat.v4.new_code_cell("learning_rate = 1", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell(
            "from rlworkbench import claim\n"
            "claim('It needs a rate.', learning_rate > 0, learning=True)\n"
            "claim('It is empty.', True, learning=True)\n"
            "claim('It is about something else.', False)"
        ),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path := tmp_path / "mine.ipynb")
    status, result, _ = rlwb("run", path, "--without-learning", "--out", tmp_path / "out", "--json")
    assert status == 1
    assert [claim["holds"] for claim in result["notebooks"][0]["claims"]] == [True, False]


@pytest.mark.slow
def test_a_format_1_student_notebook_runs_to_its_end_unfinished(rlwb, tmp_path):
    status, result, _ = rlwb("run", DATA / "student-v1.ipynb", "--out", tmp_path, "--json")
    executed = Path(result["notebooks"][0]["executed"]).read_text("utf-8")
    assert status == 0 and executed.count('"kind": "check"') == 3


@pytest.mark.slow
@each_lesson
def test_the_full_size_cell_trains_a_small_model(lesson, tmp_path, request):
    (cell,) = [
        c for c in nbformat.read(lesson, 4).cells if "full-size" in c.metadata.get("tags", ())
    ]
    if "lesson.critic()" in cell.source:
        model = request.getfixturevalue("smollm")
        namespace = {"rw": rw, "lesson": start_lesson("gpu", model=model), "tier": "gpu", "seed": 0}
        exec(cell.source, namespace := namespace | {"steps": 1 if "search" in cell.source else 2})
        found = namespace["full_run"].summary()
        assert (found["answered_by"], found["skipped"]) == (model, 0)
        return
    small = {"model": "pocket", "data": DATA / "problems.csv", "steps": 2, "instruction": ""}
    small |= {"prompts_per_step": 4, "eval_problems": 4}
    if "adakp" in cell.source:
        small |= {"data": tmp_path / "hinted.csv", "hint_samples": 2}
        rows = pd.read_csv(DATA / "problems.csv")
        rows.assign(hints="tea $5\npear $3").to_csv(small["data"], index=False)
    if "agent" in cell.source:
        small |= {"model": "pocket-agent", "data": "errands", "sft_steps": 1}
    namespace = {"rw": rw, "lesson": start_lesson("gpu", max_completion_length=16, **small)}
    namespace["lab"] = SimpleNamespace(template=RepromptTemplate)  # lesson 05 trains the lab's
    exec(cell.source, namespace)
    assert namespace["full_run"].metrics["tokens_trained"].sum() > 0


@pytest.mark.slow
def test_the_worked_project(rlwb, tmp_path):
    status, result, _ = rlwb("run", readings()[-1], "--out", tmp_path, "--json")
    assert (status, len(result["notebooks"][0]["claims"])) == (0, 5)
