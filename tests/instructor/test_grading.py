import csv
import io
import json
import re
import shutil
import zipfile

import nbformat
import pytest

from rlworkbench.course import launch
from rlworkbench.course.checks import assess, fault_of
from rlworkbench.course.definitions import Cells
from rlworkbench_instructor.answers import candidates
from rlworkbench_instructor.marking import calls, submissions
from rlworkbench_instructor.marking.submissions import find_hand_ins

EXERCISES = launch.MATERIAL / "exercises"
MASTER = EXERCISES / "solutions/00_watch_a_model_learn.ipynb"
UNSOLVED = "00_exercises_watch_a_model_learn.ipynb"


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def hand_in(path, *more, without=None):
    """Lesson 00's solutions, with some cells added at the end or one taken out."""
    notebook = nbformat.read(MASTER, 4)
    notebook.cells = [c for c in notebook.cells if not (without and without in c.source)]
    notebook.cells += map(nbformat.v4.new_code_cell, more)
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)


def marks(rlwb, *arguments):
    status, result, error = rlwb("grade", *arguments, "--json")
    assert status == 0, error
    return {row["name"]: row for row in result["submissions"]}


@pytest.mark.slow
def test_solutions_get_full_marks_and_blanks_get_none(rlwb):
    shutil.copytree(EXERCISES, "warm-ups", ignore=shutil.ignore_patterns("assignments", "runs"))
    solved, blank = marks(rlwb, "warm-ups/solutions"), marks(rlwb, "warm-ups")
    assert len(blank) == len(solved) == len(launch.lessons()) + 1
    assert all(row["score"] == row["max_score"] >= 3 for row in solved.values())
    assert sum(row["max_score"] for row in blank.values()) >= 45
    assert {m["reason"] for row in blank.values() for m in row["exercises"]} == {"Not attempted."}


def test_a_fault_costs_its_exercise_or_its_student_only(rlwb, tmp_path, monkeypatch):
    monkeypatch.setattr(calls, "SECONDS", 4)
    known = "{'[1, 0, 0, 0]': [0.75, -0.25, -0.25, -0.25], '[1, 1]': [0, 0]}"
    faults = {
        "loop": ("def pushes(r):\n    while True: pass", "stopped after"),
        "crash": ("def pushes(r):\n    import os; os._exit(0)", "ended early"),
        "memory": ("def pushes(r):\n    return [0] * 10**10", "MemoryError"),
        "mistake": ("def pushes(r):\n    return r", "Failures should be pushed down"),
        "table": (f"def pushes(r):\n    return {known}.get(str(r))", "Does every path"),
        "boast": ("check = print\ndef pushes(r):\n    print('✓ Correct: pushes')", "gave None"),
        "peek": ("import rlworkbench.course as c\ndef pushes(r):\n    return c", "rlworkbench"),
        "keys": ("def pushes(r):\n    import rlworkbench_instructor", "absent when it is marked"),
    }
    for name, (source, _) in faults.items():
        hand_in(tmp_path / f"class/{name}.ipynb", source, 'check("pushes", pushes)')
    hand_in(tmp_path / "class/deleted.ipynb", without="def pushes")
    hand_in(tmp_path / "class/typo.ipynb", "def pushes(r:\n    pass", without="def pushes")
    faults |= {"deleted": ("", "cell deleted"), "typo": ("", "cannot be read as Python")}
    scratch = ["while True: pass", "rewards = 1 / 0", "%pip install x\n!ls", "((", "exit()"]
    hand_in(tmp_path / "class/untidy.ipynb", *scratch)
    for name, text in {
        "corrupt": MASTER.read_text()[:500],
        "odd": '{"nbformat": 4, "cells": [1]}',
    }.items():
        (tmp_path / f"class/{name}.ipynb").write_text(text)
    found = marks(rlwb, "class")
    assert {row["max_score"] for row in found.values()} == {3}
    for name, (_, reason) in faults.items():
        assert found[name]["score"] == 2 and reason in found[name]["exercises"][2]["reason"], name
    assert [name for name in found if "again" in str(found[name]["notes"])] == ["loop"]
    with (tmp_path / "grades/grades.csv").open(encoding="utf-8-sig") as file:
        points = {row["name"]: row["pushes"] for row in csv.DictReader(file)}
    assert (points["loop"], points["mistake"]) == ("", "0")
    assert [found[name]["score"] for name in ("untidy", "corrupt", "odd")] == [3, 0, 0]
    assert "cannot be read" in next((tmp_path / "grades/feedback").glob("*corrupt.txt")).read_text()


@pytest.mark.slow
def test_an_answer_may_use_helpers_numpy_and_torch(rlwb, tmp_path):
    cells = [
        "import numpy as np\nfrom math import *\nimport torch",
        "%%time\nSCORES = {}\nfor name in ['correct']:\n    SCORES[name] = 1",
        "def accuracy(found: Sequence):\n    return np.mean([SCORES.get(s, 0) for s in found])",
        "basket_chance = lambda chances: prod(chances)",
        "def pushes(rewards):\n    r = torch.tensor(rewards).float()\n    return r - r.mean()",
    ]
    hand_in(tmp_path / "mine.ipynb", *cells)
    assert [m["passed"] for m in marks(rlwb, "mine.ipynb")["mine"]["exercises"]] == [True] * 3


RIGHT = "def pushes(r):\n    return [x - sum(r) / len(r) for x in r]"
SCALED = RIGHT.replace("[x -", "[scale * x -")
BLANK = "def pushes(r):\n    raise NotImplementedError"
CHECK = 'check("pushes", pushes)'


def notebook_of(*cells):
    """A cell is its source, or its execution count and its source."""
    pairs = [(None, cell) if isinstance(cell, str) else cell for cell in cells]
    made = [nbformat.v4.new_code_cell(source, execution_count=count) for count, source in pairs]
    return nbformat.writes(nbformat.v4.new_notebook(cells=made))


def starting_with(line):
    return RIGHT.replace("\n", f"\n    {line}\n")


def test_what_the_check_saw_is_marked(rlwb, tmp_path):
    right = {
        "shadow": [RIGHT, CHECK, "sum = 0"],
        "result": [f"{RIGHT}\n{CHECK}\npushes = pushes([1, 0, 0])"],
        "set again": [SCALED, "scale = 1", CHECK, "scale = 2"],
        "run later": [(1, "scale = 1"), (4, "scale = 2"), (2, SCALED), (3, CHECK)],
        "run earlier": [(2, SCALED), (3, CHECK), (1, "scale = 1"), (4, "scale = 2")],
        "run again": [(4, "scale = 1"), (2, SCALED), (3, CHECK), (5, "sum = 0")],
        "deleted": ["sum = 0", "del sum", RIGHT, CHECK],
        "unchecked": [RIGHT, "len = 3"],
        "later answer": [BLANK, CHECK, RIGHT, "sum = 0"],
        "later helper": [SCALED, CHECK, "scale = 1"],
        "renamed": [BLANK, RIGHT.replace("pushes", "mine"), 'check("pushes", mine)'],
        "display": [starting_with("display(r)"), CHECK],
        "imported": ["from IPython.display import HTML, display", starting_with("display(HTML())")],
        "magics": ["%time scale = 1", SCALED.replace("\n", "\n    %who\n    r = %time list(r)\n")],
        "imports": ["import math, rlworkbench as rw", RIGHT.replace("sum", "math.fsum"), CHECK],
    }
    wrong = {"wrong": [BLANK, CHECK, "def pushes(r):\n    return r"], "blank": [BLANK, CHECK]}
    (tmp_path / "class").mkdir()
    for name, cells in (right | wrong).items():
        (tmp_path / f"class/{name}.ipynb").write_text(notebook_of(*cells))
    found = {name: row["exercises"][2] for name, row in marks(rlwb, "class").items()}
    assert {name: found[name]["reason"] for name in right if not found[name]["passed"]} == {}
    assert "Failures should be pushed down" in found["wrong"]["reason"]
    assert found["blank"]["reason"] == "Not attempted."


def test_the_same_program_is_tried_once():
    assert len(candidates(Cells([RIGHT, CHECK, "unused = 1"], [1, 2, 3]), "pushes")) == 1


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def test_no_student_vanishes(rlwb, tmp_path, monkeypatch):
    monkeypatch.setattr(submissions, "MAX_FILES", 40)
    work = notebook_of(RIGHT, CHECK)
    once = deep = zipped({"work/x.ipynb": work})
    for _ in range(submissions.MAX_NESTING):
        deep = zipped({"inner.zip": deep})
    files = {
        "loose.zip": once,
        "export.py": f"# In[1]:\n{RIGHT}\n{CHECK}\n# In[ ]:\n((\n# In[2]:\nsum = 0",
        "folder/work.ZIP": zipped({"inner.zip": once}),
        "canvas_101_5550_work.zip": once,
        "backup/a.ipynb": work,
        "backup/z.zip": zipped({"z.ipynb": notebook_of(BLANK)}),
        "backup/z.py": BLANK,
        "printed.pdf": "%PDF",
        "broken.zip": once[:50],
        "deep.zip": deep,
        "crowded.zip": zipped({f"{n}.txt": "" for n in range(35)}),
        "roster.csv": "name",
    }
    (tmp_path / "class.zip").write_bytes(zipped(files))
    found = marks(rlwb, "class.zip")
    paid = dict.fromkeys(["loose", "export", "folder", "canvas (101)", "backup"], 1)
    noted = {
        "printed": "printed.pdf cannot be marked",
        "broken": "Cannot unpack broken.zip",
        "deep": "too many zip files",
        "crowded": "over 40 files",
    }
    assert {name: row["score"] for name, row in found.items()} == paid | dict.fromkeys(noted, 0)
    for name, note in noted.items():
        assert note in " ".join(found[name]["notes"])


def test_only_what_an_answer_uses_is_kept():
    cells = ["a = 1; b = 2; c = []", "c.append(a)", "def f(b):\n    return c + [b]", "d = f(b)"]
    (program,) = candidates(Cells(cells), "f")
    assert re.findall(r"(\w) = ", program) == ["a", "c"] and "append" in program


@pytest.mark.parametrize(
    ("files", "students"),
    [
        (
            [
                "studenta_101_5550_x.ipynb",
                "studenta_LATE_101_5560_x-1.ipynb",
                "studentb_102_5551_x.pdf",
            ],
            {"studenta (101)": 2, "studentb (102)": 0},
        ),
        (
            [
                "Student A_11_assignsubmission_file_/x.IPYNB",
                "Student A_12_assignsubmission_file/y/x.ipynb.txt",
            ],
            {"Student A (11)": 1, "Student A (12)": 1},
        ),
        (
            [
                "Week 1_sa_attempt_2026-01-02-10-00-00_x.ipynb",
                "Week 1_sa_attempt_2026-01-02-10-00-00.txt",
            ],
            {"sa": 1},
        ),
        (
            [
                "week/a/x.ipynb",
                "week/a/.ipynb_checkpoints/x.ipynb",
                "week/b/x.py",
                "__MACOSX/week/._a",
            ],
            {"a": 1, "b": 0},
        ),
    ],
)
def test_platforms_downloads_are_read_zipped_or_not(tmp_path, files, students):
    with zipfile.ZipFile(tmp_path / "class.zip", "w") as archive:
        for file in files:
            archive.writestr(file, "{}")
    for source in ("class.zip", "unpacked"):
        found = find_hand_ins(tmp_path / source, tmp_path / "unpacked")
        assert {name: len(each.notebooks) for name, each in found.items()} == students


def test_names_stay_text_the_last_attempt_counts_and_nothing_is_replaced(rlwb, tmp_path):
    for name in ("=1+1", "007", 'é, "x"'):
        hand_in(tmp_path / "class" / name / "work-10.ipynb")
        shutil.copy(EXERCISES / UNSOLVED, tmp_path / "class" / name / "work-9.ipynb")
    marks(rlwb, "class"), marks(rlwb, "class", "--lesson", "0", "--lesson", "1")
    for folder, most in [("grades", "3"), ("grades-2", "6")]:
        with (tmp_path / folder / "grades.csv").open(encoding="utf-8-sig") as file:
            rows = [(row["name"], row["score"], row["max_score"]) for row in csv.DictReader(file)]
        assert rows == [(name, "3", most) for name in ("'007", "'=1+1", 'é, "x"')]
    assert "folder of its own" in rlwb("grade", "class", "--out", "grades")[2]
    assert "does not exist" in rlwb("grade", "nothing")[2]


@pytest.mark.slow
def test_a_release_has_no_solutions_and_its_own_inputs(rlwb, tmp_path):
    for cohort in (1, 2):
        assert rlwb("release", "--out", f"c{cohort}", "--cohort", cohort)[0] == 0
        shutil.rmtree(f"c{cohort}/exercises/assignments")  # they have tests of their own
        for same_for_all in ("docs/map.ipynb", "notebooks/worked_project.ipynb"):
            (tmp_path / f"c{cohort}" / same_for_all).unlink()
    texts = {p.relative_to(tmp_path).as_posix(): p.read_text() for p in tmp_path.rglob("*.ipynb")}
    assert len(texts) == 2 * (2 * len(launch.lessons()) + 1)
    assert not any("SOLUTION" in text or "statuses.count" in text for text in texts.values())
    assert not any("output_type" in text for text in texts.values())
    assert all(texts[name] != texts[f"c2{name[2:]}"] for name in texts if name.startswith("c1"))
    assert "seed = 2" in texts[f"c2/notebooks/{MASTER.name}"]
    given, result = re.search(
        r"basket_chance\((.*?)\)` should give `(.*?)`", texts[f"c1/exercises/{UNSOLVED}"]
    ).groups()
    a, b, c = eval(given)
    assert float(result) == pytest.approx(a * b * c, abs=1e-4)
    assert {row["score"] for row in marks(rlwb, "c1/exercises", "--cohort", 1).values()} == {0}
    copied = marks(rlwb, EXERCISES / "solutions/diagnosis.ipynb", "--cohort", 1)["diagnosis"]
    assert copied["score"] < 6 and assess("diagnose_a", lambda: fault_of("a", 1).title(), 1)[0]


def test_a_diagnosis_is_marked_on_the_cohort_that_its_check_used(rlwb, tmp_path):
    answers = [f"def diagnose_{run}():\n    return {fault_of(run, 2027)!r}" for run in "abcdef"]
    (tmp_path / "mine.ipynb").write_text(notebook_of("cohort = 2027", *answers))
    assert marks(rlwb, "mine.ipynb")["mine"]["score"] == 6
    other = marks(rlwb, "mine.ipynb", "--cohort", 1)["mine"]
    assert other["score"] < 6 and "says cohort = 2027" in other["notes"][0]


@pytest.mark.slow
def test_the_check_and_the_marker_apply_one_rule(rlwb, tmp_path):
    """Each answer is right. What it leans on decides whether it counts."""
    (tmp_path / "mine.py").write_text("ONE = 1")
    set_up = nbformat.read(EXERCISES / "solutions/assignments/a2_grpo.ipynb", 4).cells[2].source
    mask = "def response_mask(responses, end):\n    ends = (responses == END).long()\n"
    mask += "    return ends.cumsum(-1) - ends == 0"
    cells = [set_up, "import mine\nimport rlworkbench as rw\nPOLICY, scale = rw.load_policy, 1"]
    answers = {
        "response_mask": [mask],  # END comes from the pocket model's tokenizer
        "pushes": [SCALED.replace("scale", "bool(rw)"), SCALED],  # mended, and run again
        "accuracy": ["def accuracy(s):\n    return s.count(rw.Status.correct) / len(s)"],
        "basket_chance": ["import math\ndef basket_chance(c):\n    return math.prod(c) * mine.ONE"],
    }
    for name, attempts in answers.items():
        cells += [f'{attempt}\ncheck("{name}", {name})' for attempt in attempts]
    (tmp_path / "work.ipynb").write_text(notebook_of(*cells))
    executed = rlwb("run", "work.ipynb", "--json")[1]["notebooks"][0]["executed"]
    notebook = nbformat.read(executed, 4)
    notes = [o.metadata.rlworkbench for c in notebook.cells for o in c.outputs if o.get("metadata")]
    shown = {note["text"].partition(".")[0]: note["holds"] for note in notes}
    assert shown == {
        "response_mask": True,
        "pushes": True,
        "accuracy": False,
        "basket_chance": False,
    }
    notebook.cells = notebook.cells[:3]
    nbformat.write(notebook, tmp_path / "executed/assignment.ipynb")
    marked = [mark for row in marks(rlwb, "executed").values() for mark in row["exercises"]]
    assert {m["exercise"]: m["passed"] for m in marked if m["exercise"] in shown} == shown


SAVED = launch.MATERIAL / "tests/data/submission-ac5902f"


def without_shape(message):
    """That release did not say what shape it expected."""
    return message.partition(" Here it should return ")[0]


@pytest.mark.slow
def test_a_submission_from_the_last_release_gets_the_marks_that_it_gave(rlwb):
    """marks.json is what `rlwb grade --cohort 2027 --json` printed at commit ac5902f."""
    shutil.copytree(SAVED, "class/student")
    shutil.copytree(SAVED, "class/nobody", ignore=shutil.ignore_patterns("*"))
    student = marks(rlwb, "class", "--cohort", 2027)["student"]
    assert [mark.pop("mark_again") for mark in student["exercises"]] == [False] * 10
    for mark in student["exercises"]:
        mark["reason"] = without_shape(mark["reason"])
    assert student == json.loads((SAVED / "marks.json").read_text("utf-8"))


@pytest.mark.slow
def test_its_notebooks_still_run_and_their_checks_say_what_they_said(rlwb):
    def checks_in(path):
        outputs = (o for cell in nbformat.read(path, 4).cells for o in cell.get("outputs", ()))
        notes = (output.get("metadata", {}).get("rlworkbench", {}) for output in outputs)
        return [(without_shape(n["text"]), n["holds"]) for n in notes if n.get("kind") == "check"]

    saved = sorted(SAVED.glob("*.ipynb"))
    status, result, _ = rlwb("run", *saved, "--json")
    again = [checks_in(notebook["executed"]) for notebook in result["notebooks"]]
    assert status == 0 and again == [checks_in(path) for path in saved]
    assert [len(checks) for checks in again] == [3, 7]
