"""Marks for written answers, and Gradescope."""

import csv
import json
import subprocess
import sys
import zipfile

import nbformat
import pytest

from rlworkbench.course.launch import MATERIAL
from rlworkbench_instructor.marking.sheets import sheets
from rlworkbench_instructor.marking.written import questions_in

pytestmark = pytest.mark.slow


def rows_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def graded(rlwb, tmp_path):
    """Two students hand in assignment 2, whose questions have 2, 4 and 2 points. One answers."""
    notebook = nbformat.read(MATERIAL / "exercises/assignments/a2_grpo.ipynb", 4)
    (tmp_path / "class").mkdir()
    nbformat.write(notebook, tmp_path / "class/blank.ipynb")
    first = next(cell for cell in notebook.cells if cell.source == "*Your answer.*")
    first.source = "=0, since\nevery ratio is 1"
    nbformat.write(notebook, tmp_path / "class/007.ipynb")
    assert rlwb("grade", tmp_path / "class", "--out", tmp_path / "grades")[0] == 0
    return tmp_path / "grades"


def test_an_answer_holds_only_what_its_student_wrote():
    for name, sheet in sheets().items():
        if sheet.questions:
            cells = nbformat.read(MATERIAL / f"exercises/assignments/{name}.ipynb", 4).cells
            first = next(i for i, cell in enumerate(cells) if cell.source == "*Your answer.*")
            cells[first].source = "Mine."
            cells.insert(first + 1, nbformat.v4.new_markdown_cell("## 2 more thoughts"))
            typed, *blank = (question.answer for question in questions_in(cells, sheet.given))
            assert typed == "Mine.\n\n## 2 more thoughts" and blank == [""] * len(blank), name
            assert all(question.answer for question in sheet.questions), name


def fill_in(folder, points, delimiter=",", title="", change=lambda rows: rows):
    rows = [r | {"points": p} for r, p in zip(rows_of(folder / "written.csv"), points, strict=True)]
    with (folder / "written.csv").open("w", encoding="utf-8", newline="") as file:
        file.write(title)
        table = csv.writer(file, delimiter=delimiter)
        table.writerows(
            [[name.title() for name in rows[0]], *(r.values() for r in change(rows)), []]
        )


@pytest.mark.parametrize(("delimiter", "half"), [(",", "1.5"), (";", "1,5"), ("\t", " 1.5")])
def test_written_marks_join_the_totals(rlwb, graded, delimiter, half):
    sheet = rows_of(graded / "written.csv")
    assert [row["answer"] for row in sheet] == ["'=0, since\nevery ratio is 1"] + [""] * 5
    assert [row["max_points"] for row in sheet] == list("224422")
    fill_in(graded, [half, 0, 4, "", 2, 0], delimiter, "Marked in March\n\n", lambda r: r[::-1])
    assert rlwb("totals", graded)[0] == 0
    found = [(r["name"], r["total"], r["max_total"]) for r in rows_of(graded / "totals.csv")]
    assert found == [("'007", "7.5", "15.0"), ("blank", "", "15.0")]


@pytest.mark.parametrize(
    ("first", "change", "named"),
    [
        (3, lambda rows: rows, "the most is 2"),
        ("1/2", lambda rows: rows, "should be a number"),
        (1, lambda rows: rows[1:], "Is one missing?"),
        (1, lambda rows: rows + rows[:1], "two rows"),
    ],
)
def test_a_slip_in_the_sheet_is_named(rlwb, graded, first, change, named):
    fill_in(graded, [first, 0, 0, 0, 0, 0], change=change)
    status, _, said = rlwb("totals", graded)
    assert status == 2 and named in said and not (graded / "totals.csv").exists()


def test_the_autograder_marks_a_submission_from_its_own_files(rlwb, tmp_path, has_sandbox):
    flags = ["--out", bundle := tmp_path / "bundle.zip", *([] if has_sandbox else ["--no-sandbox"])]
    assert rlwb("autograder", "02", "--cohort", 5, *flags)[0] == 0
    assert "exists already" in rlwb("autograder", "02", *flags)[2]
    root = tmp_path / "autograder"  # as Gradescope lays it out, with our Python for setup.sh's
    zipfile.ZipFile(bundle).extractall(root / "source")
    (root / "source/run_autograder").rename(root / "run_autograder")
    (root / "source/venv").symlink_to(sys.prefix)
    (root / "submission").mkdir()
    master = (MATERIAL / "exercises/solutions/02_grpo_by_hand.ipynb").read_text("utf-8")
    (root / "submission/mine.ipynb").write_text(master.replace("-min(", "-max("), "utf-8")
    (root / "submission/notes.pdf").touch()
    subprocess.run(["bash", root / "run_autograder"], check=True)
    tests = json.loads((root / "results/results.json").read_text())["tests"]
    assert {test["name"]: test["score"] for test in tests} == {
        "advantages": 1,
        "token_loss": 0,
        "group_size_for": 1,
    }
    assert "torch==" in (root / "source/requirements.txt").read_text()
