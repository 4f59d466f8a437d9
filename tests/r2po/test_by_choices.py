"""Policies and episodes in words, and a model that answers by choices."""

import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch

import rlworkbench as rw
from rlworkbench import UserError
from rlworkbench.course import load_study
from rlworkbench.r2po.by_choices import ChoosingModel, choose, reply_by_choices
from rlworkbench.r2po.environments import find_environment
from rlworkbench.r2po.episodes import play, trajectory
from rlworkbench.r2po.evidence import THREE, EvidenceSpec, evidence_pack
from rlworkbench.r2po.prompts import Answer, Attempt, Request, read_params
from rlworkbench.r2po.search import replay_search
from rlworkbench.r2po.settings import SearchSettings
from rlworkbench.r2po.words import WORDS
from rlworkbench_instructor.studies.searching import ByChance

UP, DOWN, RIGHT, LEFT = range(4)
MAZE = find_environment("Maze")
STUCK_IN_3 = (DOWN, UP, UP, RIGHT, UP, UP, RIGHT, RIGHT, UP)


def story(name, params, seed=0, most=12):
    environment = find_environment(name)
    (trial,) = play(environment, [params], [seed])
    steps = trajectory(environment, tuple(params), seed)
    return WORDS[name].story(trial.episodes[0], steps, most)


def critic_request(params=STUCK_IN_3, spec=None, **more):
    (trial,) = play(MAZE, [params], range(3))
    evidence = evidence_pack(trial, spec or EvidenceSpec(), MAZE.threshold)
    return Request(MAZE, 0, evidence=evidence, by_choices=True, **more)


def test_stories():
    assert story("Maze", STUCK_IN_3) == (
        "In cell 0 it went down and reached cell 3. In cell 3 it went right and hit a wall. "
        "It got no further than cell 3."
    )
    assert "went up and came back" in story("Maze", (DOWN, *[UP] * 8))
    solved = story("Maze", (DOWN, UP, UP, DOWN, UP, UP, RIGHT, RIGHT, UP), most=1)
    assert solved == "3 steps passed. In cell 7 it went right and reached the goal."
    assert story("FrozenLake-v1", [1] * 16).endswith("fell into a hole.")
    assert story("Nim", [2] * 11).startswith("From a pile of 10 it took 3. From a pile of 5")
    assert story("CartPole-v1", (0,) * 9 + (1,)).startswith("The pole fell to the left after")
    assert "ran off the track" in story("CartPole-v1", (0, 0, 0, 0, 0, 3, 0, 1, 0, 0.1))


@pytest.mark.parametrize("name", WORDS)
@pytest.mark.parametrize("seed", range(20))
def test_every_edit_is_a_valid_policy_that_differs_in_one_named_part(name, seed):
    space, words = find_environment(name).space, WORDS[name]
    params = space.random(np.random.default_rng(seed))
    before = words.policy(params).split(", ")
    for place, changes in enumerate(words.edits(params).values()):
        assert changes.policies
        for edited in changes.policies.values():
            after = words.policy(edited).split(", ")
            assert space.nearest(edited) == edited
            assert [i for i, part in enumerate(after) if part != before[i]] == [place]


def test_a_named_weight_pushes_the_way_that_its_words_say():
    cart, words = find_environment("CartPole-v1"), WORDS["CartPole-v1"]
    raised = words.edits((0.0,) * 10)["bias"].policies["low"]  # it is too low
    assert words.policy(raised).endswith("bias 4.0") and trajectory(cart, raised, 0)[0].action == 1


def test_what_each_call_is_told():
    searcher = Request(MAZE, 0, (((UP,) * 9, -0.2), (STUCK_IN_3, -0.2)), by_choices=True)
    assert "0 down, 1 up" in searcher.prompt and "episode" not in searcher.prompt
    three = critic_request(spec=EvidenceSpec(THREE)).prompt
    assert three.count("hit a wall") == 1 and "worst, median, best" in three
    assert "succeeded in" not in three and "should be kept" not in three
    pack = critic_request(spec=EvidenceSpec(statistics=True, rule=True)).prompt
    assert "succeeded in 0 of 3" in pack and "0.9 or more should be kept" in pack
    orders = [critic_request(keep_first=first).prompt for first in (False, True)]
    assert [text.index("keep the") < text.index("change one") for text in orders] == [False, True]


def preferring(*liked):
    def chances(reply, options):
        return {o: 1 / (1 + liked.index(o)) if o in liked else 0.01 for o in options}

    return chances


def test_a_reply_is_its_choices_and_a_story_does_not_get_the_same_edit_twice():
    chosen, texts = Counter(), []
    for _ in range(9):
        request = critic_request(chosen=chosen)
        reply = reply_by_choices(request, preferring("changed", "3", "down", "left"), 0)
        chosen += Answer((Attempt("", reply, ""),), None).chosen
        texts.append(reply.text)
        assert MAZE.space.distance(read_params(reply, MAZE.space), STUCK_IN_3) == 1
    assert texts[0] == (
        "The policy should be changed. It got stuck because of its move in cell 3. There, instead "
        "of going right, it should go down.\nPARAMS: [1, 0, 0, 1, 0, 0, 2, 2, 0]"
    )
    assert sum("cell 3." in text for text in texts[:8]) == 1 and "go left" in texts[8]
    another_story = critic_request((UP,) * 9, chosen=Counter(list(chosen)[:3]))
    assert "cell 3." in reply_by_choices(another_story, preferring("changed", "3"), 0).text


def test_a_critic_may_keep_a_policy_again_and_again():
    chosen = Counter()
    for _ in range(2):
        reply = reply_by_choices(critic_request(chosen=chosen), preferring("kept"), 0)
        chosen += Answer((Attempt("", reply, ""),), None).chosen
        assert read_params(reply, MAZE.space) == STUCK_IN_3


def test_a_choice_is_sampled_at_its_temperature():
    rng = random.Random(0)
    for temperature, share in ((0, 1), (0.5, 0.9), (1, 0.75)):
        draws = [choose({"a": 0.25, "b": 0.75}, temperature, rng) for _ in range(4000)]
        assert draws.count("b") / 4000 == pytest.approx(share, abs=0.02)


@torch.no_grad()
def test_options_of_several_tokens_get_the_chances_of_plain_passes(smollm):
    model = ChoosingModel(smollm, SearchSettings(environment="FrozenLake-v1", dtype="float32"))
    chat = model.policy.chat
    text = chat.render(rw.Problem("Name a cell.", "")) + "It is cell "

    def shares(start, tokens):
        logits = model.policy.model(torch.tensor([chat.encode_prompt(start)])).logits[0, -1]
        return logits[chat.tokenizer.convert_tokens_to_ids(tokens)].softmax(-1).tolist()

    (one, two), (stop, zero, three) = shares(text, ["1", "2"]), shares(text + "1", [".", "0", "3"])
    expected = {"1": one * stop, "2": two, "10": one * zero, "13": one * three}
    found = model.chances("Name a cell.", "It is cell", list(expected))
    assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", WORDS)
def test_a_search_by_choices_replays_and_resumes_with_its_memory(name, tmp_path):
    settings = {"llm": ByChance(), "answers": "choices", "warmup": 1, "progress": False}
    whole = rw.search_policy(name, iterations=8, **settings)
    rw.search_policy(name, iterations=3, out=tmp_path / "half", **settings)
    resumed = rw.search_policy(name, iterations=8, out=tmp_path / "half", resume=True, **settings)
    assert [*resumed.iterations()] == [*whole.iterations()] and replay_search(whole) == []
    blamed = [calls[0].answer.attempts[0].reply.choices[0] for calls in [*whole.iterations()][1:6]]
    assert len({choice.option for choice in blamed}) == 5


@pytest.mark.slow
def test_smollm2_searches_by_choices(smollm, rlwb):
    flags = ["--llm", smollm, "--iterations", "2", "--set", "answers=choices", "--set", "warmup=1"]
    status, result, _ = rlwb("r2po", "Maze", *flags, "--json")
    assert (status, result["attempts"], result["skipped"], result["episodes"]) == (0, 4, 0, 100)


@pytest.mark.parametrize(
    ("environment", "llm", "message"),
    [
        ("Maze", "simulation", "must be a local model"),
        ("Maze", "m@http://127.0.0.1:9/v1", "must be a local model"),
        ("Pong", "pocket", "needs one of Maze"),
    ],
)
def test_choices_need_logits_and_words(environment, llm, message, tmp_path):
    with pytest.raises(UserError, match=message):
        rw.search_policy(environment, llm=llm, answers="choices", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_format_2_search_opens_and_resumes_with_what_it_had_tried(tmp_path):
    old = shutil.copytree(Path(__file__).parents[1] / "data/search-v2", tmp_path / "old")
    assert replay_search(rw.load_search(old)) == []
    same = {"llm": ByChance(), "iterations": 8, "answers": "choices", "progress": False}
    resumed = rw.search_policy("Maze", out=old, resume=True, **same)
    whole = rw.search_policy("Maze", out=tmp_path / "new", warmup=1, episodes=3, **same)
    assert resumed.iteration(8) == whole.iteration(8)


@pytest.mark.parametrize("name", ["searches-maze", "searches-cartpole"])
def test_the_shipped_searches_replay_with_no_model_at_equal_episodes(name):
    found = load_study(name)
    assert found.results["episodes"].nunique() == 1
    for arm, searches in found.runs.items():
        assert [s.best_return for s in searches] == pytest.approx(found.values(arm), abs=1e-3)
        assert replay_search(searches[0]) == []
