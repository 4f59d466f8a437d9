"""The client for a model on an OpenAI-compatible server, named as MODEL@URL."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.keys import without_keys

KEY_VARIABLE = "OPENAI_API_KEY"
HOST_VARIABLE = "OPENAI_BASE_URL"  # the one server that the key is for, as in OpenAI's client
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length")
_SERVER = re.compile(r"(?:(?P<model>.*?)@)??(?P<address>https?://.*)", re.I)


def is_served(model: object) -> bool:
    """Whether a model's name is MODEL@URL, or a URL alone."""
    return isinstance(model, str) and bool(_SERVER.fullmatch(model.strip()))


@dataclass(frozen=True)
class Completion:
    """A server's reply. What the server did not say is 0 or None."""

    text: str
    thinking: str
    cut_off: bool
    prompt_tokens: int
    reply_tokens: int
    prompt_logprobs: Any  # vLLM's: for each token of the prompt, its log-probability and others'


class Server:
    """A model at an address that the user gives. With no MODEL, the server's only one."""

    def __init__(
        self, name: str, timeout: float = 300, retries: int = 2, if_refused: str = ""
    ) -> None:
        import openai  # slow to load, and nothing else needs it

        served = _SERVER.fullmatch(name.strip())
        assert served
        self.address = _api_address(served["address"])
        self.timeout, self.if_refused = timeout, if_refused
        self._refused: set[str] = set()  # the options that this model does not take
        keys_host = os.environ.get(HOST_VARIABLE, "").strip() or "https://api.openai.com"
        self.gets_key = _origin(self.address) == _origin(keys_host)
        self._key = os.environ.get(KEY_VARIABLE, "").strip() if self.gets_key else ""
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds characters that a key cannot have.")
        with self._explaining_errors():
            self.api = openai.OpenAI(
                base_url=self.address,
                api_key=self._key or "none",  # local servers want none, and the client wants one
                timeout=timeout,
                max_retries=retries,
                http_client=openai.DefaultHttpxClient(
                    event_hooks={"request": [self._strip_headers]}
                ),
            )
        self.name = served["model"] or self._only_model()

    def _strip_headers(self, request: Any) -> None:
        """Another server, or a redirect to one, gets no header that came from the environment."""
        if not self.gets_key or _origin(str(request.url)) != _origin(self.address):
            for name in set(request.headers) - set(_PLAIN_HEADERS):
                del request.headers[name]

    def chat(self, messages: Sequence[Mapping[str, Any]], **options: Any) -> Completion:
        """One reply. `options` are the API's, and one that is None is left out."""
        with self._explaining_errors():
            completion = self._complete(messages, options)
        if isinstance(completion, str):
            raise UserError(f"{self.address} did not answer in JSON. Is it the API's address?")
        choice = next(iter(getattr(completion, "choices", None) or ()), None)
        message, usage = getattr(choice, "message", None), getattr(completion, "usage", None)
        text, *thoughts = (
            self._text(getattr(message, name, None))
            for name in ("content", "reasoning", "reasoning_content")
        )
        return Completion(
            text=text,
            thinking=max(thoughts, key=len),
            cut_off=getattr(choice, "finish_reason", None) == "length",
            prompt_tokens=getattr(usage, "prompt_tokens", None) or 0,
            reply_tokens=getattr(usage, "completion_tokens", None) or 0,
            prompt_logprobs=getattr(completion, "prompt_logprobs", None),
        )

    def _complete(self, messages: Sequence[Mapping[str, Any]], options: Mapping[str, Any]) -> Any:
        """OpenAI's reasoning models name what they refuse: a temperature, and `max_tokens`."""
        import openai

        refused = set(self._refused)
        sent = {name: v for name, v in options.items() if v is not None and name not in refused}
        if "max_tokens" in refused and options.get("max_tokens"):
            sent["max_completion_tokens"] = options["max_tokens"]  # which counts the reasoning too
        try:
            return self.api.chat.completions.create(model=self.name, messages=messages, **sent)
        except openai.BadRequestError as error:
            is_unsupported = error.code in ("unsupported_parameter", "unsupported_value")
            if not is_unsupported or error.param not in sent.keys() & {"temperature", "max_tokens"}:
                raise
            if error.param == "temperature" and "temperature" not in self._refused:
                message = "%s refuses temperature=%s, so it uses its own."
                logging.getLogger(__name__).warning(message, self.name, sent["temperature"])
            self._refused.add(error.param)
            return self._complete(messages, options)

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
                "APITimeoutError": f"Raise timeout above {self.timeout:g} seconds.",
                "APIConnectionError": "Is it running?",
                "AuthenticationError": (
                    f"Set {KEY_VARIABLE} to its key, and {HOST_VARIABLE} to {self.address}."
                ),
                "NotFoundError": "Check the model's name, and that the address ends in /v1.",
                "BadRequestError": self.if_refused,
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
