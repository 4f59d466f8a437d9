from collections import Counter
from dataclasses import replace

import pytest

from rlworkbench import Problem, Status, UserError, Verdict, load_policy
from rlworkbench.core.records import Message, transcript
from rlworkbench.sdpo.feedback import find_feedback
from rlworkbench.tasks import commands
from rlworkbench.tasks.hints import hint_turns
from rlworkbench.tasks.task import load_task
from rlworkbench.tasks.verifiers import find_verifier

TASK = load_task("commands")
WRONG = Verdict(Status.wrong)


def cities(problems):
    return {problem.answer.split()[1] for problem in problems}


def test_no_city_is_in_two_splits_or_in_an_example():
    splits = TASK.train, TASK.validation, TASK.test, load_task("commands-usage").train
    assert [len(cities(split)) for split in splits] == [84, 8, 8, 3]
    assert len(set().union(*map(cities, splits))) == 103


def test_feedback_and_hints_show_the_rule_and_never_the_answer():
    feedback = find_feedback(None, TASK.verifier)
    for problem in [*TASK.train, *TASK.test]:
        said, (city,) = transcript(feedback("?", problem, WRONG)), cities([problem])
        assert said.count(f"Assistant: /{problem.kind} ") == 3
        assert city not in said + "".join(problem.knowledge_points)
        roles = Counter(commands.hint_role(h, problem.prompt) for h in problem.knowledge_points)
        assert [roles[role] for role in commands.HINT_ROLES] == [1, 2, 1, 2]


def test_wrong_feedback_keeps_the_shape_and_loses_the_command():
    problem = commands.request("sky", 0, "Paris")
    assert find_feedback("wrong", TASK.verifier)("?", problem, WRONG)[:2] == (
        Message("user", "Will it rain in Oslo today?"),
        Message("assistant", "/fxl Oslo"),
    )


def test_examples_are_the_nearest_training_problems_and_never_the_problem_itself():
    feedback = find_feedback("examples", "exact", TASK.train)
    for problem in [*TASK.train[:20], *TASK.test[:20]]:
        turns = feedback("?", replace(problem, prompt=problem.prompt.upper()), WRONG)
        assert len(turns) == 6 and problem.prompt not in transcript(turns)
        assert all(turn.content.startswith(f"/{problem.kind}") for turn in turns[1::2])


def test_feedback_may_be_turns_but_not_the_systems():
    def given(said):
        return find_feedback(lambda: said, "exact")("?", Problem("?", "!"), WRONG)

    assert given([{"Role": "User", "Content": "a"}]) == (Message("user", "a"),)
    assert (given([]), given(["a"]), given([{"line": 3}])) == ("", "['a']", "[{'line': 3}]")
    with pytest.raises(UserError, match="system turn"):
        given([{"role": "system", "content": "a"}])


@pytest.mark.parametrize(
    ("hint", "turns"),
    [
        ("User: a\nAssistant: b", ["a", "b"]),
        ("user: a assistant: b User: c Assistant: d", ["a", "b", "c", "d"]),
        ("Add first.", ["Add first.", "Noted."]),
        ("Ask the user: why?", ["Ask the user: why?", "Noted."]),
        ("User: a", ["User: a", "Noted."]),
    ],
)
def test_a_hint_as_turns(hint, turns):
    assert [turn["content"] for turn in hint_turns([hint])] == turns


def test_hints_as_turns_come_before_the_question_and_leave_it_alone():
    chat = load_policy("pocket", system_prompt="S", instruction="I", hint_format="turns").chat
    messages = chat.messages(Problem("Q", "", hints=("User: a Assistant: b",)))
    assert [m["content"] for m in messages] == ["S", "a", "b", "Q\n\nI"]


@pytest.mark.parametrize(
    ("verifier", "response", "gold", "status"),
    [
        ("exact", " sky(Paris)\n", "sky(Paris)", "correct"),
        ("exact", "<think>hm</think>sky(Paris)", "sky(Paris)", "correct"),
        ("exact", "sky(paris)", "sky(Paris)", "wrong"),
        ("exact", "sky(Paris).", "sky(Paris)", "wrong"),
        ("exact", "<think>sky(Paris)", "sky(Paris)", "invalid"),
        ("phrase", "The capital of France is Paris.", "Paris", "correct"),
        ("phrase", "**paris**", "Paris", "correct"),
        ("phrase", "It is Paris, which lies on the Seine.", "Paris", "correct"),
        ("phrase", "Paris, France.", "Paris", "correct"),
        ("phrase", "It is New  York.", "New York", "correct"),
        ("phrase", "red, green, blue", "red, green, blue", "correct"),
        ("phrase", "A Parisian suburb.", "Paris", "wrong"),
        ("phrase", "It is 3.5, I think.", "5", "wrong"),
        ("phrase", "It is -5.", "5", "wrong"),
        ("phrase", "Paris or Lyon.", "Paris", "invalid"),
        ("phrase", "Lyon, or Paris", "Paris", "invalid"),
        ("phrase", "Lyon, Paris, Nice", "Paris", "invalid"),
        ("phrase", "Lyon\nNice\nParis", "Paris", "invalid"),
        ("phrase", "It isn't Paris.", "Paris", "invalid"),
        ("phrase", "Paris is not the capital.", "Paris", "invalid"),
        ("phrase", "", "Paris", "invalid"),
    ],
)
def test_text_verifiers(verifier, response, gold, status):
    assert find_verifier(verifier)(response, Problem("?", gold), False).status == status
