import asyncio
import functools
import re
import subprocess
import sys
from collections import Counter
from functools import partial

import cloudpickle
import pytest
import torch

import rlworkbench as rw
from rlworkbench import Problem, Status, UserError, Verdict
from rlworkbench.core.records import Group, Rollout
from rlworkbench.core.user_code import Code
from rlworkbench.rlvr.functions import find_rule
from rlworkbench.rlvr.grader import Grader
from rlworkbench.sdpo.feedback import find_feedback
from rlworkbench.tasks.task import find_verifier

PROBLEM = Problem("2+2?", "4", solution="4", kind="sums", extra={"output": "4", "level": 3})
TEXTS = ["4", "4", "4", "9"]


def graded(texts=TEXTS, reward="binary", verifier="answer", **options):
    rollouts = [Rollout((1,), (2,) * len(text), (), (1,) * len(text), text) for text in texts]
    grader = Grader(find_verifier(verifier), find_rule(reward), **options)
    return grader.grade(Group(PROBLEM, tuple(rollouts)))


@pytest.mark.parametrize("role", ["verifier", "reward"])
@pytest.mark.parametrize(
    "function",
    [
        lambda answer, gold: answer == gold,
        lambda gold, answer: answer == gold,
        lambda answer, ground_truth, **_: answer == ground_truth,
        lambda answer, expected: (answer, expected) == ("4", "4") and expected != "9",
        lambda answer, prediction: prediction == answer,
        lambda solution, answer: solution == answer,
        lambda output, answer: output == answer,
        lambda gold, attempt: attempt == gold,
        lambda prompt, answer: answer == "4",
        lambda answer: answer == "4",
        lambda response, answer: response == answer,
        lambda attempt, answer: attempt == answer,
    ],
)
def test_a_function_never_compares_the_gold_with_itself(role, function):
    assert graded(**{role: function}).rewards == [1, 1, 1, 0]


def test_feedback_may_read_the_gold_alone():
    wrong = Verdict(Status.wrong)
    assert find_feedback(lambda answer: answer, "answer")("9", PROBLEM, wrong) == "4"
    assert find_feedback(lambda answer, gold: answer + gold, "answer")("9", PROBLEM, wrong) == "94"


def majority(completions, **_):
    (commonest, _), *_ = Counter(completions).most_common()
    return [float(completion == commonest) for completion in completions]


def reads_messages(prompts, completions, answer, **_):
    assert prompts[0] == [{"role": "user", "content": "2+2?"}]
    return [float(c[0]["content"] == gold) for c, gold in zip(completions, answer, strict=True)]


def content_of(completion):
    return completion[-1].get("content")


def swallows_errors(completions):
    try:
        return [float(completion[0]["content"] == "4") for completion in completions]
    except TypeError:
        return [0.0] * len(completions)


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
        reads_messages,
        lambda completions: [content_of(completion) == "4" for completion in completions],
        swallows_errors,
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
