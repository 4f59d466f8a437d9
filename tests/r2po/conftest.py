import numpy as np
import pytest

from rlworkbench.r2po.baselines import Simulation
from rlworkbench.r2po.prompts import Reply


@pytest.fixture
def scripted():
    """A client from a function of the request. Where that gives None, the simulation answers."""

    class Scripted:
        name = "scripted"

        def __init__(self, script=lambda request: None):
            self.script, self.requests = script, []

        def answer(self, requests):
            self.requests += requests
            texts = zip(requests, map(self.script, requests), strict=True)
            return [Simulation().answer([r])[0] if t is None else Reply(t) for r, t in texts]

    return Scripted


@pytest.fixture
def optimal_table():
    """By value iteration. The discount makes the safe action that gets somewhere win."""

    def solve(transitions):
        values = np.zeros(len(transitions.start))
        for _ in range(2000):
            values = transitions.action_values(0.99 * values).max(1)
        return tuple(map(float, transitions.action_values(0.99 * values).argmax(1)))

    return solve
