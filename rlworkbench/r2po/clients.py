"""Who answers the calls, and the client for an OpenAI-compatible server."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.keys import without_keys
from rlworkbench.r2po.baselines import SIMULATION, Simulation
from rlworkbench.r2po.prompts import Client, Reply, Request
from rlworkbench.r2po.settings import CommonSettings

KEY_VARIABLE = "OPENAI_API_KEY"
HOST_VARIABLE = "OPENAI_BASE_URL"  # the one server that the key is for, as in OpenAI's client
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length")
_SERVER = re.compile(r"(?:(?P<model>.*?)@)??(?P<address>https?://.*)", re.I)


def defaults_for(llm: str | Client, named: Mapping[str, Any]) -> dict[str, Any]:
    """The settings whose default depends on who answers. R2PO's authors use temperature 0."""
    if named.get("answers") == "choices":
        return {"temperature": 0.0, "dtype": "bfloat16"}
    is_server = isinstance(llm, str) and _SERVER.fullmatch(llm.strip())
    return {"temperature": 0.0} if is_server else {}


def find_client(llm: str | Client, settings: CommonSettings) -> Client:
    """`llm` is "simulation", MODEL@URL, a URL, a hub id, a folder, or a client of your own."""
    if not isinstance(llm, str):
        return llm
    name = llm.strip()
    served = _SERVER.fullmatch(name)
    if settings.answers == "choices" and (served or name.lower() == SIMULATION):
        raise UserError(
            "answers=choices reads a model's logits, so --llm must be a local model's hub id or "
            "folder, such as HuggingFaceTB/SmolLM3-3B."
        )
    if name.lower() == SIMULATION:
        return Simulation()
    if served:
        return Server(served["address"], served["model"] or "", settings)
    if not name or re.search(r"://|@|\w\w:", name):
        raise UserError(
            "--llm takes 'simulation', a local model's hub id or folder, or a server as "
            "MODEL@URL, such as gpt-oss:20b@http://localhost:11434/v1"
        )
    from rlworkbench.r2po.by_choices import ChoosingModel  # these load torch
    from rlworkbench.r2po.local_model import LocalModel

    return (ChoosingModel if settings.answers == "choices" else LocalModel)(name, settings)


class Server:
    """A model at an address that the user gives. With no `model`, the server's only one."""

    def __init__(self, address: str, model: str, settings: CommonSettings) -> None:
        import openai  # slow to load, and nothing else needs it

        self.address = _api_address(address)
        self.settings = settings
        self.options = {"temperature": settings.temperature, "max_tokens": settings.max_tokens}
        keys_host = os.environ.get(HOST_VARIABLE, "").strip() or "https://api.openai.com"
        self.gets_key = _origin(self.address) == _origin(keys_host)
        self._key = os.environ.get(KEY_VARIABLE, "").strip() if self.gets_key else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds characters that a key cannot have.")
        with self._explaining_errors():
            self.api = openai.OpenAI(
                base_url=self.address,
                api_key=self._key or "none",  # local servers want none, and the client wants one
                timeout=settings.timeout,
                max_retries=settings.retries,
                http_client=openai.DefaultHttpxClient(
                    event_hooks={"request": [self._strip_headers]}
                ),
            )
        self.name = model or self._only_model()

    def _strip_headers(self, request: Any) -> None:
        """Another server, or a redirect to one, gets no header that came from the environment."""
        if not self.gets_key or _origin(str(request.url)) != _origin(self.address):
            for name in set(request.headers) - set(_PLAIN_HEADERS):
                del request.headers[name]

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Request) -> Reply:
        with self._explaining_errors():
            completion = self._complete(request)
        if isinstance(completion, str):
            raise UserError(f"{self.address} did not answer in JSON. Is it the API's address?")
        choice = next(iter(getattr(completion, "choices", None) or ()), None)
        message = getattr(choice, "message", None)
        text, *thoughts = (
            self._text(getattr(message, name, None))
            for name in ("content", "reasoning", "reasoning_content")
        )
        cut_off = getattr(choice, "finish_reason", None) == "length"
        return Reply(text, max(thoughts, key=len), cut_off)

    def _complete(self, request: Request) -> Any:
        """OpenAI's reasoning models name what they refuse: a temperature, and `max_tokens`."""
        import openai

        seed = request.seed % 2**31 if self.settings.send_seed else None
        options = self.options | {"seed": seed}
        try:
            return self.api.chat.completions.create(
                model=self.name,
                messages=[{"role": "user", "content": request.prompt}],
                **{name: value for name, value in options.items() if value is not None},
            )
        except openai.BadRequestError as error:
            is_unsupported = error.code in ("unsupported_parameter", "unsupported_value")
            if not is_unsupported or error.param not in self.options:
                raise
            value = self.options.pop(error.param)
            if error.param == "max_tokens":
                self.options["max_completion_tokens"] = value  # which counts the reasoning too
            else:
                message = "%s refuses %s=%s, so it uses its own."
                logging.getLogger(__name__).warning(message, self.name, error.param, value)
            return self._complete(request)

    def _only_model(self) -> str:
        with self._explaining_errors():
            names = [str(model.id) for model in self.api.models.list().data]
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
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a reply that is not the API's fails in the client's parser
            advice = {
                "APITimeoutError": f"Raise timeout above {self.settings.timeout:g} seconds.",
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
            reason = self._text(one_line(error, limit=100_000))[:300]
            raise UserError(f"The server at {self.address} failed ({reason}). {advice}") from None


def _origin(address: str) -> tuple[str, str]:
    url = urlsplit(address.lower())
    usual_port = ":443" if url.scheme == "https" else ":80"
    return url.scheme, url.netloc.removesuffix(usual_port)


def _api_address(address: str) -> str:
    try:
        url = urlsplit(address)
        valid = url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not valid:
        raise UserError("The server's address should look like http://localhost:11434/v1")
    if "@" in url.netloc or url.query or url.fragment:
        raise UserError(f"Leave keys and queries out of the address. Use {KEY_VARIABLE}.")
    path = url.path.rstrip("/").removesuffix("/chat/completions") or "/v1"
    return url._replace(path=path).geturl()
