"""The results that the lessons carry, the decks that show them, and the copy that has none."""

import base64
import re
import shutil

import nbformat
import pytest

from rlworkbench.course import launch
from rlworkbench.course.notebook_files import has_our_results
from rlworkbench_instructor.lesson_results import store_results
from rlworkbench_instructor.slides import slides_of


def outputs_in(path):
    return [o for cell in nbformat.read(path, 4).cells for o in cell.get("outputs", ())]


@pytest.mark.parametrize("lesson", launch.readings(), ids=lambda path: path.stem)
def test_a_lesson_carries_the_results_of_its_code_as_github_draws_them(lesson):
    assert has_our_results(notebook := nbformat.read(lesson, 4)), "run: make results"
    assert "widgets" not in notebook.metadata and lesson.stat().st_size < 500_000
    kinds = {kind for output in outputs_in(lesson) for kind in output.get("data", {})}
    assert {"image/png"} <= kinds <= {"image/png", "text/html", "text/plain"}
    assert not re.search(r"Does not hold|<script|/(?:home|tmp|Users)/", lesson.read_text("utf-8"))


def test_a_students_notebooks_have_no_results(tmp_path):
    notebooks = [*launch.working_copy(tmp_path).rglob("*.ipynb")]
    assert len(notebooks) > 40 and [path for path in notebooks if outputs_in(path)] == []


def test_a_lesson_that_someone_has_changed_or_run_keeps_its_outputs(tmp_path):
    for change in ({"source": "mine = 1"}, {"execution_count": 1}):
        notebook = nbformat.read(launch.lessons()[0], 4)
        notebook.cells[1].update(change)
        nbformat.write(notebook, path := tmp_path / "mine.ipynb")
        with launch.to_work_in({"mine.ipynb": path}) as files:
            assert outputs_in(files["mine.ipynb"])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_figure_and_an_explorer_become_pictures(tmp_path):
    sources = [
        "from rlworkbench import ui",
        "bars = lambda n: ui.bars({'a': n}, f'n is {n}', 'x', 'y')\nbars(1)",
        "ui.explorer(bars, n=ui.slider('n', 2, 0, 3))",
        r"ui.table({'code': ['if a:\n  b']})",
    ]
    cells = [*map(nbformat.v4.new_code_cell, sources)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path := tmp_path / "mine.ipynb")
    store_results([path], tmp_path / "executed")
    pictures = [output.data for output in outputs_in(path) if "image/png" in output.get("data", {})]
    assert [picture["text/plain"] for picture in pictures] == ["n is 1", "n is 2"]
    first, second = (base64.b64decode(picture["image/png"]) for picture in pictures)
    assert first != second and len(first) > 1000 and has_our_results(nbformat.read(path, 4))
    assert "if a:<br>&nbsp;&nbsp;b" in outputs_in(path)[-1].data["text/html"]


@pytest.mark.parametrize("lesson", launch.lessons(), ids=lambda path: path.stem)
def test_a_deck_has_every_formula_and_quiz_question(lesson):
    text = "\n".join(cell.source for slide in slides_of(lesson) for cell in slide)
    prose = (c.source for c in nbformat.read(lesson, 4).cells if c.cell_type == "markdown")
    formulas = re.findall(r"(?m)^\$\$.*\$\$", "\n".join(prose))
    assert [formula for formula in formulas if formula not in text] == []
    assert text.count("<summary>Answer</summary>") == 3 and "claim(" not in text


def test_a_method_too_long_for_a_slide_goes_on_to_the_next():
    (lesson,) = (path for path in launch.lessons() if path.name.startswith("08"))
    (code,) = (c.source for c in nbformat.read(lesson, 4).cells if c.source.startswith("class My"))
    shown = [slide[-1].source for slide in slides_of(lesson)]
    assert all(f"```python\n{part}\n```" in shown for part in code.split("\n\n"))


@pytest.mark.slow
def test_one_command_makes_a_deck(rlwb, tmp_path):
    assert rlwb("slides", "3B", "--out", tmp_path / "decks")[0] == 0
    deck = (tmp_path / "decks/03b_preferences.html").read_text("utf-8")
    assert deck.count("<section") > 20 and deck.count("data:image/png") >= 3
    assert deck.count('display="block"') == 7 and "$$" not in deck.partition("<body")[2]
    assert rlwb("slides", "99", "--out", tmp_path / "other")[0] == 2
