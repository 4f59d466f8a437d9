"""Pick the one final answer of a response. Nothing here sees the gold answer."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rlworkbench.core.thinking import opened_thinking, without_thinking
from rlworkbench.rlvr.verifiers.markers import CORRECTION, SOURCES, Answer, Rank, marked_answers
from rlworkbench.rlvr.verifiers.numbers import known_unit, read_number, same_number
from rlworkbench.rlvr.verifiers.shapes import items_of, option_of
from rlworkbench.rlvr.verifiers.text import plain_characters, strip_markup
from rlworkbench.rlvr.verifiers.values import (
    PROSE,
    VALUE,
    NoAnswer,
    exact_value,
    last_value,
    stated_numbers,
    words_after,
)

MAX_RESPONSE = 1_000_000  # characters

_OR = r"(?:or|或者?是?|还是)(?: (?:maybe|perhaps|possibly|else|even|it (?:is|could be|might be)))?"
_GLUE = r"[\s*$,(\\)]{0,8}"
_OR_AFTER = re.compile(rf"{_GLUE}{_OR}{_GLUE}", re.IGNORECASE)
_OR_BEFORE = re.compile(rf"{_GLUE}{_OR}{_GLUE}$", re.IGNORECASE)
_DOUBT = re.compile(
    r"\b(?:or|maybe|perhaps|possibly|alternatively|could|might)\b|或|还是|可能", re.IGNORECASE
)
_NAMING = re.compile(r"(?:\\[a-z]+|[a-zA-Z])(?:_\{?\w+\}?)? ?&?=")  # the x_2 = before a box
_AND = re.compile(r"\b(?:and|as well as|while)\b|\\land|\\wedge|和")
_NEXT_STEP = re.compile(r"[.!?]\s|\b(?:so|then|thus|hence|therefore|finally|total|answer)\b", re.I)


def final_answer(response: str, prompt: str = "") -> Answer:
    """These rules, in order. Raises `NoAnswer`.

    1. Thinking does not count.
    2. The last of the firmest markers counts. If it is broken, nothing does.
    3. Boxes that stand side by side, or are joined by "and", are one list.
    4. With no marker, the last expression counts.
    5. An answer that is offered beside another is none.
    """
    if len(response) > MAX_RESPONSE:
        raise NoAnswer(f"the response is longer than {MAX_RESPONSE:,} characters")
    text = plain_characters(outside_thinking(response, opens_thinking(prompt))).strip()
    if not text:
        raise NoAnswer("there is no text outside the thinking" if response.strip() else "empty")
    earlier = marked_answers(text)
    last = _firmest(earlier)
    if last and last.fault:
        raise NoAnswer(last.fault)
    answer = _with_rivals(text, last, earlier) if last else _unmarked(text)
    _refuse_alternatives(text, answer)
    return answer


def opens_thinking(prompt: str) -> bool:
    return bool(opened_thinking(prompt.rstrip()))


def outside_thinking(response: str, thinking: bool) -> str:
    if (text := without_thinking(response, thinking)) is None:
        raise NoAnswer("the thinking never ends")
    return text


def _firmest(answers: Iterator[Answer]) -> Answer | None:
    """It reads no further than it must, and leaves the earlier ones in `answers`."""
    weaker = []
    for answer in answers:
        if answer.rank == Rank.stated:
            return answer
        weaker.append(answer)
    return min(weaker, key=lambda answer: answer.rank, default=None)


def _with_rivals(text: str, last: Answer, earlier: Iterator[Answer]) -> Answer:
    """Earlier answers are corrections or steps, unless they are offered beside the last one."""
    parts, following = [last.text], last
    for rival in earlier:
        if rival.fault or following.start - rival.end > 120:
            break
        gap = _NAMING.sub("", strip_markup(f"| {text[rival.end : following.start]} |"))
        corrected = CORRECTION.search(gap) or re.search(r"\d", gap)
        boxes = rival.source == last.source and last.source in (SOURCES["box"], SOURCES["tags"])
        joined = (
            boxes and _AND.search(gap) and not (CORRECTION.search(gap) or _NEXT_STEP.search(gap))
        )
        if not _agree(rival.text, last.text):
            if _DOUBT.search(gap) and not corrected and len(gap) <= 64:
                raise NoAnswer(f"it offers both {rival.text} and {last.text}")
            if not joined and not (boxes and re.fullmatch(r"[|\s,;/&\\]*", gap)):
                break
        if joined or not _agree(rival.text, last.text):
            parts.insert(0, rival.text)
        following = rival
    if len(parts) == 1:
        return replace(last, start=following.start)
    return Answer(" and ".join(parts), last.source, True, following.start, last.end)


def _unmarked(text: str) -> Answer:
    if len(text) <= 200 and "\n" not in text:
        plain = strip_markup(text)
        formula = not PROSE.search(plain) and re.search(r"[a-z\\]", plain) and "=" not in plain
        few_words = not re.search(r"\d", plain) and len(plain.split()) <= 3
        short_option = option_of(plain) and not re.search(r"\d", plain)
        if plain and (formula or few_words or short_option or items_of(plain)[0]):
            return Answer(plain, "the whole response (no answer marker)", False, 0, len(text))
    value, start, end = last_value(text)
    if re.search(r"(?:\bnot|n't) $", text[max(0, start - 8) : start]):
        raise NoAnswer("the last number is denied, and there is no answer marker")
    return replace(
        Answer(value, "the last number (no answer marker)", False, start, end),
        in_full=strip_markup(text) if len(text) <= 200 else "",
        after=words_after(text, end),
        exact=exact_value(text, start, end),
    )


def _agree(a: str, b: str) -> bool:
    first, second = read_number(a), read_number(b)
    if first and second:
        return same_number(first, second) or same_number(second, first)
    return a.split() == b.split()


def _refuse_alternatives(text: str, answer: Answer) -> None:
    """Refuse "14 or 15" when only one of the two is the marked or last number."""
    others = []
    if link := _OR_AFTER.match(text, answer.end):
        value = VALUE.match(text, link.end(), link.end() + 80)
        if value and not re.match(r" [a-z]{2}", text[value.end() : value.end() + 3]):
            others.append(value[0])  # with a unit it is a restatement: "120, or 2 hours"
    before = text[max(0, answer.start - 80) : answer.start]
    link, unit = _OR_BEFORE.search(before), answer.after.strip().partition(" ")[0].lower()
    if link and not ("," in link[0] and known_unit(unit)):  # likewise "3/5, or 60 percent"
        others += [v for v in stated_numbers(before)[-1:] if before[: link.start()].endswith(v)]
    for other in map(strip_markup, others):
        if not _agree(other, answer.text):
            raise NoAnswer(f"it offers both {other} and {answer.text}")
