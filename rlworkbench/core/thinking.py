"""Where a model's thinking begins and ends, in each family's markup."""

import re
from dataclasses import dataclass
from itertools import pairwise

_NAME = r"(?:\w+[:_])?(?:think(?:ing)?|thoughts?|reasoning)"
# Any tag that is named for thinking: <think>, <seed:think>, <|START_THINKING|>, ◁think▷, [THINK].
_PLAIN = (
    rf"[<◁]\|?(?!end_|content_)(?:(?:start|begin)_(?:of_)?)?{_NAME}(?:_start|_begin)?\|?[>▷]"
    r"|\[THINK\]",
    rf"[<◁]\|?(?:/{_NAME}|end_(?:of_)?{_NAME}|{_NAME}_end)\|?[>▷]|\[/THINK\]",
)
_FAMILIES = [  # what opens the thinking, and what closes it
    _PLAIN,
    (r"<\|inner_prefix\|>", r"<\|inner_suffix\|>"),  # Apertus
    (r"\AHere is my thought process:", r"Here is my response:"),  # Granite 3.2
    (r"<\|channel>thought", r"<channel\|>"),  # Gemma 4
    (r"<\|content_thinking\|>", r"<\|content_text\|>"),  # Inkling
    (r"to=self<\|message\|>", r"to=user<\|message\|>"),  # Muse
    (  # gpt-oss: a call has no final channel, and some servers drop the special tokens
        r"<\|channel\|>analysis(?:<\|message\|>)?",
        r"<\|end\|><\|start\|>assistant|<\|channel\|>final<\|message\|>|assistantfinal",
    ),
]
_OPENS, _CLOSES = ("|".join(tags) for tags in zip(*_FAMILIES, strict=True))
_TAG = re.compile(rf"{_OPENS}|(?P<closes>{_CLOSES})", re.IGNORECASE)
_LEFT_OPEN = re.compile(rf"(?:{_OPENS})\s*$", re.IGNORECASE)


def opened_thinking(prompt: str) -> str:
    """The tag with which a prompt ends, if it opens the thinking."""
    tag = _LEFT_OPEN.search(prompt[-200:])
    return tag[0] if tag else ""


def is_plain_tag(token: str) -> bool:
    """A tag such as `<think>` marks only thinking. A channel's tokens also lay out turns."""
    return bool(re.fullmatch("|".join(_PLAIN), token, re.IGNORECASE))


@dataclass(frozen=True)
class Split:
    """A response, cut where its thoughts begin and end."""

    said: tuple[str, ...]  # the text around the thoughts; the last holds any unfinished one
    thoughts: tuple[str, ...]  # those that ended, with their tags
    unfinished: bool


def split_thinking(response: str, thinking: bool = False) -> Split:
    """`thinking` says that the prompt opened it."""
    spans: list[tuple[int, int]] = []
    opened = 0 if thinking else None
    for tag in _TAG.finditer(response):
        if not tag["closes"]:
            opened = tag.start() if opened is None else opened
        elif opened is None:  # a lone closing tag: the chat template opened the block
            spans = [(0, tag.end())]
        else:
            spans.append((opened, tag.end()))
            opened = None
    edges = [0, *(edge for span in spans for edge in span), len(response)]
    pieces = tuple(response[start:end] for start, end in pairwise(edges))
    return Split(pieces[::2], pieces[1::2], unfinished=opened is not None)


def without_thinking(response: str, thinking: bool = False) -> str | None:
    """None if the thinking never ends. `thinking` says that the prompt opened it."""
    split = split_thinking(response, thinking)
    return None if split.unfinished else "\n".join(filter(None, split.said))


def after_thinking(response: str) -> str:
    """All that follows the last thought that ended."""
    return split_thinking(response).said[-1]


def bare_thought(thought: str) -> str:
    """One of a `Split`'s thoughts, without its tags."""
    return _TAG.sub("", thought).strip()
