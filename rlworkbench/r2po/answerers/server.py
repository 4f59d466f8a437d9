"""An OpenAI-compatible server, at an address that the user gives."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import openai

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.r2po.prompts import Request
from rlworkbench.r2po.replies import Reply
from rlworkbench.r2po.settings import Asking

KEY_VARIABLE = "OPENAI_API_KEY"
_SECRET = 8  # characters; a shorter key is a placeholder, such as "ollama" or "EMPTY"


class Server:
    def __init__(self, address: str, model: str, how: Asking) -> None:
        self.address, self.how = _checked(address), how
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise UserError(f"{KEY_VARIABLE} holds characters that a key cannot have.")
        with self._explained():
            self.client = openai.OpenAI(
                base_url=self.address,
                api_key=self._key or "none",  # local servers want none, and the client wants one
                timeout=how.timeout,
                max_retries=how.retries,
            )
        self.name = model or self._only_model()

    def answer(self, requests: Sequence[Request]) -> list[Reply]:
        return [*map(self._answer, requests)]

    def _answer(self, request: Request) -> Reply:
        prompt = request.prompt
        with self._explained():
            found = self.client.chat.completions.create(
                model=self.name,
                messages=[{"role": "user", "content": prompt}],
                temperature=self.how.temperature,
                max_tokens=self.how.max_tokens,
                seed=request.seed % 2**31,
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
        return text.replace(self._key, "[key]") if len(self._key) >= _SECRET else text

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # a reply that is not the API's fails in the client's parser
            advice = {
                "APITimeoutError": f"Raise timeout above {self.how.timeout:g} seconds.",
                "APIConnectionError": "Is it running?",
                "AuthenticationError": f"Set {KEY_VARIABLE}.",
                "NotFoundError": "Check the model's name, and that the address ends in /v1.",
                "BadRequestError": "If it is the length, lower max_tokens, history or steps_shown.",
            }.get(type(error).__name__, "")
            said = self._text(one_line(error, limit=100_000))[:300]
            raise UserError(f"The server at {self.address} failed ({said}). {advice}") from None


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
