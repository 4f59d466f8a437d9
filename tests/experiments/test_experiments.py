import pytest

import rlworkbench as rw


@pytest.mark.slow
def test_parallel_seeds_equal_single_runs_and_take_local_functions(quick, finished):
    arms = {"plain": {}, "constant": {"reward": lambda response: 1.0}}
    found = rw.compare(quick, arms, seeds=[0, 1], workers=2, progress=False)
    assert found.runs["plain"][0].rollouts.equals(finished.rollouts)
    assert not found.runs["plain"][1].rollouts.equals(finished.rollouts)
    assert found.values("constant", "tokens_trained").tolist() == [0, 0]
    assert found.table()["seeds"].tolist() == [2, 2]
