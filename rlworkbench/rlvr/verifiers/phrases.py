"""Verifiers for answers that are text: a whole reply, or a few words in a sentence."""

import re
import unicodedata

from rlworkbench.core.records import Status, Verdict

# Words beside the answer that make it one guess of several, or deny it.
_HEDGED_BEFORE = re.compile(r"(?:\b(?:or|nor|not|never)|n['’]t)\W+(?:(?:in|a|an|the)\W+)?$", re.I)
_HEDGED_AFTER = re.compile(r"\W*\b(?:or|nor|(?:is|was|are)(?: not|n['’]t))\b", re.I)
_ITEM = r"\w+(?: \w+){0,1}"
_LIST = re.compile(rf"{_ITEM}(?:\s*[,;/\n]\s*(?:[-*]\s*|\d+[.)]\s*|and |or )?{_ITEM}){{2,}}")
MAX_CHARACTERS = 20_000  # of a reply that is searched for a phrase


def _reply(response: str) -> str:
    """What follows any thinking, or nothing if the thinking never ends."""
    after = re.split(r"</think(?:ing)?>", response)[-1]
    return (
        "" if re.search(r"<think(?:ing)?>", after) else unicodedata.normalize("NFC", after).strip()
    )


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
    phrase = r"\s+".join(map(re.escape, words))
    found = re.search(rf"(?<!\w)(?<!\d[.,])(?<!-){phrase}(?![\w-]|[.,]\d)", reply, re.I)
    if not found or not words:
        return Verdict(Status.wrong, 0.0, f"the reply does not say {gold}", reply)
    start, end = found.span()
    listed = any(
        m.start() <= start and end <= m.end() and m.end() - m.start() > end - start
        for m in _LIST.finditer(reply, max(0, start - 200), end + 200)
    )
    before = reply[max(0, start - 40) : start]
    if listed or _HEDGED_BEFORE.search(before) or _HEDGED_AFTER.match(reply[end : end + 40]):
        return Verdict(Status.invalid, 0.0, f"{found[0]} is denied, or one of several guesses")
    return Verdict(Status.correct, 1.0, f"the reply says {found[0]}", found[0])
