"""Pick the one final answer of a response. Nothing here sees the gold answer."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from rlworkbench.rlvr.verifiers.numbers import CURRENCY, DECIMAL, read_number, same_number
from rlworkbench.rlvr.verifiers.text import plain_characters, strip_markup

MAX_RESPONSE = 1_000_000  # characters
MAX_ANSWER = 1_000
_MARKERS_READ = 32  # counted from the end


class NoAnswer(Exception):
    """The response holds no single readable answer. The message says why."""


@dataclass(frozen=True)
class Answer:
    text: str
    source: str  # where it was found, for the evidence
    marked: bool = True
    start: int = 0
    end: int = 0


_MARKER = re.compile(
    r"(?:(?=[\\<#答最])|\b(?=[af])|^)"  # a cheap test first: most positions fail it
    r"(?:(?P<box>\\(?:boxed|fbox|framebox)(?![a-z]))"
    r"|(?P<tags><answer>)"
    r"|(?P<hashes>(?<!#)####(?!#))"
    r"|(?P<label>(?:final[ _]answer|answer)[*_ ]{0,4}(?:[:=]|- |—)"
    r"|^[*#_ ]{0,8}(?:final )?answer[*_ ]*$"
    r"|^[* ]{0,4}(?-i:A):|(?:答案|答)[* ]{0,3}:)"
    r"|(?P<phrase>\banswer(?: to (?:the|this|your) (?:question|problem))?[*_]{0,2}"
    r" (?:is|should be|would be|must be)\b:?|\bfinal answer(?=[* ]{1,4}[-$\d])"
    r"|\bactually,? it(?:'s| is| should be)(?= [-$\d])"
    r"|答案(?:应该?|就)?[是为為]:?|(?:最终|最終|最后)结果[是为:]))",
    re.IGNORECASE | re.MULTILINE,
)
_SOURCES = {"hashes": "the #### marker", "label": "an answer label", "phrase": "an answer phrase"}
_THINKING = re.compile(r"<(/?)think(?:ing)?>", re.IGNORECASE)
_CLOSING_TAG = re.compile(r"</answer>", re.IGNORECASE)
_VALUE = re.compile(
    rf"(?:(?<![\w)}}\]])-)?(?:\\?(?:{CURRENCY}))?-?"
    rf"(?:(?:\d{{1,9}} ?)?\\[dt]?frac\{{-?\d+\}}\{{\d+\}}"
    rf"|(?:\d{{1,9}} (?=\d+/\d))?(?<![\d.])(?:{DECIMAL})"
    rf"(?:e[-+]?\d+)?(?:/\d+(?:\.\d+)?)?)"
    r"(?: ?\\?%| (?:thousand|million|billion)\b|[万亿])?"
)
_CLAUSE_END = re.compile(
    r"[.!?](?=[*_$\"')]*(?:\s|$))(?<!\d!)|\d!(?=\s|$)|[,;] ?(?=[^\W\d]{2})(?!or\b|and \d|或)"
    r"| \((?=[^\W\d]{2})(?!or\b)| (?:because|since|as|which|so|after|when)\b| - (?=[a-z]{3})|—"
)
_PROSE = re.compile(
    r"(?<![\\\w^*+])(?!sqrt|sin|cos|tan|log|exp|ln|pi)[a-zA-Z]{2,}+(?! ?[+^])|[\u4e00-\u9fff]"
)
_OR = r"(?:or|或者?是?|还是)(?: (?:maybe|perhaps|possibly|else|even|it (?:is|could be|might be)))?"
_GLUE = r"[\s*$,(\\)]{0,8}"
_OR_AFTER = re.compile(rf"{_GLUE}{_OR}{_GLUE}", re.IGNORECASE)
_OR_BEFORE = re.compile(rf"{_GLUE}{_OR}{_GLUE}$", re.IGNORECASE)
_DOUBT = re.compile(
    r"\b(?:or|maybe|perhaps|possibly|alternatively|could|might)\b|或|还是|可能", re.IGNORECASE
)
_CORRECTION = re.compile(
    r"\b(?:wait|no|sorry|oops|actually|rather|instead|mistake|wrong|error|redo|correct\w*)\b"
    r"|不对|错|\d",
    re.IGNORECASE,
)
SEVERAL = re.compile(r"(?<=[\d}])[^\d=]{0,20}?(?:\b(?:or|and)\b|或|和)\D{0,20}\d")
_ABOUT_THE_ANSWER = re.compile(
    r"(?:not|(?:in)?correct|right|wrong|reasonable|consistent|valid|unclear|unknown"
    r"|obtained|found|calculated|given|rounded|verified|confirmed)\b"
)
_LIST_GAP = re.compile(r"(?:[\s$,;/]|\\[()\[\]]|\\q?quad|and|和|[a-z] ?=)*")


def final_answer(response: str, prompt: str = "") -> Answer:
    """The last marked answer outside the thinking, else the last number. Raises `NoAnswer`."""
    if len(response) > MAX_RESPONSE:
        raise NoAnswer(f"the response is longer than {MAX_RESPONSE:,} characters")
    text = plain_characters(outside_thinking(response, opens_thinking(prompt))).strip()
    text = text.replace("{,}", ",").replace(",\\!", ",")
    if not text:
        raise NoAnswer("there is no text outside the thinking" if response.strip() else "empty")
    marked = _marked_answers(text)
    last = next(marked, None)
    answer = _with_rivals(text, last, marked) if last else _unmarked(text)
    _refuse_alternatives(text, answer)
    return answer


def opens_thinking(prompt: str) -> bool:
    return prompt.rstrip().lower().endswith(("<think>", "<thinking>"))


def stated_numbers(text: str) -> list[str]:
    """Every number in a text, as written."""
    return [match[0] for match in _VALUE.finditer(text) if len(match[0]) <= MAX_ANSWER]


def outside_thinking(response: str, thinking: bool) -> str:
    kept: list[str] = []
    position = 0
    for tag in _THINKING.finditer(response):
        if not thinking and tag[1]:
            kept.clear()  # a lone closing tag: the chat template opened the block
        elif not thinking:
            kept.append(response[position : tag.start()])
        thinking, position = not tag[1], tag.end()
    if thinking:
        raise NoAnswer("the thinking never ends")
    return "\n".join([*kept, response[position:]])


def _marked_answers(text: str) -> Iterator[Answer]:
    """Marked answers, last first. Words after a marker count only if nothing better is there."""
    markers = deque(_MARKER.finditer(text), maxlen=_MARKERS_READ)
    later: Answer | None = None
    wordy: Answer | None = None
    for marker in reversed(markers):
        try:
            answer = _read_marker(text, marker)
        except NoAnswer:
            if later is None:  # a broken last answer never falls back to an earlier one
                raise
            return
        if answer is None or (later and answer.end > later.start):
            continue
        if marker.lastgroup in ("phrase", "label") and _only_words(answer.text) and not later:
            wordy = wordy or answer
            continue
        yield (later := answer)
    if later is None and wordy and not _VALUE.search(text, wordy.end):
        yield wordy


def _only_words(text: str) -> bool:
    return not re.search(r"[\d\\^=]", text) and bool(_PROSE.search(text)) and not read_number(text)


def _read_marker(text: str, marker: re.Match[str]) -> Answer | None:
    kind, start = marker.lastgroup or "", marker.end()
    if kind == "box":
        if text.rfind("<answer>", 0, start) > text.rfind("</answer>", 0, start):
            _tagged(text, start)  # a box inside tags that never close is cut off too
        content, end = _braced(text, start)
        found, source = strip_markup(content), "the box"
    elif kind == "tags":
        content, end = _tagged(text, start)
        found, source = _stated_value(content), "the answer tags"
    else:
        line, end = _next_line(text, start)
        if _is_not_a_marker(kind, line, text[end : end + 200]):
            return None
        clause = line[: _clause_end(line)]
        end -= len(line) - len(clause)
        found, source = _stated_value(clause), _SOURCES[kind]
    if not found:
        raise NoAnswer(f"{source} holds nothing")
    if kind != "box" and found.count("{") > found.count("}"):
        raise NoAnswer(f"the answer after {source} is cut off")
    return Answer(found, source, True, marker.start(), end)


def _braced(text: str, start: int) -> tuple[str, int]:
    window = text[start : start + MAX_ANSWER + 2]
    if bare := re.match(r" +([^\s{$]+)", window):  # \boxed 5
        return bare[1], start + bare.end()
    depth = 0
    if window.lstrip().startswith("{"):
        for brace in re.finditer(r"\\.|[{}]", window):
            depth += {"{": 1, "}": -1}.get(brace[0], 0)
            if depth == 0:
                return window[window.index("{") + 1 : brace.start()], start + brace.end()
    raise NoAnswer(f"the last box does not close within {MAX_ANSWER:,} characters")


def _tagged(text: str, start: int) -> tuple[str, int]:
    closing = _CLOSING_TAG.search(text, start, start + MAX_ANSWER + len("</answer>"))
    if not closing:
        raise NoAnswer(f"the last answer tag does not close within {MAX_ANSWER:,} characters")
    return text[start : closing.start()], closing.end()


def _next_line(text: str, start: int) -> tuple[str, int]:
    """The first line after a marker that holds more than markup, and where it ends."""
    window = text[start : start + MAX_ANSWER]
    match = re.match(r"(?:[\s*_:>]|\\\[|\$\$|```\w*)*([^\n]*)", window)
    assert match
    line = _CLOSING_TAG.split(match[1])[0]
    if match.end() == MAX_ANSWER and _clause_end(line) == len(line):
        raise NoAnswer(f"the answer is longer than {MAX_ANSWER:,} characters")
    return line, start + match.start(1) + len(line)


def _is_not_a_marker(kind: str, line: str, after: str) -> bool:
    if kind == "hashes":  # a Markdown heading
        return bool(after.strip() and re.match(r"(?:\d+[.)] )?\**[^\W\d]{2}", line))
    if kind == "label":  # a list of options, or "Answer:" in front of the working
        working = len(_PROSE.findall(line)) > 3 and re.search(
            r"\d", line[_clause_end(line) :] + after
        )
        return after.lstrip().startswith("B:") or bool(working and not _VALUE.match(line))
    return bool(_ABOUT_THE_ANSWER.match(line))


def _clause_end(line: str) -> int:
    """Where the answer's clause ends. Punctuation inside brackets belongs to the answer."""
    for match in _CLAUSE_END.finditer(line):
        head = line[: match.start()]
        if sum(map(head.count, "([{")) > sum(map(head.count, ")]}")):
            continue
        if match[0][0] in ",; " and not re.search(r"\d", head) and re.search(r"\d", line):
            continue  # "Therefore, she has 5"
        if match[0][0] == "." and re.search(r"\b(?:Mrs?|Ms|Dr|Rs|approx)$", head):
            continue
        return match.start() + match[0][0].isdigit()
    return len(line)


def _stated_value(clause: str) -> str:
    """The value that a clause states: the clause itself, or the number in its sentence."""
    plain = strip_markup(clause)
    plain = re.sub(r"^(?:about|approximately|exactly|\\approx|≈|约)\s*", "", plain)
    if read_number(plain) or not _PROSE.search(plain) or not re.search(r"\d", plain):
        aside = re.fullmatch(r"(.+?) \(.*[-+*/=].*\)", plain)  # 12 (3 * 4)
        return aside[1] if aside and read_number(aside[1]) else plain
    if "\\begin" in plain or SEVERAL.search(plain):
        return plain  # several values: they are compared, or refused, as a whole
    bold = re.findall(r"\*\*([^*]*\d[^*]*)\*\*", clause)
    if len(bold) == 1 and read_number(strip_markup(bold[0])):
        return strip_markup(bold[0])
    opening = _VALUE.match(plain)
    if opening and "=" not in plain and _PROSE.match(plain[opening.end() :].lstrip()):
        return opening[0]  # "18 eggs in 3 days"
    return _last_value(clause)[0]


def _last_value(text: str) -> tuple[str, int, int]:
    """The last number, with the whole formula or bracket that it stands in."""
    matches = deque(_VALUE.finditer(text), maxlen=2)
    if not matches:
        raise NoAnswer("no answer marker and no number")
    if len(matches) == 2 and re.search(
        r"\b[ckm]?m\^\{?$|(?:ft|in)\^\{?$", _before(text, matches[1])
    ):
        matches.pop()  # the 2 of cm^2
        return matches[0][0], *matches[0].span()
    start, end = matches[-1].span()
    if end - start > MAX_ANSWER:
        raise NoAnswer(f"the answer is longer than {MAX_ANSWER:,} characters")
    before, after = _before(text, matches[-1]), text[end : end + 80]
    opened = re.search(r"\\?[(\[{][^()\[\]{}a-zA-Z]*, ?$", before)
    closed = re.match(r" ?\\?[)\]}]", after)
    if opened and closed:
        start, end = start - len(opened[0]), end + len(closed[0])
    elif re.search(r"(?:\^|\\sqrt|\}\{)\{?$", before) or re.match(
        r"\^(?!\{?\\circ)|\\(?:pi|sq)", after
    ):
        head, tail = re.search(r"[^\s$=]*$", before), re.match(r"[^\s$]*", after)
        assert head and tail
        start, end = start - len(head[0]), end + len(tail[0])
    return strip_markup(text[start:end]), start, end


def _before(text: str, match: re.Match[str]) -> str:
    return text[max(0, match.start() - 80) : match.start()]


def _unmarked(text: str) -> Answer:
    if len(text) <= 80 and "\n" not in text:
        plain = strip_markup(text)
        formula = not _PROSE.search(plain) and re.search(r"[a-z\\]", plain) and "=" not in plain
        if plain and (formula or (not re.search(r"\d", plain) and len(plain.split()) <= 3)):
            return Answer(plain, "the whole response (no answer marker)", False, 0, len(text))
    value, start, end = _last_value(text)
    if re.search(r"(?:\bnot|n't) $", text[max(0, start - 8) : start]):
        raise NoAnswer("the last number is denied, and there is no answer marker")
    return Answer(value, "the last number (no answer marker)", False, start, end)


def _agree(a: str, b: str) -> bool:
    first, second = read_number(a), read_number(b)
    return same_number(first, second) if first and second else a.split() == b.split()


def _with_rivals(text: str, last: Answer, earlier: Iterator[Answer]) -> Answer:
    """Earlier answers are corrections or steps, unless they are offered beside the last one."""
    parts, following = [last.text], last
    for rival in earlier:
        gap = text[rival.end : following.start]
        if len(gap) > 60:
            break
        if not _agree(rival.text, last.text):
            if _DOUBT.search(gap) and not _CORRECTION.search(gap):
                raise NoAnswer(f"it offers both {rival.text} and {last.text}")
            enclosed = rival.source == last.source and last.source not in _SOURCES.values()
            if not (enclosed and _LIST_GAP.fullmatch(gap)):
                break
            parts.insert(0, rival.text)
        following = rival
    return Answer(" and ".join(parts), last.source, True, following.start, last.end)


def _refuse_alternatives(text: str, answer: Answer) -> None:
    """Refuse "14 or 15" when only one of the two is the marked or last number."""
    others = []
    if link := _OR_AFTER.match(text, answer.end):
        value = _VALUE.match(text, link.end(), link.end() + 80)
        if value and not re.match(r" [a-z]{2}", text[value.end() : value.end() + 3]):
            others.append(value[0])  # with a unit it is a restatement: "120, or 2 hours"
    before = text[max(0, answer.start - 80) : answer.start]
    if link := _OR_BEFORE.search(before):
        others += [v for v in stated_numbers(before)[-1:] if before[: link.start()].endswith(v)]
    for other in map(strip_markup, others):
        if not _agree(other, answer.text):
            raise NoAnswer(f"it offers both {other} and {answer.text}")
