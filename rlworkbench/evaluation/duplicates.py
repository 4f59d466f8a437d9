"""Test problems that training has all but seen."""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

Shingles = frozenset[tuple[str, str]]
THRESHOLD = 0.8


def shingles(text: str) -> Shingles:
    """Pairs of neighbouring words, whatever their case and the punctuation between them."""
    words = re.findall(r"\w+|[-+*/^=<>]", unicodedata.normalize("NFKC", text).casefold())
    return frozenset(pairwise(["", *words, ""]))


def similarity(a: Shingles, b: Shingles) -> float:
    """Jaccard's index: what both have, over what either has."""
    return len(a & b) / len(a | b)


def near_duplicates(
    tests: Sequence[str], seen: Sequence[str], threshold: float = THRESHOLD
) -> dict[int, int]:
    """For each test text that has one, the place of a text in `seen` that is as similar as this.

    Two such texts must share one of their rarest few pairs, so only those are indexed (prefix
    filtering, Chaudhuri et al. 2006). The result is that of comparing all pairs.
    """
    asked = [*map(shingles, tests)]
    counts = Counter(pair for pairs in asked for pair in pairs)

    def rarest(pairs: Shingles) -> list[tuple[str, str]]:
        count = len(pairs) - math.ceil(threshold * len(pairs) - 1e-9) + 1
        return sorted(pairs, key=lambda pair: (counts[pair], pair))[:count]

    index, found = defaultdict(list), dict[int, int]()
    for place, pairs in enumerate(asked):
        for pair in rarest(pairs):
            index[pair].append(place)
    for other, pairs in enumerate(map(shingles, seen)):
        for place in {place for pair in rarest(pairs) for place in index.get(pair, ())}:
            if place not in found and similarity(asked[place], pairs) >= threshold:
                found[place] = other
    return found
