"""Where a model's thinking begins and ends, in each family's markup."""

import re

_OPENS = r"<think(?:ing)?>|\[THINK\]|<\|channel>thought|<\|channel\|>analysis<\|message\|>"
_CLOSES = r"</think(?:ing)?>|\[/THINK\]|<channel\|>|<\|channel\|>final<\|message\|>"
_TAG = re.compile(rf"{_OPENS}|(?P<closes>{_CLOSES})", re.IGNORECASE)
_LEFT_OPEN = re.compile(rf"(?:{_OPENS})\s*$", re.IGNORECASE)


def opened_thinking(prompt: str) -> str:
    """The tag with which a prompt ends, if it opens the thinking."""
    found = _LEFT_OPEN.search(prompt[-200:])
    return found[0] if found else ""


def without_thinking(response: str, thinking: bool = False) -> str | None:
    """None if the thinking never ends. `thinking` says that the prompt opened it."""
    kept: list[str] = []
    position = 0
    for tag in _TAG.finditer(response):
        if not thinking and tag["closes"]:
            kept.clear()  # a lone closing tag: the chat template opened the block
        elif not thinking:
            kept.append(response[position : tag.start()])
        thinking, position = not tag["closes"], tag.end()
    return None if thinking else "\n".join([*kept, response[position:]])
