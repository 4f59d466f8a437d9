"""A student's check works from stored results, which are the masters' own."""

import json

import pytest

from rlworkbench.course import checks
from rlworkbench.course.stages import JUDGES
from rlworkbench_instructor.keys.mistakes import MISTAKES
from rlworkbench_instructor.keys.results import solution
from rlworkbench_instructor.marking.sheets import sheets


def test_the_stored_results_are_current(rlwb, tmp_path, monkeypatch):
    stored = json.loads(checks.STORED.read_text("utf-8"))
    monkeypatch.setattr(checks, "STORED", tmp_path / "checks.json")
    assert rlwb("store-checks")[0] == 0
    current = json.loads(checks.STORED.read_text("utf-8"))
    assert stored["warm_ups"] == current["warm_ups"], "run: rlwb store-checks"
    assert stored["stages"].keys() == current["stages"].keys(), "run: rlwb store-checks"
    for stage in MISTAKES:  # another processor rounds differently
        then, now = (list(each["stages"][stage].values()) for each in (stored, current))
        assert checks.same(now, then), f"{stage}: run rlwb store-checks"


def test_each_stage_is_either_compared_or_judged():
    asked = [stage for sheet in sheets().values() if sheet.has_stages for stage in sheet.exercises]
    assert sorted(asked) == sorted([*MISTAKES, *JUDGES])


@pytest.mark.slow
@pytest.mark.parametrize("stage", MISTAKES)
def test_a_check_passes_the_master_and_names_each_known_mistake(stage):
    assert checks.assess(stage, solution(stage)) == (True, "This stage passes.")
    for old, new, hint in MISTAKES[stage]:
        holds, message = checks.assess(stage, solution(stage, old, new))
        assert holds is False and message.startswith(f"{hint} Here it should return "), new
