import random
import sys
import time
from dataclasses import replace
from fractions import Fraction

import pytest

from rlworkbench import Learner, Problem, Status, UserError
from rlworkbench.agents import errands
from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import NOT_A_GOAL, OFF_GOAL, Action, Episode
from rlworkbench.agents.play import Agent, expert, scripted
from rlworkbench.agents.tools import find_tools
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.components import TOOL_REWARDS, expert_calls
from rlworkbench.rlvr.grader import Grader, find_rule
from rlworkbench.rlvr.verifiers.code import all_tests, visible_tests
from rlworkbench.rlvr.verifiers.numbers import arithmetic
from rlworkbench.rlvr.verifiers.tool_calls import Call
from rlworkbench.tasks.task import load_task
from rlworkbench.tasks.verifiers import find_verifier

CALL = Call("calculator", {"expression": "6*7"})
SUM = Problem("What is 6*7?", "42", extra={"calls": [vars(CALL)]})
GRADER = Grader(find_verifier("number"), find_rule("tools"))


def flood() -> str:
    return "x" * 10**7


def spin() -> str:
    while True:
        pass


def leave() -> str:
    sys.exit(3)


def repeat(json: str, times: int = 2) -> list[str]:
    """Say it again."""
    return [json] * times


def played(policy, replies, problem=SUM, **settings):
    agent = Agent(Dialect(policy), find_tools(["calculator"]), Recipe(**settings))
    script = iter(replies)
    actor = scripted(agent.dialect, lambda _: next(script))
    return GRADER.grade(agent.groups(actor, [problem], 1, 0, 1000, 1000)[0]).rollouts[0]


@pytest.mark.parametrize(
    ("tool", "arguments", "seen"),
    [
        ("repeat", {"json": "a", "times": "3"}, '["a", "a", "a"]'),
        ("repeat", {"times": 3}, "Error: wrong arguments for repeat(json: string, times: integer)"),
        ("teleport", {}, "Error: there is no tool called teleport"),
        ("flood", {}, "[9,998,000 more characters were cut]"),
        ("spin", {}, "Error: no result after 0.5 seconds"),
        ("leave", {}, "Error: SystemExit"),
        ("calculator", {"expression": "9**9**9"}, "Error: write numbers"),
        ("calculator", {"expression": "1/0"}, "Error: division by zero"),
        ("search", {"query": "the Moon"}, "The moon is far."),
    ],
)
def test_whatever_a_tool_does_is_an_observation(tool, arguments, seen):
    tools = find_tools([flood, spin, leave, repeat, "calculator", "search"])
    problem = Problem("?", "1", extra={"documents": ["Cats purr.", "The moon is far."]})
    episode = Episode(problem, tools, Recipe(tool_seconds=0.5))
    assert seen in episode.call(tool, **arguments) and not episode.done


def test_a_late_tool_is_stopped():
    ticks = []

    def tick() -> str:
        while True:
            ticks.append(time.sleep(0.01))

    Episode(SUM, find_tools([tick]), Recipe(tool_seconds=0.05)).call("tick")
    time.sleep(0.2)
    count = len(ticks)
    time.sleep(0.1)
    assert len(ticks) == count


def test_python_runs_in_the_sandbox():
    episode = Episode(SUM, find_tools(["python"]))
    assert episode.call("python", code="print(6 * 7)") == "42"
    assert "ZeroDivisionError" in episode.call("python", code="1 / 0")


def test_a_tool_needs_types_and_a_name_of_its_own():
    def vague(x): ...

    for tools, message in ([vague], "with a type"), (["calculator"] * 2, "Two"), (["calc"], "calc"):
        with pytest.raises(UserError, match=message):
            find_tools(tools)


def test_the_calculator_agrees_with_python():
    rng = random.Random(0)
    for _ in range(300):
        a, b, c = (rng.randint(1, 99) for _ in range(3))
        text = f"({a}{rng.choice('+-*/')}{b}){rng.choice('+-*/')}-{c}"
        assert float(arithmetic(text)) == pytest.approx(eval(text))
    assert arithmetic("0.1+0.2") == Fraction(3, 10)


def test_no_reply_can_end_the_run(policy):
    dialect, rng = Dialect(policy), random.Random(0)
    pieces = ["<tool_call>", "</tool_call>", '{"name":', '"calculator"', ',"arguments":', "{", "}"]
    pieces += ['"expression"', ":", '"1"', "[" * 999, "null", "\\ud800", '"', "7"]
    for _ in range(1000):
        action = dialect.read("".join(rng.choices(pieces, k=rng.randint(0, 12))))
        episode = Episode(SUM, find_tools(["calculator"]))
        seen = episode.act(action)
        assert episode.done != bool(seen) and dialect.observation([seen], action)


@pytest.mark.parametrize(
    ("replies", "components", "by_turn"),
    [
        ([CALL, "42"], {"solved": 1, "right_tool": 1, "right_arguments": 1}, [0.4, 1]),
        (["41"], {"wrong_answer": 1, "early_stop": 1}, [-1.5]),
        (
            [Call("calculator", {"expression": "6*8"}), "48"],
            {"right_tool": 1, "wrong_answer": 1},
            [0.2, -1],
        ),
        (
            ["<tool_call>{", CALL, CALL, Call("abacus", {}), "42"],
            {"solved": 1, "right_tool": 0.25, "right_arguments": 0.25}
            | {"invalid_call": 2, "repeated_call": 1},
            [-0.1, 0.1, -0.1, -0.1, 1],
        ),
    ],
)
def test_the_seven_rewards(policy, replies, components, by_turn):
    rollout = played(policy, replies)
    assert {k: v for k in TOOL_REWARDS if (v := rollout.reward.components[k])} == components
    assert [turn.reward for turn in rollout.turns] == pytest.approx(by_turn)
    assert rollout.reward.value == pytest.approx(sum(by_turn))


def test_an_endless_loop_ends_and_earns_less_than_a_wrong_answer(policy):
    looped, wrong = played(policy, [CALL] * 99, max_turns=5), played(policy, [CALL, "41"])
    assert (len(looped.turns), looped.verdict.status) == (5, Status.invalid)
    assert looped.reward.value < wrong.reward.value


def test_a_needless_call_earns_less(policy):
    easy = Problem("Say 42.", "42", extra={"calls": "[]"})
    direct, roundabout = (played(policy, r, easy).reward.value for r in (["42"], [CALL, "42"]))
    assert (direct, roundabout) == pytest.approx((1.4, 1.0))


def test_a_planner_sets_no_arguments_and_an_executor_keeps_to_the_goal():
    episode = Episode(SUM, find_tools(["calculator", "search"]), Recipe(planner=True))
    assert episode.act(Action("calculator 6*7")) == NOT_A_GOAL
    episode.act(Action("search"))
    assert episode.call("calculator", expression="6*7") == OFF_GOAL
    episode.act(Action("calculator"))
    assert episode.call("calculator", expression="6*7") == "42"


@pytest.mark.parametrize("planner", [False, True])
def test_the_expert_solves_every_kind_of_errand_and_needs_its_tools(planner):
    test, check = load_task("errands-staged").validation[::3], find_verifier("number")
    assert len(errands.tools_for(test[-1])) >= 50
    for problem in test:
        episode = Episode(problem, recipe=Recipe(planner=planner))
        while not episode.done:
            reply = expert(episode)
            episode.act(Action("", (reply,)) if isinstance(reply, Call) else Action(reply))
        assert check(episode.result, problem, False).status is Status.correct
        seen = [turn.observation for turn in episode.turns if "call" in turn.events]
        assert not seen or seen[-1].endswith(problem.answer)


@pytest.mark.parametrize("name", ["errands", "errands-staged", "errands-open"])
def test_no_errand_is_in_two_splits(name):
    task = load_task(name)
    train, validation, test = (
        {p.prompt for p in s} for s in (task.train, task.validation, task.test)
    )
    assert not train & (validation | test) and not validation & test
    assert all(expert_calls(problem) for problem in task.test)


@pytest.mark.slow
def test_every_bug_fails_its_tests_and_the_experts_edit_fixes_it(policy):
    task = load_task("debugging")
    problems = [*task.train, *task.validation, *task.test]
    groups = Agent(Dialect(policy), (), Recipe()).groups
    assert len(problems) == 40
    for problem in problems:
        idle = Episode(problem)
        idle.answer("It is fixed.")
        assert visible_tests(idle.result, problem).status is Status.wrong, problem.prompt
        (group,) = groups(scripted(Dialect(policy), expert), [problem], 1, 0, 10**4, 10**4)
        assert all_tests(group.rollouts[0].text, problem).status is Status.correct


def test_the_large_debugging_task_has_real_bugs_and_holds_whole_functions_out():
    def passes(code, problem):
        try:
            exec("\n".join([code, *problem.extra["tests"]]), {})  # our own programs
        except AssertionError:
            return False
        return True

    task = load_task("debugging-large")
    assert len(task.test) > 50 and not {p.prompt for p in task.test} & {
        p.prompt for p in task.train
    }
    for problem in task.problems:
        code, edit = problem.extra["buggy_code"], problem.extra["calls"][1]["arguments"]
        assert code.count(edit["old"]) == 1 and not passes(code, problem)
        assert passes(code.replace(edit["old"], edit["new"]), problem)


def test_an_episode_that_would_outgrow_vllm_is_cut_off():
    learner = Learner("agent-market")
    problems, sampling = learner.task.train[:8], learner.recipe.sampling
    whole = learner.environment.sample_groups(learner.sampler, problems, 2, sampling, 0)
    room = max(len(group.rollouts[0].prompt_ids) for group in whole) + sampling.max_new_tokens
    recipe = learner.recipe.changed(sampler="vllm", vllm_max_model_length=room)
    agent = replace(learner.environment, recipe=recipe)
    cut = agent.sample_groups(learner.sampler, problems, 2, sampling, 0)
    needed = [
        max(len(r.prompt_ids) + r.turns[-1].start for group in groups for r in group.rollouts)
        + sampling.max_new_tokens
        for groups in (cut, whole)
    ]
    assert needed[0] <= room < needed[1]
