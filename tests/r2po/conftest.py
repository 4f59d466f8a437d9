import pytest

from rlworkbench.r2po.prompts import Reply
from rlworkbench.r2po.simulation import Simulation


@pytest.fixture
def scripted():
    """An answerer from a function of the request. Where that gives None, the simulation answers."""

    class Scripted:
        name = "scripted"

        def __init__(self, script=lambda request: None):
            self.script, self.requests = script, []

        def answer(self, requests):
            self.requests += requests
            texts = zip(requests, map(self.script, requests), strict=True)
            return [Simulation().answer([r])[0] if t is None else Reply(t) for r, t in texts]

    return Scripted
