"""Who answers the calls: the simulation, a local model, or a server."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.server import Server, is_served
from rlworkbench.r2po.baselines import SIMULATION, Simulation
from rlworkbench.r2po.prompts import Client, Reply, Request
from rlworkbench.r2po.settings import CommonSettings

_IF_REFUSED = (
    "If it is the length, lower max_tokens, history or steps_shown. If it refuses a parameter, "
    "set max_tokens or temperature to null, or send_seed to false."
)


def defaults_for(llm: str | Client, named: Mapping[str, Any]) -> dict[str, Any]:
    """The settings whose default depends on who answers. R2PO's authors use temperature 0."""
    if named.get("answers") == "choices":
        return {"temperature": 0.0, "dtype": "bfloat16"}
    return {"temperature": 0.0} if is_served(llm) else {}


def find_client(llm: str | Client, settings: CommonSettings) -> Client:
    """`llm` is "simulation", MODEL@URL, a URL, a hub id, a folder, or a client of your own."""
    if not isinstance(llm, str):
        return llm
    name = llm.strip()
    served = is_served(name)
    if settings.answers == "choices" and (served or name.lower() == SIMULATION):
        raise UserError(
            "answers=choices reads a model's logits, so --llm must be a local model's hub id or "
            "folder, such as HuggingFaceTB/SmolLM3-3B."
        )
    if name.lower() == SIMULATION:
        return Simulation()
    if served:
        return ServerClient(name, settings)
    if not name or re.search(r"://|@|\w\w:", name):
        raise UserError(
            "--llm takes 'simulation', a local model's hub id or folder, or a server as "
            "MODEL@URL, such as gpt-oss:20b@http://localhost:11434/v1"
        )
    from rlworkbench.r2po.by_choices import ChoosingModel  # these load torch
    from rlworkbench.r2po.local_model import LocalModel

    return (ChoosingModel if settings.answers == "choices" else LocalModel)(name, settings)


class ServerClient:
    """Each call is one user message to a server."""

    def __init__(self, name: str, settings: CommonSettings) -> None:
        self.settings = settings
        self.server = Server(name, settings.timeout, settings.retries, _IF_REFUSED)
        self.name = self.server.name

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Request) -> Reply:
        completion = self.server.chat(
            [{"role": "user", "content": request.prompt}],
            temperature=self.settings.temperature,
            max_tokens=self.settings.max_tokens,
            seed=request.seed % 2**31 if self.settings.send_seed else None,
        )
        return Reply(completion.text, completion.thinking, completion.cut_off)
