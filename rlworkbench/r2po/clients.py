"""An OpenAI-compatible server, at an address that the user gives."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import openai

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.keys import without_keys
from rlworkbench.r2po.prompts import Answerer, Reply, Request
from rlworkbench.r2po.settings import Asking
from rlworkbench.r2po.simulation import Simulation

KEY_VARIABLE = "OPENAI_API_KEY"
HOST_VARIABLE = "OPENAI_BASE_URL"  # the one server that the key is for, as in OpenAI's client
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length")


class Server:
    def __init__(self, address: str, model: str, how: Asking) -> None:
        self.address, self.how = _checked(address), how
        keys_host = os.environ.get(HOST_VARIABLE, "").strip() or "https://api.openai.com"
        self.gets_key = _origin(self.address) == _origin(keys_host)
        self._key = os.environ.get(KEY_VARIABLE, "").strip() if self.gets_key else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds characters that a key cannot have.")
        with self._explained():
            self.client = openai.OpenAI(
                base_url=self.address,
                api_key=self._key or "none",  # local servers want none, and the client wants one
                timeout=how.timeout,
                max_retries=how.retries,
                http_client=openai.DefaultHttpxClient(event_hooks={"request": [self._sending]}),
            )
        self.name = model or self._only_model()

    def _sending(self, request: Any) -> None:
        """Another server, or a redirect to one, gets no header that came from the environment."""
        if not self.gets_key or _origin(str(request.url)) != _origin(self.address):
            for name in set(request.headers) - set(_PLAIN_HEADERS):
                del request.headers[name]

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [*map(self._answer, requests)]

    def _answer(self, request: Request) -> Reply:
        how = self.how
        settings = {"temperature": how.temperature, "max_tokens": how.max_tokens}
        settings["seed"] = request.seed % 2**31 if how.send_seed else None
        with self._explained():
            found = self.client.chat.completions.create(
                model=self.name,
                messages=[{"role": "user", "content": request.prompt}],
                **{name: value for name, value in settings.items() if value is not None},
            )
        if isinstance(found, str):
            raise UserError(f"{self.address} did not answer in JSON. Is it the API's address?")
        choice = next(iter(getattr(found, "choices", None) or ()), None)
        message = getattr(choice, "message", None)
        text, *thoughts = (
            self._text(getattr(message, name, None))
            for name in ("content", "reasoning", "reasoning_content")
        )
        cut_off = getattr(choice, "finish_reason", None) == "length"
        return Reply(text, max(thoughts, key=len), cut_off)

    def _only_model(self) -> str:
        with self._explained():
            names = [str(model.id) for model in self.client.models.list().data]
        if len(names) != 1:
            offered = self._text(", ".join(names[:20])) or "no model"
            raise UserError(f"Name a model, as MODEL@{self.address}. It offers: {offered}.")
        return names[0]

    def _text(self, content: Any) -> str:
        """Some servers send parts, and some repeat the key in what they say."""
        if isinstance(content, list):
            parts = (part.get("text") for part in content if isinstance(part, dict))
            content = "".join(part for part in parts if isinstance(part, str))
        text = content.encode(errors="replace").decode() if isinstance(content, str) else ""
        return str(without_keys(text, [self._key]))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a reply that is not the API's fails in the client's parser
            advice = {
                "APITimeoutError": f"Raise timeout above {self.how.timeout:g} seconds.",
                "APIConnectionError": "Is it running?",
                "AuthenticationError": (
                    f"Set {KEY_VARIABLE} to its key, and {HOST_VARIABLE} to {self.address}."
                ),
                "NotFoundError": "Check the model's name, and that the address ends in /v1.",
                "BadRequestError": (
                    "If it is the length, lower max_tokens, history or steps_shown. If it refuses "
                    "a parameter, set max_tokens or temperature to null, or send_seed to false."
                ),
            }.get(type(error).__name__, "")
            said = self._text(one_line(error, limit=100_000))[:300]
            raise UserError(f"The server at {self.address} failed ({said}). {advice}") from None


def _origin(address: str) -> tuple[str, str]:
    parts = urlsplit(address.lower())
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return parts.scheme, parts.netloc.removesuffix(usual_port)


def _checked(address: str) -> str:
    try:
        parts = urlsplit(address)
        valid = parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UserError("The server's address should look like http://localhost:11434/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise UserError(f"Leave keys and queries out of the address. Use {KEY_VARIABLE}.")
    path = parts.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return parts._replace(path=path).geturl()


def find_answerer(llm: str | Answerer, how: Asking) -> Answerer:
    """`llm` is "simulation", MODEL@URL, a URL, a hub id, a folder, or an answerer of your own."""
    if not isinstance(llm, str):
        return llm
    spec = llm.strip()
    if spec.lower() == "simulation":
        return Simulation()
    if served := re.fullmatch(r"(?:(.*?)@)??(https?://.*)", spec, re.I):
        pass

        return Server(served[2], served[1] or "", how)
    if not spec or re.search(r"://|@|\w\w:", spec):
        raise UserError(
            "--llm takes 'simulation', a local model's hub id or folder, or a server as "
            "MODEL@URL, such as gpt-oss:20b@http://localhost:11434/v1"
        )
    from rlworkbench.r2po.local_model import Local

    return Local(spec, how)
