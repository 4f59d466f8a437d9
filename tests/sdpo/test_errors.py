"""Feedback that is an attempt's own error: from the small API, and from a JSON Schema validator."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import rlworkbench as rw
from rlworkbench.course import load_study
from rlworkbench.rlvr.verifiers.schema import check_schema
from rlworkbench.sdpo.bench import Bench, lab_recipe
from rlworkbench.sdpo.feedback import find_feedback
from rlworkbench.tasks import api

GOLD = 'flight(goal="Paris")'


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (" flight(goal = 'Paris')\n", ""),
        ("I would fly.", "AssertionError: Expected 'flight'"),
        ('hotel(venue="Paris")', "AssertionError: Expected 'flight'"),
        ('flight(city="Paris")', "TypeError: flight() missing 1 required keyword-only argument"),
        ('flight("Paris")', "TypeError"),
        ('flight(goal="Rome")', "ValueError"),
        ('flight(goal="Paris", seats=2)', "ValueError"),
        ('flight(goal="Paris") or hotel()', "ValueError"),
        ('flight(goal="Paris", *more)', "ValueError"),
        ('flight(goal="Paris")' + " " * 2000 + "and more", "ValueError"),
        ('flight(goal="Par" + "is")', "ValueError"),
    ],
    ids=lambda value: value[:40],
)
def test_a_call_gets_the_error_of_its_first_fault(call, error):
    verdict = api.check_call(call, GOLD)
    assert (verdict.status == "correct") == (not error) and verdict.evidence.startswith(error)


@given(st.sampled_from(["", "flight(", "flight(goal="]), st.text(max_size=30))
def test_no_error_shows_the_city_or_a_call(start, rest):
    evidence = api.check_call(start + rest, GOLD).evidence
    assert "Paris" not in evidence and "goal=" not in evidence


def test_the_teachers_wording_has_none_of_the_apis_names_and_no_split_shares_a_city():
    wording = rw.load_recipe("sdpo-errors").template.text_of("reprompt_template")
    cities = [{problem.answer.split('"')[1] for problem in split} for split in api.requests()]
    assert sum(map(len, cities)) == len(set.union(*cities))
    for name in (*api.KEYWORDS, *api.KEYWORDS.values(), *set.union(*cities)):
        assert name not in wording


def test_a_false_error_has_the_same_form_and_other_names():
    problem, call = rw.Problem("?", GOLD), 'flight(city="Paris")'
    false = find_feedback("wrong", "api")(call, problem, api.check_call(call, GOLD))
    assert false == api.MISSING.format("flight", "tbny")


def test_the_recorded_runs_meet_the_headline():
    found = load_study("sdpo-errors")
    reached = found.values("SDPO").median()
    assert found.values("SDPO", "heldout_before").max() <= 0.1 and reached >= 0.6
    for arm in found.arms[1:]:
        assert found.values(arm).max() <= reached - 0.3
        assert found.values(arm, "samples").equals(found.values("SDPO", "samples"))


SCHEMA = {
    "type": "object",
    "properties": {"town": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["town"],
}


@pytest.mark.parametrize("written", [dict, json.dumps])
@pytest.mark.parametrize(
    ("response", "gold", "status", "evidence"),
    [
        ('```json\n{"town": "Oslo"}\n```', '{"town": "Oslo"}', "correct", ""),
        ('{"city": "Oslo"}', '{"town": "Oslo"}', "wrong", "'town' is a required property"),
        ('{"town": "x", "days": "2"}', "any", "wrong", "$.days: '2' is not of type 'integer'"),
        ('{"town": "Rome"}', '{"town": "Oslo"}', "wrong", "It fits the schema, but is not what"),
        ('{"town": "Rome"}', "Any", "correct", ""),
        ('{"town": "Os', "any", "invalid", "The reply is not JSON"),
    ],
)
def test_the_evidence_is_the_validators(written, response, gold, status, evidence):
    verdict = check_schema(response, rw.Problem("?", gold, extra={"Schema": written(SCHEMA)}))
    assert verdict.status == status and verdict.evidence.startswith(evidence)
    assert status == "correct" or "Oslo" not in verdict.evidence


@pytest.mark.parametrize(
    ("extra", "cause"),
    [
        ({}, "needs a column called schema"),
        ({"schema": "{"}, "is not a JSON Schema"),
        ({"schema": {"type": "text"}}, "is not a JSON Schema"),
        ({"schema": {"$ref": "other.json"}}, "Nothing is fetched"),
    ],
)
def test_a_bad_schema_is_refused(extra, cause):
    with pytest.raises(rw.UserError, match=cause):
        check_schema("{}", rw.Problem("?", "any", extra=extra))


@pytest.mark.parametrize("answer", ["any", '{"town": "Oslo"}'])
def test_a_file_with_schemas_trains_and_its_feedback_is_the_validators(answer, tmp_path):
    rows = [{"prompt": f"Trip {n}?", "answer": answer, "schema": SCHEMA} for n in range(10)]
    recipe = lab_recipe(None, "pocket", rows, verifier="json_schema", max_completion_length=4)
    bench = Bench(recipe)
    (rollout,) = bench.written(bench.problems[0], ['{"city": 1}']).rollouts
    assert rollout.feedback == "'town' is a required property"
    run = rw.train(recipe, steps=1, prompts_per_step=1, progress=False)
    assert (run.status, run.info["evaluator"]) == ("finished", "json_schema")
