"""The environments, against gymnasium itself and against dynamic programming."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given
from hypothesis import strategies as st

from rlworkbench import UserError, search_policy
from rlworkbench.r2po import environments, episodes
from rlworkbench.r2po.environments import ENVIRONMENTS, PolicySpace, find_environment
from rlworkbench.r2po.episodes import play, trajectory

BALANCED = (0, 0, 0, 0, 0, 1, 0, 1, 0, 0)
FOLLOWER = (1, -1, 0, 0, 0, 0, -1, 1, 0, *[0] * 9)  # up when the paddle is below the ball


def plain_episode(environment, params, seed):
    """The textbook loop, with gymnasium's own wrappers."""
    env = environment.make()
    (seen, _), total, length, over = env.reset(seed=seed), 0, 0, False
    while not over:
        if environment.space.is_table:
            action = int(params[seen])
        else:
            *weights, bias = np.reshape(params, (len(seen) + 1, -1))
            action = seen.astype(float) @ np.array(weights) + bias
            space = env.action_space
            discrete = isinstance(space, gym.spaces.Discrete)
            action = action.argmax() if discrete else action.clip(space.low, space.high)
            action = action if discrete else action.astype(space.dtype)
        seen, reward, *ends, _ = env.step(action)
        total, length, over = total + reward, length + 1, any(ends)
    return pytest.approx(total), length


@pytest.mark.parametrize("name", ["Maze", "Nim", "Pong"])
@pytest.mark.filterwarnings("error")
def test_our_environments_pass_the_checker(name):
    check_env(ENVIRONMENTS[name].make().unwrapped)


def test_parameter_counts_are_the_papers():
    assert [environment.space.count for environment in ENVIRONMENTS.values()] == [
        10,
        9,
        3,
        5,
        10,
        18,
        18,
        16,
        9,
        11,
    ]


@pytest.mark.parametrize("name", ENVIRONMENTS)
@pytest.mark.slow
def test_batches_play_the_episodes_that_gymnasium_plays(name, monkeypatch, optimal_table):
    monkeypatch.setattr(episodes, "batch_size", lambda environment: 7)
    environment, rng = ENVIRONMENTS[name], np.random.default_rng(0)
    environment = environment if environment.goal != "score" else replace(environment, max_steps=20)
    policies = [environment.space.random(rng) for _ in range(2)]
    policies += {"CartPole-v1": [BALANCED], "Pong": [FOLLOWER]}.get(name, [])
    policies += [optimal_table(environment.transitions)] if environment.space.is_table else []
    for trial in play(environment, policies, range(3)) + play(environment, policies[-1:], range(9)):
        for episode in trial.episodes[-3:]:
            assert (episode.total, episode.length) == plain_episode(
                environment, trial.params, episode.seed
            )
        moves = trajectory(environment, trial.params, episode.seed)
        assert sum(move.reward for move in moves) == pytest.approx(episode.total)


@pytest.mark.parametrize(
    ("name", "optimum"), [("Maze", 1 - 0.3 / 9), ("Nim", 1), ("FrozenLake-v1", 0.7442)]
)
@pytest.mark.slow
def test_optimal_policies(name, optimum, optimal_table):
    environment = ENVIRONMENTS[name]
    table, exact = optimal_table(environment.transitions), environment.transitions.expected_return
    assert exact(environment.max_steps) == pytest.approx(optimum, abs=1e-4)
    assert exact(environment.max_steps, table) == pytest.approx(optimum, abs=5e-3)
    assert play(environment, [table], range(3000))[0].mean == pytest.approx(optimum, abs=0.03)
    result = search_policy(name, iterations=60, fresh_episodes=2000, progress=False).result
    assert result["best_return"] == pytest.approx(result["exact_return"], abs=0.04)
    assert (0.3 if "Lake" in name else optimum - 1e-9) <= result["exact_return"] <= optimum + 1e-4


def test_dynamic_programming_finds_the_known_answers(optimal_table):
    nim, maze, lake = (ENVIRONMENTS[name].transitions for name in ("Nim", "Maze", "FrozenLake-v1"))
    takes, moves = optimal_table(nim), optimal_table(maze)
    winning = [left for left in range(2, 11) if left % 4 != 1]
    assert all((left - takes[left] - 1) % 4 == 1 for left in winning)
    assert [moves[cell] for cell in (0, 3, 6, 7)] == [1, 1, 2, 2]
    assert lake.expected_return(3000) == pytest.approx(14 / 17)


def test_a_time_limit_is_never_a_failure():
    def endings(name, params):
        return {
            episode.ending for episode in play(ENVIRONMENTS[name], [params], range(4))[0].episodes
        }

    assert endings("MountainCar-v0", (0,) * 9) == endings("Maze", (0,) * 9) == {"time limit"}
    assert endings("FrozenLake-v1", (3,) * 16) == {"time limit"}
    assert endings("CartPole-v1", (0,) * 10) == endings("Nim", (2,) * 11) == {"failure"}
    assert endings("Pong", FOLLOWER) == {"success"}


def test_pong():
    assert play(ENVIRONMENTS["Pong"], [FOLLOWER], range(20))[0].returns == [3] * 20
    after, reward, ended = environments.pong_step(np.array([300, 15, 319, -5, 1, 300.0]), 2)
    assert (after[3], after[4], reward, ended) == (5, 2.5, 1, False)
    after, reward, ended = environments.pong_step(np.array([300, 0, 2, -5, -5, 300.0]), 2)
    assert (after[2], after[4], reward, ended) == (3, 5, 0, True)


@given(
    st.sampled_from([PolicySpace(10, -6, 6, False), PolicySpace(9, 0, 3, True)]),
    st.integers(0, 2**32),
)
def test_edits_stay_in_the_space(space, seed):
    rng = np.random.default_rng(seed)
    edited = space.edited(start := space.random(rng), 3, 6.0, rng)
    assert edited == space.nearest(edited) and np.count_nonzero(np.subtract(start, edited)) <= 3
    assert not space.is_table or space.distance(start, edited) == 3


def test_names_as_people_type_them():
    assert (
        find_environment(" cartpole ")
        is find_environment("CARTPOLE-V1")
        is ENVIRONMENTS["CartPole-v1"]
    )
    with pytest.raises(UserError, match="Did you mean 'CartPole-v1'"):
        find_environment("CartPole-v0")
