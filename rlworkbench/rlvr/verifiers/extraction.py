r"""Which text of a response is its final answer. The gold answer is never looked at.

`marked_answers` reads each marker, such as \boxed{} or "The answer is", and ranks how firmly it
states an answer. `final_answer` chooses among them.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import IntEnum

from rlworkbench.core.thinking import opened_thinking, without_thinking
from rlworkbench.rlvr.verifiers.numbers import (
    known_unit,
    plain_characters,
    read_number,
    same_number,
    strip_markup,
)
from rlworkbench.rlvr.verifiers.values import (
    MAX_ANSWER,
    PROSE,
    VALUE,
    NoAnswer,
    exact_value,
    items_of,
    last_value,
    only_words,
    option_of,
    stated_numbers,
    stated_value,
    words_after,
)

_MARKERS_READ = 32  # counted from the end

_MARKER = re.compile(
    r"(?:(?=[\\<#答最])|\b(?=[af])|^)"
    r"(?:(?P<box>\\(?:boxed|fbox|framebox)(?![a-z]))"
    r"|(?P<tags><answer>)(?:\s*A:)?"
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
_HINT = re.compile(r"box|answer|####|a:|actually|答|结果")  # every marker has one; a quicker search
SOURCES = {
    "box": "the box",
    "tags": "the answer tags",
    "hashes": "the #### marker",
    "label": "an answer label",
    "phrase": "an answer phrase",
}
_CORRECTION = re.compile(
    r"\b(?:wait|no|sorry|oops|actually|rather|instead|mistake|wrong|error|redo|correct\w*)\b"
    r"|不对|错",
    re.IGNORECASE,
)
_SENTENCE_END = re.compile(r"(?i)</answer>|\n|[.!?](?:\s|$)")
_CLOSING_TAG = re.compile(r"</answer>", re.IGNORECASE)
_CLAUSE_END = re.compile(
    r"[.!?](?=[*_$\"')]*(?:\s|$))(?<!\d!)|\d!(?=\s|$)|[,;] ?(?=[^\W\d]{2})(?!or\b|and \d|或)"
    r"| \((?=[^\W\d]{2})(?!or\b)| (?:because|since|as|which|so|after|when)\b| - (?=[a-z]{3})|—"
)
_LEAD_IN = re.compile(
    r"\W*(?:$|[\u4e00-\u9fff]{2}|(?:therefore|so|thus|hence|then|now|well|first|let|we|i|altogether"
    r"|overall|\w{4,}ly|in|of|on|at|as|for|by|if|after|when|since|with|\w+ing|based|below|simple"
    r"|easy|the (?:same|following))\b)",
    re.IGNORECASE,
)
_ABOUT_THE_ANSWER = re.compile(
    r"(?:not|(?:in)?correct|right|wrong|reasonable|consistent|valid|unclear|unknown"
    r"|obtained|found|calculated|given|rounded|verified|confirmed)\b"
)
_VERDICT = re.compile(r"(?:not )?[a-z]+[*_ ]*")
# What stands before "answer" when the answer is a clause's subject, or what a step arrives at.
_OPENS_A_CLAUSE = re.compile(
    r"(?:^|[^a-z\s-]|(?<![a-z])-|\n|\b(?:so|thus|hence|therefore|then|and|but|that|think|believe"
    r"|means|maybe|perhaps|or|actually|wait|now|is|here's|gives?|gets?|got|have|obtain|at|reach))"
    r"\s*(?:(?:the|my|our|final|correct(?:ed)?|right|real|true|actual|new|revised|best)\s+)*$",
    re.IGNORECASE,
)
_CHECKING = re.compile(r"check|verif|test|confirm|substitut|plug|验", re.IGNORECASE)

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


class Rank(IntEnum):
    """A marker counts only if there is none of a lower number."""

    stated = 0  # \boxed{5}; "So the answer is 5"
    words = 1  # "The answer is Paris", but also "The answer is positive"
    mentioned = 2  # "Let us check the answer: 5 * 2 = 10"
    remark = 3  # "The answer is valid", which is an answer only where there is no other


@dataclass(frozen=True)
class Answer:
    """An answer, and where in the response it stands."""

    text: str
    source: str  # where it was found, for the evidence
    marked: bool = True
    start: int = 0
    end: int = 0
    rank: Rank = Rank.stated
    fault: str = ""  # why the marker holds no answer
    # The same answer at other lengths: with the words after its number, or before its rounding.
    in_full: str = ""
    after: str = ""
    exact: str = ""

    @property
    def is_enclosed(self) -> bool:
        """Whether it is in a box or in answer tags."""
        return self.source in (SOURCES["box"], SOURCES["tags"])


def final_answer(response: str, prompt: str = "") -> Answer:
    """A response's one final answer, by these rules in order. Raises `NoAnswer`.

    1. Thinking does not count.
    2. The last of the firmest markers counts. If it is broken, nothing does.
    3. Boxes that stand side by side, or are joined by "and", are one list.
    4. With no marker, the last expression counts.
    5. An answer that is offered beside another is none.
    """
    if len(response) > MAX_RESPONSE:
        raise NoAnswer(f"the response is longer than {MAX_RESPONSE:,} characters")
    text = plain_characters(outside_thinking(response, prompt)).strip()
    if not text:
        raise NoAnswer("there is no text outside the thinking" if response.strip() else "empty")
    earlier = marked_answers(text)
    last = _firmest(earlier)
    if last and last.fault:
        raise NoAnswer(last.fault)
    answer = _with_rivals(text, last, earlier) if last else _unmarked(text)
    _refuse_alternatives(text, answer)
    return answer


def outside_thinking(response: str, prompt: str = "") -> str:
    """The response without its thinking, which the prompt may have opened."""
    text = without_thinking(response, thinking=bool(opened_thinking(prompt.rstrip())))
    if text is None:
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
    items = [last.text]
    first = last
    for rival in earlier:
        if rival.fault or first.start - rival.end > 120:
            break
        gap = _NAMING.sub("", strip_markup(f"| {text[rival.end : first.start]} |"))
        corrected = _CORRECTION.search(gap)
        boxes = last.is_enclosed and rival.source == last.source
        joined = boxes and _AND.search(gap) and not corrected and not _NEXT_STEP.search(gap)
        side_by_side = boxes and re.fullmatch(r"[|\s,;/&\\]*", gap)
        differs = not _agree(rival.text, last.text)
        if differs and _DOUBT.search(gap) and not corrected and re.fullmatch(r"\D{,64}", gap):
            raise NoAnswer(f"it offers both {rival.text} and {last.text}")
        if differs and not (joined or side_by_side):
            break
        if differs or joined:
            items.insert(0, rival.text)
        first = rival
    if len(items) == 1:
        return replace(last, start=first.start)
    return Answer(" and ".join(items), last.source, True, first.start, last.end)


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


def _refuse_alternatives(text: str, answer: Answer) -> None:
    """Refuse "14 or 15" when only one of the two is the marked or last number."""
    others = []
    if link := _OR_AFTER.match(text, answer.end):
        value = VALUE.match(text, link.end(), link.end() + 80)
        if value and not re.match(r" [a-z]{2}", text[value.end() : value.end() + 3]):
            others.append(value[0])  # with a unit it is a restatement: "120, or 2 hours"
    before = text[max(0, answer.start - 80) : answer.start]
    link = _OR_BEFORE.search(before)
    unit = answer.after.strip().partition(" ")[0].lower()
    if link and not ("," in link[0] and known_unit(unit)):  # likewise "3/5, or 60 percent"
        others += [v for v in stated_numbers(before)[-1:] if before[: link.start()].endswith(v)]
    for other in map(strip_markup, others):
        if not _agree(other, answer.text):
            raise NoAnswer(f"it offers both {other} and {answer.text}")


def _agree(a: str, b: str) -> bool:
    first, second = read_number(a), read_number(b)
    if first and second:
        return same_number(first, second) or same_number(second, first)
    return a.split() == b.split()


def marked_answers(text: str) -> Iterator[Answer]:
    """Last first. A marker around another, as in "The answer is \\boxed{5}", is left out."""
    if not (hint := _HINT.search(text.lower())):
        return
    start = max(0, hint.start() - 20) if text.isascii() else 0  # lower() may move other letters
    inner = len(text)
    for marker in reversed(deque(_MARKER.finditer(text, start), maxlen=_MARKERS_READ)):
        answer = _read(text, marker)
        if answer and answer.end <= inner:
            inner = answer.start if answer.rank == Rank.stated else inner
            yield answer


def _read(text: str, marker: re.Match[str]) -> Answer | None:
    """What one marker holds. None if it turns out to be no marker."""
    kind = marker.lastgroup or ""
    start = marker.end(kind)
    content: tuple[str, int] | None
    fault = ""
    try:
        if kind == "box":
            content = _box(text, start)
        elif kind == "tags":
            content = _tags(text, start)
        else:
            content = _clause(text, start, kind)
    except NoAnswer as reason:
        content = "", start
        fault = str(reason)
    if content is None:
        return None
    said, end = content
    if not said:
        fault = fault or f"{SOURCES[kind]} holds nothing"
    elif kind != "box" and said.count("{") > said.count("}"):
        fault = f"the answer after {SOURCES[kind]} is cut off"
    rank = Rank.stated if kind in ("box", "tags") else _rank(text, marker, said, end)
    if rank is None:
        return None
    if kind == "box":
        sentence, after = "", words_after(text, end)
    else:
        following = text[start : start + MAX_ANSWER].lstrip()
        sentence = strip_markup(_SENTENCE_END.split(following, maxsplit=1)[0])
        after = words_after(sentence.partition(said)[2], 0) if said else ""
    return Answer(said, SOURCES[kind], True, marker.start(), end, rank, fault, sentence, after)


def _rank(text: str, marker: re.Match[str], said: str, end: int) -> Rank | None:
    """None for words that only lead up to a later number."""
    before = text[max(0, marker.start() - 80) : marker.start()]
    sentence = re.split(r"[.!?]\s|\n", before)[-1]
    if marker.lastgroup == "phrase" and _ABOUT_THE_ANSWER.match(said):
        return Rank.remark
    if only_words(said):
        leads_on = len(said.split()) > 3 or _LEAD_IN.match(said) or text[end - 1] == ":"
        if leads_on and VALUE.search(text, end):
            return None
        decides = said.lower() in ("yes", "no", "true", "false") or _CORRECTION.search(sentence)
        return Rank.stated if decides and not leads_on else Rank.words
    if marker.lastgroup == "hashes" or not sentence:
        return Rank.stated
    checks = _CHECKING.search(sentence)
    if checks and "=" in text[marker.end() : end]:
        return Rank.mentioned
    is_final = marker[0].lower().startswith(("final", "actually")) and not checks
    return Rank.stated if is_final or _OPENS_A_CLAUSE.search(sentence) else Rank.mentioned


def _box(text: str, start: int) -> tuple[str, int]:
    if text.rfind("<answer>", 0, start) > text.rfind("</answer>", 0, start):
        _closing_tag(text, start)  # a box inside tags that never close is cut off too
    content, end = _braced(text, start)
    return strip_markup(content), end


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


def _tags(text: str, start: int) -> tuple[str, int]:
    closing = _closing_tag(text, start)
    return stated_value(text[start : closing.start()]), closing.end()


def _closing_tag(text: str, start: int) -> re.Match[str]:
    closing = _CLOSING_TAG.search(text, start, start + MAX_ANSWER + len("</answer>"))
    if not closing:
        raise NoAnswer(f"the last answer tag does not close within {MAX_ANSWER:,} characters")
    return closing


def _clause(text: str, start: int, kind: str) -> tuple[str, int] | None:
    """From the first line after a marker that holds more than markup."""
    match = re.match(
        r"(?:[\s*_:]|(?<=\n)>|\\\[|\$\$|```\w*)*([^\n]*)", text[start : start + MAX_ANSWER]
    )
    assert match
    line, start = _CLOSING_TAG.split(match[1])[0], start + match.start(1)
    length = _clause_end(line)
    if match.end() == MAX_ANSWER and length == len(line):
        raise NoAnswer(f"the answer is longer than {MAX_ANSWER:,} characters")
    after = text[start + len(line) : start + len(line) + 200]
    if kind == "hashes":  # a Markdown heading
        is_marker = not (after.strip() and re.match(r"(?:\d+[.)] )?\**[^\W\d]{2}", line))
        is_marker = is_marker or line.strip().lower() in ("yes", "no", "true", "false")
    elif kind == "label":  # a list of options, or "Answer:" in front of the working
        working = len(PROSE.findall(line[:length])) > 3 and re.search(r"\d", line[length:] + after)
        is_marker = not (after.lstrip().startswith("B:") or (working and not VALUE.match(line)))
    else:
        is_marker = not _ABOUT_THE_ANSWER.match(line) or bool(_VERDICT.fullmatch(line[:length]))
    return (stated_value(line[:length]), start + length) if is_marker else None


def _clause_end(line: str) -> int:
    """Where the answer's clause ends. Punctuation inside brackets belongs to the answer."""
    for match in _CLAUSE_END.finditer(line):
        head = line[: match.start()]
        if sum(map(head.count, "([{")) > sum(map(head.count, ")]}")):
            continue
        leads_on = not re.search(r"\d", head) and (len(head.split()) > 2 or _LEAD_IN.match(head))
        if match[0][0] in ",; " and leads_on and re.search(r"\d", line):
            continue  # "Therefore, she has 5"
        if match[0][0] == "." and re.search(r"\b(?:Mrs?|Ms|Dr|Rs|approx)$", head):
            continue
        return match.start() + match[0][0].isdigit()
    return len(line)
