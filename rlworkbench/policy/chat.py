"""Problems as prompt ids, for base, chat and thinking models."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from rlworkbench.core.errors import UserError, one_line
from rlworkbench.core.records import Message, Messages, Problem, Rollout
from rlworkbench.core.thinking import is_plain_tag, opened_thinking
from rlworkbench.tasks.hints import compose_prompt, hint_turns

TOOLS_IN_WORDS = (  # for a chat template with no format of its own for tools
    "You have these tools:\n{tools}\nTo use one, reply with only "
    '<tool_call>{{"name": "...", "arguments": {{...}}}}</tool_call>'
)


@dataclass(frozen=True)
class Chat:
    """A tokenizer and its chat template, with what a recipe adds to every prompt."""

    tokenizer: Any
    system_prompt: str = ""  # for problems that bring none of their own
    instruction: str = ""  # follows every prompt
    template_options: Mapping[str, Any] = field(default_factory=dict)
    hint_format: str = "block"  # in the question, or "turns" before it

    def messages(self, problem: Problem) -> list[Mapping[str, Any]]:
        """The conversation up to the question, with any hints, tools and system prompt."""
        in_block = problem.hints if self.hint_format == "block" else ()
        earlier = hint_turns(problem.hints) if self.hint_format == "turns" else []
        content = compose_prompt(problem.prompt, in_block, self.instruction)
        messages = [*problem.history, *earlier, {"role": "user", "content": content}]
        if problem.tools and not self._shows_tools:  # some templates refuse a system message
            listed = "\n".join(json.dumps(t["function"], ensure_ascii=False) for t in problem.tools)
            content = f"{TOOLS_IN_WORDS.format(tools=listed)}\n\n{messages[0]['content']}"
            messages[0] = {**messages[0], "content": content}
        if self.system_prompt and messages[0]["role"] != "system":
            messages.insert(0, {"role": "system", "content": self.system_prompt})
        return messages

    @cached_property
    def _shows_tools(self) -> bool:
        function = {"name": "zqtool", "description": "", "parameters": {"properties": {}}}
        tools = [{"type": "function", "function": function}]
        with suppress(UserError):
            return "zqtool" in self.apply([{"role": "user", "content": "?"}], True, tools=tools)
        return False

    @cached_property
    def control_tokens(self) -> list[str]:
        """Those that text from elsewhere must not spell, such as the end of a turn."""
        added = self.tokenizer.added_tokens_decoder.values()
        return [t.content for t in added if t.special and not is_plain_tag(t.content)]

    def tool_options(self, problem: Problem) -> dict[str, Any]:
        """The problem's tools as an option of the template, if it has a format for them."""
        return {"tools": [*problem.tools]} if problem.tools and self._shows_tools else {}

    def render(self, problem: Problem, messages: Sequence[Mapping[str, Any]] = ()) -> str:
        """All that the model reads. `messages` take the place of those up to the question."""
        turns = [*(messages or self.messages(problem)), *problem.tool_turns]
        text = self.apply(turns, add_generation_prompt=True, **self.tool_options(problem))
        opened = opened_thinking(text).strip()  # a started reply does not open it again
        return text + problem.started_reply.removeprefix(opened).lstrip()

    def whole_reply(self, problem: Problem, rollout: Rollout) -> Rollout:
        """A verifier reads a started reply from its first word."""
        started = problem.started_reply
        if not started:
            return rollout
        return replace(rollout, text=started + rollout.text.removeprefix(opened_thinking(started)))

    def encode(self, problem: Problem) -> tuple[int, ...]:
        """The ids of all that the model reads."""
        return self.encode_prompt(self.render(problem))

    def messages_instead(
        self, problem: Problem, content: str | Messages
    ) -> list[Mapping[str, Any]]:
        """`content` in place of the user's last message, and of the system's if it has one."""
        turns = (Message("user", content),) if isinstance(content, str) else content
        earlier = self.messages(problem)[:-1]
        new = [vars(turn) for turn in turns]
        if turns[0].role != "system":
            return [*earlier, *new]
        return [new[0], *(turn for turn in earlier if turn["role"] != "system"), *new[1:]]

    def encode_instead(self, problem: Problem, content: str | Messages) -> tuple[int, ...]:
        """`encode`, with `content` in place of the question, as for a teacher."""
        return self.encode_prompt(self.render(problem, self.messages_instead(problem, content)))

    def encode_prompt(self, text: str) -> tuple[int, ...]:
        """A chat template writes its own BOS, so the tokenizer adds one only for base models."""
        special = not self.tokenizer.chat_template
        return tuple(self.tokenizer.encode(text, add_special_tokens=special, verbose=False))

    def written(self, problem: Problem, text: str) -> Rollout:
        """A response that was typed, not sampled. It has no sampler's log-probabilities."""
        stop = min(self.end_of_turn(), default=self.tokenizer.eos_token_id)
        own = text.removeprefix(problem.started_reply)
        ids = (*self.tokenizer.encode(own, add_special_tokens=False), stop)
        return Rollout(self.encode(problem), ids, (0.0,) * len(ids), (1,) * len(ids), text)

    def decode(self, ids: Sequence[int]) -> str:
        """Special tokens stay: some tokenizers count `</think>` among them."""
        return str(self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False))

    def pieces(self, ids: Sequence[int]) -> list[str]:
        """Each token's text. A character that takes several tokens goes to the last of them."""
        pieces = []
        start = 0
        for end in range(1, len(ids) + 1):
            before = max(0, start - 1)  # some tokenizers drop the space that opens a text
            known, text = self.decode(ids[before:start]), self.decode(ids[before:end])
            if "\ufffd" in known:
                known, text = "", self.decode(ids[start:end])
            whole = not text.endswith("\ufffd") or end - start > 3 or end == len(ids)
            pieces.append(text[len(known) :] if whole else "")
            start = end if whole else start
        return pieces

    def response_text(self, prompt: Sequence[int], response: Sequence[int], stopped: bool) -> str:
        """What a verifier reads: no stop token, and any thinking tag that the prompt opened."""
        text = self.decode(response[:-1] if stopped else response)
        return opened_thinking(self.decode(prompt[-16:])) + text

    def end_of_turn(self) -> set[int]:
        """The special token that the template puts right after a reply, which need not be EOS."""
        if not self.tokenizer.chat_template:
            return set()
        chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "REPLY"}]
        after = self.apply(chat, add_generation_prompt=False).rpartition("REPLY")[2].lstrip()
        added = self.tokenizer.get_added_vocab()
        return {index for token, index in added.items() if after.startswith(token)}

    def apply(self, messages: Sequence[Any], add_generation_prompt: bool, **more: Any) -> str:
        """Messages as the model reads them. With no chat template that is plain text."""
        if not self.tokenizer.chat_template:
            return "\n\n".join(message["content"] for message in messages) + "\n"
        options = {**self.template_options, "add_generation_prompt": add_generation_prompt, **more}
        try:
            return str(self.tokenizer.apply_chat_template(messages, tokenize=False, **options))
        except Exception as error:  # templates raise whatever they like
            raise UserError(f"The model's chat template refused ({one_line(error)}).") from error
