"""Verifiers for answers that are text: a whole reply, or a few words in a sentence."""

import re
import unicodedata

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.thinking import without_thinking
from rlworkbench.rlvr.verifiers.markers import SOURCES, marked_answers

# Words beside the answer that make it one guess of several, or deny it.
_HEDGED_BEFORE = re.compile(r"(?:\b(?:or|nor|not|never)|n['’]t)\W+(?:(?:in|a|an|the)\W+)?$", re.I)
_HEDGED_AFTER = re.compile(r"\W*\b(?:or|nor|(?:is|was|are)(?: not|n['’]t))\b", re.I)
_ITEM = r"\w+(?: \w+){0,1}"
_LIST = re.compile(rf"{_ITEM}(?:\s*[,;/\n]\s*(?:[-*]\s*|\d+[.)]\s*|and |or )?{_ITEM}){{2,}}")
_GUESSING = re.compile(
    r"\b(?:maybe|perhaps|possibly|alternatively|(?:could|might|may) (?:also )?be)\b", re.I
)
MAX_CHARACTERS = 20_000  # of a reply that is searched for a phrase


def _reply(response: str) -> str:
    """What follows any thinking, or nothing if the thinking never ends."""
    return unicodedata.normalize("NFC", without_thinking(response) or "").strip()


def check_exact(response: str, gold: str) -> Verdict:
    """The whole reply is the gold answer. Only the spaces around it do not count."""
    reply = _reply(response)
    if not reply:
        return Verdict(Status.invalid, 0.0, "there is no reply")
    if reply == unicodedata.normalize("NFC", gold).strip():
        return Verdict(Status.correct, 1.0, f"the reply is exactly {gold}", reply)
    return Verdict(Status.wrong, 0.0, f"the reply is not exactly {gold}", reply)


def check_phrase(response: str, gold: str) -> Verdict:
    """The reply states the gold answer in whole words, in any case, and not as one of a list."""
    reply, words = _reply(response), unicodedata.normalize("NFC", gold).strip().rstrip(".").split()
    if not reply or len(reply) > MAX_CHARACTERS:
        return Verdict(Status.invalid, 0.0, "there is no reply, or far too long a one")
    enclosed = (a for a in marked_answers(reply) if a.source in (SOURCES["box"], SOURCES["tags"]))
    if spans := [reply[answer.start : answer.end] for answer in enclosed]:
        reply = "\n".join(spans)  # then the words around them are only the working
    phrase = r"\s+".join(map(re.escape, words))
    found = re.search(rf"(?<!\w)(?<!\d[.,])(?<!-){phrase}(?![\w-]|[.,]\d)", reply, re.I)
    if not found or not words:
        return Verdict(Status.wrong, 0.0, f"the reply does not say {gold}", reply)
    rivals = any(not re.search(phrase, span, re.I) for span in spans)
    if rivals or _is_a_guess(reply, *found.span()):
        return Verdict(Status.invalid, 0.0, f"{found[0]} is denied, or one of several guesses")
    return Verdict(Status.correct, 1.0, f"the reply says {found[0]}", found[0])


def _is_a_guess(reply: str, start: int, end: int) -> bool:
    before, after = reply[max(0, start - 40) : start], reply[end : end + 40]
    listed = any(
        m.start() <= start and end <= m.end() and m.end() - m.start() > end - start
        for m in _LIST.finditer(reply, max(0, start - 200), end + 200)
    )
    names = r"(?: and | ?/ ?|\n(?:[-*] |\d+[.)] )?)"
    paired = reply[start].isupper() and (
        re.search(rf"\b[A-Z]\w+{names}$", before)
        or re.match(rf"{names}[A-Z]\w+\W*(?:$|are\b)", after)
    )
    others = re.findall(r"[^\W\d]+", reply[:start] + " " + reply[end:])
    only_names = len(others) > 1 and all(word.istitle() for word in others)
    frame = " ".join(re.split(r"[.!?\n]", before)[-1].split()[-3:])  # "It is X. It is Y. It is Z."
    repeated = " " in frame and reply.count(frame) - reply.count(f"{frame} {reply[start:end]}") > 1
    hedged = _HEDGED_BEFORE.search(before) or _HEDGED_AFTER.match(after)
    return bool(
        listed or paired or only_names or repeated or hedged or _GUESSING.findall(reply)[1:]
    )
