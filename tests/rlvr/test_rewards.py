import pytest

from rlworkbench import Problem, Status, UserError
from rlworkbench.core.records import Group, Rollout
from rlworkbench.rlvr.components import maths_process, overlong_penalty
from rlworkbench.rlvr.grader import Grader, find_rule
from rlworkbench.rlvr.rewards import MAPPINGS, find_mapping
from rlworkbench.tasks.verifiers import find_verifier

PROBLEM = Problem("q", "72", steps=("24", "72"), extra={"level": 3})


def grade(text, reward="binary", verifier="answer", tokens=10, **options):
    rollout = Rollout((1,), (2,) * tokens, (0.0,) * tokens, (1,) * tokens, text)
    grader = Grader(find_verifier(verifier), find_rule(reward), **options)
    return grader.grade(Group(PROBLEM, (rollout,))).rollouts[0]


def test_the_shaped_gsm8k_reward():
    assert grade("48/2 = 24, 48+24 = 72\n#### 72", "shaped-gsm8k").reward.value == pytest.approx(1)
    half = grade("48/2 = 24, 48+24 = 70\n#### 70", "shaped-gsm8k@1", tokens=450).reward
    assert half.value == pytest.approx(0.25 * 0.5 + 0.15 * 0.5 + 0.1 - 0.1 * 150 / 300)
    assert half.mapping == "shaped-gsm8k@1"


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("2 + 3 * 4 = 14", 1),
        ("10 - 2 - 3 = 5 and 1,000 x 2 = $2,000", 1),
        ("10 / 3 = 3.33", 1),
        ("6*2=<<6*2=12>>12, but 1/0 = 0", 0.5),
        ("(1 + 2) * 3 + 1 = 10, so 2 + 2 = 4", 1),
        ("no sums", 0),
    ],
)
def test_reasoning_is_the_share_of_true_equations(text, share):
    assert maths_process(text, PROBLEM)["reasoning"] == share


def test_partial_reads_whole_numbers():
    assert maths_process("240 and 172", PROBLEM)["partial"] == 0


@pytest.mark.parametrize("mapping", MAPPINGS, ids=lambda mapping: mapping.label)
def test_an_infrastructure_error_has_no_reward(mapping):
    assert mapping(Status.infra_error, {}).value is None


def test_the_overlong_ramp_is_subtracted():
    assert [overlong_penalty(n, 100, 20) for n in (80, 90, 100)] == [0, 0.5, 1]
    assert (
        grade("#### 72", tokens=90, max_completion_length=100, overlong_buffer=20).reward.value
        == 0.5
    )


@pytest.mark.parametrize(
    "function",
    [
        lambda gold, response: 3 * (gold in response),
        lambda level: level,
        lambda response, **row: row["level"],
        lambda verdict, problem: verdict.score * problem.extra["level"],
        lambda completions, level, **_: [n for n, _ in zip(level, completions, strict=True)],
    ],
)
def test_a_plain_function_gets_what_it_names(function):
    assert grade("#### 72", function).reward.value == 3


def test_a_function_that_fails_or_asks_for_nonsense():
    for broken in (lambda response: 1 / 0, lambda response: float("nan")):
        for rollout in (grade("x", reward=broken), grade("x", verifier=broken)):
            assert (rollout.verdict.status, rollout.reward.value) == ("infra_error", None)
    with pytest.raises(UserError, match="asks for 'levle'"):
        grade("x", lambda response, gold, levle: 0)


def test_a_functions_version_follows_its_source(tmp_path):
    labels = set()
    for body in ("1", "2.0"):
        (tmp_path / "mine.py").write_text(f"def pay(response):\n    return {body}\n")
        reward = grade("x", f"{tmp_path}/mine.py:pay").reward
        assert reward.value == float(body)
        labels.add(reward.mapping)
    assert len(labels) == 2


def test_misspelt_names_get_the_nearest():
    with pytest.raises(UserError, match="binary@1"):
        find_mapping("binery")
    with pytest.raises(UserError, match="'partial'"):
        find_mapping({"name": "mine", "weights": {"parcial": 1}})
