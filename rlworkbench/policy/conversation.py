"""A written conversation as rollouts, with only the assistant's tokens marked as actions."""

from collections.abc import Mapping, Sequence
from typing import Any

from rlworkbench.core.errors import UserError
from rlworkbench.core.records import Rollout
from rlworkbench.core.thinking import bare_thought, opened_thinking, split_thinking
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.model import Policy
from rlworkbench.tasks.chats import THOUGHT_FIELDS, as_written

Messages = Sequence[Mapping[str, Any]]
MAX_MESSAGES = 1000  # each reply renders all that came before it


def last_reply(policy: Policy, messages: Messages, **options: Any) -> tuple[str, str]:
    """The text that the model reads before the last message, and the text that it writes.

    What it writes ends with its stop token. Any newline after that is the template's.
    """
    chat = policy.chat
    before = chat.apply(messages[:-1], True, **options)
    last = messages[-1]
    written = as_written(last) if "reasoning_content" in last else last.get("content") or ""
    message = _with_thinking_shown(chat, messages, written, options)
    if message is None:  # the template cuts it out, so the reply follows the prompt as it is
        stop = chat.decode([min(chat.end_of_turn(), default=chat.tokenizer.eos_token_id)])
        return before, written.removeprefix(opened_thinking(before).strip()).lstrip() + stop
    content = message.get("content") or ""
    whole = before + content
    if chat.tokenizer.chat_template:
        whole = chat.apply([*messages[:-1], message], False, **options)
    if not whole.startswith(before):  # as when only the generation prompt opens a <think> tag
        first_words = message.get("reasoning_content") or content.strip()
        before = whole[: _start_of_reply(whole, before, first_words)]
    reply = whole[len(before) :]
    last_words = content.strip()[-40:]
    after = reply.rfind(last_words) + len(last_words) if last_words and last_words in reply else 0
    stops = [chat.decode([index]) for index in policy.stop_ids]
    ends = [reply.index(stop, after) + len(stop) for stop in stops if stop in reply[after:]]
    return before, reply[: min(ends)] if ends else reply + (chat.tokenizer.eos_token or "")


def _start_of_reply(whole: str, prompt: str, first_words: str) -> int:
    """At its first words, or else after the last tag or line that `whole` shares with `prompt`."""
    if first_words and first_words in whole:
        return whole.rfind(first_words)
    pairs = enumerate(zip(prompt, whole, strict=False))
    shared = next((i for i, (a, b) in pairs if a != b), 0)
    return max(whole.rfind(">", 0, shared), whole.rfind("\n", 0, shared)) + 1


def _with_thinking_shown(
    chat: Chat, messages: Messages, written: str, options: Mapping[str, Any]
) -> Mapping[str, Any] | None:
    """The last message, with its thinking where this template reads it. None if it reads none."""
    split = split_thinking(written)
    if len(split.thoughts) != 1 or not (thought := bare_thought(split.thoughts[0])):
        return messages[-1]
    plain = {"role": "assistant", "content": written}
    bare = plain | {"content": "".join(split.said).strip()}

    def times_shown(message: Mapping[str, Any]) -> int:
        return chat.apply([*messages[:-1], message], False, **options).count(thought)

    forms = (bare | dict.fromkeys(THOUGHT_FIELDS, thought), plain)
    return next((form for form in forms if times_shown(form) > times_shown(bare)), None)


def demonstration(policy: Policy, messages: Messages, **options: Any) -> list[Rollout]:
    """Each reply follows the very text that the model would read before it.

    Usually that is one rollout. A template that rewrites earlier turns, as by dropping their
    thinking, gives several. A reply whose `weight` is 0 is context only.
    """
    if len(messages) > MAX_MESSAGES:
        raise UserError(
            f"A conversation has {len(messages):,} messages; {MAX_MESSAGES:,} is the most."
        )
    texts: list[tuple[str, list[range]]] = []
    for end, message in enumerate(messages[1:], 2):
        if message["role"] == "assistant" and message.get("weight") not in (0, "0"):
            before, reply = last_reply(policy, messages[:end], **options)
            spans = texts.pop()[1] if texts and before.startswith(texts[-1][0]) else []
            texts.append((before + reply, [*spans, range(len(before), len(before + reply))]))
    return [_rollout(policy, text, spans) for text, spans in texts]


def _rollout(policy: Policy, text: str, spans: Sequence[range]) -> Rollout:
    tokenizer = policy.chat.tokenizer
    special = not tokenizer.chat_template
    tokens = tokenizer(text, add_special_tokens=special, return_offsets_mapping=True, verbose=False)
    ids = tuple(tokens["input_ids"])
    last_characters = [end - 1 for _, end in tokens["offset_mapping"]]
    written = {place for span in spans for place in span}
    mask = tuple(int(place in written) for place in last_characters)
    reply = [i for i, place in zip(ids, last_characters, strict=True) if place in spans[-1]]
    reply_text = policy.chat.decode(reply[:-1] if reply[-1] in policy.stop_ids else reply)
    first = mask.index(1)
    return Rollout(ids[:first], ids[first:], (0.0,) * len(ids[first:]), mask[first:], reply_text)
