"""Verifiers for answers that are not mathematics: a whole reply, a few words, or JSON."""

import json
import re
import unicodedata
from functools import lru_cache
from itertools import pairwise
from typing import Any

from rlworkbench.core.records import Status, Verdict
from rlworkbench.core.thinking import without_thinking
from rlworkbench.rlvr.verifiers.extraction import Rank, marked_answers

_MAX_CHARACTERS = 20_000  # of a reply that is searched for a phrase
_NEARBY = 300  # characters on each side of the phrase that can change its meaning

_CLAUSE_END = re.compile(
    r"(?<!\b[A-Z])(?<!\b[SM]t)(?<!\bDr)\.(?!\w)|[!?;:()\n—]|,(?!\d)| - "
    r"|\b(?=(?:(?<!thing )(?<!where )but|(?:al)?though|while|whereas|however"
    r"|because|which|not|unlike)\b)"
)
# In the phrase's own clause, these deny it, make it a guess, or only relate something to it.
_DOUBT_BEFORE = re.compile(
    r"(?:\b(?:or|nor|(?:can)?not|never|neither|no longer|unlike|than|near|except|besides|instead of"
    r"|if|whether|maybe|perhaps|possibly|(?:could|might|may) be|(?:close|next|similar) to|far from"
    r"|(?:north|south|east|west|outside) of|used to be|formerly"
    r"|\w+(?:thing|where) but)|n't)\b",
    re.IGNORECASE,
)
_DOUBT_AFTER = re.compile(
    r"\?|\W*(?:or|nor|(?:is|was|are|were)(?: not| never| no longer|n't| wrong| incorrect))\b",
    re.IGNORECASE,
)
_PART_OF_A_NAME = re.compile(r"\b(?:North|South|East|West|New)(?:ern)? $")  # New York is not York
_YES_OR_NO = re.compile(r"yes|no|true|false", re.IGNORECASE)
_IS = r"\b(?:is|was|are|were)\b"
_NAME = r"[A-ZÀ-Þ][\w'-]*(?: [A-ZÀ-Þ][\w'-]*){0,3}"
_NOUN = r"(?!(?:an?|the|it|which|not|of|in)\b)\w+(?: \w+)?"
_OPENING_WORD = re.compile(r"Sure|Yes|No|Well|Ok(?:ay)?|OK|Answer|Hello|Hi|Ah|Oh|Hmm|So|\w+ly")

_MAX_JSON_CHARACTERS = 100_000  # of a reply
_JSON_START = re.compile(r'\{\s*["}]|\[\s*[-\d"\[{tfn]')


def check_exact(response: str, gold: str) -> Verdict:
    """The whole reply is the gold answer. Only the spaces around it do not count."""
    reply = _reply(response)
    if not reply:
        return Verdict(Status.invalid, 0.0, "there is no reply")
    if reply == unicodedata.normalize("NFC", gold).strip():
        return Verdict(Status.correct, 1.0, f"the reply is exactly {gold}", reply)
    return Verdict(Status.wrong, 0.0, f"the reply is not exactly {gold}", reply)


def check_phrase(response: str, gold: str) -> Verdict:
    """The first answer that the reply asserts is the gold one, in whole words and in any case."""
    reply = _plain(_reply(response))
    gold = _plain(unicodedata.normalize("NFC", gold)).strip(" .")
    if not gold:
        return Verdict(Status.infra_error, 0.0, "the gold answer is empty")
    if not reply or len(reply) > _MAX_CHARACTERS:
        return Verdict(Status.invalid, 0.0, "there is no reply, or far too long a one")
    spelled = r"\s+".join(map(re.escape, gold.split()))
    if not re.search("[\u3040-\u9fff]", gold):  # Chinese and Japanese have no spaces
        spelled = rf"(?<![\w-])(?<!\d[.,]){spelled}(?![\w-]|[.,]\d)"
    phrase = re.compile(spelled, re.IGNORECASE)

    passages = _passages_that_answer(reply, phrase, gold)
    if not any(map(phrase.search, passages)):
        return Verdict(Status.wrong, 0.0, f"the reply does not say {gold}", reply)
    said = phrase.search(passages[0])
    if not said or not all(map(phrase.search, passages)):
        return Verdict(Status.invalid, 0.0, f"{gold} is one of several guesses")
    *earlier, own_clause = _clauses(passages[0][: said.start()])
    before = passages[0][: said.start()][-_NEARBY:]
    after = passages[0][said.end() :][:_NEARBY]
    rival = _rival_in(earlier, before, gold)
    is_asserted = _is_asserted(own_clause, after, gold)
    if rival and not is_asserted and not _DOUBT_BEFORE.search(" ".join(earlier)):
        evidence = f"the reply says {rival}, and only mentions {gold}"
        return Verdict(Status.wrong, 0.0, evidence, rival)
    if rival or not is_asserted or _is_listed(before, said[0], after):
        return Verdict(Status.invalid, 0.0, f"{said[0]} is denied, or one of several guesses")
    return Verdict(Status.correct, 1.0, f"the reply says {said[0]}", said[0])


def check_json(response: str, gold: str) -> Verdict:
    """Bare, fenced or in a sentence. The order of an object's keys does not count."""
    try:
        expected = json.loads(gold)
    except (ValueError, RecursionError):
        return Verdict(Status.infra_error, 0.0, "the gold answer is not JSON")
    try:
        value = json_in(response)
    except ValueError as error:
        return Verdict(Status.invalid, 0.0, str(error))
    said = json.dumps(value, ensure_ascii=False)
    if _same_json(value, expected):
        return Verdict(Status.correct, 1.0, f"{said[:300]} equals the gold answer", said)
    return Verdict(Status.wrong, 0.0, f"{said[:300]} is not the gold answer", said)


def json_in(response: str) -> Any:
    """The one object or list that a reply gives. If there is none, a ValueError says why."""
    text = without_thinking(response) or ""
    values = []
    position = 0
    try:
        while len(text) <= _MAX_JSON_CHARACTERS and (start := _JSON_START.search(text, position)):
            value, position = json.JSONDecoder().raw_decode(text, start.start())
            values.append(value)
        differ = any(not _same_json(value, values[-1]) for value in values)
    except (ValueError, RecursionError):
        raise ValueError("its JSON is broken or cut off") from None
    if not values:
        raise ValueError("it holds no JSON")
    if differ:
        raise ValueError("it offers several JSON values")
    return values[-1]


@lru_cache(maxsize=1024)
def is_json(gold: str) -> bool:
    """An object, or a list with text or objects in it. `[2, 7]` may be an interval."""
    if not re.match(r'\s*(?:\{\s*"|\[)', gold) or '"' not in gold:
        return False
    try:
        json.loads(gold)
    except (ValueError, RecursionError):
        return False
    return True


def _reply(response: str) -> str:
    """What follows any thinking, or nothing if the thinking never ends."""
    return unicodedata.normalize("NFC", without_thinking(response) or "").strip()


def _plain(text: str) -> str:
    return re.sub(r"\*\*|`", "", text).replace("’", "'")


def _passages_that_answer(reply: str, phrase: re.Pattern[str], gold: str) -> list[str]:
    """Its boxes and answer tags; or else all from its last "The answer is"; or else all of it."""
    marked = [*marked_answers(reply)]
    enclosed = [each for each in marked if each.is_enclosed]
    if enclosed:
        texts = ("" if each.fault else reply[each.start : each.end] for each in enclosed)
        return [re.sub(r"(?i)\\\w+\{|</?answer>|\}+$", " ", text).strip() for text in texts]
    for each in marked:  # last first. "The answer is based on the map" states none
        is_a_name = gold[0].isupper() and each.text[:1].isupper()
        if phrase.search(each.text) or is_a_name or each.rank == Rank.stated:
            return [reply[each.start :]]
    return [reply]


def _clauses(text: str) -> list[str]:
    edges = [0, *(edge for end in _CLAUSE_END.finditer(text) for edge in end.span()), len(text)]
    return [text[start:end].lstrip() for start, end in [*pairwise(edges)][::2]]


def _rival_in(clauses: list[str], before: str, gold: str) -> str:
    """Another answer that came first: "It is Lyon", "Lyon is the capital", or just "Lyon."."""
    if _YES_OR_NO.fullmatch(gold):
        forms = [rf"(?i)(?:^|{_IS} )({_YES_OR_NO.pattern})$"]
    elif gold[0].isupper():
        forms = [
            rf"(?:{_IS}|'s|\bbe) (?:(?:the city of|by|the) )?({_NAME})",
            rf"^It(?: is|'s| was) in ({_NAME})",
            rf"^(?!It\b|Th(?:is|at|ere)\b|Here\b|Wh)({_NAME}) {_IS} the\b",
        ]
    else:
        forms = [rf"^(?!Th(?:is|at)\b).*(?:{_IS}|'s|\bbe) (?:an? |the )?({_NOUN})$"]
    for clause in map(str.strip, clauses):
        rival = next(filter(None, (re.search(form, clause) for form in forms)), None)
        if rival and not re.search(r"\bnot\b|n't\b", clause):
            return rival[1]
    alone = re.match(rf"({_NAME})(?:\.\s|\n|[,;] $)", before)
    return alone[1] if alone and not _OPENING_WORD.fullmatch(alone[1]) else ""


def _is_asserted(clause_before: str, after: str, gold: str) -> bool:
    if _YES_OR_NO.fullmatch(gold) and re.match(r" (?!it\b|because\b)\w", after):
        return False  # as in "there is no doubt"
    in_doubt = _DOUBT_BEFORE.search(clause_before) or _DOUBT_AFTER.match(after)
    return not in_doubt and not _PART_OF_A_NAME.search(clause_before)


def _is_listed(before: str, said: str, after: str) -> bool:
    """Whether it is one item among others of its kind: names, or common nouns."""
    if _YES_OR_NO.fullmatch(said):
        return bool(re.match(rf"(?i)\W+(?:and )?(?!{said})(?:{_YES_OR_NO.pattern})\W*$", after))
    item = _NAME if said[0].isupper() else _NOUN
    end = r"(?=\s*(?:[.,;/\n]|$)| are\b)"
    joint = r"(?:,? and | ?/ ?|\n(?:[-*] |\d+[.)] )?)"
    preceding = [
        rf"(?:(?:^|{_IS} ){item}|\b{_NAME}){joint}$",  # Rome and Paris
        rf"\b{item}[,;] {item}[,;] (?:and )?$",  # Oslo, Rome, Paris
    ]
    following = [
        rf"{joint}{item}{end}",  # Paris and Rome
        rf"(?:[,;] {item}){{2,}}\s*(?:[.\n]|$)",  # Paris, Rome, Oslo
        rf"(?:, {item})+,? and {item}{end}",  # Paris, Rome and Oslo
    ]
    if frame := " ".join(re.split(r"[.!?\n]", before)[-1].split()[-3:]):  # It is Paris. It is Rome.
        following.append(rf"(?s).*\b(?i:{re.escape(frame)}) (?!{re.escape(said)}){_NAME}{end}")
    others = f"{before} {after}".strip(" .").split()
    among_bare_names = len(others) > 1 and all(w.isalpha() and w.istitle() for w in others)
    return (
        among_bare_names
        or any(re.search(form, before) for form in preceding)
        or any(re.match(form, after) for form in following)
    )


def _same_json(a: Any, b: Any) -> bool:
    """As Python's equality, except that true is not 1."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(_same_json(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_same_json, a, b))
    return bool(a == b) and isinstance(a, bool) == isinstance(b, bool)
