import asyncio
import functools
import json
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from functools import partial

import cloudpickle
import pytest
import torch

import rlworkbench as rw
from rlworkbench import Problem, Status, UserError, Verdict
from rlworkbench.core.records import Group, Rollout
from rlworkbench.core.user_code import Code
from rlworkbench.rlvr.grader import Grader, find_rule
from rlworkbench.sdpo.feedback import find_feedback, with_feedback
from rlworkbench.tasks.verifiers import find_verifier

PROBLEM = Problem("2+2?", "4", solution="4", kind="sums", extra={"output": "4", "level": 3})
TEXTS = ["4", "4", "4", "9"]


def graded(texts=TEXTS, reward="binary", verifier="answer", **options):
    rollouts = [Rollout((1,), (2,) * len(text), (), (1,) * len(text), text) for text in texts]
    grader = Grader(find_verifier(verifier), find_rule(reward), **options)
    return grader.grade(Group(PROBLEM, tuple(rollouts)))


@pytest.mark.parametrize("role", ["verifier", "reward"])
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda expected, response: expected == response, "'expected'.*It can take:.*gold"),
        (lambda reference, prediction: reference in prediction, "'reference'.*response"),
        (lambda answer, gold: answer == gold, "gold answer twice"),
        (lambda answer, ground_truth, **_: answer == ground_truth, "gold answer twice"),
        (lambda solution, answer: solution == answer, "never the model's text"),
        (lambda output, answer: output == answer, "never the model's text"),  # it is a column
    ],
)
def test_no_argument_is_guessed(role, function, reason):
    with pytest.raises(UserError, match=reason):
        graded(**{role: function})


def test_arguments_come_by_name_in_any_order():
    assert graded(
        reward=lambda gold, level, response, scale=2: scale * level * (gold == response)
    ).rewards == [6, 6, 6, 0]


def test_feedback_may_read_the_gold_alone():
    assert (
        find_feedback(lambda answer: answer, "answer")("9", PROBLEM, Verdict(Status.wrong)) == "4"
    )


def grader(solution_str, ground_truth):
    return {"score": float(solution_str == ground_truth), "feedback": f"Not {solution_str}."}


@pytest.mark.parametrize(
    ("roles", "named", "said"),
    [
        ({}, grader, "Not 9."),
        ({"verifier": grader}, None, "Not 9."),
        ({"reward": grader}, None, "Not 9."),
        ({"verifier": grader}, "none", ""),
    ],
)
def test_a_graders_dictionary_is_a_score_and_feedback(roles, named, said):
    group = with_feedback(graded(**roles), find_feedback(named, "answer"))
    assert group.rewards == [1, 1, 1, 0]
    assert [rollout.feedback for rollout in group.rollouts] == ["", "", "", said]


@pytest.mark.parametrize(
    "function",
    [
        lambda response: 0.0,
        lambda response: {"score": 0.0},
        lambda solution, ground_truth: {"score": 0.0, "feedback": f"Not {solution}."},
    ],
)
def test_a_score_is_never_taken_for_feedback(function):
    with pytest.raises(UserError, match=r"no feedback|never the model's text"):
        find_feedback(function, "answer")("9", PROBLEM, Verdict(Status.wrong))


@pytest.mark.parametrize("verifier", ["answer", "strict", "ordered", "number"])
def test_a_reply_that_was_cut_off_is_told_so(verifier):
    cut_off = Rollout((1,), (2,), (), (1,), "So far 2 + 1 = 3, and", truncated=True)
    group = Grader(find_verifier(verifier), find_rule("binary")).grade(Group(PROBLEM, (cut_off,)))
    assert (
        "ran out of room"
        in with_feedback(group, find_feedback(None, verifier)).rollouts[0].feedback
    )


def majority(completions, **_):
    (commonest, _), *_ = Counter(completions).most_common()
    return [float(completion == commonest) for completion in completions]


def test_completions_are_messages_exactly_when_the_prompt_is(tmp_path):
    seen = []

    def reward(prompts, completions, **_):
        seen.append((prompts[0], completions[0], "content"))
        return [1.0] * len(completions)

    chat = [{"role": "user", "content": "2+2?"}]
    rows = [{"prompt": prompt, "answer": "4"} for prompt in ("2+2?", chat)]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    for problem in rw.load_problems(tmp_path / "a.json"):
        find_verifier(reward)("4", problem, False)
    assert [each[:2] for each in seen] == [
        ("2+2?", "4"),
        (chat, [{"role": "assistant", "content": "4"}]),
    ]


def test_trls_own_reward_needs_a_chat_and_says_so():
    from trl.rewards import think_format_reward

    check, reply = find_verifier(think_format_reward), "<think>\nHm.\n</think>\n4"
    assert check(reply, replace(PROBLEM, is_chat=True), False).status == "correct"
    assert "completions are text, since the prompt is" in check(reply, PROBLEM, False).evidence


async def waits(response, gold):
    await asyncio.sleep(0)
    return response == gold


async def waits_for_all(completions):
    return await asyncio.gather(*(waits(completion, "4") for completion in completions))


def compute_score(data_source, solution_str, ground_truth, extra_info=None):
    assert (data_source, extra_info["level"]) == ("sums", 3)
    return {"score": float(solution_str == ground_truth), "pred": solution_str}


@pytest.mark.parametrize("role", ["verifier", "reward"])
@pytest.mark.parametrize(
    "function",
    [
        majority,
        lambda completions: torch.tensor([bool(re.match("4", c)) for c in completions]),
        waits,
        waits_for_all,
        compute_score,
    ],
)
def test_trls_and_verls_styles(role, function):
    assert graded(**{role: function}).rewards == [1, 1, 1, 0]


def test_an_async_reward_inside_a_running_loop_as_in_a_notebook():
    async def cell():
        return graded(reward=waits).rewards

    assert asyncio.run(cell()) == [1, 1, 1, 0]


@pytest.mark.parametrize("result", [[1.0], [1.0] * 5, 1.0, "1111", None])
def test_a_list_of_the_wrong_length_is_refused(result):
    with pytest.raises(UserError, match="should return a list of 4"):
        graded(reward=lambda completions: result)


def test_a_group_reward_trains_and_replays(quick):
    run = rw.train(quick, reward=majority, steps=1, progress=False)
    assert 0 < run.rollouts["reward"].mean() < 0.9
    assert run.replay(majority)["new_reward"].equals(run.rollouts["reward"])


def test_the_overlong_penalty_makes_no_group_mixed():
    how = {"max_completion_length": 10, "overlong_buffer": 7}
    wrong, right = (
        graded(["9", "99999", "9999999"], **how),
        graded(["4", "4    ", "4      "], **how),
    )
    assert len(set(wrong.rewards)) == len(set(right.rewards)) == 3
    assert not wrong.mixed and not right.mixed and graded(["4   ", "9"], **how).mixed


@pytest.mark.slow
def test_dapo_drops_an_all_wrong_group_of_different_lengths(quick):
    how = {"method": "dapo", "overlong_buffer": 0.9, "temperature": 2.0, "steps": 1}
    run = rw.train(quick, verifier=lambda: False, progress=False, **how)
    assert run.rollouts.groupby("group")["reward"].nunique().max() > 1
    assert set(run.groups["dropped"]) == {"flat"} and not run.groups["mixed"].any()


def weighted(response, weight=1):
    return weight


def closure(weight):
    return lambda response: weighted(response) * weight


class Weighted:
    def __init__(self, weight):
        self.weights = {"all": weight}

    def __call__(self, response):
        return self.weights["all"]


@pytest.mark.parametrize(
    "make",
    [
        lambda n: partial(weighted, weight=n),
        lambda n: partial([weighted, closure(1)][n - 1]),
        closure,
        Weighted,
        lambda n: Weighted(n).__call__,
        lambda n: functools.cache(closure(n)),
        lambda n: lambda response, weight=n: weight,
        lambda n: closure({"a", n}),
        lambda n: closure(re.compile("a" * n)),
        lambda n: rw.mixed_reward({"tone": 1}, tone=closure(n)),
    ],
)
def test_a_functions_hash_follows_all_that_it_uses(make):
    assert find_rule(make(1)).label == find_rule(make(1)).label != find_rule(make(2)).label


def test_a_hash_is_the_same_in_another_process_and_copies_no_value():
    source = (
        "import math\nKEY, WORDS = 'secret', {'a', 'b', 'c'}\n"
        "class Judge:\n    def pay(self, text): return math.sqrt(text in {'x', 'y'} in WORDS)\n"
        "def pay(response): return Judge().pay(response + KEY)"
    )
    exec(source, made := {"__name__": "__main__"})
    program = (
        "import pickle, sys; from rlworkbench.core.user_code import Code;"
        "print(Code('reward', pickle.load(sys.stdin.buffer)).hashes)"
    )
    sent = cloudpickle.dumps(made["pay"])
    said = subprocess.run([sys.executable, "-c", program], input=sent, capture_output=True).stdout
    code = Code("reward", made["pay"])
    assert said.decode().strip() == str(code.hashes) and "reward.Judge.pay.WORDS" in code.hashes
    assert "secret" not in str(code.hashes) + Code("reward", closure("secret")).source


def reward_in(folder, sign, imported="import helpers", inside=""):
    (folder / "kit").mkdir(parents=True, exist_ok=True)
    (folder / "kit/signs.py").write_text(f"SIGN = {sign}")
    (folder / "helpers.py").write_text("from kit.signs import SIGN\ndef sign(): return SIGN")
    (folder / "pay.py").write_text(
        f"{imported}\ndef pay(response):\n    {inside}\n    return helpers.sign()"
    )
    return f"{folder}/pay.py:pay"


@pytest.mark.parametrize("where", [{}, {"imported": "", "inside": "import helpers"}])
def test_two_folders_modules_never_mix(tmp_path, monkeypatch, where):
    monkeypatch.setitem(sys.modules, "helpers", notebooks_own := object())
    plus, minus = (find_rule(reward_in(tmp_path / str(sign), sign, **where)) for sign in (1, -1))
    paid = [graded(["4"], reward=rule.call.function).rewards for rule in (plus, minus, plus)]
    assert paid == [[1], [-1], [1]] and sys.modules["helpers"] is notebooks_own
    assert graded(["4"], reward=reward_in(tmp_path / "1", 7, **where)).rewards == [7]  # an edit


def test_a_hash_follows_the_code_and_not_its_folder(tmp_path):
    places = [("a", 1), ("course-packages", 1), ("course-packages/b", -1)]
    a, same, opposite = (find_rule(reward_in(tmp_path / name, sign)).label for name, sign in places)
    assert a == same != opposite
