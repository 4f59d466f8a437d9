import json
import re
from itertools import product

import nbformat
import pytest

from rlworkbench import UserError
from rlworkbench.course.checks import LETTERS, assess, cases_for
from rlworkbench.course.launch import MATERIAL
from rlworkbench_instructor.keys.varied import INPUTS, varied_inputs
from rlworkbench_instructor.keys.warm_ups import WARM_UPS
from rlworkbench_instructor.masters import student_place, student_version, warm_ups


def functions_checked_in(path):
    found = {}
    namespace = {"check": lambda name, function, *_: found.update({name: function})}
    for cell in nbformat.read(path, 4).cells:
        if cell.cell_type == "code" and "broken_run" not in cell.source:
            exec(cell.source.replace("from rlworkbench.course import check", ""), namespace)
    return found


@pytest.mark.parametrize("lesson", warm_ups(), ids=lambda path: path.stem)
def test_student_notebooks_are_their_masters_with_blanks(lesson):
    student, master = MATERIAL / "exercises" / student_place(lesson, lesson.parent), lesson
    assert nbformat.read(student, 4) == student_version(nbformat.read(master, 4), ""), (
        "run: make exercises"
    )
    solved, blank = functions_checked_in(master), functions_checked_in(student)
    assert len(solved) >= 3
    assert all(assess(name, solved[name])[0] is True for name in solved)
    assert all(assess(name, blank[name])[0] is None for name in solved)
    assert len(
        re.findall(r"Difficulty [123] of 3 · \d+ minutes", master.read_text("utf-8"))
    ) == len(solved)
    for name, cohort in product(solved.keys() & WARM_UPS.keys(), range(30)):
        assert name in INPUTS
        for arguments in varied_inputs(name, cohort, 6):
            json.dumps(solved[name](*arguments), allow_nan=False)  # every cohort has an answer


@pytest.mark.parametrize("name", [*WARM_UPS, *(f"diagnose_{letter}" for letter in LETTERS)])
def test_each_known_mistake_gets_its_own_hint(name):
    cases = cases_for(name)
    assert any(case.mistakes for case in cases)
    for case in cases:
        for wrong, hint in case.mistakes:

            def attempt(*arguments, case=case, wrong=wrong):
                return (
                    wrong
                    if arguments == case.arguments
                    else next(c.expected for c in cases if c.arguments == arguments)
                )

            passed, message = assess(name, attempt)
            assert passed is False and message.endswith(hint)


def test_a_crash_or_nonsense_is_a_message_not_an_exception():
    assert "ZeroDivisionError" in assess("accuracy", lambda statuses: 1 / 0)[1]
    assert "return" in assess("accuracy", lambda statuses: None)[1]
    assert assess("pushes", lambda rewards: "abcd")[0] is False


def test_a_misspelt_marker_does_not_leak_a_solution():
    cell = nbformat.v4.new_code_cell("### BEGIN SOLUTION\nx = 1\n## END SOLUTION")
    with pytest.raises(UserError, match="cell 1"):
        student_version(nbformat.v4.new_notebook(cells=[cell]), "master")


def test_an_answer_typed_into_an_exercise_is_never_blanked(rlwb, tmp_path):
    command = ["exercises", MATERIAL / "exercises/solutions", tmp_path]
    assert rlwb(*command)[0] == rlwb(*command)[0] == 0
    mine = tmp_path / "00_exercises_watch_a_model_learn.ipynb"
    mine.write_text(answered := mine.read_text().replace("raise NotImplementedError", "return 1"))
    status, _, said = rlwb(*command)
    assert status == 2 and mine.name in said and mine.read_text() == answered
