"""How one model is told of tools, calls them and reads their results.

All of it is learned from the chat template, by rendering a sample call. A template that has no
tool format gets a plain one: tools in the first message, and results as user messages.
"""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from rlworkbench.agents.episode import Action
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Problem
from rlworkbench.policy.conversation import last_reply
from rlworkbench.policy.model import Policy
from rlworkbench.rlvr.verifiers.extraction import NoAnswer
from rlworkbench.rlvr.verifiers.tool_calls import Call, read_calls
from rlworkbench.tasks.tools import Tool, as_tool

PLAIN = (
    "You have these tools:\n{tools}\nTo use one, reply with only "
    '<tool_call>{{"name": "...", "arguments": {{...}}}}</tool_call>'
)
_SAMPLE = Call("zqtool", {"zqfirst": "zqone", "zqsecond": "zqtwo"})
_ASKED, _SEEN = {"role": "user", "content": "?"}, "zqseen"
_JSON_CALL = re.compile(r"""\{\s*["'](?:name|function|arguments)["']\s*:|</?tool_call>""")


def _sample_tool(zqfirst: str, zqsecond: str) -> None:
    """A sample."""


class Dialect:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.chat = policy, policy.chat
        self.native = False  # whether the template's own tool format is in use
        self._options = {"tools": [as_tool(_sample_tool, _SAMPLE.name).schema]}
        self._markup: list[str] = []  # around a call's name, keys and values, unless it is JSON
        self._encode = lru_cache(4096)(self._encode_afresh)
        self._written = lru_cache(4096)(self._write_afresh)
        self._user = self._tool = self._around({"role": "assistant", "content": "zqtwo"}, "user")
        with suppress(UserError, ValueError):
            self._learn_tool_format()

    def prompt(self, problem: Problem, tools: Iterable[Tool], suffix: str = "") -> Ids:
        messages = [dict(message) for message in self.chat.messages(problem)]
        messages[-1]["content"] += suffix
        options: dict[str, Any] = {}
        if (tools := list(tools)) and self.native:
            options["tools"] = [tool.schema for tool in tools]
        elif tools:  # not as a system message, which some templates refuse
            listed = "\n".join(f"{tool.signature}: {tool.description}" for tool in tools)
            messages[0]["content"] = f"{PLAIN.format(tools=listed)}\n\n{messages[0]['content']}"
        return self.chat.encode_prompt(self.chat.apply(messages, True, **options))

    def observation(self, text: str, action: Action) -> Ids:
        """All that comes between the stop token of one reply and the start of the next."""
        head, tail = self._tool if action.calls or action.unreadable else self._user
        name = re.sub(r"\W", "", action.calls[0].name[:80]) if action.calls else "tool"
        # A result that spells a special token stays text, so it cannot open a turn of its own.
        body = self._encode(text, True)
        return self._encode(head.replace(_SAMPLE.name, name)) + body + self._encode(tail)

    def write(self, reply: Call | str) -> tuple[str, Ids]:
        """A call or a message as the model would write it: its text, and its ids up to a stop."""
        if isinstance(reply, Call) and not self.native:
            reply = f"<tool_call>{json.dumps(vars(reply))}</tool_call>"
        message = _calling(reply) if isinstance(reply, Call) else _saying(reply)
        return self._written(json.dumps(message))

    def _write_afresh(self, message: str) -> tuple[str, Ids]:
        ids = self._encode(last_reply(self.policy, [_ASKED, json.loads(message)])[1])
        return self.chat.decode(ids[:-1]), ids

    def read(self, text: str) -> Action:
        said = text.rpartition("</think>")[2]
        opening = self._markup[0] if self._markup else None
        if not (opening in said if opening else _JSON_CALL.search(said)):
            return Action(text)
        try:
            return Action(text, tuple(self._read_markup(said) if opening else read_calls(said)))
        except (NoAnswer, ValueError, RecursionError):
            return Action(text, unreadable=True)

    def _read_markup(self, text: str) -> list[Call]:
        opening, before_key, before_value, between, closing = self._markup
        calls = []
        for part in text.split(opening)[1:]:
            name = re.match(r"\s*([\w.-]+)", part)
            if not name:
                raise ValueError("no name")
            rest, arguments = part[name.end() :], {}
            if before_value == "{":  # the name is in markup, and the arguments are JSON
                arguments = json.JSONDecoder().raw_decode(rest, rest.index("{"))[0]
            elif before_value.strip() in rest:
                body = rest[rest.index(before_key) + len(before_key) : rest.rindex(closing)]
                for pair in body.split(between):
                    key, value = pair.split(before_value, 1)
                    arguments[key] = _value(value)
            calls.append(Call(name[1], arguments))
        return calls

    def _learn_tool_format(self) -> None:
        """Used only if the template lists tools, shows results, and its calls can be read back."""
        if _SAMPLE.name not in self.chat.apply([_ASKED], True, **self._options):
            return
        ids = self._encode(last_reply(self.policy, [_ASKED, _calling(_SAMPLE)])[1])
        text, around = self.chat.decode(ids[:-1]), self._around(_calling(_SAMPLE), "tool")
        if self.read(text).calls != (_SAMPLE,):
            pieces = re.split("zq(?:tool|first|one|second|two)", text.rpartition("</think>")[2])
            opening, before_key, before_value, between, _, closing = pieces
            is_json = before_key.endswith('{"')
            self._markup = [opening.strip(), before_key, "{" if is_json else before_value]
            self._markup += [between, closing.rstrip()]
        if self.read(text).calls == (_SAMPLE,):
            self.native, self._tool = True, around
        else:
            self._markup = []

    def _around(self, reply: dict[str, Any], role: str) -> tuple[str, str]:
        """What the template writes on either side of the message that follows `reply`."""
        if not self.chat.tokenizer.chat_template:
            return "\n\n", "\n"
        seen = {"role": role, "content": _SEEN}
        seen |= {"name": _SAMPLE.name, "tool_call_id": "call00000"} if role == "tool" else {}
        head, tail = self.chat.apply([_ASKED, reply, seen], True).split(_SEEN)
        head = head.rpartition("zqtwo")[2]
        stops = [self.chat.decode([index]) for index in self.policy.stop_ids]
        ends = [head.index(stop) + len(stop) for stop in stops if stop in head]
        written = last_reply(self.policy, [_ASKED, reply])[1].rpartition("zqtwo")[2]
        written = written.removesuffix(self.chat.tokenizer.eos_token or "")
        return head[min(ends) :] if ends else head.removeprefix(written), tail

    def _encode_afresh(self, text: str, as_text: bool = False) -> Ids:
        options = {"add_special_tokens": False, "split_special_tokens": as_text, "verbose": False}
        return tuple(self.chat.tokenizer.encode(text, **options))


def _saying(text: str) -> dict[str, Any]:
    return {"role": "assistant", "content": text}


def _calling(call: Call) -> dict[str, Any]:
    function = {"name": call.name, "arguments": dict(call.arguments)}
    calls = [{"id": "call00000", "type": "function", "function": function}]
    return _saying("") | {"tool_calls": calls}


def _value(text: str) -> Any:
    """Markup has no types. A tool's signature converts numbers, and lists are written as JSON."""
    with suppress(ValueError):
        if text.startswith(("[", "{")):
            return json.loads(text)
    return text
