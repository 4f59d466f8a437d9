"""Who answers a call: the simulation, a server or a local model."""

import re

from rlworkbench.core.errors import UserError
from rlworkbench.r2po.answerers.simulation import Simulation
from rlworkbench.r2po.replies import Answerer
from rlworkbench.r2po.settings import Asking


def find_answerer(llm: str | Answerer, how: Asking) -> Answerer:
    """`llm` is "simulation", MODEL@URL, a URL, a hub id, a folder, or an answerer of your own."""
    if not isinstance(llm, str):
        return llm
    spec = llm.strip()
    if spec.lower() == "simulation":
        return Simulation()
    if served := re.fullmatch(r"(?:(.*?)@)??(https?://.*)", spec, re.I):
        from rlworkbench.r2po.answerers.server import Server

        return Server(served[2], served[1] or "", how)
    if not spec or re.search(r"://|@|\w\w:", spec):
        raise UserError(
            "--llm takes 'simulation', a local model's hub id or folder, or a server as "
            "MODEL@URL, such as gpt-oss:20b@http://localhost:11434/v1"
        )
    from rlworkbench.r2po.answerers.local import Local

    return Local(spec, how)
