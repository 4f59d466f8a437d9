"""How one model is told of tools, calls them and reads their results.

All of it is learned from the chat template, by rendering sample calls. A template with no tool
format that can be read back gets a plain one: tools in the first message, results as user messages.
"""

import ast
import json
import re
import warnings
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from rlworkbench.agents.episode import Action
from rlworkbench.agents.tools import BadArguments, Tool, Untyped, as_tool
from rlworkbench.core import syntax
from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Ids, Problem
from rlworkbench.core.thinking import after_thinking
from rlworkbench.policy.chat import TOOLS_IN_WORDS
from rlworkbench.policy.conversation import last_reply
from rlworkbench.policy.model import Policy
from rlworkbench.rlvr.verifiers.extraction import NoAnswer
from rlworkbench.rlvr.verifiers.tool_calls import Call, read_calls

# No template writes "zq" by itself, so these words can be found again in what it renders.
_SAMPLE = Call("zqtool", {"zqfirst": "zqone", "zqsecond": "zqtwo"})
_TYPED = Call("zqtool", {"count": 3, "text": "a\n'b', \"c\"", "flag": True, "items": ["d", 1.5]})
_LAST_WORD, _RESULT, _CALL_ID = "zqtwo", "zqseen", "call00000"
_QUESTION = {"role": "user", "content": "?"}
_USER_RESULT = {"role": "user", "content": _RESULT}
_TOOL_RESULT = {"role": "tool", "content": _RESULT, "name": _SAMPLE.name, "tool_call_id": _CALL_ID}
_JSON_CALL = re.compile(r"""\{\s*["'](?:name|function|arguments)["']\s*:|</?tool_call>""")


def _sample_tool(zqfirst: str, zqsecond: str) -> None:
    """A sample."""


def _typed_tool(count: int, text: str, flag: bool, items: list[str | float]) -> None:
    """Many templates write a string in one way, and other values in another."""


@dataclass(frozen=True)
class _Markup:
    """What a template writes around the name, keys and values of a call with string arguments."""

    opening: str
    before_key: str
    before_value: str
    between: str
    closing: str

    @classmethod
    def around_sample(cls, text: str) -> "_Markup":
        pieces = re.split("zq(?:tool|first|one|second|two)", text)
        opening, before_key, before_value, between, _, closing = pieces
        return cls(opening.strip(), before_key, before_value, between, closing.rstrip())

    def read(self, text: str) -> list[Call]:
        bodies = text.split(self.opening)[1:]
        if self.before_key == "(":
            end = self.closing.partition(")")[2]
            return [call for body in bodies for call in _python_calls(body[: body.rindex(end)])]
        return [self._call(body) for body in bodies]

    def _call(self, text: str) -> Call:
        name = re.match(r"\s*([\w.-]+)", text)
        if not name:
            raise ValueError("no name")
        rest = text[name.end() :]
        if self.before_key == "{":
            rest = _as_json(rest, quote=self.before_value.removeprefix(":"))
        if self.before_key.endswith(("{", '{"')):
            return Call(name[1], json.JSONDecoder().raw_decode(rest, rest.index("{"))[0])
        key_tag = self.before_key.strip().rpartition("\n")[2]
        if key_tag not in rest:
            return Call(name[1], {})
        start = rest.index(self.before_key) + len(self.before_key)
        arguments = rest[start : rest.rindex(self.closing)].split(self.between)
        pairs = [argument.split(self.before_value, 1) for argument in arguments]
        return Call(name[1], {key: Untyped(value) for key, value in pairs})


class Dialect:
    """Between one model's token ids and an episode's actions and observations."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.chat = policy, policy.chat
        self.native = False  # whether the template's own tool format is in use
        self._markup: _Markup | None = None  # None if a whole call is JSON
        self._between: str | None = None  # what the template writes between two results
        self._encode = lru_cache(4096)(self._encode_afresh)
        self._written = lru_cache(4096)(self._write_afresh)
        self._around_user = self._around_tool = self._around(_saying(_LAST_WORD), _USER_RESULT)
        with suppress(UserError, ValueError, BadArguments):
            self._learn_tool_format()
        if not self.native:
            self._markup = None

    def prompt(self, problem: Problem, tools: Collection[Tool], suffix: str = "") -> Ids:
        """The question with `suffix` after it, and the tools where this model expects them."""
        if problem.later:
            raise UserError(
                f"An episode starts at its question, and {problem.prompt[:60]!r} goes on."
            )
        messages = [dict(message) for message in self.chat.messages(replace(problem, tools=()))]
        messages[-1]["content"] += suffix
        options: dict[str, Any] = {}
        if tools and self.native:
            options["tools"] = [tool.schema for tool in tools]
        elif tools:  # not as a system message, which some templates refuse
            listed = "\n".join(f"{tool.signature}: {tool.description}" for tool in tools)
            preface = TOOLS_IN_WORDS.format(tools=listed)
            messages[0]["content"] = f"{preface}\n\n{messages[0]['content']}"
        return self.chat.encode_prompt(self.chat.apply(messages, True, **options))

    def observation(self, results: Sequence[str], action: Action) -> Ids:
        """All that comes between the stop token of one reply and the start of the next.

        With a tool format, each result is a message of its own. Without, they share one.
        """
        head, tail = self._around_tool if action.calls or action.unreadable else self._around_user
        if self._between is None:
            results = ["\n".join(results)]
        names = [re.sub(r"\W", "", call.name[:80]) for call in action.calls] or ["tool"]
        ids: Ids = ()
        for index, result in enumerate(results):
            opening = str(self._between) if index else head
            ids += self._encode(opening.replace(_SAMPLE.name, names[index]))
            # A result that spells a special token stays text, so it cannot open a turn of its own.
            ids += self._encode(result, as_text=True)
        return ids + self._encode(tail)

    def write(self, reply: Call | str) -> tuple[str, Ids]:
        """A call or a message as the model would write it: its text, and its ids up to a stop."""
        if isinstance(reply, Call) and not self.native:
            reply = f"<tool_call>{json.dumps(vars(reply))}</tool_call>"
        message = _calling(reply) if isinstance(reply, Call) else _saying(reply)
        return self._written(json.dumps(message))

    def read(self, text: str) -> Action:
        """The calls in a reply, after its thinking."""
        said, markup = after_thinking(text), self._markup
        has_call = markup.opening in said if markup else _JSON_CALL.search(said)
        if not has_call:
            return Action(text)
        try:
            return Action(text, tuple(markup.read(said) if markup else read_calls(said)))
        except (NoAnswer, ValueError, RecursionError):
            return Action(text, unreadable=True)

    def _learn_tool_format(self) -> None:
        """Used only if the template lists tools, shows results, and its calls can be read back."""
        schema = as_tool(_sample_tool, _SAMPLE.name).schema
        if _SAMPLE.name not in self.chat.apply([_QUESTION], True, tools=[schema]):
            return
        sample_text, _ = self._written(json.dumps(_calling(_SAMPLE)))
        typed_text, _ = self._written(json.dumps(_calling(_TYPED)))
        around_tool = self._around(_calling(_SAMPLE), _TOOL_RESULT)
        if self.read(sample_text).calls != (_SAMPLE,):
            self._markup = _Markup.around_sample(after_thinking(sample_text))
        checked = as_tool(_typed_tool, _TYPED.name).checked
        read_back = [checked(call.arguments) for call in self.read(typed_text).calls]
        if self.read(sample_text).calls != (_SAMPLE,) or read_back != [checked(_TYPED.arguments)]:
            return
        self.native = True
        self._around_tool = around_tool
        two_results = [_QUESTION, _calling(_SAMPLE), _TOOL_RESULT, _TOOL_RESULT]
        _, self._between, _ = self.chat.apply(two_results, True).split(_RESULT)

    def _around(self, reply: dict[str, Any], result: dict[str, Any]) -> tuple[str, str]:
        """What the template writes from the end of `reply` to `result`, and after that."""
        if not self.chat.tokenizer.chat_template:
            return "\n\n", "\n"
        head, tail = self.chat.apply([_QUESTION, reply, result], True).split(_RESULT)
        head = head.rpartition(_LAST_WORD)[2]
        stops = [self.chat.decode([index]) for index in self.policy.stop_ids]
        ends = [head.index(stop) + len(stop) for stop in stops if stop in head]
        written = last_reply(self.policy, [_QUESTION, reply])[1].rpartition(_LAST_WORD)[2]
        written = written.removesuffix(self.chat.tokenizer.eos_token or "")
        return head[min(ends) :] if ends else head.removeprefix(written), tail

    def _write_afresh(self, message_json: str) -> tuple[str, Ids]:
        ids = self._encode(last_reply(self.policy, [_QUESTION, json.loads(message_json)])[1])
        return self.chat.decode(ids[:-1]), ids

    def _encode_afresh(self, text: str, as_text: bool = False) -> Ids:
        options = {"add_special_tokens": False, "split_special_tokens": as_text, "verbose": False}
        return tuple(self.chat.tokenizer.encode(text, **options))


def _saying(text: str) -> dict[str, Any]:
    return {"role": "assistant", "content": text}


def _calling(call: Call) -> dict[str, Any]:
    function = {"name": call.name, "arguments": dict(call.arguments)}
    calls = [{"id": _CALL_ID, "type": "function", "function": function}]
    return _saying("") | {"tool_calls": calls}


def _as_json(text: str, quote: str) -> str:
    """From Gemma 4's `{a:3,b:<|"|>x<|"|>}`, which has bare keys and a quote of its own."""
    pieces = text.split(quote)
    pieces[::2] = [re.sub(r"([{,]\s*)([\w-]+)\s*:", r'\1"\2":', piece) for piece in pieces[::2]]
    pieces[1::2] = map(json.dumps, pieces[1::2])
    return "".join(pieces)


def _python_calls(text: str) -> list[Call]:
    """From `f(a=3, b="x")`, or several with commas or newlines between. Nothing is run."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of an unknown escape, as in "\d"
            tree = _JsonNames().visit(syntax.parse(text.strip()))
        lines = [statement.value for statement in tree.body]
        nodes = [node for line in lines for node in getattr(line, "elts", [line])]
        if not nodes or any(node.args for node in nodes):
            raise ValueError("no call, or an argument with no name")
        return [Call(node.func.id, _keywords(node)) for node in nodes]
    except (SyntaxError, AttributeError, TypeError, MemoryError) as error:
        raise ValueError("not a call with plain values") from error


def _keywords(call: ast.Call) -> dict[str, Any]:
    values = {each.arg: syntax.literal_eval(each.value) for each in call.keywords}
    return dict(json.loads(json.dumps(values)))  # an episode stores only what JSON can hold


class _JsonNames(ast.NodeTransformer):
    """OLMo 3 writes JSON's `true` inside a Python call."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(json.loads(node.id)) if node.id in ("true", "false", "null") else node
