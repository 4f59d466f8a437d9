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
    chat, before = policy.chat, policy.chat.apply(messages[:-1], True, **options)
    written = messages[-1].get("content") or ""
    written = as_written(messages[-1]) if "reasoning_content" in messages[-1] else written
    message = _with_thinking_shown(chat, messages, written, options)
    if message is None:  # the template cuts it out, so the reply follows the prompt as it is
        stop = chat.decode([min(chat.end_of_turn(), default=chat.tokenizer.eos_token_id)])
        return before, written.removeprefix(opened_thinking(before).strip()).lstrip() + stop
    messages, content = [*messages[:-1], message], message.get("content") or ""
    whole = before + content
    if chat.tokenizer.chat_template:
        whole = chat.apply(messages, False, **options)
    if not whole.startswith(before):  # as when only the generation prompt opens a <think> tag
        pairs = enumerate(zip(before, whole, strict=False))
        first = message.get("reasoning_content") or content.strip()
        shared, place = next((i for i, (a, b) in pairs if a != b), 0), whole.rfind(first)
        tag = max(whole.rfind(">", 0, shared), whole.rfind("\n", 0, shared)) + 1
        before = whole[: place if first and place >= 0 else tag]
    reply = whole[len(before) :]
    said = content.strip()[-40:]
    after = reply.rfind(said) + len(said) if said and said in reply else 0
    stops = [chat.decode([index]) for index in policy.stop_ids]
    ends = [reply.index(stop, after) + len(stop) for stop in stops if stop in reply[after:]]
    return before, reply[: min(ends)] if ends else reply + (chat.tokenizer.eos_token or "")


def _with_thinking_shown(
    chat: Chat, messages: Messages, written: str, options: Mapping[str, Any]
) -> Mapping[str, Any] | None:
    """The last message, with its thinking where this template reads it. None if it reads none."""
    split, plain = split_thinking(written), {"role": "assistant", "content": written}
    if len(split.thoughts) != 1 or not (thought := bare_thought(split.thoughts[0])):
        return messages[-1]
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
    found = tokenizer(text, add_special_tokens=special, return_offsets_mapping=True, verbose=False)
    written = {place for span in spans for place in span}
    mask = [int(end - 1 in written) for _, end in found["offset_mapping"]]
    ids, first = tuple(found["input_ids"]), mask.index(1)
    last = [
        i for i, (_, end) in zip(ids, found["offset_mapping"], strict=True) if end - 1 in spans[-1]
    ]
    said = policy.chat.decode(last[: len(last) - (last[-1] in policy.stop_ids)])
    return Rollout(ids[:first], ids[first:], (0.0,) * len(ids[first:]), tuple(mask[first:]), said)
