import json
from dataclasses import replace
from functools import cache

import pytest

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Problem, Status
from rlworkbench.core.sandbox.programs import Limits
from rlworkbench.tasks import gym

pytest.importorskip("bfi", reason="needs the reasoning-gym extra")  # quicker than the gym itself


@cache
def first(name):
    return gym.problems(f"reasoning-gym:{name}:size=1")[0]


def status(answer, problem):
    return gym.check(f"<answer>{answer}</answer>", problem).status


def test_problems_repeat_and_neighbouring_seeds_share_none():
    source = "reasoning-gym:chain_sum:size=20,min_digits=4,max_digits=4"
    made = gym.problems(source)
    assert [(p, p.extra) for p in made] == [(p, p.extra) for p in gym.problems(source)]
    assert len({p.prompt for p in made + gym.problems(source + ",seed=1")}) == 40
    assert made[0].kind == "chain_sum" and "<answer>" in made[0].prompt
    assert all(key.startswith("gym_") for key in json.loads(json.dumps(made[0].extra)))


def test_a_small_task_runs_out_instead_of_repeating():
    made = gym.problems("reasoning-gym:count_bits:min_n=1,max_n=5")
    assert len(made) == len({p.prompt for p in made}) == 5


def test_an_option_may_be_a_list():
    made = gym.problems("reasoning-gym:basic_arithmetic:operators=[+,-],size=9")
    assert not any("*" in p.prompt for p in made)


@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("chain_summ", "Did you mean 'chain_sum'"),
        ("propositional_logic", "repeating a premise"),
        ("chain_sum:size", "key=value"),
        ("chain_sum:size=0", "whole number"),
        ("chain_sum:seed=x", "whole number"),
        ("chain_sum:terms=3", "min_terms"),
        ("chain_sum:min_terms=9,max_terms=2", "max_terms"),
    ],
)
def test_a_bad_source_gets_one_line_of_advice(source, advice):
    with pytest.raises(UserError, match=advice) as caught:
        gym.problems(gym.PREFIX + source)
    assert "\n" not in str(caught.value)


def test_a_missing_package_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(gym.importlib.util, "find_spec", lambda name: None)
    with pytest.raises(UserError, match="pip install"):
        gym.problems("reasoning-gym:chain_sum")


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ("<answer>no</answer> or rather <answer>\nGOLD\n</answer>", Status.correct),
        ("So \\boxed{GOLD}.", Status.correct),
        ("<think>hm</think>GOLD", Status.correct),
        ("\\boxed{GOLD} <answer>no</answer>", Status.wrong),
        ("<answer>GOLD</answer> <answer>GOLD", Status.invalid),
        ("<think><answer>GOLD</answer>", Status.invalid),
        ("\\boxed{GOLD", Status.invalid),
        ("<answer> </answer>", Status.invalid),
        ("words " * 20 + "GOLD", Status.invalid),
    ],
)
def test_the_final_answer(response, expected):
    problem = first("gcd")
    assert gym.check(response.replace("GOLD", problem.answer), problem).status == expected


def test_containing_the_answer_earns_only_partial_marks():
    verdict = gym.check(f"{first('gcd').answer} or 77", first("gcd"))
    assert verdict.status == Status.wrong and 0 < verdict.score < 1


@pytest.mark.parametrize(
    "name",
    ["n_queens", "gsm_symbolic", "letter_jumble", "fraction_simplification", "graph_color"],
)
@pytest.mark.slow
def test_the_reference_is_paid_and_a_list_of_guesses_is_not(name):
    problem = first(name)
    assert gym.check(problem.solution, problem).status == Status.correct
    assert status(f"{problem.answer} or 77", problem) == Status.wrong


@pytest.mark.parametrize(
    ("name", "wrong"),
    [("game_of_life_halting", "maybe"), ("puzzle24", "1*1*4*6"), ("coin_flip", "0")],
)
@pytest.mark.slow
def test_wrong_answers_that_the_gym_pays_are_not_paid(name, wrong):
    assert status(wrong, first(name)) == Status.wrong


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("string_insertion", "oracle_answer"),
        ("string_insertion", "__import__('os')._exit(0)"),
        ("polynomial_multiplication", "__import__('os')._exit(0)"),
    ],
)
def test_an_answer_is_not_run(name, code):
    verdict = gym.check(f"<answer>{code}</answer>", first(name))
    assert (verdict.status, verdict.score) == (Status.wrong, 0)


def test_a_slow_answer_times_out(monkeypatch):
    problem = first("polynomial_multiplication")
    assert gym.check(problem.solution, problem).status == Status.correct
    monkeypatch.setattr(gym, "SCORING", replace(gym.SCORING, seconds=1))
    assert status("9**9**9**9", problem) == Status.timeout


def test_a_broken_checker_is_not_the_policys_fault(monkeypatch):
    assert status("1", Problem("What?", "1")) == Status.infra_error
    problem = first("gcd")
    monkeypatch.setattr(gym, "SCORING", Limits(seconds=15, output_bytes=1))
    assert status("never asked before", problem) == Status.infra_error
